import { ByteQueue } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { Limits } from '../http/index.ts';
import { checkFields, type Fields, invalid } from './message.ts';

/** A step of parsing that pauses whenever it needs bytes that have not arrived. */
export type Parse<T> = Generator<void, T, void>;

/** The parts that Binary HTTP messages are made of, read from bytes as they arrive. */
export class Input {
  readonly #queue = new ByteQueue();
  #received = 0;
  #ended = false;
  #textEndsBy = Limits.headerBytes;

  push(bytes: Uint8Array): void {
    if (this.#ended) throw new TacetError('MISUSE', 'This message has ended. Use a new decoder for each message.');
    this.#received += bytes.length;
    this.#queue.push(bytes);
  }

  end(): void {
    this.#ended = true;
  }

  /** Whether anything follows. Asked where the message is allowed to stop (§3.8). */
  *continues(): Parse<boolean> {
    while (this.#queue.length === 0 && !this.#ended) yield;
    return this.#queue.length > 0;
  }

  *varint(): Parse<number> {
    for (;;) {
      const value = this.#queue.takeVarint();
      if (value !== undefined) return value;
      yield* this.#wait();
    }
  }

  /** At least one byte, and at most `size`. */
  *upTo(size: number): Parse<Uint8Array> {
    while (this.#queue.length === 0) yield* this.#wait();
    return this.#queue.take(size);
  }

  /** A length and that many bytes, each taken as one character. */
  *text(size?: number): Parse<string> {
    const length = size ?? (yield* this.varint());
    this.#checkRoom(length);
    while (this.#queue.length < length) yield* this.#wait();
    // The header limit keeps this well below the number of arguments that a call can take.
    return Reflect.apply(String.fromCharCode, undefined, this.#queue.take(length));
  }

  /** A field section (§3.6), which is empty if the message stops before it. */
  *fields(knownLength: boolean, section: 'headers' | 'trailers'): Parse<Fields> {
    if (section === 'trailers') this.#textEndsBy = this.#position + Limits.headerBytes;
    if (!(yield* this.continues())) return [];
    const fields = knownLength ? yield* this.#knownLengthFields() : yield* this.#indeterminateFields();
    checkFields(fields, section);
    return fields.map(([name, value]) => [name.toLowerCase(), value]);
  }

  *#knownLengthFields(): Parse<Fields> {
    const size = yield* this.varint();
    this.#checkRoom(size);
    const end = this.#position + size;
    const fields: [string, string][] = [];
    while (this.#position < end) fields.push([yield* this.#textBefore(end), yield* this.#textBefore(end)]);
    return fields;
  }

  *#textBefore(end: number): Parse<string> {
    const size = yield* this.varint();
    if (this.#position + size > end) throw invalid('a field runs past the end of its section');
    return yield* this.text(size);
  }

  *#indeterminateFields(): Parse<Fields> {
    const fields: [string, string][] = [];
    for (let size = yield* this.varint(); size > 0; size = yield* this.varint()) {
      fields.push([yield* this.text(size), yield* this.text()]);
    }
    this.#checkRoom(0);
    return fields;
  }

  get #position(): number {
    return this.#received - this.#queue.length;
  }

  /** Everything before the content shares one limit, so no number of fields or 1xx responses gets round it. */
  #checkRoom(size: number): void {
    if (this.#position + size > this.#textEndsBy) {
      throw new TacetError('TOO_LARGE', `The headers or trailers take more than ${Limits.headerBytes} bytes.`);
    }
  }

  *#wait(): Parse<void> {
    if (this.#ended) throw invalid('it is cut short');
    yield;
  }
}
