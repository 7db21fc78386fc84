import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { anyBoolean, anyString, FieldError, int32, struct } from '../a2a/fields.ts';
import { type Json, stringifyJson } from '../a2a/index.ts';
import { TacetError } from '../errors/index.ts';
import { pause, STEP_BYTES } from '../steps/index.ts';
import { ENUMS, FIELD_WORK, FIELDS, isVarint, type MessageName, VALUE } from './schema.ts';

/**
 * ProtoJSON as protobuf. Members that the type lacks are left out, and numbers in users' data become doubles.
 * Throws a `FieldError` that starts with `path`, or TOO_LARGE.
 */
export async function encodeMessage(type: MessageName, value: Json, path: string, limit: number): Promise<Uint8Array> {
  const encoder = new Encoder(limit);
  for (const _ of encoder.body(type, value, path)) await pause();
  return encoder.finish();
}

/** Yields when it has done a step's work. */
type Steps = Generator<void, void>;

const SCALAR = /[^,\]}\s]+/y;

class Encoder {
  readonly #writer = new BinaryWriter();
  readonly #limit: number;
  /** At least this much has been written. */
  #bytes = 0;
  /** What `#bytes` was when each open field began. */
  readonly #opened: number[] = [];
  #work = 0;
  /** The JSON of the users' data that is being written, and how far it has been read. */
  #text = '';
  #at = 0;

  constructor(limit: number) {
    this.#limit = limit;
  }

  finish(): Uint8Array {
    const bytes = this.#writer.finish();
    this.#count(bytes.length - this.#bytes);
    return bytes;
  }

  *body(type: string, value: Json, path: string): Steps {
    if (type === 'Timestamp') return this.#time(instantOf(anyString(value, path) as string, path));
    if (type === 'Duration') return this.#time(durationOf(anyString(value, path) as string, path));
    if (type === 'Value' || type === 'Struct') {
      [this.#text, this.#at] = [stringifyJson(type === 'Value' ? value : struct(value, path)), 0];
      return yield* type === 'Value' ? this.#value(path) : this.#members(path);
    }
    const object = struct(value, path);
    for (const { number, name, type: held, shape } of FIELDS.get(type) ?? []) {
      const member = object[name];
      // Null is a value only in a google.protobuf.Value.
      if (member === undefined || (member === null && held !== 'Value')) continue;
      const where = `${path}.${name}`;
      if (shape === 'one') yield* this.#field(number, held, member, where);
      else if (shape === 'list') {
        if (!Array.isArray(member)) throw new FieldError(where, 'must be a list');
        for (const item of member) yield* this.#field(number, held, item, `${where}[]`);
      } else {
        for (const [key, item] of Object.entries(struct(member, where))) {
          if (item === undefined) continue;
          this.#open(number);
          this.#string(1, key);
          yield* this.#field(2, held, item, `${where}[]`);
          this.#close();
        }
      }
    }
  }

  *#field(number: number, type: string, value: Json, path: string): Steps {
    if (type === 'string') yield* this.#pieces(number, utf8Of(anyString(value, path) as string));
    else if (type === 'bytes') yield* this.#pieces(number, bytesOf(anyString(value, path) as string, path));
    else if (isVarint(type)) this.#varint(number, varintOf(type, value, path));
    else if (type !== 'Timestamp' || value !== '') {
      this.#open(number);
      yield* this.body(type, value, path);
      this.#close();
    }
    if (this.#isDue()) yield;
  }

  *#pieces(number: number, pieces: Iterable<Uint8Array>): Steps {
    this.#open(number);
    for (const piece of pieces) {
      this.#count(piece.length);
      this.#writer.raw(piece);
      if (this.#isDue()) yield;
    }
    this.#close();
  }

  // These three read JSON that the parser has checked, so they look no further than they must.

  *#value(path: string): Steps {
    if (this.#isDue()) yield;
    const first = this.#peek();
    if (first === '"') return this.#string(VALUE.string, this.#quoted());
    if (first === '{' || first === '[') {
      this.#open(first === '{' ? VALUE.struct : VALUE.list);
      yield* this.#members(path);
      return this.#close();
    }
    SCALAR.lastIndex = this.#at;
    const scalar = SCALAR.exec(this.#text)?.[0] ?? '';
    this.#at += scalar.length;
    if (scalar === 'null') return this.#varint(VALUE.null, 0);
    if (scalar === 'true' || scalar === 'false') return this.#varint(VALUE.bool, scalar === 'true' ? 1 : 0);
    if (!Number.isFinite(Number(scalar))) throw new FieldError(path, 'holds a number that is too large for gRPC');
    this.#count(9);
    this.#writer.tag(VALUE.number, WireType.Bit64).double(Number(scalar));
  }

  /** The fields of a `Struct`, or the values of a `ListValue`. */
  *#members(path: string): Steps {
    const named = this.#text[this.#at++] === '{';
    while (this.#peek() !== (named ? '}' : ']')) {
      this.#open(1);
      if (named) {
        this.#string(1, this.#quoted());
        this.#open(2);
      }
      yield* this.#value(path);
      if (named) this.#close();
      this.#close();
      if (this.#isDue()) yield;
    }
    this.#at++;
  }

  #quoted(): string {
    const [text, start] = [this.#text, this.#at];
    let end = start + 1;
    while (text[end] !== '"') end += text[end] === '\\' ? 2 : 1;
    this.#at = end + 1;
    return JSON.parse(text.slice(start, this.#at));
  }

  /** The next character that is no separator. */
  #peek(): string {
    while (' \t\r\n,:'.includes(this.#text[this.#at] ?? '.')) this.#at++;
    return this.#text[this.#at] as string;
  }

  #time([seconds, nanos]: readonly [number, number]): void {
    this.#writer.tag(1, WireType.Varint).int64(seconds);
    this.#varint(2, nanos);
  }

  #varint(number: number, value: number): void {
    this.#count(2);
    this.#writer.tag(number, WireType.Varint).int32(value);
  }

  #string(number: number, text: string): void {
    // The writer would make room for three bytes a character.
    const bytes = Buffer.from(text);
    this.#count(2 + bytes.length);
    this.#writer.tag(number, WireType.LengthDelimited).bytes(bytes);
  }

  #open(number: number): void {
    this.#count(2);
    this.#opened.push(this.#bytes);
    this.#writer.tag(number, WireType.LengthDelimited).fork();
  }

  #close(): void {
    // The writer moves the field's bytes to make room for its length.
    this.#work += (this.#bytes - (this.#opened.pop() ?? 0)) / 16;
    this.#writer.join();
  }

