import { randomBytes } from 'node:crypto';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { type AttestationPolicy, appraiseOffer, parseOffer } from '../attestation/index.ts';
import { publicKeySchema } from '../credentials/index.ts';
import { nowSeconds, parseAs } from '../encoding/index.ts';
import { looksLikeChallenge } from '../proof/challenge.ts';

const handshakeSchema = z.object({
  channel_public_key: publicKeySchema,
  challenge: z
    .string()
    .regex(/^[!-~]{1,256}$/)
    .refine(looksLikeChallenge, 'expected a version 1 challenge'),
  tacet: z.object({ version: z.literal(1), signer: publicKeySchema, agent_key: publicKeySchema.optional() }).optional(),
});

/** A callee whose offer has been appraised. `tacet` is absent for the reference. */
export type Callee = z.output<typeof handshakeSchema>;

/** Fetches `/.well-known/ca2a/channel?nonce=…` and returns its JSON. */
export type GetOffer = (nonce: string) => Promise<unknown>;

export async function meetCallee(getOffer: GetOffer, policy: AttestationPolicy): Promise<Callee> {
  const nonce = randomBytes(16).toString('hex');
  const answer = await getOffer(nonce);
  const { assurance } = await appraiseOffer(parseOffer(answer), { nonce, policy, now: nowSeconds() });
  if (policy.require === 'hardware' && assurance !== 'hardware') {
    const message = 'The callee is software-only, and hardware attestation is required. Nothing was sent.';
    throw new TacetError('ATTESTATION_FAILED', message);
  }
  const callee = parseAs(handshakeSchema, answer, 'TRANSPORT_ERROR', "The callee's offer");
  // The reference sends no evidence. Taken for it, a callee would get a payload that any holder could have it open.
  if (assurance === 'hardware' && !callee.tacet) {
    throw new TacetError('ATTESTATION_FAILED', 'The offer has lost its "tacet" member on the way. Nothing was sent.');
  }
  return callee;
}
