import { A2A_ERRORS, type A2AReason, a2aError, type RpcErrorObject, reasonOf } from '../errors.ts';
import { defined } from '../fields.ts';
import { isObject, type Json, type JsonObject, textOf } from '../json.ts';
import type { Dialect } from '../protocol.ts';

const REASONS = new Map(Object.entries(A2A_ERRORS).map(([reason, { code }]) => [code as number, reason as A2AReason]));

/** Over 0.3 HTTP+JSON the Python and Java SDKs send no code, and say which error it is by the status. */
const LEGACY_REASONS = new Map<number, A2AReason>([
  [400, 'INVALID_REQUEST'],
  [404, 'TASK_NOT_FOUND'],
  [409, 'TASK_NOT_CANCELABLE'],
  [415, 'CONTENT_TYPE_NOT_SUPPORTED'],
  [422, 'INVALID_PARAMS'],
  [500, 'INTERNAL_ERROR'],
  [501, 'UNSUPPORTED_OPERATION'],
]);

/** The `google.rpc.Code` of each error (A2A §5.4). Any other is INTERNAL. */
const STATUS_NAMES: Record<string, readonly A2AReason[]> = {
  NOT_FOUND: ['TASK_NOT_FOUND', 'METHOD_NOT_FOUND'],
  FAILED_PRECONDITION: [
    'TASK_NOT_CANCELABLE',
    'PUSH_NOTIFICATION_NOT_SUPPORTED',
    'UNSUPPORTED_OPERATION',
    'EXTENDED_AGENT_CARD_NOT_CONFIGURED',
    'EXTENSION_SUPPORT_REQUIRED',
    'VERSION_NOT_SUPPORTED',
  ],
  INVALID_ARGUMENT: ['CONTENT_TYPE_NOT_SUPPORTED', 'INVALID_REQUEST', 'INVALID_PARAMS', 'PARSE_ERROR'],
};

/** The error in an answer with this HTTP status, as 1.0 JSON-RPC would put it. Nothing if it holds no A2A error. */
export function readError(dialect: Dialect, status: number, body: Json | undefined): RpcErrorObject | undefined {
  if (!isObject(body)) return undefined;
  const error = isObject(body.error) ? body.error : body;
  const { code, message, data, details } = error;
  if (typeof code === 'number' && (code < 0 || body.jsonrpc !== undefined)) {
    const text = textOf(message);
    // 0.3 has no ErrorInfo, which 1.0 requires of A2A's own errors.
    const own = code > -32100 ? REASONS.get(code) : undefined;
    if (own && data == null) return a2aError(own, text).error;
    return data == null ? { code, message: text } : { code, message: text, data };
  }
  if (typeof message !== 'string') return undefined;

  // A google.rpc.Status, whose code is the HTTP status.
  const reason = reasonOf({ data: details });
  if (reason !== undefined && Object.hasOwn(A2A_ERRORS, reason)) {
    return { code: A2A_ERRORS[reason as A2AReason].code, message, data: details };
  }
  if (typeof code !== 'number') {
    const meant = dialect === 'rest-0.3' ? (reasonInName(textOf(body.error)) ?? LEGACY_REASONS.get(status)) : undefined;
    return meant && a2aError(meant, message).error;
  }
  const nearest = a2aError(code === 400 ? 'INVALID_PARAMS' : 'INTERNAL_ERROR', message).error;
  if (status < 300 || status === 400 || status === 404 || status === 409 || status === 500 || Array.isArray(details)) {
    return Array.isArray(details) ? { ...nearest, data: details } : nearest;
  }
  return undefined;
}

/** The Java SDK names the error's class, as in `io.a2a.spec.TaskNotFoundError`. */
function reasonInName(name: string): A2AReason | undefined {
  const bare = name.slice(name.lastIndexOf('.') + 1).toUpperCase();
  return [...REASONS.values()].find((reason) =>
    [bare, bare.replace(/ERROR$/, '')].includes(reason.replaceAll('_', '')),
  );
}

/** An error as a caller of this dialect expects it. For JSON-RPC, `body` is the response's `error` member. */
export function writeError(dialect: Dialect, error: RpcErrorObject): { status: number; body: JsonObject } {
  if (dialect === 'jsonrpc-1.0') return { status: 200, body: error };
  const { code, message, data } = error;
  const reason = REASONS.get(code) ?? 'INTERNAL_ERROR';
  const { status } = A2A_ERRORS[reason];
  if (dialect === 'rest-1.0') {
    // Most errors share a status, so only an ErrorInfo tells them apart.
    const given = Array.isArray(data) ? data : [];
    const own = reasonOf(error) === undefined ? (a2aError(reason, message).error.data as Json[]) : [];
    const other = isObject(data) ? [{ '@type': 'type.googleapis.com/google.protobuf.Struct', value: data }] : [];
    const name = Object.keys(STATUS_NAMES).find((each) => STATUS_NAMES[each]?.includes(reason)) ?? 'INTERNAL';
    const details = [...own, ...given, ...other];
    return { status, body: { error: { code: status, status: name, message, details } } };
  }
  return { status: dialect === 'rest-0.3' ? status : 200, body: defined({ code, message, data: legacyData(error) }) };
}

/** In 0.3 `data` is one object, where 1.0 has a list of typed details. One that only repeats the code is left out. */
function legacyData({ code, data }: RpcErrorObject): Json | undefined {
  if (!Array.isArray(data) || !data.every((detail) => isObject(detail) && '@type' in detail)) return data;
  return (data as JsonObject[]).find(
    ({ reason, metadata }) => metadata !== undefined || !reason || reason !== REASONS.get(code),
  );
}
