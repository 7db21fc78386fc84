export * from './listen.ts';
export * from './proxy.ts';
