/**
 * One Merkle log, used twice: for keys by the front half, and for records by the back. It lives in the store, where any
 * node may add to it, and goes out to witnesses and a folder of static tiles without ever holding up a call.
 */
export { Chore } from './chore.ts';
export { monitorLog, type ReadFile, readerFor } from './monitor.ts';
export { type LogParts, PublicLog } from './public-log.ts';
export { type LogConfig, logSettings, witnessesOf } from './settings.ts';
export { type Leaf, type LogOwner, readLog, readSeries, Snapshot } from './stored.ts';
