import { TacetError } from '../errors/index.ts';
import { Limits } from '../http/index.ts';

/** A number that a double would round or respell, such as `1.0` or a 64-bit id, kept as it was written. */
export class RawNumber {
  readonly text: string;

  constructor(text: string) {
    this.text = text;
  }

  /** The nearest double, for serialisers other than `stringifyJson`. */
  toJSON(): number {
    return Number(this.text);
  }
}

export type Json = null | boolean | number | string | RawNumber | Json[] | JsonObject;
export interface JsonObject {
  [member: string]: Json | undefined;
}

export interface JsonLimits {
  readonly bytes: number;
  readonly depth: number;
}

const REQUEST_LIMITS: JsonLimits = { bytes: Limits.requestBytes, depth: 256 };
/** Deeper than a request, because a task's history holds requests. */
export const REPLY_LIMITS: JsonLimits = { bytes: Limits.replyBytes, depth: 320 };

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value) && !(value instanceof RawNumber);
}

/** A member that should be a string, or the empty one. */
export function textOf(value: Json | undefined): string {
  return typeof value === 'string' ? value : '';
}

const decoder = new TextDecoder('utf-8', { fatal: true });
const encoder = new TextEncoder();

/**
 * Parses JSON that every reader would read alike: no member twice in an object, and no number changed.
 * The engine's parser does the work. A scan before it bounds the depth and counts the members that it should find.
 */
export function parseJson(source: Uint8Array | string, limits: Partial<JsonLimits> = {}): Json {
  const { bytes = REQUEST_LIMITS.bytes, depth = REQUEST_LIMITS.depth } = limits;
  if (source.length > bytes) {
    throw new TacetError('TOO_LARGE', `The JSON is larger than ${bytes} bytes. Send large files by URL, or in parts.`);
  }
  const text = typeof source === 'string' ? source : orInvalid(() => decoder.decode(source), 'UTF-8');
  const { members, quoted } = scan(text, depth);
  const value = orInvalid<Json>(() => JSON.parse(text), 'JSON');
  if (countMembers(value) !== members) {
    throw new TacetError('DUPLICATE_MEMBER', 'A JSON object has the same member twice. Send each member once.');
  }
  return quoted === undefined ? value : keepNumbers(value, JSON.parse(quoted));
}

export function stringifyJson(value: Json): string {
  return holdsRawNumber(value) ? stringifyRaw(value) : JSON.stringify(value);
}

export function encodeJson(value: Json): Uint8Array {
  return encoder.encode(stringifyJson(value));
}

/** The index after the string that opens at `start`, or the text's length if it never closes. */
export function endOfString(text: string, start: number): number {
  for (let at = text.indexOf('"', start + 1); at !== -1; at = text.indexOf('"', at + 1)) {
    let before = at - 1;
    while (text[before] === '\\') before--;
    if ((at - before) % 2 === 1) return at + 1;
  }
  return text.length;
}

/** The engine's own message quotes the input, which may be content. */
function orInvalid<T>(read: () => T, format: string): T {
  try {
    return read();
  } catch {
    throw new TacetError('INVALID_JSON', `The body is not valid ${format}.`);
  }
}

const NUMBER = /[-+.\deE]+/y;

/** `quoted` is the text with quotes around each number that would not survive, if there is any. */
function scan(text: string, maxDepth: number): { members: number; quoted: string | undefined } {
  let members = 0;
  let depth = 0;
  let quoted = '';
  let copied = 0;
  for (let at = 0; at < text.length; ) {
    const char = text[at] as string;
    if (char === '"') {
      at = endOfString(text, at);
    } else if (char === '-' || (char >= '0' && char <= '9')) {
      NUMBER.lastIndex = at;
      NUMBER.test(text);
      const number = text.slice(at, NUMBER.lastIndex);
      if (String(Number(number)) !== number) {
        quoted += `${text.slice(copied, at)}"${number}"`;
        copied = at + number.length;
      }
      at += number.length;
    } else {
      if (char === ':') members++;
      else if (char === '}' || char === ']') depth--;
      else if ((char === '{' || char === '[') && ++depth > maxDepth) {
        throw new TacetError('TOO_DEEP', `The JSON nests deeper than ${maxDepth} levels. Flatten it.`);
      }
      at++;
    }
  }
  return { members, quoted: copied === 0 ? undefined : quoted + text.slice(copied) };
}

function countMembers(value: Json | undefined): number {
  if (typeof value !== 'object' || value === null) return 0;
  const children = Array.isArray(value) ? value : Object.values(value);
  let count = children === value ? 0 : children.length;
  for (const child of children) count += countMembers(child);
  return count;
}

/** `twin` is the same document, but with a string wherever a number must keep its spelling. */
function keepNumbers(value: Json, twin: Json): Json {
  if (typeof value === 'number') return typeof twin === 'string' ? new RawNumber(twin) : value;
  if (Array.isArray(value)) return value.map((item, index) => keepNumbers(item, (twin as Json[])[index] as Json));
  if (isObject(value)) {
    for (const name of Object.keys(value)) {
      value[name] = keepNumbers(value[name] as Json, (twin as JsonObject)[name] as Json);
    }
  }
  return value;
}

function holdsRawNumber(value: Json | undefined): boolean {
  if (typeof value !== 'object' || value === null) return false;
  return value instanceof RawNumber || (Array.isArray(value) ? value : Object.values(value)).some(holdsRawNumber);
}

function stringifyRaw(value: Json): string {
  if (value instanceof RawNumber) return value.text;
  if (Array.isArray(value)) return `[${value.map(stringifyRaw).join(',')}]`;
  if (!isObject(value)) return JSON.stringify(value);
  const members = Object.entries(value).flatMap(([name, member]) =>
    member === undefined ? [] : `${JSON.stringify(name)}:${stringifyRaw(member)}`,
  );
  return `{${members.join(',')}}`;
}
