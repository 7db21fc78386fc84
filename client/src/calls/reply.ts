import { readBody } from '@tacet/runtime/net';
import {
  isErrorObject,
  isObject,
  type Json,
  type JsonObject,
  objectsIn,
  parseResponse,
  REPLY_LIMITS,
  RpcError,
  type RpcResponse,
  readJson,
  readSse,
  SSE_TYPE,
  textOf,
  visitResult,
} from '@tacet/shared/a2a';
import { field } from '@tacet/shared/bhttp';
import { type A2AMethod, outcomeUnknown } from '@tacet/shared/call';
import { hasCode, TacetError } from '@tacet/shared/errors';
import { Limits, mediaTypeOf } from '@tacet/shared/http';
import type { CallReply } from '../link/index.ts';
import type { Warn } from '../settings.ts';

/** Said of a request, these mean that it did not run. So an answer that cannot be read is not reported by them. */
const UNREADABLE = ['TOO_LARGE', 'TOO_DEEP', 'INVALID_JSON', 'DUPLICATE_MEMBER', 'MALFORMED'] as const;

/** The JSON-RPC responses in a reply: one, or one for each event of a stream. Faults come so under any status. */
export async function* responsesOf(reply: CallReply): AsyncGenerator<RpcResponse> {
  try {
    if (mediaTypeOf(field(reply.headers, 'content-type')) === SSE_TYPE) {
      for await (const event of readSse(reply.body, Limits.replyBytes)) yield parseResponse(event.data);
    } else {
      yield parseResponse(await readBody(reply.body, Limits.replyBytes));
    }
  } catch (error) {
    throw hasCode(error, ...UNREADABLE) ? outcomeUnknown(error) : error;
  }
}

/** The JSON object with which a gateway answers a GET. */
export async function documentOf(reply: CallReply): Promise<JsonObject> {
  const body = await readJson(await readBody(reply.body, Limits.replyBytes), REPLY_LIMITS);
  if (isObject(body) && reply.status === 200) return body;
  if (isObject(body) && isErrorObject(body.error)) throw new RpcError(body.error);
  throw new TacetError('MALFORMED', `The gateway answered with status ${reply.status} and no document.`);
}

/** The value with ordinary numbers throughout, for code that does not know `RawJson`. Changes it in place. */
export function plain(value: Json): unknown {
  if (typeof value !== 'object' || value === null) return value;
  if (!Array.isArray(value) && !isObject(value)) return value.toJSON();
  const members = value as Record<string, unknown>;
  for (const [key, member] of Object.entries(value)) if (typeof member === 'object') members[key] = plain(member);
  return value;
}

/** Fetching such a part would show the caller's address, and when it is at work, to a host that the agent chose. */
export function checkUrlParts(method: A2AMethod, result: Json, policy: 'warn' | 'refuse', warn: Warn): void {
  // A history repeats the caller's own messages. Anywhere else that role is only the agent's word.
  const repeated = new Set<JsonObject>();
  visitResult(method, result, (node) => {
    for (const message of objectsIn(node.history)) if (message.role === 'ROLE_USER') repeated.add(message);
    if (repeated.has(node)) return;
    const holders = [node, ...objectsIn(node.artifacts), ...objectsIn([node.artifact ?? null])];
    const parts = holders.flatMap((holder) => objectsIn(holder.parts));
    if (!parts.some(({ url }) => url != null && !/^data:/i.test(textOf(url)))) return;
    if (policy === 'refuse') {
      throw new TacetError(
        'URL_PART_REFUSED',
        'The agent answered with a part given by URL. Ask it for the bytes, or allow such parts with --url-parts warn.',
      );
    }
    warn('An agent answered with a part given by URL. Fetching it shows your address to a host that the agent chose.');
  });
}
