import {
  type Dialect,
  errorObject,
  type FieldError,
  type Json,
  RpcError,
  type RpcErrorObject,
  readError,
} from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { TacetError } from '@tacet/shared/errors';

/** A JSON-RPC error with the HTTP status and headers that go with it. */
export class AgentRefusal extends RpcError {
  readonly status: number;
  readonly headers: Fields;

  constructor(error: RpcErrorObject, status: number, headers: Fields = []) {
    super(error);
    this.status = status;
    this.headers = headers;
  }
}

/** Statuses that a caller can act on. Any other failure of an agent is the gateway's 502. */
const PASSED_ON = new Set([401, 403, 413, 429, 503]);

const STATUSES = new Map([
  ['UNKNOWN_AGENT', 403],
  ['AGENT_UNREACHABLE', 502],
  ['AGENT_DISCONNECTED', 502],
  ['AGENT_BAD_RESPONSE', 502],
  ['AGENT_BAD_CARD', 502],
  ['CARD_SIGNATURE', 502],
  ['AGENT_TIMEOUT', 504],
  ['STORE_UNAVAILABLE', 503],
]);

/** The inner HTTP status of an error. JSON-RPC's own errors come with 200. */
export function statusOf(error: unknown): number {
  if (error instanceof AgentRefusal) return error.status;
  if (error instanceof TacetError) return STATUSES.get(error.code) ?? 200;
  return error instanceof RpcError ? 200 : 500;
}

export function badResponse(agent: string, what: string): TacetError {
  return new TacetError('AGENT_BAD_RESPONSE', `The agent "${agent}" ${what}. Tell the gateway's operator.`);
}

/** An answer in the right dialect, one field of which makes no sense. */
export class UnreadableAnswer extends TacetError {
  override readonly cause: FieldError;

  constructor(agent: string, cause: FieldError) {
    super('AGENT_BAD_RESPONSE', badResponse(agent, `sent an answer that is not A2A: ${cause.message}`).message);
    this.cause = cause;
  }
}

/** Whether the agent itself refused, with one of these JSON-RPC codes if any are given. */
export function isRefusal(error: unknown, codes?: readonly number[]): error is AgentRefusal {
  return error instanceof AgentRefusal && (codes?.includes(error.error.code) ?? true);
}

export function needsCredentials(error: unknown): boolean {
  return error instanceof AgentRefusal && (error.status === 401 || error.status === 403);
}

/** What a caller is told of an agent's answer that is no result. Of a body that is no A2A error, nothing. */
export function refusalOf(agent: string, status: number, headers: Fields, body?: Json, dialect?: Dialect): Error {
  const error = dialect && readError(dialect, status, body);
  if (error) return new AgentRefusal(error, PASSED_ON.has(status) ? status : 200, headers);
  if (PASSED_ON.has(status)) {
    const reason = status === 413 ? 'as too large' : status < 413 ? 'for want of valid credentials' : 'for now';
    const message = `The agent "${agent}" refused the request ${reason} (HTTP ${status}).`;
    return new AgentRefusal(errorObject(new TacetError('AGENT_REFUSED', message)), status, headers);
  }
  if (status >= 300 && status < 400) {
    const followed = 'Only those within its origin are followed, and for a POST only 307 and 308';
    return badResponse(agent, `answered with a redirect (HTTP ${status}). ${followed}`);
  }
  return badResponse(agent, `answered with HTTP ${status} and something that is not A2A`);
}
