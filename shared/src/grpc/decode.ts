import { isUtf8 } from 'node:buffer';
import { BinaryReader, WireType } from '@bufbuild/protobuf/wire';
import { FieldError, type JsonLimits, type JsonObject, readJson } from '../a2a/index.ts';
import { TacetError } from '../errors/index.ts';
import { joinInSteps, pause, STEP_BYTES } from '../steps/index.ts';
import { ENUMS, FIELD_WORK, FIELDS, type Field, isVarint, type MessageName, VALUE } from './schema.ts';

/**
 * Protobuf as ProtoJSON, within the limits that the same message has in JSON. Unknown fields are passed over, and of a
 * field that comes twice the last counts. `onGrowth` is told how much JSON is held, and awaited before more is written.
 * Throws a `FieldError` that starts with `path`, or what `readJson` throws.
 */
export async function decodeMessage(
  type: MessageName,
  bytes: Uint8Array,
  path: string,
  limits: JsonLimits,
  onGrowth?: (size: number) => Promise<void>,
): Promise<JsonObject> {
  const decoder = new Decoder(bytes, limits);
  const pieces: Uint8Array[] = [];
  const whole = { number: 0, wire: WireType.LengthDelimited, start: 0, end: bytes.length };
  for (const _ of decoder.write(type, whole, path)) {
    pieces.push(decoder.take());
    await onGrowth?.(decoder.size);
    await pause();
  }
  return (await readJson(await joinInSteps([...pieces, decoder.take()]), limits)) as JsonObject;
}

/** Yields when it has done a step's work. */
type Steps<Result = void> = Generator<void, Result>;

/** One field on the wire. Its value lies from `start` to `end`. */
interface Span {
  readonly number: number;
  readonly wire: WireType;
  readonly start: number;
  readonly end: number;
}

const ABSENT: Span = { number: 0, wire: WireType.LengthDelimited, start: 0, end: 0 };
const STRUCT_FIELDS: Field = { number: 1, name: '', type: 'Value', shape: 'map' };
const LIST_VALUES: Field = { number: 1, name: '', type: 'Value', shape: 'list' };
const VALUE_TYPES = new Map<number, string>([
  [VALUE.number, 'double'],
  [VALUE.string, 'string'],
  [VALUE.bool, 'bool'],
  [VALUE.struct, 'Struct'],
  [VALUE.list, 'ListValue'],
]);
/** No message here has a field above this. */
const LAST_FIELD = 15;
/** A multiple of three, so that pieces of base64 can be joined. */
const BASE64_STEP = 3 * 65_536;

const malformed = (path: string): FieldError => new FieldError(path, 'is not well-formed protobuf of its type');

class Decoder {
  /** The bytes of JSON taken so far. */
  size = 0;
  readonly #bytes: Buffer;
  readonly #reader: BinaryReader;
  readonly #limits: JsonLimits;
  #text = '';
  #depth = 0;
  #work = 0;

  constructor(bytes: Uint8Array, limits: JsonLimits) {
    this.#bytes = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    this.#reader = new BinaryReader(bytes);
    this.#limits = limits;
  }

