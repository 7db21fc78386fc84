/** Text, time, canonical JSON and hashes, exactly as the reference implementation writes them. */

import { isUtf8 } from 'node:buffer';
import { hash } from 'node:crypto';
import { readFileSync, statSync } from 'node:fs';
import { parseJson } from '@tacet/shared/a2a';
import { type ErrorCode, jsonFault, messageOf, TacetError } from '@tacet/shared/errors';
import canonicalize from 'canonicalize';
import type { z } from 'zod';

const SHORT_ESCAPES: Record<string, string> = { '\\': '\\\\', '\t': '\\t', '\n': '\\n', '\r': '\\r' };

/**
 * Quotes text as Python's `repr` does. A denial's reason is hashed, so it must match the reference's to the byte.
 * The result holds no control character, which also makes it safe to print.
 */
export function quote(text: string): string {
  const mark = text.includes("'") && !text.includes('"') ? '"' : "'";
  const body = text.replace(/[\\'\p{C}\p{Z}]/gu, (character) => {
    if (character === ' ') return character;
    if (character === "'") return mark === "'" ? "\\'" : character;
    return SHORT_ESCAPES[character] ?? numericEscape(character.codePointAt(0) ?? 0);
  });
  return `${mark}${body}${mark}`;
}

function numericEscape(point: number): string {
  const hex = point.toString(16);
  if (point < 0x100) return `\\x${hex.padStart(2, '0')}`;
  return point < 0x10000 ? `\\u${hex.padStart(4, '0')}` : `\\U${hex.padStart(8, '0')}`;
}

/** In the year 5138. A count of milliseconds has been larger since 1973, so anything above this is one. */
export const MAX_UNIX_SECONDS = 99_999_999_999;

/** cA2A counts time in whole Unix seconds. */
export function nowSeconds(): number {
  return Math.floor(Date.now() / 1000);
}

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

const MAX_FILE_BYTES = 256 * 2 ** 20;

/** Checks `value` against `schema`, and names the first fault under `code`. */
export function parseAs<S extends z.ZodType>(schema: S, value: unknown, code: ErrorCode, what: string): z.output<S> {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const issue = nearest(result.error.issues[0]);
  const place = issue?.path.length ? ` at ${quote(issue.path.join('.'))}` : '';
  // Zod's own text for this case repeats the names, which are the sender's and may be of any length.
  const fault =
    issue?.code === 'unrecognized_keys'
      ? `unknown member ${quote(String(issue.keys[0]).slice(0, 64))}`
      : issue?.message;
  throw new TacetError(code, `${what} is malformed${place}: ${fault}.`);
}

/** Of a union's faults, one from the form that the value comes closest to. */
function nearest(issue: z.core.$ZodIssue | undefined): z.core.$ZodIssue | undefined {
  if (issue?.code !== 'invalid_union') return issue;
  const distance = (faults: z.core.$ZodIssue[]): number =>
    faults.some(({ code, path }) => code === 'invalid_type' && path.length === 0) ? Infinity : faults.length;
  const inner = issue.errors.toSorted((a, b) => distance(a) - distance(b))[0]?.[0];
  return inner ? nearest({ ...inner, path: [...issue.path, ...inner.path] }) : issue;
}

/** Reads UTF-8 text, less any byte-order mark. Every fault has `code`. */
export function readTextFile(path: string, code: ErrorCode): string {
  try {
    if (statSync(path).size > MAX_FILE_BYTES) throw new Error('it is larger than 256 MiB');
    const bytes = readFileSync(path);
    if (!isUtf8(bytes)) throw new Error('it is not UTF-8 text. Save it as UTF-8');
    return new TextDecoder().decode(bytes);
  } catch (cause) {
    throw new TacetError(code, `Cannot read ${path}: ${messageOf(cause)}.`, { cause });
  }
}

/** A repeated member is an error, since two readers could disagree on which one was signed. */
export function parseStrictJson(text: string, invalid: (why: string) => TacetError, bytes = MAX_FILE_BYTES): unknown {
  try {
    // The engine's reading takes 1.0 for 1. The strict one only has to pass.
    const value: unknown = JSON.parse(text);
    parseJson(text, { bytes });
    return value;
  } catch (cause) {
    throw invalid(jsonFault(text, cause));
  }
}

export function readJsonFile(path: string, code: ErrorCode): unknown {
  return parseStrictJson(readTextFile(path, code), notJson(path, code));
}

export const notJson =
  (path: string, code: ErrorCode) =>
  (why: string): TacetError =>
    new TacetError(code, `${path} is not valid JSON. ${why}`);

/** The list in a document that is either `{"<name>": [...]}` or the bare list. */
export function unwrapList(document: unknown, name: string, code: ErrorCode): unknown[] {
  const list = Array.isArray(document) ? document : (document as Record<string, unknown> | null)?.[name];
  if (!Array.isArray(list)) throw new TacetError(code, `The document must be a list or {"${name}": [...]}.`);
  return list;
}
