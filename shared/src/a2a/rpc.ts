import { TacetError } from '../errors/index.ts';
import { STEP_BYTES } from '../steps/index.ts';
import { a2aError, errorObject, RpcError, type RpcErrorObject } from './errors.ts';
import { isObject, type Json, type JsonObject, RawNumber } from './json.ts';
import { parseJson, REPLY_LIMITS, readJson } from './json-parser.ts';
import { A2A_METHODS, type A2AMethod } from './methods.ts';
import { normaliseParams } from './params.ts';

export type RpcId = string | number | RawNumber | null;
export type RpcRequest = { id: RpcId; method: A2AMethod; params: JsonObject };
export type RpcResult = { jsonrpc: '2.0'; id: RpcId; result: Json };
export type RpcFailure = { jsonrpc: '2.0'; id: RpcId; error: RpcErrorObject };
export type RpcResponse = RpcResult | RpcFailure;

export function requestOf(id: RpcId, method: string, params: JsonObject): JsonObject {
  return { jsonrpc: '2.0', id, method, params };
}

export function resultResponse(id: RpcId, result: Json): RpcResult {
  return { jsonrpc: '2.0', id, result };
}

export function errorResponse(id: RpcId, error: unknown): RpcFailure {
  return { jsonrpc: '2.0', id, error: errorObject(error) };
}

/** Reads one JSON-RPC request of any method. Throws an `RpcError`; `salvageId` gives the id to answer it with. */
export async function parseEnvelope(body: Uint8Array): Promise<{ id: RpcId; method: string; params: JsonObject }> {
  const request = await readJson(body).catch((error: unknown) => Promise.reject(new RpcError(errorObject(error))));
  if (!isObject(request)) throw a2aError('INVALID_REQUEST', 'Send one JSON-RPC request object. A2A has no batches.');
  const { jsonrpc, id = null, method, params } = request;
  if (jsonrpc !== '2.0') throw a2aError('INVALID_REQUEST', 'The member "jsonrpc" must be "2.0".');
  if (!isId(id)) throw a2aError('INVALID_REQUEST', 'The member "id" must be a string, a number or null.');
  if (typeof method !== 'string') throw a2aError('INVALID_REQUEST', 'The member "method" must be a string.');
  if (params != null && !isObject(params)) throw a2aError('INVALID_PARAMS', 'The member "params" must be an object.');
  return { id, method, params: params ?? {} };
}

/** Reads one A2A 1.0 request into its only spelling. */
export async function parseRequest(body: Uint8Array): Promise<RpcRequest> {
  const { id, method: name, params } = await parseEnvelope(body);
  const method = A2A_METHODS.find((known) => known === name);
  if (!method) throw a2aError('METHOD_NOT_FOUND', 'Method not found. Use an A2A 1.0 name, such as SendMessage.');
  return { id, method, params: normaliseParams(method, params) };
}

/** Reads a response or a stream event. Throws a `TacetError` if it is neither a result nor an error. */
export async function parseResponse(body: Uint8Array | string): Promise<RpcResponse> {
  const response = await readJson(body, REPLY_LIMITS);
  if (isObject(response)) {
    const { id = null, result, error } = response;
    if (isId(id) && isErrorObject(error)) return { jsonrpc: '2.0', id, error };
    if (isId(id) && error == null && result !== undefined) return resultResponse(id, result);
  }
  throw new TacetError('MALFORMED', 'The answer is not a JSON-RPC response.');
}

export function isErrorObject(value: unknown): value is RpcErrorObject {
  return isObject(value) && typeof value.code === 'number' && typeof value.message === 'string';
}

const STRING = /"(?:[^"\\]+|\\.)*"?/y;
const ID_VALUE = /\s{0,64}:\s{0,64}("(?:[^"\\]|\\.){0,1024}"|[-+.\deE]{1,64})/y;

const LAST_ID = new RegExp(`"id"${ID_VALUE.source}(?:\\s*,\\s*"\\w+"\\s*:\\s*"[^"]*")*\\s*}\\s*$`);

/**
 * The id of a request that may be cut, too deep or otherwise unreadable, since clients match errors by id.
 * Of a large one only the two ends are searched.
 */
export function salvageId(body: Uint8Array): RpcId {
  const text = new TextDecoder().decode(body.subarray(0, STEP_BYTES));
  let depth = 0;
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (char === '{' || char === '[') depth++;
    else if (char === '}' || char === ']') depth--;
    else if (char === '"') {
      ID_VALUE.lastIndex = at + '"id"'.length;
      const value = depth === 1 && text.startsWith('"id"', at) ? ID_VALUE.exec(text)?.[1] : undefined;
      if (value !== undefined) return idOrNull(value);
      STRING.lastIndex = at;
      STRING.test(text);
      at = STRING.lastIndex - 1;
    }
  }
  const end = body.length > STEP_BYTES ? new TextDecoder().decode(body.subarray(-2048)) : '';
  return idOrNull(LAST_ID.exec(end)?.[1] ?? 'null');
}

function idOrNull(text: string): RpcId {
  try {
    return parseJson(text) as RpcId;
  } catch {
    return null;
  }
}

function isId(value: Json): value is RpcId {
  return value === null || typeof value === 'string' || typeof value === 'number' || value instanceof RawNumber;
}
