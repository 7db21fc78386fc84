import { isUtf8 } from 'node:buffer';
import { TacetError } from '../errors/index.ts';
import { Limits } from '../http/index.ts';
import { pause, STEP_BYTES } from '../steps/index.ts';
import { type Json, type JsonObject, RawData, RawNumber } from './json.ts';

export interface JsonLimits {
  readonly bytes: number;
  readonly depth: number;
}

export const REQUEST_LIMITS: JsonLimits = { bytes: Limits.requestBytes, depth: 256 };
/** Deeper than a request, because a task's history holds requests. */
export const REPLY_LIMITS: JsonLimits = { bytes: Limits.replyBytes, depth: 320 };

/** Values that are built. What is kept as `RawData` counts as one, so only the message's own structure comes near this. */
const MAX_VALUES = 1_000_000;

/** Parses JSON (RFC 8259) that every reader would read alike: no member twice in an object, and no number changed. */
export function parseJson(source: Uint8Array | string, limits: Partial<JsonLimits> = {}): Json {
  const parser = new Parser(source, limits);
  while (!parser.step());
  return parser.result;
}

/** `parseJson` for a message that may be large: other calls go on meanwhile. */
export async function readJson(source: Uint8Array | string, limits: Partial<JsonLimits> = {}): Promise<Json> {
  const parser = new Parser(source, limits);
  while (!parser.step()) await pause();
  return parser.result;
}

/** An array or object that has been opened. */
interface Open {
  readonly isArray: boolean;
  readonly start: number;
  /** Its name in the object that holds it. */
  readonly name: string | undefined;
  /** The name of the member being read. */
  member: string | undefined;
  /** Nothing inside `RawData`. */
  built: Json[] | JsonObject | undefined;
  /** An object's names so far, where it is not built. */
  names: Set<string> | undefined;
  /** Inside `metadata`: how many values had been built when it was opened. */
  readonly valuesBefore: number;
}

type Expecting = 'value' | 'value or ]' | 'name' | 'name or }' | 'colon' | 'comma or close' | 'end';

const code = (char: string): number => char.charCodeAt(0);
const [QUOTE, BACKSLASH, COMMA, COLON, MINUS, PLUS, DOT, ZERO] = [0x22, 0x5c, 0x2c, 0x3a, 0x2d, 0x2b, 0x2e, 0x30];
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d];
const LITERALS = new Map([true, false, null].map((value) => [code(String(value)), value]));
const SHORT_ESCAPES = new Set([...'"\\/bfnrt'].map(code));

const isDigit = (byte = 0): boolean => byte >= ZERO && byte <= ZERO + 9;
/** The engine's own messages quote the input, which may be content. */
const invalid = (format = 'JSON'): TacetError => new TacetError('INVALID_JSON', `The body is not valid ${format}.`);

/** Reads a step at a time, so it keeps its own stack. */
class Parser {
  result: Json = null;
  readonly #bytes: Buffer;
  readonly #maxDepth: number;
  readonly #stack: Open[] = [];
  #top: Open | undefined;
  #at = 0;
  #expecting: Expecting = 'value';
  /** What has been read of a string that a step ended in. */
  #string: string | undefined;
  #values = 0;
  /** The member of a `metadata` that is being built, for as long as it is small. */
  #onTrial: Open | undefined;

