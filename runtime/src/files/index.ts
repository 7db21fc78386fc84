/** Files that users give us, and the ones that we keep for them: private, durable, encrypted, and known from a copy. */
export * from './data-key.ts';
export * from './origin.ts';
export * from './plain.ts';
