import type { Json, JsonObject } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import type { A2AMethod } from '@tacet/shared/call';
import type { Reserve } from '../../service.ts';

/** A request that has been checked, in 1.0 JSON-RPC's terms. */
export interface AgentCall {
  readonly method: A2AMethod;
  readonly params: JsonObject;
  readonly headers: Fields;
  readonly signal: AbortSignal;
  readonly reserve: Reserve;
}

/** An agent's answer in 1.0 ProtoJSON. */
export type AgentAnswer = { readonly headers: Fields } & (
  | { readonly result: Json }
  | { readonly events: AsyncIterable<Json> }
);

/**
 * Speaks one dialect to an agent. It sends a message at most once, and throws the agent's own errors as `AgentRefusal`s.
 * What it cannot read it throws too, so that nothing reaches a caller as an empty success.
 */
export type Adapter = (endpoint: URL, call: AgentCall) => Promise<AgentAnswer>;
