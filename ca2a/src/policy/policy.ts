import { digestOf, sortScope } from '../encoding/index.ts';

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
