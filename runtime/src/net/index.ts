export * from './listen.ts';
export * from './proxy.ts';
export * from './urls.ts';
