/**
 * Keeps clients that share a relay on one set of keys, whatever their gateway signs.
 *
 * A client calls only under the directory that it was last served, and only for a lease counted from when it asked.
 * Keys that replace others are used only once every lease on those others has run out. So no two clients call under
 * different keys at one time. Nothing here decrypts, does I/O or reads a clock.
 */
export * from './client-rule.ts';
export * from './history.ts';
export * from './relay-rule.ts';
