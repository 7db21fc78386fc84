import { concat } from '../bytes/index.ts';
import type { PublicKey, SenderContext } from '../hpke/index.ts';
import { ChunkReader } from './chunk-framing.ts';
import { type ChunkOpener, type ChunkSealer, chunkOpener, chunkSealer } from './chunks.ts';
import { CHUNKED, once, PLAIN, splitResponse } from './framing.ts';
import { chooseAead, type KeyConfig } from './key-config.ts';
import { PreparedSuite, type Random } from './suite.ts';

/** An encapsulated request, and the only way to read its answer. */
export interface SealedRequest {
  readonly bytes: Uint8Array;
  /** Opens the response (RFC 9458 §4.4). Throws on a second call. */
  open(response: Uint8Array): Uint8Array;
}

export interface ChunkedRequestSealer extends ChunkSealer {
  /** Throws on a second call. */
  response(): ChunkOpener;
}

/** A gateway's public key, ready to seal any number of requests, each under a new HPKE context. */
export class ClientKey {
  readonly config: KeyConfig;
  readonly aeadId: number;
  readonly #plain: PreparedSuite;
  readonly #chunked: PreparedSuite;
  readonly #publicKey: PublicKey;
  readonly #random: Random | undefined;

  constructor(config: KeyConfig, aeadId?: number, random?: Random) {
    this.config = config;
    this.aeadId = chooseAead(config, aeadId);
    this.#plain = new PreparedSuite(config, this.aeadId, PLAIN);
    this.#chunked = new PreparedSuite(config, this.aeadId, CHUNKED);
    this.#publicKey = this.#plain.schedule.kem.importPublicKey(config.publicKey);
    this.#random = random;
  }

  /** RFC 9458 §4.3. */
  seal(plaintext: Uint8Array): SealedRequest {
    const suite = this.#plain;
    const context = this.#setup(suite);
    return {
      bytes: concat([suite.header, context.enc, ...context.messages.seal(plaintext)]),
      open: once((response) => {
        const [nonce, sealed] = splitResponse(response, suite.aeadId);
        return suite.response(context, nonce).open(sealed);
      }),
    };
  }

  sealChunked(): ChunkedRequestSealer {
    const suite = this.#chunked;
    const context = this.#setup(suite);
    return {
      ...chunkSealer(concat([suite.header, context.enc]), context.messages),
      response: once(() =>
        chunkOpener(
          new ChunkReader(suite.responseNonceBytes, (nonce) => ({ messages: suite.response(context, nonce) })),
        ),
      ),
    };
  }

  #setup({ schedule }: PreparedSuite): SenderContext {
    return schedule.setupSender(this.#publicKey, this.#random && schedule.kem.importSecretKey(this.#random(32)));
  }
}
