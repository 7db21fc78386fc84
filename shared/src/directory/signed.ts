import { createPublicKey, verify } from 'node:crypto';
import { z } from 'zod';
import { TacetError } from '../errors/index.ts';
import { VOUCHER_VALUES } from '../tokens/voucher.ts';
import { CELL_LIMITS, type Directory, type KeyPeriod, PROFILES } from './directory.ts';

/** Keeps the signature from meaning anything else that the identity key signs. */
const CONTEXT = 'tacet directory v1\n';

const within = ({ min, max }: { min: number; max: number }): z.ZodInt => z.int().min(min).max(max);

/** Were periods to overlap, the clock would not settle which key a client uses. */
const inOrder = (periods: readonly Pick<KeyPeriod, 'start' | 'end'>[]): boolean =>
  periods.every(({ start, end }, i) => start < end && start >= (periods[i - 1]?.end ?? start));

const envelopeSchema = z.object({ directory: z.string(), signature: z.base64url() });

const directorySchema: z.ZodType<Directory> = z.object({
  version: z.literal(1),
  minProfile: z.enum(PROFILES),
  tokens: z.enum(['required', 'off']),
  hub: z.literal(true).optional(),
  codings: z.array(z.string()).optional(),
  overlapMs: z.int().nonnegative(),
  periods: z
    .array(
      z.object({
        start: z.int(),
        end: z.int(),
        generation: z.int().nonnegative(),
        keyConfig: z.base64url(),
        cell: z.object({
          up: within(CELL_LIMITS.bytes),
          down: within(CELL_LIMITS.bytes),
          tickMs: within(CELL_LIMITS.tickMs),
        }),
        tokenKeys: z.array(z.base64url()),
      }),
    )
    .min(1)
    .max(8)
    .refine(inOrder),
  voucherPeriods: z
    .array(
      z.object({
        start: z.int(),
        end: z.int(),
        generation: z.int().nonnegative(),
        keys: z.array(z.array(z.base64url()).length(VOUCHER_VALUES.length)),
      }),
    )
    .max(8)
    .refine(inOrder)
    .optional(),
  log: z
    .array(
      z.object({
        checkpoint: z.string(),
        proofs: z.array(z.object({ index: z.int().nonnegative(), path: z.array(z.string()).max(64) }).nullable()),
      }),
    )
    .max(16)
    .optional(),
});

export function signDirectory(directory: Directory, sign: (message: Uint8Array) => Uint8Array): string {
  const text = JSON.stringify(directory);
  return JSON.stringify({
    directory: text,
    signature: Buffer.from(sign(Buffer.from(CONTEXT + text))).toString('base64url'),
  });
}

export function verifyDirectory(signed: string, gatewayKey: string): Directory {
  const { directory, signature } = parse(envelopeSchema, signed);
  const key = createPublicKey({ format: 'jwk', key: { kty: 'OKP', crv: 'Ed25519', x: gatewayKey } });
  if (!verify(null, Buffer.from(CONTEXT + directory), key, Buffer.from(signature, 'base64url'))) {
    throw new TacetError(
      'WRONG_GATEWAY_KEY',
      "The directory's signature does not match the gateway key in the address. Check the address with its operator.",
    );
  }
  return parse(directorySchema, directory);
}

/** A directory as `verifyDirectory` would read it, for a relay, which does not know the gateway's key. */
export function parseDirectory(signed: string): Directory | undefined {
  try {
    return parse(directorySchema, parse(envelopeSchema, signed).directory);
  } catch {
    return undefined;
  }
}

function parse<T>(schema: z.ZodType<T>, text: string): T {
  try {
    return schema.parse(JSON.parse(text));
  } catch (cause) {
    throw new TacetError('BAD_DIRECTORY', 'The answer is not a directory that this version of tacet can read.', {
      cause,
    });
  }
}
