import type { JsonObject } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import type { Opening } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import type { Agent } from '../agents/agent.ts';
import type { CardPublisher } from '../cards/publisher.ts';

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

/** A send that has passed the claims check. */
export interface GuardedSend {
  readonly method: 'SendMessage' | 'SendStreamingMessage';
  /** Normalised and otherwise as the caller wrote them: a webhook is still a `tacet-mailbox:` URL. */
  readonly params: JsonObject;
  /** The caller's headers that will reach the agent, with names in lower case. */
  readonly headers: Fields;
  /** When the call's first frame arrived, in Unix milliseconds. */
  readonly openedAt: number;
}

export interface Verdict {
  /** What the agent gets. They may name no task or context that the caller's did not. */
  readonly params: JsonObject;
  /** Added toward the agent, in place of any of the same name. */
  readonly headers: Fields;
  /** Added toward the caller. `a2a-extensions` is joined with the agent's. */
  readonly replyHeaders: Fields;
  /** Applied to the unary result, or to the first event of a stream. */
  annotate(result: JsonObject): JsonObject;
}

/** Decides on the sends to one agent. */
export interface Guard {
  /** Adds what callers must know of the guard to a card in ProtoJSON. */
  declare(card: JsonObject): JsonObject;
  /** Refuses by throwing an `RpcError`. */
  check(send: GuardedSend): Promise<Verdict>;
}
