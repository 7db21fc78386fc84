/** A gateway's state: one contract, kept in LMDB for a single node or in Redis for a fleet. */
export { openEmbeddedStore, STORE_FILE } from './embedded.ts';
export * from './store.ts';
