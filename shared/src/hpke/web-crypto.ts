/** The WebCrypto back end, for browsers: X25519 or X-Wing, HKDF-SHA256 and AES-128-GCM. */
import { Aes128Gcm, CipherSuite, HkdfSha256, type KemInterface } from '@hpke/core';
import { DhkemX25519HkdfSha256 } from '@hpke/dhkem-x25519';
import { concat } from '../bytes/index.ts';
import { KemId, nonceFor } from './algorithms.ts';
import { type Context, type CryptoBackend, type Messages, undecryptable, unusableKey } from './backend.ts';

type Bytes = Promise<Uint8Array<ArrayBuffer>>;

const suiteOf = (kem: KemInterface): CipherSuite =>
  new CipherSuite({ kem, kdf: new HkdfSha256(), aead: new Aes128Gcm() });
const suite = suiteOf(new DhkemX25519HkdfSha256());

/** A copy that fills its buffer, which is the form that the HPKE library takes. */
const bufferOf = (bytes: Uint8Array = new Uint8Array(0)): ArrayBuffer => new Uint8Array(bytes).buffer;
const bytesOf = async (buffer: Promise<ArrayBuffer>): Bytes => new Uint8Array(await buffer);

export const webCrypto: CryptoBackend<Bytes> = {
  hkdf: (salt, secret) => async (info, length) =>
    bytesOf(suite.kdf.extractAndExpand(bufferOf(salt), bufferOf(await secret), bufferOf(info), length)),
  messages(_aeadId, key, baseNonce): Messages<Bytes> {
    const aead = key.then((bytes) => suite.aead.createEncryptionContext(bufferOf(bytes)));
    let sequence = 0;
    const next = async (use: 'seal' | 'open', input: Uint8Array, aad?: Uint8Array): Bytes => {
      const [index, data] = [sequence++, bufferOf(input)];
      return bytesOf((await aead)[use](bufferOf(nonceFor(await baseNonce, index)), data, bufferOf(aad)));
    };
    return {
      seal: (plaintext, aad) => [next('seal', plaintext, aad)],
      open: (sealed, aad) => next('open', sealed, aad).catch((cause: unknown) => Promise.reject(undecryptable(cause))),
    };
  },
  concat: async (parts) => concat(await Promise.all(parts)),
};

/** SetupBaseS. */
export async function setupSender(
  { kemId, publicKey }: { readonly kemId: number; readonly publicKey: Uint8Array },
  info: Uint8Array,
): Promise<Context<Bytes, 'seal'>> {
  // Imported here, so that a page fetches X-Wing's code only for a gateway that uses it.
  const own = kemId === KemId.xWing ? suiteOf(new (await import('@hpke/hybridkem-x-wing')).XWing()) : suite;
  const sender = await own.kem
    .deserializePublicKey(bufferOf(publicKey))
    .then((recipientPublicKey) => own.createSenderContext({ recipientPublicKey, info: bufferOf(info) }))
    .catch((cause: unknown) => Promise.reject(unusableKey(cause)));
  let last: Promise<unknown> = Promise.resolve();
  return {
    enc: new Uint8Array(sender.enc),
    messages: {
      seal(plaintext, aad): Bytes[] {
        // One at a time, so that each message takes its own nonce, in the order of the calls.
        const data = bufferOf(plaintext);
        const sealed = last.then(() => bytesOf(sender.seal(data, bufferOf(aad))));
        last = sealed;
        return [sealed];
      },
    },
    export: (exporterContext, length) => bytesOf(sender.export(bufferOf(exporterContext), length)),
  };
}
