export * from './opening.ts';
export * from './operations.ts';
