import { TacetError } from '@tacet/shared/errors';
import { digestOf, sha256Hex, sortScope } from './encoding.ts';

/** What is established about a caller by the time policy is asked. */
export interface PolicyContext {
  /** The issuer of the first credential. */
  readonly root: string;
  /** These three are the last credential's. */
  readonly issuer: string;
  readonly subject: string;
  readonly depth: number;
  readonly attestation: 'not_offered' | 'failed' | 'software-only' | 'hardware';
  /** Both are empty unless `attestation` is `hardware`. */
  readonly platform: string;
  readonly measurement: string;
}

/** The callee's own limit on what delegation can grant. */
export interface Policy {
  /** Hex SHA-256 that names this policy in records. */
  readonly digest: string;
  permits(capability: string, context: PolicyContext): boolean;
}

export function allowList(capabilities: readonly string[]): Policy {
  const allowed = new Set(capabilities);
  return { digest: digestOf(sortScope(allowed)), permits: (capability) => allowed.has(capability) };
}

/** The principal, action and resource are the reference's, so that its policies work unchanged. The context is ours. */
export async function cedarPolicy(source: string): Promise<Policy> {
  const cedar = await import('@cedar-policy/cedar-wasm/nodejs');
  const digest = sha256Hex(source);
  const parsed = cedar.preparsePolicySet(digest, { staticPolicies: source });
  if (parsed.type === 'failure') {
    const faults = parsed.errors.map(({ message }) => message).join('; ');
    throw new TacetError('CONFIG_ERROR', `The Cedar policy does not parse: ${faults}.`);
  }
  const parts = cedar.policySetTextToParts(source);
  if (parts.type === 'success' && parts.policies.length === 0) {
    throw new TacetError('CONFIG_ERROR', 'The Cedar file holds no policy, so every send would be refused.');
  }
  return {
    digest,
    permits(capability, context): boolean {
      const answer = cedar.statefulIsAuthorized({
        principal: { type: 'Agent', id: 'peer' },
        action: { type: 'Action', id: capability },
        resource: { type: 'Task', id: 'task' },
        context: { ...context },
        entities: [],
        preparsedPolicySetId: digest,
      });
      if (answer.type === 'failure') return false;
      // Cedar skips a policy that fails to evaluate, so a misspelt attribute in a `forbid` would otherwise allow.
      return answer.response.decision === 'allow' && answer.response.diagnostics.errors.length === 0;
    },
  };
}
