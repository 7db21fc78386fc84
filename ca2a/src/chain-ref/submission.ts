import { z } from 'zod';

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
