/** Key configurations (RFC 9458 §3). Runs in Node and in browsers. */
import { concat, Reader } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { AeadId, KdfId, kemName, kemSizes, u16 } from '../hpke/algorithms.ts';

export interface Suite {
  readonly kdfId: number;
  readonly aeadId: number;
}

export interface KeyConfig {
  readonly keyId: number;
  readonly kemId: number;
  readonly publicKey: Uint8Array;
  readonly suites: readonly Suite[];
}

export const SUITES: readonly Suite[] = [
  { kdfId: KdfId.hkdfSha256, aeadId: AeadId.aes128Gcm },
  { kdfId: KdfId.hkdfSha256, aeadId: AeadId.chaCha20Poly1305 },
];

/** §3.1. */
export function encodeKeyConfig({ keyId, kemId, publicKey, suites }: KeyConfig): Uint8Array {
  const algorithms = suites.flatMap(({ kdfId, aeadId }) => [u16(kdfId), u16(aeadId)]);
  return concat([Uint8Array.of(checkKeyId(keyId)), u16(kemId), publicKey, u16(4 * suites.length), ...algorithms]);
}

/** §3.1. Throws `OHTTP_KEY` for a KEM that is not implemented. */
export function decodeKeyConfig(bytes: Uint8Array): KeyConfig {
  const config = decodeIfKnown(bytes);
  if (!config) throw noUsableKey();
  return config;
}

/** `application/ohttp-keys` (§3.2). */
export function encodeKeyList(configs: readonly KeyConfig[]): Uint8Array {
  return concat(configs.map(encodeKeyConfig).flatMap((config) => [u16(config.length), config]));
}

/**
 * The keys of an `application/ohttp-keys` body (§3.2) that this library can use, in the gateway's order.
 * Throws `MALFORMED` if any entry is badly encoded, and `OHTTP_KEY` if none is usable.
 */
export function decodeKeyList(bytes: Uint8Array): [KeyConfig, ...KeyConfig[]] {
  const reader = new Reader(bytes);
  const usable: KeyConfig[] = [];
  do {
    const config = decodeIfKnown(reader.bytes(reader.u16()));
    if (config?.suites.some(isSupported)) usable.push(config);
  } while (reader.remaining > 0);
  const [first, ...others] = usable;
  if (!first) throw noUsableKey();
  return [first, ...others];
}

/**
 * `wanted`, or else ChaCha20-Poly1305 if it is offered, since it costs a gateway least. The choice shows in every
 * request, so it must not depend on the client's processor or libraries.
 */
export function chooseAead(config: KeyConfig, wanted?: number): number {
  const usable = config.suites.filter(
    (offered) => isSupported(offered) && offered.aeadId === (wanted ?? offered.aeadId),
  );
  const suite = usable.find(({ aeadId }) => aeadId === AeadId.chaCha20Poly1305) ?? usable[0];
  if (kemName(config.kemId) && suite) return suite.aeadId;
  if (suite || wanted === undefined) throw noUsableKey();
  throw new TacetError('OHTTP_KEY', `This key cannot be used with AEAD ${wanted}. Leave the choice to the library.`);
}

export function checkKeyId(keyId: number): number {
  if (keyId !== (keyId & 0xff)) throw new RangeError('A key id is a whole number from 0 to 255.');
  return keyId;
}

function decodeIfKnown(bytes: Uint8Array): KeyConfig | undefined {
  const reader = new Reader(bytes);
  const keyId = reader.u8();
  const kemId = reader.u16();
  // The KEM sets the key's length, so nothing more can be read of an unknown one.
  if (!kemName(kemId)) return undefined;
  const publicKey = Uint8Array.from(reader.bytes(kemSizes(kemId).publicKeyBytes));
  const size = reader.u16();
  if (size === 0 || size % 4 !== 0 || size !== reader.remaining) {
    throw new TacetError('MALFORMED', 'The key configuration has a list of algorithms of the wrong length.');
  }
  const suites = Array.from({ length: size / 4 }, () => ({ kdfId: reader.u16(), aeadId: reader.u16() }));
  return { keyId, kemId, publicKey, suites };
}

function isSupported({ kdfId, aeadId }: Suite): boolean {
  return SUITES.some((suite) => suite.kdfId === kdfId && suite.aeadId === aeadId);
}

function noUsableKey(): TacetError {
  return new TacetError(
    'OHTTP_KEY',
    'The gateway offers no usable key. It must offer X25519 or X-Wing, and HKDF-SHA256 with AES-128-GCM or ChaCha20-Poly1305.',
  );
}
