import { TacetError } from '../errors/index.ts';

/** The algorithms of RFC 9180 §7 that are implemented, and X-Wing, which HPKE's registry calls MLKEM768-X25519. */
export const KemId = { x25519: 0x0020, xWing: 0x647a } as const;
export const KdfId = { hkdfSha256: 0x0001 } as const;
export const AeadId = { aes128Gcm: 0x0001, chaCha20Poly1305: 0x0003 } as const;

/** Npk and Nenc (§7.1). */
const KEM_SIZES: Record<number, KemSizes> = {
  [KemId.x25519]: { publicKeyBytes: 32, encBytes: 32 },
  [KemId.xWing]: { publicKeyBytes: 1216, encBytes: 1120 },
};

interface KemSizes {
  readonly publicKeyBytes: number;
  readonly encBytes: number;
}

/** The KEMs as settings and reports name them. */
export const KEMS = { x25519: KemId.x25519, 'x-wing': KemId.xWing } as const;
export type KemName = keyof typeof KEMS;
export const KEM_NAMES = Object.keys(KEMS) as [KemName, ...KemName[]];

export const kemName = (kemId: number): KemName | undefined => KEM_NAMES.find((name) => KEMS[name] === kemId);

export function kemSizes(kemId: number): KemSizes {
  return KEM_SIZES[kemId] ?? unsupportedKem(kemId);
}

export function unsupportedKem(kemId: number): never {
  throw new TacetError('OHTTP_KEY', `KEM ${kemId} is not supported. Use X25519 or X-Wing.`);
}

/** Nk (§7.3). */
export function aeadKeyBytes(aeadId: number): number {
  return aeadId === AeadId.aes128Gcm ? 16 : 32;
}

/** Nt and Nn, which are the same for both AEADs. */
export const TAG_BYTES = 16;
export const NONCE_BYTES = 12;

/** I2OSP(value, 2). */
export function u16(value: number): Uint8Array {
  return Uint8Array.of(value >> 8, value);
}

/** The nonce of message number `sequence` (§5.2). */
export function nonceFor(baseNonce: Uint8Array, sequence: number): Uint8Array {
  if (sequence === 0) return baseNonce;
  const nonce = Uint8Array.from(baseNonce);
  for (let at = NONCE_BYTES - 1, rest = sequence; rest > 0; at--, rest = Math.floor(rest / 256)) {
    nonce[at] = (nonce[at] as number) ^ (rest % 256);
  }
  return nonce;
}
