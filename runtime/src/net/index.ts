export * from './listen.ts';
export * from './proxy.ts';
export * from './trust.ts';
