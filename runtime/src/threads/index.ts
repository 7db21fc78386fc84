export * from './entry.ts';
export * from './rpc.ts';
