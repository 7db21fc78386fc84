/**
 * Transparency logs: RFC 6962's tree in the formats of c2sp.org, and the leaves of tacet's two logs.
 * specs/transparency.md has the bytes.
 */
export * from './checkpoint.ts';
export * from './intervals.ts';
export * from './keys.ts';
export * from './merkle.ts';
export * from './monitor.ts';
export * from './note.ts';
export * from './origin.ts';
export * from './tiles.ts';