  #count(bytes: number): void {
    this.#bytes += bytes;
    this.#work += FIELD_WORK + bytes;
    if (this.#bytes <= this.#limit) return;
    const cure = 'There each number in data takes 11 bytes, so send large data as text or a file';
    throw new TacetError('TOO_LARGE', `The message is larger than ${this.#limit} bytes in gRPC. ${cure}.`);
  }

  #isDue(): boolean {
    if (this.#work < STEP_BYTES) return false;
    this.#work = 0;
    return true;
  }
}

function varintOf(type: string, value: Json, path: string): number {
  if (type === 'bool') return anyBoolean(value, path) ? 1 : 0;
  if (type === 'int32' || typeof value === 'number') return int32(value, path) as number;
  const number = ENUMS[type]?.indexOf(value as string) ?? -1;
  if (number < 0) throw new FieldError(path, 'is not one of the values that A2A defines');
  return number;
}

function* utf8Of(text: string): Generator<Uint8Array> {
  for (let at = 0; at < text.length; ) {
    // A surrogate pair stays in one piece.
    const end = at + STEP_BYTES + ((text.codePointAt(at + STEP_BYTES - 1) ?? 0) > 0xffff ? 1 : 0);
    yield Buffer.from(text.slice(at, end));
    at = end;
  }
}

/** Takes either alphabet, with or without padding and line breaks. */
function* bytesOf(base64: string, path: string): Generator<Uint8Array> {
  let held = '';
  for (let at = 0; at < base64.length; at += STEP_BYTES) {
    held += base64.slice(at, at + STEP_BYTES).replace(/\s+/g, '');
    if (!/^[\w+/-]*={0,2}$/.test(held)) throw new FieldError(path, 'must be base64');
    // The last group waits, since only it may be padded.
    const whole = Math.max(0, held.length - (held.length % 4 || 4));
    yield Buffer.from(held.slice(0, whole), 'base64');
    held = held.slice(whole);
  }
  yield Buffer.from(held, 'base64');
}

const nanosOf = (fraction = ''): number => Number(fraction.padEnd(9, '0').slice(0, 9));

/** Python writes a time without its zone, and A2A's times are in UTC (A2A §5.6.1). */
function instantOf(text: string, path: string): [number, number] {
  const [, day, time, fraction, zone = 'Z'] =
    /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[+-]\d\d:?\d\d)?$/i.exec(text) ?? [];
  const ms = Date.parse(`${day}T${time}${zone.toUpperCase()}`);
  if (Number.isNaN(ms)) throw new FieldError(path, 'must be a time such as 2026-01-31T12:00:00Z');
  return [ms / 1000, nanosOf(fraction)];
}

function durationOf(text: string, path: string): [number, number] {
  const [, seconds, fraction] = /^(\d{1,12})(?:\.(\d+))?s$/.exec(text) ?? [];
  if (seconds === undefined) throw new FieldError(path, 'must be a duration such as 1.5s');
  return [Number(seconds), nanosOf(fraction)];
}
