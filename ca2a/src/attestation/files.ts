/** The files that an attester or a policy names. */
import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { decodeUtf8 } from '@tacet/shared/bytes';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { type Collateral, collateralSchema } from './evidence.ts';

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
