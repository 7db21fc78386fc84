import { randomBytes } from 'node:crypto';
import { concat, equalBytes } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { kemSizes } from '../hpke/algorithms.ts';
import type { Messages } from '../hpke/backend.ts';
import { KemId, type KeyPair, kemFor, nodeCrypto, type RandomBytes, SECRET_KEY_BYTES } from '../hpke/index.ts';
import { type ChunkOpener, type ChunkSealer, chunkOpener, chunkSealer } from './chunked.ts';
import { NodeEncapsulation } from './client.ts';
import { CHUNKED, cutShort, HEADER_BYTES, once, PLAIN, requestOverhead, responseOverhead } from './encapsulation.ts';
import { type KeyConfig, SUITES } from './key-config.ts';

/** An opened request, and the only way to answer it. */
export interface OpenedRequest {
  readonly plaintext: Uint8Array;
  /** Unique to the request, and so the handle for refusing replays (RFC 9458 §6.5). */
  readonly enc: Uint8Array;
  readonly responseOverhead: number;
  /** Seals the response (RFC 9458 §4.4) into Node's shared pool, so send the view and never its buffer. Throws on a second call. */
  respond(plaintext: Uint8Array): Uint8Array;
}

/** `key`, `enc` and `respond` may be used once a chunk has been opened. */
export interface ChunkedRequestOpener extends ChunkOpener {
  readonly key: GatewayKey;
  readonly enc: Uint8Array;
  /** Throws on a second call. */
  respond(): ChunkSealer;
}

interface Accepted {
  readonly key: GatewayKey;
  readonly aeadId: number;
  readonly enc: Uint8Array;
  readonly messages: Pick<Messages<Uint8Array>, 'open'>;
  startResponse(): [nonce: Uint8Array, messages: Messages<Uint8Array>];
}

/** Lets `openChunked` reach a key's secret half, which nothing outside this file can. */
const accept = Symbol('accept');

/** A new secret key, for either KEM. */
export function generateSecretKey(): Uint8Array {
  return Uint8Array.from(randomBytes(SECRET_KEY_BYTES));
}

let nonces: Uint8Array = new Uint8Array(0);

/** Response nonces are public, so they can be generated many at a time, which is far cheaper. */
function responseNonce(size: number): Uint8Array {
  if (nonces.length < size) nonces = randomBytes(4096);
  const nonce = nonces.subarray(0, size);
  nonces = nonces.subarray(size);
  return nonce;
}

/** One key of a gateway, offered with both AEADs. */
export class GatewayKey {
  readonly config: KeyConfig;
  readonly #keyPair: KeyPair;
  readonly #suites: Record<'plain' | 'chunked', readonly NodeEncapsulation[]>;
  readonly #random: RandomBytes;

  constructor(keyId: number, secretKey: Uint8Array, kemId: number = KemId.x25519, random: RandomBytes = responseNonce) {
    this.#keyPair = kemFor(kemId).importSecretKey(secretKey);
    this.config = { keyId, kemId, publicKey: this.#keyPair.publicKey, suites: SUITES };
    this.#suites = {
      plain: SUITES.map(({ aeadId }) => new NodeEncapsulation(this.config, aeadId, PLAIN)),
      chunked: SUITES.map(({ aeadId }) => new NodeEncapsulation(this.config, aeadId, CHUNKED)),
    };
    this.#random = random;
  }

  /** RFC 9458 §4.3. The first byte of an encapsulated request is the id of the key that opens it. */
  open(encapsulated: Uint8Array): OpenedRequest {
    if (encapsulated.length < requestOverhead(this.config.kemId)) throw cutShort();
    const exchange = this[accept](encapsulated, 'plain');
    return {
      plaintext: exchange.messages.open(encapsulated.subarray(HEADER_BYTES + exchange.enc.length)),
      enc: exchange.enc,
      responseOverhead: responseOverhead(exchange.aeadId),
      respond: once((plaintext) => {
        const [nonce, messages] = exchange.startResponse();
        return Buffer.concat([nonce, ...messages.seal(plaintext)]);
      }),
    };
  }

  [accept](request: Uint8Array, form: 'plain' | 'chunked'): Accepted {
    const header = request.subarray(0, HEADER_BYTES);
    const suite = this.#suites[form].find((offered) => equalBytes(offered.header, header));
    if (!suite) throw unknownKey();
    // Copied, so that a reply that is held back does not pin or depend on the request's buffer.
    const enc = new Uint8Array(request.subarray(HEADER_BYTES, prefixBytes(this)));
    const context = suite.schedule.setupRecipient(enc, this.#keyPair);
    return {
      key: this,
      aeadId: suite.aeadId,
      enc,
      messages: context.messages,
      startResponse: () => {
        const nonce = this.#random(suite.responseNonceBytes);
        return [nonce, suite.response(context, nonce)];
      },
    };
  }
}

/** Opens one chunked request as its bytes arrive. */
export function openChunked(findKey: (keyId: number) => GatewayKey | undefined): ChunkedRequestOpener {
  let keyId: Uint8Array | undefined;
  let key: GatewayKey | undefined;
  let accepted: Accepted | undefined;
  const started = (): Accepted => {
    if (!accepted) throw new TacetError('MISUSE', 'The start of the message has not arrived yet.');
    return accepted;
  };
  return {
    ...chunkOpener((queue) => {
      if (queue.length < HEADER_BYTES) return undefined;
      // The key comes first, because its KEM says how long `enc` is.
      keyId ??= queue.take(1);
      key ??= findKey(keyId[0] as number);
      if (!key) throw unknownKey();
      const rest = prefixBytes(key) - keyId.length;
      if (queue.length >= rest) accepted = key[accept](concat([keyId, queue.take(rest)]), 'chunked');
      return accepted?.messages;
    }),
    get key(): GatewayKey {
      return started().key;
    },
    get enc(): Uint8Array {
      return started().enc;
    },
    respond: once(() => chunkSealer(nodeCrypto, ...started().startResponse())),
  };
}

/** The header and `enc`. */
function prefixBytes({ config }: GatewayKey): number {
  return HEADER_BYTES + kemSizes(config.kemId).encBytes;
}

function unknownKey(): TacetError {
  return new TacetError(
    'OHTTP_KEY',
    'The request names a key or algorithms that are not offered. Fetch the keys again.',
  );
}
