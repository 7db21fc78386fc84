import { TacetError } from '../errors/index.ts';
import { isObject, type Json, type JsonObject } from './json.ts';

export type RpcErrorObject = { code: number; message: string; data?: Json };

/** A refusal that is already in the form in which the caller gets it. */
export class RpcError extends Error {
  override name = 'RpcError';
  readonly error: RpcErrorObject;

  constructor(error: RpcErrorObject) {
    super(error.message);
    this.error = error;
  }
}

/** A2A §5.4 and JSON-RPC 2.0 §5.1, by the reason in an `ErrorInfo`. `status` is the HTTP+JSON binding's. */
export const A2A_ERRORS = {
  TASK_NOT_FOUND: { code: -32001, status: 404 },
  TASK_NOT_CANCELABLE: { code: -32002, status: 400 },
  PUSH_NOTIFICATION_NOT_SUPPORTED: { code: -32003, status: 400 },
  UNSUPPORTED_OPERATION: { code: -32004, status: 400 },
  CONTENT_TYPE_NOT_SUPPORTED: { code: -32005, status: 400 },
  INVALID_AGENT_RESPONSE: { code: -32006, status: 500 },
  EXTENDED_AGENT_CARD_NOT_CONFIGURED: { code: -32007, status: 400 },
  EXTENSION_SUPPORT_REQUIRED: { code: -32008, status: 400 },
  VERSION_NOT_SUPPORTED: { code: -32009, status: 400 },
  INVALID_REQUEST: { code: -32600, status: 400 },
  METHOD_NOT_FOUND: { code: -32601, status: 404 },
  INVALID_PARAMS: { code: -32602, status: 400 },
  INTERNAL_ERROR: { code: -32603, status: 500 },
  PARSE_ERROR: { code: -32700, status: 400 },
} as const;
export type A2AReason = keyof typeof A2A_ERRORS;

/** The faults of this binding for which a more exact code than -32603 exists. */
const NEAREST = new Map<string, A2AReason>([
  ['INVALID_JSON', 'PARSE_ERROR'],
  ['DUPLICATE_MEMBER', 'INVALID_REQUEST'],
  ['TOO_DEEP', 'INVALID_REQUEST'],
  ['TOO_LARGE', 'INVALID_REQUEST'],
  ['OPERATION_MISMATCH', 'INVALID_REQUEST'],
  ['INVALID_CLAIM', 'INVALID_REQUEST'],
  ['WEBHOOK_REFUSED', 'INVALID_PARAMS'],
  ['AGENT_BAD_RESPONSE', 'INVALID_AGENT_RESPONSE'],
]);

const ERROR_INFO = 'type.googleapis.com/google.rpc.ErrorInfo';

function errorInfo(reason: string, domain: string): JsonObject {
  return { '@type': ERROR_INFO, reason, domain };
}

/** One of the protocol's own errors, as an agent would raise it. */
export function a2aError(reason: A2AReason, message: string): RpcError {
  return new RpcError({ code: A2A_ERRORS[reason].code, message, data: [errorInfo(reason, 'a2a-protocol.org')] });
}

/** What a caller is told of anything that was thrown. An unforeseen error may hold anything, so it says nothing. */
export function errorObject(error: unknown): RpcErrorObject {
  if (error instanceof RpcError) return error.error;
  if (!(error instanceof TacetError)) return a2aError('INTERNAL_ERROR', 'Internal error.').error;
  const { code } = A2A_ERRORS[NEAREST.get(error.code) ?? 'INTERNAL_ERROR'];
  return { code, message: error.message, data: [errorInfo(error.code, 'tacet')] };
}

/** The `reason` of an error's `google.rpc.ErrorInfo` detail. */
export function reasonOf(error: Pick<RpcErrorObject, 'data'>): string | undefined {
  const details = Array.isArray(error.data) ? error.data.filter(isObject) : [];
  const reason = details.find((detail) => detail['@type'] === ERROR_INFO)?.reason;
  return typeof reason === 'string' ? reason : undefined;
}
