/** `delegation-chain-ref-v1`: a chain of named parties, with hashes in place of credentials. Verified offline. */

import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { verifySignature } from './credentials/index.ts';
import { digestOf, nowSeconds, parseAs } from './encoding.ts';

const name = z.string().min(1);
const instant = z.iso.datetime({ offset: true });

/** Extra members are kept, since they are hashed. */
export const submissionSchema = z.object({
  delegation_chain_ref: name,
  chain_artifact: z.looseObject({
    version: z.string(),
    chain_id: name,
    root_delegator: name,
    scope: name,
    leaf_action_ref: name,
    hops: z.array(
      z.looseObject({
        delegator: name,
        delegatee: name,
        scope: name,
        delegation_ref: name,
        hop_signature: z.string().optional(),
      }),
    ),
  }),
  leaf_preimage: z.object({ action_type: name, agent_id: name, scope: name, timestamp: instant }).optional(),
  delegation_artifacts: z
    .array(
      z.looseObject({
        version: z.string(),
        delegator: name,
        delegatee: name,
        capability: name,
        scope: name,
        expires_at: instant.nullable(),
        policy_version: z.string(),
        parent_delegation_ref: name.optional(),
      }),
    )
    .optional(),
});

export type Submission = z.output<typeof submissionSchema>;

/** `a:*` holds `a` and all under it; `a` holds all under it; a lone `*` is only a name. */
export function narrows(child: string, parent: string): boolean {
  const stem = parent.endsWith(':*') ? parent.slice(0, -2) : parent;
  return child === parent || child === stem || child.startsWith(`${stem}:`);
}

const MAX_REMEMBERED = 1_000_000;

export interface ChainRefRules {
  /** Each party's name and its Ed25519 public key in base64. */
  readonly publicKeys?: Readonly<Record<string, string>>;
  /** Demands a signature on every hop, as a chain across organisations must have. */
  readonly requireSigned?: boolean;
  readonly trustedRoots?: readonly string[];
  /** Unix seconds at which expiry is judged. By default the action's own timestamp, or else now. */
  readonly atTime?: number;
}

export type ChainRefFailure = keyof Faults | 'replay_detected';

export interface ChainRefResult {
  readonly verified: boolean;
  /** Every fault, those known to the format's own verifier first and in its order. */
  readonly failures: ChainRefFailure[];
  readonly notChecked: ('trusted_root' | 'hop_signatures' | 'delegation_artifacts' | 'leaf_action')[];
}

/**
 * Verifies chains, and accepts each chain id and each delegation once. Only accepted chains are remembered, so a bad
 * one cannot use up a good one's references.
 *
 * @example
 * const verifier = new ChainRefVerifier({ publicKeys, requireSigned: true });
 * const { verified, failures } = verifier.verify({ chain_artifact, delegation_chain_ref, leaf_preimage });
 */
export class ChainRefVerifier {
  readonly #rules: ChainRefRules;
  readonly #used = new Set<string>();

  constructor(rules: ChainRefRules = {}) {
    this.#rules = rules;
  }

