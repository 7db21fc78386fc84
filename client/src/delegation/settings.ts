import { attestationPolicySchema, attesterSchema } from '@tacet/ca2a/attestation';
import { publicKeySchema } from '@tacet/ca2a/credentials';
import { duration, flag } from '@tacet/runtime/settings';
import { z } from 'zod';

const name = z.string().min(1);
const YEAR_MS = 365 * 86_400_000;

export const delegationSchema = z.strictObject({
  key: name.optional().describe("The caller's Ed25519 private key, a PEM file."),
  chain: name.optional().describe('A file with the delegation chain that ends in that key.'),
  capability: name.optional().describe('The capability to ask for, unless a tacet-capability header names one.'),
  seal: flag.optional().describe("Encrypt each message's parts to the callee's channel key."),
  delegate: z.array(name).optional().describe('Capabilities that the callee may use in calls of its own.'),
  delegateTo: publicKeySchema.optional().describe("The callee's public key. By default the one in its offer."),
  delegateFor: duration('s', 1000, YEAR_MS)
    // It keeps its unit, so that checked settings are valid options again.
    .transform((ms) => `${Math.ceil(ms / 1000)}s`)
    .optional()
    .describe('How long the callee may use them. Default 1h.'),
  calleeAttestation: z
    .union([name, attestationPolicySchema.unwrap()])
    .optional()
    .describe('What the callee must attest: a policy, or a YAML or JSON file that holds one.'),
  attester: z
    .union([name, attesterSchema.unwrap()])
    .optional()
    .describe('How the caller attests itself: settings, or a YAML or JSON file that holds them.'),
});
export type DelegationOptions = z.input<typeof delegationSchema>;
