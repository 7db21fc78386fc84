import { createHash } from 'node:crypto';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';

export type HardwarePlatform = 'sev-snp' | 'tdx' | 'tpm';
export type Platform = HardwarePlatform | 'software-only';

export const SOFTWARE_MEASUREMENT = 'software-only-no-hardware-guarantee';

/** A channel key and what its holder claims about itself. `evidence` is our addition to the cA2A profile. */
export interface Offer {
  readonly channel_public_key: string;
  readonly attestation: {
    readonly platform: string;
    readonly measurement: string;
    readonly public_key: string;
    readonly nonce: string;
    readonly evidence?: unknown;
  };
}

const offerSchema = z.object({
  channel_public_key: z.string(),
  attestation: z.object({
    platform: z.string(),
    measurement: z.string(),
    public_key: z.string(),
    nonce: z.string(),
    evidence: z.unknown().optional(),
  }),
});

/** Checks the shape only, and drops members that it does not know. */
export function parseOffer(value: unknown): Offer {
  const parsed = offerSchema.safeParse(value);
  if (parsed.success) return parsed.data;
  const where = parsed.error.issues[0]?.path.join('.');
  const fault = where ? `its ${where} is missing or of the wrong type` : 'it is not an object';
  throw new TacetError('TRANSPORT_ERROR', `The channel offer is malformed: ${fault}.`);
}

const BINDINGS = {
  'sev-snp': { prefix: 'ca2a-snp-v1|', size: 64 },
  tdx: { prefix: 'ca2a-tdx-v1|', size: 64 },
  tpm: { prefix: 'ca2a-tpm-v1|', size: 32 },
} as const;

/** What the hardware signs to tie its evidence to one channel key and one nonce. */
export function bindingOf(platform: HardwarePlatform, publicKeyHex: string, nonce: string): Uint8Array {
  const { prefix, size } = BINDINGS[platform];
  const hash = createHash('sha256').update(prefix);
  for (const text of [publicKeyHex, nonce]) {
    const length = Buffer.alloc(4);
    length.writeUInt32BE(Buffer.byteLength(text));
    hash.update(length).update(text);
  }
  const binding = new Uint8Array(size);
  binding.set(hash.digest());
  return binding;
}
