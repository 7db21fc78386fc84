import {
  A2A_ERRORS,
  type A2AReason,
  a2aError,
  type Dialect,
  errorObject,
  isErrorObject,
  isObject,
  type Json,
  RpcError,
  type RpcErrorObject,
  reasonOf,
} from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { TacetError } from '@tacet/shared/errors';

/** A JSON-RPC error with the HTTP status and headers that go with it. */
export class Refusal extends RpcError {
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

const OWN_REASONS = new Map<number, A2AReason>(
  Object.entries(A2A_ERRORS).flatMap(([reason, { code }]) => (code > -32100 ? [[code, reason as A2AReason]] : [])),
);

const LEGACY_REASONS = new Map<number, A2AReason>([
  [400, 'INVALID_REQUEST'],
  [404, 'TASK_NOT_FOUND'],
  [409, 'TASK_NOT_CANCELABLE'],
  [415, 'CONTENT_TYPE_NOT_SUPPORTED'],
  [422, 'INVALID_PARAMS'],
  [500, 'INTERNAL_ERROR'],
  [501, 'UNSUPPORTED_OPERATION'],
]);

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
  if (error instanceof Refusal) return error.status;
  if (error instanceof TacetError) return STATUSES.get(error.code) ?? 200;
  return error instanceof RpcError ? 200 : 500;
}

export function badResponse(agent: string, what: string): TacetError {
  return new TacetError('AGENT_BAD_RESPONSE', `The agent "${agent}" ${what}. Tell the gateway's operator.`);
}

/** What a caller is told of an agent's answer that is no result. Of a body that is no A2A error, nothing. */
export function refusalOf(agent: string, status: number, headers: Fields, body?: Json, dialect?: Dialect): Error {
  const error = errorIn(body, status) ?? (dialect === 'rest-0.3' ? errorByStatus(body, status) : undefined);
  if (error) return new Refusal(error, PASSED_ON.has(status) ? status : 200, headers);
  if (PASSED_ON.has(status)) {
    const reason = status === 413 ? 'as too large' : status < 413 ? 'for want of valid credentials' : 'for now';
    const message = `The agent "${agent}" refused the request ${reason} (HTTP ${status}).`;
    return new Refusal(errorObject(new TacetError('AGENT_REFUSED', message)), status, headers);
  }
  if (status >= 300 && status < 400) return badResponse(agent, 'answered with a redirect, which is never followed');
  return badResponse(agent, `answered with HTTP ${status} and something that is not A2A`);
}

/** Over 0.3 HTTP+JSON the Python SDK sends only a message, and says which error it is by the status. */
function errorByStatus(body: Json | undefined, status: number): RpcErrorObject | undefined {
  const reason = LEGACY_REASONS.get(status);
  return reason && isObject(body) && typeof body.message === 'string'
    ? a2aError(reason, body.message).error
    : undefined;
}

/** Reads the error of any of the four dialects as 1.0 JSON-RPC would put it, keeping its details. */
function errorIn(body: Json | undefined, status: number): RpcErrorObject | undefined {
  if (!isObject(body)) return undefined;
  const error = body.error ?? body;
  if (!isErrorObject(error)) return undefined;
  const { code, message, data } = error;
  if (code < 0 || body.jsonrpc !== undefined) {
    // 0.3 has no ErrorInfo, which 1.0 requires of A2A's own errors.
    const own = OWN_REASONS.get(code);
    return own && data == null ? a2aError(own, message).error : { code, message, data };
  }

  // A google.rpc.Status, whose code is the HTTP status.
  const details = (error as { details?: Json }).details;
  const reason = reasonOf({ data: details });
  if (reason !== undefined && Object.hasOwn(A2A_ERRORS, reason)) {
    return { code: A2A_ERRORS[reason as A2AReason].code, message, data: details };
  }
  if (PASSED_ON.has(status)) return undefined;
  const nearest = code === 400 ? 'INVALID_PARAMS' : 'INTERNAL_ERROR';
  return { ...a2aError(nearest, message).error, ...(Array.isArray(details) && { data: details }) };
}
