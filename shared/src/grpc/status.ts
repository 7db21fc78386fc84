/** A2A's errors as the trailers of a gRPC call, and back (A2A §10.6). */
import {
  A2A_ERRORS,
  type A2AReason,
  a2aError,
  isObject,
  type JsonObject,
  objectsIn,
  REPLY_LIMITS,
  type RpcErrorObject,
  reasonOf,
  textOf,
  writeError,
} from '../a2a/index.ts';
import { decodeMessage } from './decode.ts';
import { encodeMessage } from './encode.ts';
import type { MessageName } from './schema.ts';

/** `google.rpc.Code`. */
export const STATUS = {
  OK: 0,
  UNKNOWN: 2,
  INVALID_ARGUMENT: 3,
  DEADLINE_EXCEEDED: 4,
  NOT_FOUND: 5,
  PERMISSION_DENIED: 7,
  RESOURCE_EXHAUSTED: 8,
  FAILED_PRECONDITION: 9,
  UNIMPLEMENTED: 12,
  INTERNAL: 13,
  UNAVAILABLE: 14,
  UNAUTHENTICATED: 16,
} as const;

/** The statuses on which a client renews its credentials or slows down, each with its counterpart in HTTP. */
const HTTP_STATUSES = new Map<number, number>([
  [STATUS.UNAUTHENTICATED, 401],
  [STATUS.PERMISSION_DENIED, 403],
  [STATUS.RESOURCE_EXHAUSTED, 429],
  [STATUS.UNAVAILABLE, 503],
]);

/** What a status means when no `ErrorInfo` names an error of A2A's. Any other is an internal error. */
const MEANINGS = new Map<number, A2AReason>([
  [STATUS.INVALID_ARGUMENT, 'INVALID_PARAMS'],
  [STATUS.NOT_FOUND, 'TASK_NOT_FOUND'],
  [STATUS.FAILED_PRECONDITION, 'INVALID_REQUEST'],
  [STATUS.UNIMPLEMENTED, 'METHOD_NOT_FOUND'],
]);

/** The reasons for which gRPC has a better status than JSON-RPC's code gives. Clients repeat UNAVAILABLE, so all of those are final. */
const BY_REASON = new Map<string | undefined, number>([
  ['METHOD_NOT_FOUND', STATUS.UNIMPLEMENTED],
  ['FOREIGN_USER', STATUS.PERMISSION_DENIED],
  ['FOREIGN_REQUEST', STATUS.PERMISSION_DENIED],
  ['TOO_LARGE', STATUS.RESOURCE_EXHAUSTED],
  ['TOO_MANY_CALLS', STATUS.RESOURCE_EXHAUSTED],
  ['QUOTA_EXCEEDED', STATUS.RESOURCE_EXHAUSTED],
  ['AGENT_TIMEOUT', STATUS.DEADLINE_EXCEEDED],
  ['RELAY_UNREACHABLE', STATUS.UNAVAILABLE],
  ['GATEWAY_UNREACHABLE', STATUS.UNAVAILABLE],
  ['AGENT_UNREACHABLE', STATUS.UNAVAILABLE],
  ['GATEWAY_STOPPING', STATUS.UNAVAILABLE],
  ['OVERLOADED', STATUS.UNAVAILABLE],
]);

const STRUCT = 'type.googleapis.com/google.protobuf.Struct';
/** The detail in which an agent's own status crosses tacet, where its A2A error does not imply it. */
const OWN_STATUS = 'type.googleapis.com/google.rpc.Status';

const DETAILS = new Map<unknown, MessageName>(
  (
    [
      'ErrorInfo',
      'RetryInfo',
      'DebugInfo',
      'QuotaFailure',
      'PreconditionFailure',
      'BadRequest',
      'RequestInfo',
      'ResourceInfo',
      'Help',
      'LocalizedMessage',
    ] as const
  ).map((name) => [`type.googleapis.com/google.rpc.${name}`, name]),
);

// gRPC's C core fails a call whose trailers pass 8 KiB. The text is there twice, and the details grow by a third.
const MESSAGE_BYTES = 1024;
const DETAILS_BYTES = 3584;

/** The trailers that end a call with this error. `httpStatus` is that of the answer in which it came. */
export async function writeStatus(error: RpcErrorObject, httpStatus = 200): Promise<Record<string, string>> {
  const { implied, details: all } = asStatus(error);
  const own = all.find((detail) => detail['@type'] === OWN_STATUS)?.code;
  const [refusal] = [...HTTP_STATUSES].find(([, status]) => status === httpStatus && status < 500) ?? [];
  const code = isFailure(own) ? own : (refusal ?? implied);

  const details: JsonObject[] = [];
  let room = DETAILS_BYTES;
  for (const detail of all.filter((each) => each['@type'] !== OWN_STATUS)) {
    const any = await packed(detail, room);
    if (!any) continue;
    details.push({ typeUrl: any.typeUrl, value: Buffer.from(any.value).toString('base64') });
    room -= any.typeUrl.length + any.value.length + 8;
  }
  const [message, escaped] = shortened(error.message);
  const status = await encodeMessage('Status', { code, message, details }, 'error', Number.POSITIVE_INFINITY);
  return {
    'grpc-status': `${code}`,
    'grpc-message': escaped,
    'grpc-status-details-bin': Buffer.from(status).toString('base64').replace(/=+$/, ''),
  };
}

