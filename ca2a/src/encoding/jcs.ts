import { hash } from 'node:crypto';
import { messageOf, TacetError } from '@tacet/shared/errors';
import canonicalize from 'canonicalize';

/** The RFC 8785 form of a JSON value, as UTF-8. */
export function jcs(value: unknown): Uint8Array {
  try {
    return Buffer.from(canonicalize(value) as string);
  } catch (cause) {
    throw new TacetError('TRANSPORT_ERROR', `A value has no canonical JSON form: ${messageOf(cause)}.`, { cause });
  }
}

/**
 * A much quicker `jcs` for flat objects that a schema has checked, and for lists of them. Given names, `JSON.stringify`
 * writes those members in that order, and RFC 8785 §3.2.2 takes all else from it.
 */
export function jcsOfMembers(names: readonly string[]): (value: object) => Uint8Array {
  const sorted = names.toSorted();
  return (value) => Buffer.from(JSON.stringify(value, sorted));
}

export function sha256Hex(data: Uint8Array | string): string {
  return hash('sha256', data, 'hex');
}

/** Hex SHA-256 of a value's RFC 8785 form. */
export function digestOf(value: unknown): string {
  return sha256Hex(jcs(value));
}

/** Scopes sort by code point, which is UTF-8 byte order. The default sort, by UTF-16 unit, differs above U+D7FF. */
export function sortScope(scope: Iterable<string>): string[] {
  return [...new Set(scope)]
    .map((name) => ({ name, bytes: Buffer.from(name) }))
    .sort((a, b) => Buffer.compare(a.bytes, b.bytes))
    .map(({ name }) => name);
}
