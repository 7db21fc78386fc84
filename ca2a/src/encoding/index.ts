export { digestOf, jcs, jcsOfMembers, sha256Hex, sortScope } from './jcs.ts';
export { parseAs, readJsonFile, readTextFile, unwrapList } from './json.ts';
export { quote } from './quote.ts';
export { MAX_UNIX_SECONDS, nowSeconds } from './time.ts';
