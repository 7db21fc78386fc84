import type { Opening } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import type { Agent } from '../agents/agent.ts';
import type { CardPublisher } from '../cards/publisher.ts';
import type { Guard } from './guard.ts';

/** An agent with all that the gateway puts in front of it. */
export interface Hosted {
  readonly agent: Agent;
  readonly cards: CardPublisher;
  readonly guard: Guard | undefined;
  /** The name under which its claims are kept. */
  readonly realm: string;
}

export function findHosted(agents: ReadonlyMap<string, Hosted>, opening: Opening): Hosted {
  const hosted = agents.get(opening.agent);
  if (hosted) return hosted;
  throw new TacetError(
    'UNKNOWN_AGENT',
    'This gateway has no agent of that name. Check the address, or list its agents.',
  );
}
