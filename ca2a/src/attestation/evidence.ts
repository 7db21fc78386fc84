/** The `evidence` member of an offer. Bytes are base64url without padding; certificates are DER, leaf first. */

import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { decodeUtf8 } from '@tacet/shared/bytes';
import { messageOf, TacetError } from '@tacet/shared/errors';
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
const collateralSchema = z.object({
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

// The files that an attester or a policy names.

export function readNow<T>(path: string, parse: (bytes: Buffer) => T): T {
  try {
    return parse(readFileSync(path));
  } catch (cause) {
    throw new TacetError('CONFIG_ERROR', `Cannot use ${path} for attestation: ${messageOf(cause)}`, { cause });
  }
}

/** Files that lapse and get replaced. They are checked now, and read again at each use. */
export function renewable<T>(paths: readonly string[], parse: (bytes: Buffer) => T): () => Promise<T[]> {
  for (const path of paths) readNow(path, parse);
  return () => Promise.all(paths.map(async (path) => parse(await readFile(path))));
}

const DER_SEQUENCE = 0x30;

/** The contents of each PEM block with this label, or the whole input if it is DER. */
export function derBlocks(bytes: Buffer, label: 'CERTIFICATE' | 'X509 CRL'): Buffer[] {
  if (bytes[0] === DER_SEQUENCE) return [bytes];
  const pattern = new RegExp(`-----BEGIN ${label}-----([^-]+)-----END ${label}-----`, 'g');
  const blocks = [...bytes.toString('latin1').matchAll(pattern)].map(([, body = '']) => Buffer.from(body, 'base64'));
  if (blocks.length === 0) throw new Error(`it is neither DER nor ASCII text with a "BEGIN ${label}" block.`);
  return blocks;
}

export function parseCertificates(bytes: Buffer): X509Certificate[] {
  return derBlocks(bytes, 'CERTIFICATE').map((der) => new X509Certificate(der));
}

export function parseCollateral(bytes: Buffer): Collateral {
  const parsed = collateralSchema.safeParse(JSON.parse(decodeUtf8(bytes)));
  if (parsed.success) return parsed.data;
  throw new Error(`it is not Intel collateral.\n${z.prettifyError(parsed.error)}`);
}

/** Has the hardware sign `binding`, and returns the members that this adds to an offer. */
export type EvidenceSource = (binding: Uint8Array) => Promise<{ measurement: string; evidence: unknown }>;

/** The DER of every certificate in these files, which may be renewed while the process runs. */
export function chainFrom(paths: readonly string[]): () => Promise<Buffer[]> {
  const read = renewable(paths, parseCertificates);
  return async () => (await read()).flat().map(({ raw }) => raw);
}
