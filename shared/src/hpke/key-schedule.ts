import { concat, utf8 } from '../bytes/index.ts';
import { type Aead, AeadSequence } from './aead.ts';
import { aeadKeyBytes, KdfId, NONCE_BYTES, u16 } from './algorithms.ts';
import type { Context } from './backend.ts';
import { EMPTY, expand, extract, HASH_BYTES, labeledExpand, labelOf } from './hkdf.ts';
import type { Kem, KeyPair, PublicKey, RandomBytes } from './kem.ts';

const MODE_BASE = Uint8Array.of(0);

/** The key schedule of RFC 9180 §5.1 for one suite and one `info`. Keep it, and set up many contexts from it. */
export class KeySchedule {
  readonly kem: Kem;
  readonly aead: Aead;
  readonly #secretLabel: Uint8Array;
  readonly #exportLabel: Uint8Array;
  readonly #keyInfo: Uint8Array;
  readonly #nonceInfo: Uint8Array;
  readonly #exporterInfo: Uint8Array;

  constructor(kem: Kem, aead: Aead, info: Uint8Array) {
    const suiteId = concat([utf8('HPKE'), u16(kem.id), u16(KdfId.hkdfSha256), u16(aead.id)]);
    const pskIdHash = extract(EMPTY, labelOf(suiteId, 'psk_id_hash'));
    const infoHash = extract(EMPTY, labelOf(suiteId, 'info_hash'), info);
    const labeledInfo = (label: string, length: number): Uint8Array =>
      concat([u16(length), labelOf(suiteId, label), MODE_BASE, pskIdHash, infoHash]);
    this.kem = kem;
    this.aead = aead;
    this.#secretLabel = labelOf(suiteId, 'secret');
    this.#exportLabel = labelOf(suiteId, 'sec');
    this.#keyInfo = labeledInfo('key', aeadKeyBytes(aead.id));
    this.#nonceInfo = labeledInfo('base_nonce', NONCE_BYTES);
    this.#exporterInfo = labeledInfo('exp', HASH_BYTES);
  }

  /** SetupBaseS. */
  setupSender(recipient: PublicKey, random?: RandomBytes): Context<Uint8Array, 'seal'> {
    const { enc, sharedSecret } = recipient.encap(random);
    return this.#context(enc, sharedSecret);
  }

  /** SetupBaseR. */
  setupRecipient(enc: Uint8Array, recipient: KeyPair): Context<Uint8Array, 'open'> {
    return this.#context(enc, recipient.decap(enc));
  }

  #context(enc: Uint8Array, sharedSecret: Uint8Array): Context<Uint8Array, 'seal' | 'open'> {
    const secret = extract(sharedSecret, this.#secretLabel);
    const key = expand(secret, aeadKeyBytes(this.aead.id), this.#keyInfo);
    return {
      enc,
      messages: new AeadSequence(this.aead, key, expand(secret, NONCE_BYTES, this.#nonceInfo)),
      export: (exporterContext, length) =>
        labeledExpand(expand(secret, HASH_BYTES, this.#exporterInfo), this.#exportLabel, length, exporterContext),
    };
  }
}
