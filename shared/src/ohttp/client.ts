import type { Context } from '../hpke/backend.ts';
import { aeadFor, KeySchedule, kemFor, nodeCrypto, type PublicKey, type RandomBytes } from '../hpke/index.ts';
import { type ChunkedRequestSealer, sealChunkedRequest } from './chunked.ts';
import { CHUNKED, Encapsulation, type Labels, PLAIN, requestOverhead, type SealedRequest } from './encapsulation.ts';
import { chooseAead, type KeyConfig } from './key-config.ts';

/** An encapsulation on the Node back end, with HPKE's key schedule worked out once. */
export class NodeEncapsulation extends Encapsulation<Uint8Array> {
  readonly schedule: KeySchedule;

  constructor(config: KeyConfig, aeadId: number, labels: Labels) {
    super(nodeCrypto, config, aeadId, labels);
    this.schedule = new KeySchedule(kemFor(config.kemId), aeadFor(aeadId), this.info);
  }
}

/** A gateway's public key, ready to seal any number of requests, each under a new HPKE context. */
export class ClientKey {
  readonly config: KeyConfig;
  readonly aeadId: number;
  /** How much longer a sealed request is than its plaintext. */
  readonly requestOverhead: number;
  readonly #plain: NodeEncapsulation;
  readonly #chunked: NodeEncapsulation;
  readonly #publicKey: PublicKey;
  readonly #random: RandomBytes | undefined;

  constructor(config: KeyConfig, aeadId?: number, random?: RandomBytes) {
    this.config = config;
    this.aeadId = chooseAead(config, aeadId);
    this.requestOverhead = requestOverhead(config.kemId);
    this.#plain = new NodeEncapsulation(config, this.aeadId, PLAIN);
    this.#chunked = new NodeEncapsulation(config, this.aeadId, CHUNKED);
    this.#publicKey = this.#plain.schedule.kem.importPublicKey(config.publicKey);
    this.#random = random;
  }

  seal(plaintext: Uint8Array): SealedRequest {
    return this.#plain.sealRequest(this.#setup(this.#plain), plaintext);
  }

  sealChunked(): ChunkedRequestSealer {
    return sealChunkedRequest(this.#chunked, this.#setup(this.#chunked));
  }

  #setup({ schedule }: NodeEncapsulation): Context<Uint8Array, 'seal'> {
    return schedule.setupSender(this.#publicKey, this.#random);
  }
}
