/** The `evidence` member of an offer. Bytes are base64url without padding; certificates are DER, leaf first. */
import { z } from 'zod';

const KiB = 1024;
export const MAX_CHAIN_LENGTH = 6;
const MAX_CERTIFICATE_BYTES = 8 * KiB;

const bytes = (limit: number): z.ZodCodec<z.ZodType<string, string>, z.ZodType<Buffer, Buffer>> =>
  z.codec(
    z
      .string()
      .max(Math.ceil((limit * 4) / 3), { abort: true })
      .regex(/^[\w-]+$/),
    z.custom<Buffer>(Buffer.isBuffer),
    { decode: (text) => Buffer.from(text, 'base64url'), encode: (buffer) => buffer.toString('base64url') },
  );

// Counted first, so that a long list is refused without a look at its entries.
const certificates = z
  .array(z.unknown())
  .min(1)
  .max(MAX_CHAIN_LENGTH)
  .pipe(z.array(bytes(MAX_CERTIFICATE_BYTES)));

const hex = (limit: number): z.ZodString =>
  z
    .string()
    .max(2 * limit, { abort: true })
    .regex(/^[0-9a-f]+$/i);
const pemChain = z.string().max(16 * KiB);

/** Intel's signed statements about a platform, under the names that its libraries use. */
export const collateralSchema = z.object({
  root_ca_crl: hex(64 * KiB),
  pck_crl: hex(64 * KiB),
  tcb_info: z.string().max(64 * KiB),
  tcb_info_signature: hex(64),
  tcb_info_issuer_chain: pemChain,
  qe_identity: z.string().max(16 * KiB),
  qe_identity_signature: hex(64),
  qe_identity_issuer_chain: pemChain,
});
export type Collateral = z.output<typeof collateralSchema>;

export const snpEvidence = z.object({ format: z.literal('sev-snp-v1'), report: bytes(4 * KiB), certificates });

export const tdxEvidence = z.object({
  format: z.literal('tdx-v1'),
  quote: bytes(32 * KiB),
  collateral: collateralSchema.optional(),
});

export const tpmEvidence = z.object({
  format: z.literal('tpm-v1'),
  quote: bytes(KiB),
  signature: bytes(KiB),
  certificates,
});
