import { randomBytes } from 'node:crypto';
import { equalBytes } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { type AeadSequence, KemId, type KeyPair, kemFor } from '../hpke/index.ts';
import { ChunkReader } from './chunk-framing.ts';
import { type ChunkOpener, type ChunkSealer, chunkOpener, chunkSealer } from './chunks.ts';
import {
  CHUNKED,
  cutShort,
  HEADER_BYTES,
  once,
  PLAIN,
  REQUEST_OVERHEAD,
  REQUEST_PREFIX_BYTES,
  responseOverhead,
} from './framing.ts';
import { type KeyConfig, SUITES } from './key-config.ts';
import { PreparedSuite, type Random } from './suite.ts';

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

interface Exchange {
  readonly key: GatewayKey;
  readonly aeadId: number;
  readonly enc: Uint8Array;
  readonly messages: Pick<AeadSequence, 'open'>;
  startResponse(): [nonce: Uint8Array, messages: AeadSequence];
}

/** Lets `openChunked` reach a key's secret half, which nothing outside this file can. */
const accept = Symbol('accept');

/** A new X25519 secret key. */
export function generateSecretKey(): Uint8Array {
  return Uint8Array.from(randomBytes(32));
}

let nonces: Uint8Array = new Uint8Array(0);

/** Response nonces are public, so they can be drawn many at a time, which is far cheaper. */
function responseNonce(size: number): Uint8Array {
  if (nonces.length < size) nonces = randomBytes(4096);
  const nonce = nonces.subarray(0, size);
  nonces = nonces.subarray(size);
  return nonce;
}

/** One X25519 key of a gateway, offered with both AEADs. */
export class GatewayKey {
  readonly config: KeyConfig;
  readonly #keyPair: KeyPair;
  readonly #suites: Record<'plain' | 'chunked', readonly PreparedSuite[]>;
  readonly #random: Random;

  constructor(keyId: number, secretKey: Uint8Array, random: Random = responseNonce) {
    this.#keyPair = kemFor(KemId.x25519).importSecretKey(secretKey);
    this.config = { keyId, kemId: KemId.x25519, publicKey: this.#keyPair.publicKey, suites: SUITES };
    this.#suites = {
      plain: SUITES.map(({ aeadId }) => new PreparedSuite(this.config, aeadId, PLAIN)),
      chunked: SUITES.map(({ aeadId }) => new PreparedSuite(this.config, aeadId, CHUNKED)),
    };
    this.#random = random;
  }

  /** RFC 9458 §4.3. The first byte of an encapsulated request is the id of the key that opens it. */
  open(encapsulated: Uint8Array): OpenedRequest {
    if (encapsulated.length < REQUEST_OVERHEAD) throw cutShort();
    const exchange = this[accept](encapsulated, 'plain');
    return {
      plaintext: exchange.messages.open(encapsulated.subarray(REQUEST_PREFIX_BYTES)),
      enc: exchange.enc,
      responseOverhead: responseOverhead(exchange.aeadId),
      respond: once((plaintext) => {
        const [nonce, messages] = exchange.startResponse();
        return Buffer.concat([nonce, ...messages.seal(plaintext)]);
      }),
    };
  }

  [accept](request: Uint8Array, form: 'plain' | 'chunked'): Exchange {
    const header = request.subarray(0, HEADER_BYTES);
    const suite = this.#suites[form].find((offered) => equalBytes(offered.header, header));
    if (!suite) throw unknownKey();
    // Copied, so that a reply that is held back does not pin or depend on the request's buffer.
    const enc = new Uint8Array(request.subarray(HEADER_BYTES, REQUEST_PREFIX_BYTES));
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
  const reader = new ChunkReader(REQUEST_PREFIX_BYTES, (prefix) => {
    const key = findKey(prefix[0] as number);
    if (!key) throw unknownKey();
    return key[accept](prefix, 'chunked');
  });
  return {
    ...chunkOpener(reader),
    get key(): GatewayKey {
      return reader.keys.key;
    },
    get enc(): Uint8Array {
      return reader.keys.enc;
    },
    respond: once(() => chunkSealer(...reader.keys.startResponse())),
  };
}

function unknownKey(): TacetError {
  return new TacetError(
    'OHTTP_KEY',
    'The request names a key or algorithms that are not offered. Fetch the keys again.',
  );
}
