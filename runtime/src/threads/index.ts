export * from './entry.ts';
export * from './precise.ts';
export * from './rpc.ts';