  /** The JSON written since this was last called. */
  take(): Uint8Array {
    const piece = Buffer.from(this.#text);
    [this.#text, this.#work] = ['', 0];
    this.size += piece.length;
    if (this.size <= this.#limits.bytes) return piece;
    const message = `The message is larger than ${this.#limits.bytes} bytes as JSON, in which files grow by a third.`;
    throw new TacetError('TOO_LARGE', `${message} Send large files by URL, or in parts.`);
  }

  *write(type: string, span: Span, path: string): Steps {
    const wire = isVarint(type) ? WireType.Varint : type === 'double' ? WireType.Bit64 : WireType.LengthDelimited;
    if (span.wire !== wire) throw malformed(path);
    switch (type) {
      case 'string':
        return yield* this.#string(span, path);
      case 'bytes':
        return yield* this.#base64(span);
      case 'bool':
        return this.#put(`${this.#at(span).bool()}`);
      case 'double': {
        const number = this.#at(span).double();
        if (!Number.isFinite(number)) throw new FieldError(path, 'holds a number that JSON cannot');
        return this.#put(Object.is(number, -0) ? '-0' : `${number}`);
      }
      case 'Struct':
        return yield* this.#repeated(STRUCT_FIELDS, span, path);
      case 'ListValue':
        return yield* this.#repeated(LIST_VALUES, span, path);
      case 'Value':
        return yield* this.#value(span, path);
      case 'Timestamp':
      case 'Duration':
        return yield* this.#time(type, span, path);
    }
    if (!isVarint(type)) return yield* this.#message(type, span, path);
    const number = this.#at(span).int32();
    this.#put(JSON.stringify(ENUMS[type]?.[number] ?? number));
  }

  *#message(type: string, span: Span, path: string): Steps {
    const last = yield* this.#lastOfEach(span, path);
    let comma = '';
    this.#put('{');
    for (const field of FIELDS.get(type) ?? []) {
      const given = last[field.number];
      if (!given) continue;
      const where = `${path}.${field.name}`;
      this.#put(`${comma}"${field.name}":`);
      comma = ',';
      yield* field.shape === 'one' ? this.write(field.type, given, where) : this.#repeated(field, span, where);
    }
    this.#put('}');
  }

  /** Other fields may lie between the items, so each list or map is a pass of its own over its message. */
  *#repeated({ number, type, shape }: Field, holder: Span, path: string): Steps {
    if (++this.#depth > this.#limits.depth) {
      throw new TacetError('TOO_DEEP', `The message is nested more than ${this.#limits.depth} levels deep.`);
    }
    let comma = '';
    this.#put(shape === 'map' ? '{' : '[');
    for (let at = holder.start; at < holder.end; ) {
      if (this.#work >= STEP_BYTES) yield;
      const item = this.#next(at, holder, path);
      at = item.end;
      if (item.number !== number) continue;
      this.#put(comma);
      comma = ',';
      if (shape === 'list') {
        yield* this.write(type, item, path);
        continue;
      }
      if (item.wire !== WireType.LengthDelimited) throw malformed(path);
      const [, key = ABSENT, value = ABSENT] = yield* this.#lastOfEach(item, path);
      yield* this.write('string', key, path);
      this.#put(':');
      yield* this.write(type, value, path);
    }
    this.#put(shape === 'map' ? '}' : ']');
    this.#depth--;
  }

  *#value(span: Span, path: string): Steps {
    let kind = ABSENT;
    for (const each of yield* this.#lastOfEach(span, path)) {
      if (each && each.number <= VALUE.list && each.end > kind.end) kind = each;
    }
    const type = VALUE_TYPES.get(kind.number);
    if (type) yield* this.write(type, kind, path);
    else this.#put('null');
  }

  *#time(type: string, span: Span, path: string): Steps {
    const [, whole, part] = yield* this.#lastOfEach(span, path);
    if ([whole, part].some((each) => each && each.wire !== WireType.Varint)) throw malformed(path);
    const [seconds, nanos] = [whole ? Number(this.#at(whole).int64()) : 0, part ? this.#at(part).int32() : 0];
    // The years 1 to 9999.
    if (nanos < 0 || nanos >= 1e9 || seconds < -62_135_596_800 || seconds >= 253_402_300_800) {
      throw new FieldError(path, 'is out of range');
    }
    const fraction = nanos === 0 ? '' : `.${`${nanos}`.padStart(9, '0').replace(/(000)+$/, '')}`;
    if (type === 'Duration') this.#put(`"${seconds}${fraction}s"`);
    else this.#put(`"${new Date(seconds * 1000).toISOString().slice(0, 19)}${fraction}Z"`);
  }

  *#string({ start, end }: Span, path: string): Steps {
    this.#put('"');
    for (let from = start; from < end; ) {
      let to = Math.min(end, from + STEP_BYTES);
      // On to the end of a character, which has at most three more bytes.
      for (let more = 3; more > 0 && to < end && ((this.#bytes[to] as number) & 0xc0) === 0x80; more--) to++;
      const piece = this.#bytes.subarray(from, to);
      if (!isUtf8(piece)) throw new FieldError(path, 'must be valid UTF-8');
      this.#put(JSON.stringify(piece.toString()).slice(1, -1));
      from = to;
      if (this.#work >= STEP_BYTES) yield;
    }
    this.#put('"');
  }

  *#base64({ start, end }: Span): Steps {
    this.#put('"');
    for (let from = start; from < end; from += BASE64_STEP) {
      this.#put(this.#bytes.toString('base64', from, Math.min(end, from + BASE64_STEP)));
      if (this.#work >= STEP_BYTES) yield;
    }
    this.#put('"');
  }

  /** A message's fields by their numbers. */
  *#lastOfEach(holder: Span, path: string): Steps<(Span | undefined)[]> {
    const last: Span[] = [];
    for (let at = holder.start; at < holder.end; ) {
      if (this.#work >= STEP_BYTES) yield;
      const field = this.#next(at, holder, path);
      if (field.number <= LAST_FIELD) last[field.number] = field;
      at = field.end;
    }
    return last;
  }

  #next(at: number, holder: Span, path: string): Span {
    const reader = this.#reader;
    this.#work += FIELD_WORK;
    reader.pos = at;
    try {
      const [number, wire] = reader.tag();
      const length = wire === WireType.LengthDelimited ? reader.uint32() : undefined;
      const start = reader.pos;
      // Proto3 has no groups, so none is entered.
      const end = start + (length ?? reader.skip(wire, number, 0).length);
      if (end <= holder.end && (wire !== WireType.Varint || end - start <= 10)) return { number, wire, start, end };
    } catch {
      // The library's own message says nothing that a caller can use.
    }
    throw malformed(path);
  }

  #at({ start }: Span): BinaryReader {
    this.#reader.pos = start;
    return this.#reader;
  }

  #put(text: string): void {
    this.#text += text;
    this.#work += text.length;
  }
}
