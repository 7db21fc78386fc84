/** The gateway's handling of a cell, without sockets or timers, for tests and the simulator. */
export * from './crossing.ts';
export * from './engine.ts';
export { type EdgeStats, emptyStats } from './protocol.ts';
