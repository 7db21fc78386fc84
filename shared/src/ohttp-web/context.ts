import { Aes128Gcm, CipherSuite, HkdfSha256 } from '@hpke/core';
import { DhkemX25519HkdfSha256 } from '@hpke/dhkem-x25519';
import { concat } from '../bytes/index.ts';
import { undecryptable, unusableKey } from '../hpke/errors.ts';
import { AeadId, NONCE_BYTES, nonceFor } from '../hpke/ids.ts';
import { KEY_INFO, type Labels, NONCE_INFO, requestHeader, requestInfo, responseNonceBytes } from '../ohttp/framing.ts';
import { chooseAead, type KeyConfig } from '../ohttp/key-config.ts';

export const AEAD_ID = AeadId.aes128Gcm;

/** Seals or opens the next message of one direction. */
type Next = (bytes: Uint8Array, aad?: Uint8Array) => Promise<Uint8Array<ArrayBuffer>>;

export interface ClientContext {
  /** The header and `enc`. */
  readonly prefix: Uint8Array;
  readonly seal: Next;
  response(responseNonce: Uint8Array): Next;
}

/** A copy that fills its buffer, which is the form that the HPKE library takes. */
const bufferOf = (bytes: Uint8Array = new Uint8Array(0)): ArrayBuffer => new Uint8Array(bytes).buffer;

/** A new HPKE context for one request (RFC 9458 §4.3) and its response (§4.4). */
export async function setupClient(config: KeyConfig, labels: Labels): Promise<ClientContext> {
  const header = requestHeader(config, chooseAead(config, AEAD_ID));
  const suite = new CipherSuite({ kem: new DhkemX25519HkdfSha256(), kdf: new HkdfSha256(), aead: new Aes128Gcm() });
  const info = bufferOf(requestInfo(labels, header));
  const sender = await suite.kem
    .deserializePublicKey(bufferOf(config.publicKey))
    .then((recipientPublicKey) => suite.createSenderContext({ recipientPublicKey, info }))
    .catch((cause: unknown) => Promise.reject(unusableKey(cause)));
  const enc = new Uint8Array(sender.enc);
  const secret = await sender.export(bufferOf(labels.response), responseNonceBytes(AEAD_ID));

  return {
    prefix: concat([header, enc]),
    seal: async (plaintext, aad) => new Uint8Array(await sender.seal(bufferOf(plaintext), bufferOf(aad))),
    response(responseNonce): Next {
      const derive = (label: Uint8Array, size: number): Promise<ArrayBuffer> =>
        suite.kdf.extractAndExpand(concat([enc, responseNonce]).buffer, secret, bufferOf(label), size);
      const keys = Promise.all([
        derive(KEY_INFO, suite.aead.keySize).then((key) => suite.aead.createEncryptionContext(key)),
        derive(NONCE_INFO, NONCE_BYTES),
      ]);
      let sequence = 0;
      return async (sealed, aad) => {
        const index = sequence++;
        const [aead, baseNonce] = await keys;
        const nonce = nonceFor(new Uint8Array(baseNonce), index);
        try {
          return new Uint8Array(await aead.open(bufferOf(nonce), bufferOf(sealed), bufferOf(aad)));
        } catch (cause) {
          throw undecryptable(cause);
        }
      };
    },
  };
}
