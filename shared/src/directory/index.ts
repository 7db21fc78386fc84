export * from './address.ts';
export * from './directory.ts';
export * from './signed.ts';
