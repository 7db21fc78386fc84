import { hasCode, TacetError } from '@tacet/shared/errors';
import type { z } from 'zod';

/** The reason goes to the peer and into signed records, so it quotes no text of the peer's and no local path. */
export function refusal(reason: string, cause?: unknown): TacetError {
  return new TacetError('ATTESTATION_FAILED', reason, { cause });
}

export function demand(condition: unknown, reason: string): asserts condition {
  if (!condition) throw refusal(reason);
}

/** Runs a parser on hostile bytes. Whatever it throws becomes the given refusal. */
export function parsing<T>(reason: string, parse: () => T): T {
  try {
    return parse();
  } catch (cause) {
    throw hasCode(cause, 'ATTESTATION_FAILED') ? cause : refusal(reason, cause);
  }
}

export function readEvidence<Schema extends z.ZodType>(schema: Schema, evidence: unknown): z.output<Schema> {
  const parsed = schema.safeParse(evidence);
  if (parsed.success) return parsed.data;
  const where = ['evidence', ...(parsed.error.issues[0]?.path ?? [])].join('.');
  throw refusal(`The offer's ${where} is missing, malformed or too large.`);
}

/** What evidence shows once it has met a policy. */
export interface Attested {
  readonly measurement: string;
  /** The bytes that the attested code asked the hardware to sign. */
  readonly binding: Uint8Array;
}

/** Refuses a value that the policy does not list, if it lists any. Returns the value in hex. */
export function demandListed(name: string, value: Uint8Array, accepted: readonly string[] | undefined): string {
  const hex = Buffer.from(value).toString('hex');
  demand(accepted?.includes(hex) ?? true, `The ${name} ${hex} is not one that the attestation policy accepts.`);
  return hex;
}
