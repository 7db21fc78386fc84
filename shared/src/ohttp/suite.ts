import { concat } from '../bytes/index.ts';
import { NONCE_BYTES } from '../hpke/ids.ts';
import {
  AeadSequence,
  aeadFor,
  expand,
  extract,
  KeySchedule,
  kemFor,
  type RecipientContext,
  type SenderContext,
} from '../hpke/index.ts';
import { KEY_INFO, type Labels, NONCE_INFO, requestHeader, requestInfo, responseNonceBytes } from './framing.ts';
import type { KeyConfig } from './key-config.ts';

/** A source of random bytes. Pass one of your own only to reproduce a test vector. */
export type Random = (size: number) => Uint8Array;

/** What all exchanges with one key, AEAD and media type have in common. */
export class PreparedSuite {
  readonly header: Uint8Array;
  readonly schedule: KeySchedule;
  readonly aeadId: number;
  readonly responseNonceBytes: number;
  readonly #labels: Labels;

  constructor(config: KeyConfig, aeadId: number, labels: Labels) {
    this.header = requestHeader(config, aeadId);
    this.schedule = new KeySchedule(kemFor(config.kemId), aeadFor(aeadId), requestInfo(labels, this.header));
    this.aeadId = aeadId;
    this.responseNonceBytes = responseNonceBytes(aeadId);
    this.#labels = labels;
  }

  /** The response's key and nonce (RFC 9458 §4.4). */
  response(context: SenderContext | RecipientContext, responseNonce: Uint8Array): AeadSequence {
    const { aead } = this.schedule;
    const secret = context.export(this.#labels.response, this.responseNonceBytes);
    const prk = extract(concat([context.enc, responseNonce]), secret);
    return new AeadSequence(aead, expand(prk, aead.keyBytes, KEY_INFO), expand(prk, NONCE_BYTES, NONCE_INFO));
  }
}
