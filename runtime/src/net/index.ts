export * from './body.ts';
export * from './listen.ts';
export * from './proxy.ts';
export * from './upgrades.ts';
export * from './urls.ts';
