import { z } from 'zod';
import { attestationPolicySchema, attesterSchema } from '../attestation/index.ts';
import { oneOrMore } from '../attestation/settings.ts';
import { DEFAULT_MAX_DEPTH, publicKeySchema, text } from '../credentials/index.ts';

const capabilities = z.array(text.min(1));
const file = z.string().min(1);

export const verifierShape = {
  mode: z
    .enum(['required', 'optional'])
    .default('required')
    .describe('Whether a send without cA2A keys is refused, or passes as plain A2A.'),
  trustedRoots: z
    .array(z.union([publicKeySchema, z.strictObject({ key: publicKeySchema, scope: capabilities })]))
    .default([])
    .describe('Keys that may start a chain. As {key, scope}, the root can grant only that scope.'),
  allow: capabilities.optional().describe('The capabilities that this agent grants at most. Give this or `cedar`.'),
  cedar: file.optional().describe('A file of Cedar policies, asked once for each capability of the chain.'),
  maxDepth: z.int().min(0).max(32).default(DEFAULT_MAX_DEPTH).describe('The deepest credential; the root is 0.'),
  requireExpiry: z.boolean().default(false).describe('Refuse a chain that holds a credential with no `not_after`.'),
  revocations: file.optional().describe('A revocation list, read again whenever it changes.'),
  acceptReferenceCallers: z
    .boolean()
    .default(false)
    .describe('Accept callers whose proof does not cover the instruction, and who show no signed parent records.'),
  trustedSigners: z
    .array(publicKeySchema)
    .default([])
    .describe('Keys whose parent records are accepted even where the chain does not name them.'),
  key: file.optional().describe('The PEM key that signs records. By default one is derived.'),
  agentKey: publicKeySchema
    .optional()
    .describe("The public key of the agent's own sidecar, to which callers may delegate. By default that of `key`."),
  attester: attesterSchema.describe('How this verifier attests itself to callers.'),
  callerAttestation: attestationPolicySchema.describe('What callers must attest, and the roots to appraise it by.'),
};

/** The rules between keys, for a schema's `superRefine`. */
export function checkVerifierSettings(
  settings: { trustedRoots: readonly unknown[]; allow?: unknown; cedar?: unknown },
  context: z.RefinementCtx,
): void {
  if (settings.trustedRoots.length === 0) {
    context.addIssue({ code: 'custom', path: ['trustedRoots'], message: 'must name a key, or no chain is accepted' });
  }
  if ((settings.allow === undefined) === (settings.cedar === undefined)) {
    context.addIssue({ code: 'custom', path: ['allow'], message: 'give either "allow" or "cedar"' });
  }
}

export const verifierOptionsSchema = z
  .strictObject({
    ...verifierShape,
    /** The addresses or URLs under which callers reach this agent. A send that names another is refused. */
    audience: oneOrMore(z.url()).optional(),
  })
  .superRefine(checkVerifierSettings);
export type VerifierOptions = z.input<typeof verifierOptionsSchema>;
export type VerifierSettings = z.output<typeof verifierOptionsSchema>;