/** The error in a call's trailers, as 1.0 JSON-RPC would put it, with the HTTP status that goes with it. Nothing for OK. */
export async function readStatus(
  trailers: Readonly<Record<string, unknown>>,
): Promise<{ error: RpcErrorObject; httpStatus: number } | undefined> {
  if (trailers['grpc-status'] === '0') return undefined;
  const written = Number(trailers['grpc-status']);
  const code = isFailure(written) ? written : STATUS.UNKNOWN;
  const message = unescaped(`${trailers['grpc-message'] ?? ''}`);
  const status = await decoded('Status', `${trailers['grpc-status-details-bin'] ?? ''}`);
  const details = (await Promise.all(objectsIn(status?.details).map(unpacked))).filter(isObject);

  const named = reasonOf({ data: details });
  const known = named !== undefined && Object.hasOwn(A2A_ERRORS, named);
  const meant = a2aError(known ? (named as A2AReason) : (MEANINGS.get(code) ?? 'INTERNAL_ERROR'), message).error;
  const data = named === undefined ? [...objectsIn(meant.data), ...details] : details;
  const own = asStatus({ ...meant, data }).implied === code ? [] : [{ '@type': OWN_STATUS, code }];
  return { error: { ...meant, data: [...data, ...own] }, httpStatus: HTTP_STATUSES.get(code) ?? 200 };
}

/** An error of HTTP+JSON is a `google.rpc.Status` too. */
function asStatus(error: RpcErrorObject): { implied: number; details: JsonObject[] } {
  const { status, details } = writeError('rest-1.0', error).body.error as JsonObject;
  const implied = BY_REASON.get(reasonOf({ data: details })) ?? STATUS[status as keyof typeof STATUS];
  return { implied, details: objectsIn(details) };
}

function isFailure(code: unknown): code is number {
  return Number.isInteger(code) && (code as number) > STATUS.OK && (code as number) <= STATUS.UNAUTHENTICATED;
}

/** A detail that is not of a known type goes as a `Struct`. Nothing if it has no room. */
async function packed(detail: JsonObject, room: number): Promise<{ typeUrl: string; value: Uint8Array } | undefined> {
  const attempt = (typeUrl: string, type: MessageName, json: JsonObject): ReturnType<typeof packed> =>
    encodeMessage(type, json, 'detail', room - typeUrl.length).then(
      (value) => ({ typeUrl, value }),
      () => undefined,
    );
  const typeUrl = textOf(detail['@type']);
  const type = DETAILS.get(typeUrl);
  const plain = typeUrl === STRUCT && isObject(detail.value) ? detail.value : detail;
  return (
    (type && (await attempt(typeUrl, type, detail))) ??
    (await attempt(STRUCT, 'Struct', plain)) ??
    // Without its reason, a client could not tell which error this is.
    (type === 'ErrorInfo' ? attempt(typeUrl, type, { ...detail, metadata: undefined }) : undefined)
  );
}

/** A detail of another type is left out, since the gateway could not find the agent's addresses in it. */
async function unpacked({ typeUrl, value }: JsonObject): Promise<JsonObject | undefined> {
  const type = typeUrl === STRUCT ? 'Struct' : DETAILS.get(typeUrl);
  const detail = type && (await decoded(type, textOf(value)));
  return detail && { '@type': typeUrl, ...(type === 'Struct' ? { value: detail } : detail) };
}

/** Details that cannot be read do not cost the error its status and text. */
function decoded(type: MessageName, base64: string): Promise<JsonObject | undefined> {
  return decodeMessage(type, Buffer.from(base64, 'base64'), 'detail', REPLY_LIMITS).catch(() => undefined);
}

/** As much of a text as trailers have room for, and the same as `grpc-message` spells it. */
function shortened(text: string): [string, string] {
  let [kept, escaped] = ['', ''];
  for (const char of Buffer.from(text.slice(0, MESSAGE_BYTES)).toString()) {
    const spelt = encodeURI(char);
    if (escaped.length + spelt.length > MESSAGE_BYTES) break;
    [kept, escaped] = [kept + char, escaped + spelt];
  }
  return [kept, escaped];
}

/** gRPC forbids failing on a bad escape. */
function unescaped(text: string): string {
  return text.replace(/(%[\da-f]{2})+/gi, (run) => Buffer.from(run.replaceAll('%', ''), 'hex').toString());
}
