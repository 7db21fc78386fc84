/** A reply as a stream of padded records, of which none can be changed, moved, repeated or left out (specs/mls.md §5). */
import { ByteQueue, concat, decodeUtf8, utf8 } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { AeadSequence } from '../hpke/aead.ts';
import { NONCE_BYTES, TAG_BYTES } from '../hpke/algorithms.ts';
import { AES_256_GCM, KEY_BYTES } from './suite.ts';

export const REPLY_KEY_BYTES = KEY_BYTES + NONCE_BYTES;
/** A record's plaintext is 1 to 256 of these, so its length takes one byte. */
export const STEP = 64;
const MAX_DATA = 256 * STEP - 1;

/** Follows the data and comes before the padding, as in TLS 1.3. */
const Kind = { more: 1, last: 2, error: 3 } as const;

/** What one record holds. */
export interface ReplyPart {
  readonly bytes: Uint8Array;
  readonly done: boolean;
  readonly error?: TacetError;
}

const sequenceOf = (key: Uint8Array): AeadSequence =>
  new AeadSequence(AES_256_GCM, key.subarray(0, KEY_BYTES), key.subarray(KEY_BYTES));

export class ReplySealer {
  readonly #sequence: AeadSequence;

  constructor(key: Uint8Array) {
    this.#sequence = sequenceOf(key);
  }

  /** Each record is sealed as it is asked for, so a large reply never stops the thread. */
  *seal(data: Uint8Array, last: boolean): Generator<Uint8Array> {
    let at = 0;
    for (; data.length - at > MAX_DATA; at += MAX_DATA) yield this.#record(data.subarray(at, at + MAX_DATA), Kind.more);
    yield this.#record(data.subarray(at), last ? Kind.last : Kind.more);
  }

  /** The last record of a reply that broke off, or never began. */
  fail({ code, message }: TacetError): Uint8Array {
    return this.#record(utf8(`${code} ${message.slice(0, 1024)}`), Kind.error);
  }

  #record(data: Uint8Array, kind: number): Uint8Array {
    const steps = Math.ceil((data.length + 1) / STEP);
    const plaintext = new Uint8Array(steps * STEP);
    plaintext.set(data);
    plaintext[data.length] = kind;
    return concat([Uint8Array.of(steps - 1), ...this.#sequence.seal(plaintext)]);
  }
}

export class ReplyOpener {
  readonly #sequence: AeadSequence;

  constructor(key: Uint8Array) {
    this.#sequence = sequenceOf(key);
  }

  /** Gives what is genuine as it arrives, and throws `BAD_REPLY` at the first byte that is not, or at an early end. */
  async *open(source: AsyncIterable<Uint8Array> | Iterable<Uint8Array>): AsyncGenerator<ReplyPart, void> {
    const queue = new ByteQueue();
    let wanted: number | undefined;
    let last: ReplyPart | undefined;
    for await (const bytes of source) {
      queue.push(bytes);
      while (queue.length >= (wanted ?? 1)) {
        if (last) throw tampered('goes on after its end');
        if (wanted === undefined) {
          wanted = ((queue.take(1)[0] as number) + 1) * STEP + TAG_BYTES;
          continue;
        }
        const part = this.#part(queue.take(wanted));
        wanted = undefined;
        if (part.done) last = part;
        else yield part;
      }
    }
    if (!last) throw tampered('was cut short');
    yield last;
  }

  #part(record: Uint8Array): ReplyPart {
    let plaintext: Uint8Array;
    try {
      plaintext = this.#sequence.open(record);
    } catch {
      throw tampered("was altered, or is another request's");
    }
    const end = plaintext.findLastIndex((byte) => byte !== 0);
    const [bytes, kind] = [plaintext.subarray(0, end), plaintext[end]];
    if (kind === Kind.more || kind === Kind.last) return { bytes, done: kind === Kind.last };
    if (kind !== Kind.error) throw tampered('has a record of an unknown kind');
    const [code = '', ...words] = decodeUtf8(bytes).split(' ');
    return { bytes: new Uint8Array(0), done: true, error: TacetError.passOn(code, words.join(' ')) };
  }
}

const tampered = (how: string): TacetError => new TacetError('BAD_REPLY', `The endpoint's sealed reply ${how}.`);