  /** Throws `INVALID_CREDENTIAL` if `document` does not have the format's shape. */
  verify(document: unknown): ChainRefResult {
    const submission = parseAs(submissionSchema, document, 'INVALID_CREDENTIAL', 'The chain');
    const { chain_id, hops } = submission.chain_artifact;
    const faults = Object.entries(findFaults(submission, this.#rules));
    const failures = faults.filter(([, found]) => found).map(([failure]) => failure as ChainRefFailure);

    const uses = [['chain', chain_id], ...hops.map((hop) => ['hop', hop.delegation_ref])].map(digestOf);
    if (new Set(uses).size < uses.length || uses.some((use) => this.#used.has(use))) failures.push('replay_detected');
    if (failures.length === 0) this.#remember(uses);

    const notChecked: ChainRefResult['notChecked'] = [];
    if (!this.#rules.trustedRoots) notChecked.push('trusted_root');
    if (hops.some((hop) => hop.hop_signature === undefined)) notChecked.push('hop_signatures');
    if (!submission.delegation_artifacts) notChecked.push('delegation_artifacts');
    if (!submission.leaf_preimage) notChecked.push('leaf_action');
    return { verified: failures.length === 0, failures, notChecked };
  }

  #remember(uses: readonly string[]): void {
    if (this.#used.size + uses.length > MAX_REMEMBERED) {
      throw new TacetError('TOO_LARGE', 'The replay guard holds a million references and can accept no more.');
    }
    for (const use of uses) this.#used.add(use);
  }
}

type NamedHop = Submission['chain_artifact']['hops'][number];

type Faults = Record<
  | 'delegation_chain_ref_mismatch'
  | 'chain_break'
  | 'root_anchoring'
  | 'leaf_anchoring'
  | 'scope_mismatch_at_leaf'
  | 'scope_widening'
  | 'hop_signature_invalid'
  | 'version_unsupported'
  | 'too_few_hops'
  | 'root_scope_mismatch'
  | 'untrusted_root'
  | 'hop_signature_missing'
  | 'leaf_agent_mismatch'
  | 'delegation_artifact_mismatch'
  | 'delegation_expired',
  boolean | undefined
>;

function findFaults(submission: Submission, rules: ChainRefRules): Faults {
  const { chain_artifact: chain, leaf_preimage: action, delegation_artifacts: artifacts } = submission;
  const { hops } = chain;
  const someLink = (broken: (parent: NamedHop, child: NamedHop) => boolean): boolean =>
    hops.slice(1).some((child, index) => broken(hops[index] as NamedHop, child));
  const atMs =
    rules.atTime === undefined && action ? Date.parse(action.timestamp) : (rules.atTime ?? nowSeconds()) * 1000;
  return {
    delegation_chain_ref_mismatch: digestOf(chain) !== submission.delegation_chain_ref,
    chain_break: someLink((parent, child) => parent.delegatee !== child.delegator),
    root_anchoring: chain.root_delegator !== hops[0]?.delegator,
    leaf_anchoring: action && digestOf(action) !== chain.leaf_action_ref,
    scope_mismatch_at_leaf: action && action.scope !== hops.at(-1)?.scope,
    scope_widening: someLink((parent, child) => !narrows(child.scope, parent.scope)),
    hop_signature_invalid: hops.some((hop) => hop.hop_signature !== undefined && !isSigned(hop, rules)),
    version_unsupported: chain.version !== 'delegation-chain-ref-v1',
    too_few_hops: hops.length < 2,
    root_scope_mismatch: chain.scope !== hops[0]?.scope,
    untrusted_root: rules.trustedRoots && !rules.trustedRoots.includes(chain.root_delegator),
    hop_signature_missing: rules.requireSigned && hops.some((hop) => hop.hop_signature === undefined),
    leaf_agent_mismatch: action && action.agent_id !== hops.at(-1)?.delegatee,
    delegation_artifact_mismatch: artifacts && !artifactsMatch(artifacts, hops),
    delegation_expired: artifacts?.some(({ expires_at }) => expires_at !== null && atMs > Date.parse(expires_at)),
  };
}

function isSigned(
  { delegator, delegation_ref, hop_signature = '' }: NamedHop,
  { publicKeys = {} }: ChainRefRules,
): boolean {
  if (!Object.hasOwn(publicKeys, delegator) || !z.base64().safeParse(hop_signature).success) return false;
  const key = Buffer.from(publicKeys[delegator] ?? '', 'base64').toString('hex');
  return verifySignature(key, Buffer.from(delegation_ref), Buffer.from(hop_signature, 'base64'));
}

/** A hop's signature covers only its reference, so its other members mean nothing until they match the artifact. */
function artifactsMatch(
  artifacts: NonNullable<Submission['delegation_artifacts']>,
  hops: readonly NamedHop[],
): boolean {
  const byReference = new Map(artifacts.map((artifact) => [digestOf(artifact), artifact]));
  return hops.every((hop, index) => {
    const artifact = byReference.get(hop.delegation_ref);
    const parent = hops[index - 1]?.delegation_ref;
    return (
      artifact?.version === 'delegation-ref-v1' &&
      artifact.delegator === hop.delegator &&
      artifact.delegatee === hop.delegatee &&
      artifact.scope === hop.scope &&
      (artifact.parent_delegation_ref ?? parent) === parent
    );
  });
}
