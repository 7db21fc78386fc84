/**
 * LMDB files, opened with care. LMDB maps its file and trusts it, so a damaged one ends the process with SIGBUS, an
 * empty one passes for new, and a full disk or a clash of process ids gives no usable error. These name the cause first.
 */
export { commitFault, type LmdbFile, LmdbProblem, lockLmdb } from './file.ts';
export { tryLock } from './lock.ts';
