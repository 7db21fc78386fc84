/** JSON values that cross tacet unchanged: no number is rounded or respelt. */
import { joinInSteps, pause, STEP_BYTES } from '../steps/index.ts';

/** A piece of JSON that is carried as it was written. */
export abstract class RawJson {
  /** On one line. */
  abstract readonly text: string;

  /** With ordinary numbers, for serialisers other than `stringifyJson`. */
  toJSON(): unknown {
    return JSON.parse(this.text);
  }
}

/** A number that a double would round or respell, such as `1.0` or a 64-bit id. */
export class RawNumber extends RawJson {
  readonly text: string;

  constructor(text: string) {
    super();
    this.text = text;
  }
}

/**
 * An array or object of users' own data in a large message. tacet decides nothing on it, so it is checked and never
 * built: as values it would take many times its bytes.
 */
export class RawData extends RawJson {
  readonly bytes: Uint8Array;

  constructor(bytes: Uint8Array) {
    super();
    this.bytes = bytes;
  }

  get text(): string {
    return new TextDecoder().decode(this.bytes).replace(/[\r\n]+/g, '');
  }
}

export type Json = null | boolean | number | string | RawJson | Json[] | JsonObject;
export interface JsonObject {
  [member: string]: Json | undefined;
}

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value) && !(value instanceof RawJson);
}

/** How many bytes of a value are `RawData`, which `toJSON` would have to build. */
export function rawBytesIn(value: Json | undefined): number {
  if (value instanceof RawData) return value.bytes.length;
  if (!Array.isArray(value) && !isObject(value)) return 0;
  return Object.values(value).reduce<number>((sum, child) => sum + rawBytesIn(child), 0);
}

/** A member that should be an object, or an empty one. */
export function asObject(value: Json | undefined): JsonObject {
  return isObject(value) ? value : {};
}

/** A member that should be a string, or the empty one. */
export function textOf(value: Json | undefined): string {
  return typeof value === 'string' ? value : '';
}

export function stringifyJson(value: Json): string {
  return Array.from(piecesOf(value), (piece) => (typeof piece === 'string' ? piece : piece.text)).join('');
}

export function encodeJson(value: Json): Uint8Array {
  return Buffer.concat([...stepsOf(value)]);
}

/** `encodeJson` for a message that may be large: other calls go on meanwhile. */
export async function writeJson(value: Json): Promise<Uint8Array> {
  const steps: Uint8Array[] = [];
  for (const step of stepsOf(value)) if (steps.push(step) > 1) await pause();
  return joinInSteps(steps);
}

function* stepsOf(value: Json): Generator<Uint8Array> {
  let text = '';
  for (const piece of piecesOf(value)) {
    if (typeof piece === 'string') text += piece;
    else if (piece.bytes.length < STEP_BYTES || piece.bytes.includes(10) || piece.bytes.includes(13))
      text += piece.text;
    else {
      yield* [Buffer.from(text), piece.bytes];
      text = '';
    }
    if (text.length < STEP_BYTES) continue;
    yield Buffer.from(text);
    text = '';
  }
  yield Buffer.from(text);
}

function* piecesOf(value: Json): Generator<string | RawData> {
  if (value instanceof RawJson) yield value instanceof RawData ? value : value.text;
  else if (roomLeft(value, STEP_BYTES) >= 0) yield JSON.stringify(value);
  else if (typeof value === 'string') {
    yield '"';
    // A surrogate pair that is cut here is written as two escapes, which read as the same character.
    for (let at = 0; at < value.length; at += STEP_BYTES) {
      yield JSON.stringify(value.slice(at, at + STEP_BYTES)).slice(1, -1);
    }
    yield '"';
  } else if (Array.isArray(value)) {
    for (const [index, item] of value.entries()) {
      yield index === 0 ? '[' : ',';
      yield* piecesOf(item ?? null);
    }
    yield ']';
  } else {
    let comma = '';
    yield '{';
    for (const [name, member] of Object.entries(value as JsonObject)) {
      if (member === undefined) continue;
      yield `${comma}${JSON.stringify(name)}:`;
      yield* piecesOf(member);
      comma = ',';
    }
    yield '}';
  }
}

/** Negative unless the engine's own serialiser can write the value, and in about `room` bytes. */
function roomLeft(value: Json | undefined, room: number): number {
  if (typeof value === 'string') return room - value.length - 8;
  if (typeof value !== 'object' || value === null) return room - 8;
  if (value instanceof RawJson) return -1;
  let left = room - 8;
  for (const child of Array.isArray(value) ? value : Object.values(value)) {
    if (left < 0) break;
    left = roomLeft(child, left);
  }
  return left;
}
