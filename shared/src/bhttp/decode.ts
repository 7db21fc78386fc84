import { ByteQueue } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { Limits } from '../http/index.ts';
import { Input, type Parse } from './input.ts';
import {
  checkControlData,
  checkStatus,
  type Fields,
  Framing,
  type Informational,
  invalid,
  type Request,
  type RequestHead,
  type Response,
  type ResponseHead,
} from './message.ts';

/** A message is one `head`, any amount of `content`, and one `end`. */
export type Event<Head = ResponseHead> =
  | { readonly type: 'head'; readonly head: Head }
  | { readonly type: 'content'; readonly bytes: Uint8Array }
  | { readonly type: 'end'; readonly trailers: Fields };

interface MessageKind<Head> {
  readonly name: 'request' | 'response';
  readonly maxPieceBytes: number;
  readonly maxContentBytes: number;
  head(input: Input, knownLength: boolean): Parse<Head>;
}

const REQUEST: MessageKind<RequestHead> = {
  name: 'request',
  maxPieceBytes: Limits.requestBytes,
  maxContentBytes: Limits.requestBytes,
  *head(input, knownLength): Parse<RequestHead> {
    const method = yield* input.text();
    const scheme = yield* input.text();
    const authority = yield* input.text();
    const path = yield* input.text();
    checkControlData({ method, scheme, authority, path });
    return { method, scheme, authority, path, headers: yield* input.fields(knownLength, 'headers') };
  },
};

const RESPONSE: MessageKind<ResponseHead> = {
  name: 'response',
  maxPieceBytes: Limits.replyBytes,
  // An event stream has no natural end, and the decoder holds none of it.
  maxContentBytes: Number.POSITIVE_INFINITY,
  *head(input, knownLength): Parse<ResponseHead> {
    const informational: Informational[] = [];
    for (;;) {
      const status = yield* input.varint();
      checkStatus(status, 100, 599);
      const head = { status, headers: yield* input.fields(knownLength, 'headers') };
      if (status >= 200) return informational.length > 0 ? { ...head, informational } : head;
      informational.push(head);
    }
  },
};

/** Decodes one message in either framing. Content is handed on as views of the input, and never held. */
class Decoder<Head> {
  readonly #input = new Input();
  readonly #kind: MessageKind<Head>;
  readonly #parser: Parse<void>;
  #events: Event<Head>[] = [];
  #failure: unknown;

  constructor(kind: MessageKind<Head>) {
    this.#kind = kind;
    this.#parser = this.#message();
  }

  /** Takes the next bytes, which must not be changed afterwards. */
  push(bytes: Uint8Array): Event<Head>[] {
    if (this.#failure) throw this.#failure;
    this.#input.push(bytes);
    return this.#resume();
  }

  /** Says that no more bytes follow. Throws if the message may not stop here. */
  end(): Event<Head>[] {
    if (this.#failure) throw this.#failure;
    this.#input.end();
    return this.#resume();
  }

  #resume(): Event<Head>[] {
    this.#events = [];
    try {
      this.#parser.next();
    } catch (error) {
      this.#failure = error;
      throw error;
    }
    return this.#events;
  }

  *#message(): Parse<void> {
    const input = this.#input;
    const { name } = this.#kind;
    const framing = yield* input.varint();
    const knownLength = framing === Framing[name];
    if (!knownLength && framing !== (Framing[name] | Framing.indeterminate)) throw invalid(`it is not a ${name}`);

    const head = yield* this.#kind.head(input, knownLength);
    this.#events.push({ type: 'head', head });
    if (yield* input.continues()) yield* this.#content(knownLength);
    const trailers = yield* input.fields(knownLength, 'trailers');
    this.#events.push({ type: 'end', trailers });

    while (yield* input.continues()) {
      const padding = yield* input.upTo(Number.POSITIVE_INFINITY);
      if (padding.some((byte) => byte !== 0)) throw invalid('its padding is not all zeros');
    }
  }

  *#content(knownLength: boolean): Parse<void> {
    const { name, maxPieceBytes, maxContentBytes } = this.#kind;
    let total = 0;
    do {
      let left = yield* this.#input.varint();
      if (left === 0) return;
      total += left;
      if (left > maxPieceBytes || total > maxContentBytes) {
        throw new TacetError('TOO_LARGE', `The ${name} declares more than ${maxPieceBytes} bytes of content.`);
      }
      while (left > 0) {
        const bytes = yield* this.#input.upTo(left);
        left -= bytes.length;
        this.#events.push({ type: 'content', bytes });
      }
    } while (!knownLength);
  }
}

export class RequestDecoder extends Decoder<RequestHead> {
  constructor() {
    super(REQUEST);
  }
}

export class ResponseDecoder extends Decoder<ResponseHead> {
  constructor() {
    super(RESPONSE);
  }
}

/** Decodes a whole request in either framing. */
export function decodeRequest(bytes: Uint8Array): Request {
  return decodeWhole(new RequestDecoder(), bytes);
}

/** Decodes a whole response in either framing. */
export function decodeResponse(bytes: Uint8Array): Response {
  return decodeWhole(new ResponseDecoder(), bytes);
}

/** A message of one-byte pieces makes an event for every two bytes, so a long one is fed in slices. */
const SLICE_BYTES = 64 * 1024;

function decodeWhole<Head>(
  decoder: Decoder<Head>,
  bytes: Uint8Array,
): Head & { content: Uint8Array; trailers: Fields } {
  const content = new ByteQueue();
  let head: Head | undefined;
  let trailers: Fields = [];
  const collect = (events: Event<Head>[]): void => {
    for (const event of events) {
      if (event.type === 'head') head = event.head;
      else if (event.type === 'content') content.push(event.bytes);
      else trailers = event.trailers;
    }
  };
  for (let at = 0; at < bytes.length; at += SLICE_BYTES) collect(decoder.push(bytes.subarray(at, at + SLICE_BYTES)));
  collect(decoder.end());
  return { ...(head as Head), content: content.take(content.length), trailers };
}