  constructor(source: Uint8Array | string, limits: Partial<JsonLimits>) {
    const { bytes = REQUEST_LIMITS.bytes, depth = REQUEST_LIMITS.depth } = limits;
    if (source.length > bytes) {
      throw new TacetError(
        'TOO_LARGE',
        `The JSON is larger than ${bytes} bytes. Send large files by URL, or in parts.`,
      );
    }
    this.#bytes =
      typeof source === 'string' ? Buffer.from(source) : Buffer.from(source.buffer, source.byteOffset, source.length);
    this.#maxDepth = depth;
    if (!isUtf8(this.#bytes)) throw invalid('UTF-8');
    if (this.#bytes.toString('utf8', 0, 3) === '\ufeff') this.#at = 3;
  }

  /** True once the result is there. */
  step(): boolean {
    const bytes = this.#bytes;
    const stop = Math.min(bytes.length, this.#at + STEP_BYTES);
    this.#endTrial();
    while (this.#at < stop) {
      const byte = bytes[this.#at] as number;
      if (this.#string !== undefined) this.#readString(stop);
      else if (byte === 0x20 || byte === 0x0a || byte === 0x0d || byte === 0x09) this.#at++;
      else this.#readToken(byte);
    }
    if (this.#at < bytes.length) return false;
    if (this.#expecting !== 'end') throw invalid();
    return true;
  }

  #readToken(byte: number): void {
    const [expecting, top] = [this.#expecting, this.#top];
    if (expecting === 'comma or close') {
      if (byte === COMMA) this.#pass(top?.isArray ? 'value' : 'name');
      else if (byte === (top?.isArray ? CLOSE_ARRAY : CLOSE_OBJECT)) this.#close();
      else throw invalid();
    } else if (expecting === 'colon' && byte === COLON) this.#pass('value');
    else if (expecting === 'colon' || expecting === 'end') throw invalid();
    else if (byte === QUOTE) {
      this.#string = '';
      this.#at++;
    } else if (expecting === 'name or }' && byte === CLOSE_OBJECT) this.#close();
    else if (expecting === 'name' || expecting === 'name or }') throw invalid();
    else if (expecting === 'value or ]' && byte === CLOSE_ARRAY) this.#close();
    else if (byte === OPEN_ARRAY || byte === OPEN_OBJECT) this.#open(byte === OPEN_ARRAY);
    else if (byte === MINUS || isDigit(byte)) this.#readNumber();
    else this.#readLiteral(byte);
  }

  #pass(expecting: Expecting): void {
    this.#at++;
    this.#expecting = expecting;
  }

  get #building(): boolean {
    return !this.#top || this.#top.built !== undefined;
  }

  #open(isArray: boolean): void {
    const parent = this.#top;
    if (this.#stack.length >= this.#maxDepth) {
      throw new TacetError('TOO_DEEP', `The JSON nests deeper than ${this.#maxDepth} levels. Flatten it.`);
    }
    const name = parent?.member;
    // An object named `data` is itself built, since the dialects wrap a part's data in different ways.
    const isData = name === 'data' ? isArray : parent?.name === 'data';
    const builds = this.#building && !(isData && this.#bytes.length > STEP_BYTES && !this.#inError && !this.#onTrial);
    const built = builds ? (isArray ? [] : {}) : undefined;
    this.#top = {
      isArray,
      start: this.#at,
      name,
      member: undefined,
      built,
      names: undefined,
      valuesBefore: this.#values,
    };
    if (builds && parent?.name === 'metadata') this.#onTrial ??= this.#top;
    this.#stack.push(this.#top);
    this.#pass(isArray ? 'value or ]' : 'name or }');
  }

  /** tacet reads an error's `data`. */
  get #inError(): boolean {
    return this.#stack[1]?.name === 'error';
  }

  /** tacet reads some members of `metadata`, all small. One that turns out large is users' data after all. */
  #endTrial(): void {
    const trial = this.#onTrial;
    if (!trial || this.#at - trial.start < STEP_BYTES || this.#values - trial.valuesBefore < MAX_VALUES / 100) return;
    this.#values = trial.valuesBefore;
    this.#onTrial = undefined;
    for (const open of this.#stack.slice(this.#stack.indexOf(trial))) {
      if (!open.isArray)
        open.names = new Set([...Object.keys(open.built ?? {}), ...(open.member === undefined ? [] : [open.member])]);
      this.#values += open.names?.size ?? 0;
      open.built = undefined;
    }
  }

  #close(): void {
    const open = this.#stack.pop() as Open;
    this.#top = this.#stack.at(-1);
    this.#at++;
    this.#values -= open.names?.size ?? 0;
    if (open === this.#onTrial) this.#onTrial = undefined;
    this.#add(open.built ?? (this.#building ? new RawData(this.#bytes.subarray(open.start, this.#at)) : null));
  }

  #add(value: Json): void {
    const top = this.#top;
    this.#expecting = top ? 'comma or close' : 'end';
    if (!top) this.result = value;
    if (!top?.built) return;
    this.#count();
    if (Array.isArray(top.built)) top.built.push(value);
    else if (top.member !== '__proto__') top.built[top.member as string] = value;
    else Object.defineProperty(top.built, top.member, { value, enumerable: true, writable: true, configurable: true });
  }

  #count(): void {
    if (++this.#values <= MAX_VALUES) return;
    throw new TacetError(
      'TOO_LARGE',
      `The JSON has more than ${MAX_VALUES} members and items. Put bulk data in an array in a data part.`,
    );
  }

  #name(name: string): void {
    const top = this.#top as Open;
    if (top.built ? Object.hasOwn(top.built, name) : top.names?.has(name)) {
      throw new TacetError('DUPLICATE_MEMBER', 'A JSON object has the same member twice. Send each member once.');
    }
    if (!top.built) {
      top.names = (top.names ?? new Set()).add(name);
      this.#count();
    }
    top.member = name;
    this.#expecting = 'colon';
  }

  /** Reads to the string's end, or to the first whole character at or after `stop`. */
  #readString(stop: number): void {
    const bytes = this.#bytes;
    const start = this.#at;
    let at = start;
    let escaped = false;
    for (let byte = bytes[at] ?? 0; byte !== QUOTE && (at < stop || byte >> 6 === 2); byte = bytes[at] ?? 0) {
      if (byte < 0x20) throw invalid();
      if (byte !== BACKSLASH) at++;
      else if (SHORT_ESCAPES.has(bytes[at + 1] ?? 0)) at += 2;
      else if (/^u[\dA-Fa-f]{4}/.test(bytes.toString('latin1', at + 1, at + 6))) at += 6;
      else throw invalid();
      escaped ||= byte === BACKSLASH;
    }
    const isName = this.#expecting === 'name' || this.#expecting === 'name or }';
    const written = isName || this.#building ? bytes.toString('utf8', start, at) : '';
    const text = this.#string + (escaped ? JSON.parse(`"${written}"`) : written);
    const ended = bytes[at] === QUOTE;
    this.#at = ended ? at + 1 : at;
    this.#string = ended ? undefined : text;
    if (ended && isName) this.#name(text);
    else if (ended) this.#add(text);
  }

  #readNumber(): void {
    const bytes = this.#bytes;
    const start = this.#at;
    let at = bytes[start] === MINUS ? start + 1 : start;
    at = bytes[at] === ZERO ? at + 1 : this.#afterDigits(at);
    if (bytes[at] === DOT) at = this.#afterDigits(at + 1);
    if (bytes[at] === code('e') || bytes[at] === code('E')) {
      at = this.#afterDigits(bytes[at + 1] === PLUS || bytes[at + 1] === MINUS ? at + 2 : at + 1);
    }
    this.#at = at;
    const text = this.#building ? bytes.toString('latin1', start, at) : undefined;
    this.#add(text === undefined ? null : String(Number(text)) === text ? Number(text) : new RawNumber(text));
  }

  #afterDigits(start: number): number {
    let at = start;
    while (isDigit(this.#bytes[at])) at++;
    if (at === start) throw invalid();
    return at;
  }

  #readLiteral(first: number): void {
    const value = LITERALS.get(first);
    if (value === undefined) throw invalid();
    for (const char of String(value)) if (this.#bytes[this.#at++] !== code(char)) throw invalid();
    this.#add(value);
  }
}
