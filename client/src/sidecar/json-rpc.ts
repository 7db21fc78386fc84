import { LegacyJsonRpcTransportHandler } from '@a2a-js/sdk/compat/v0_3/server';
import { ServerCallContext } from '@a2a-js/sdk/server';
import {
  a2aError,
  encodeSse,
  errorObject,
  errorResponse,
  isObject,
  isStreaming,
  type Json,
  type JsonObject,
  parseEnvelope,
  pickHeaders,
  type RpcErrorObject,
  type RpcId,
  resultResponse,
  salvageId,
  stringifyJson,
} from '@tacet/shared/a2a';
import { A2A_METHODS, type A2AMethod } from '@tacet/shared/call';
import { plain } from '../calls/reply.ts';
import type { Exchange } from './exchange.ts';
import { LocalCaller, translator } from './translator.ts';

const legacyHandler = new LegacyJsonRpcTransportHandler(translator);

const eventOf = (response: Json): Uint8Array => encodeSse(stringifyJson(response));

/** Serves one JSON-RPC request. `version` is its `A2A-Version`, or empty. */
export async function serveJsonRpc(
  body: Uint8Array,
  version: string,
  open: (legacy: boolean) => Exchange,
): Promise<void> {
  let id: RpcId | undefined;
  let exchange = open(false);
  try {
    const request = parseEnvelope(body);
    id = request.id;
    if (!['', '0.3', '1.0'].includes(version)) {
      throw a2aError('VERSION_NOT_SUPPORTED', 'This A2A version is not supported. Supported versions: 1.0, 0.3.');
    }
    // The agent names the extensions that it used in a header, for which the head has to wait.
    if (pickHeaders(exchange.asking.headers ?? [], ['a2a-extensions']).length === 0) exchange.responder.keepAlive();
    // No version means 0.3 (A2A §3.6), but no method of 1.0 can be mistaken for one of 0.3.
    const method = version === '0.3' ? undefined : A2A_METHODS.find((known) => known === request.method);
    if (method) return await serveCurrent(id, method, request.params, exchange);
    if (version === '1.0')
      throw a2aError('METHOD_NOT_FOUND', 'Method not found. Use an A2A 1.0 name, such as SendMessage.');
    exchange = open(true);
    await serveLegacy(id, request.method, request.params, exchange);
  } catch (error) {
    exchange.responder.json(200, errorResponse(id === undefined ? salvageId(body) : id, error));
  }
}

/** The wire's own dialect, so nothing is translated and nothing is lost. */
async function serveCurrent(id: RpcId, method: A2AMethod, params: JsonObject, exchange: Exchange): Promise<void> {
  const { responder } = exchange;
  if (!isStreaming(method)) return responder.json(200, resultResponse(id, await exchange.call(method, params)));
  for await (const event of exchange.stream(method, params)) responder.write(eventOf(resultResponse(id, event)));
  responder.end();
}

async function serveLegacy(id: RpcId, method: string, params: JsonObject, exchange: Exchange): Promise<void> {
  const { responder } = exchange;
  const context = new ServerCallContext({ user: new LocalCaller(exchange), requestedVersion: '0.3' });
  const answer = await legacyHandler.handle({ jsonrpc: '2.0', id: 0, method, params: plain(params) }, context);
  if (Symbol.asyncIterator in answer) {
    for await (const event of answer) responder.write(eventOf({ ...(event as unknown as JsonObject), id }));
    if (exchange.fault === undefined) return responder.end();
  }
  const response: JsonObject =
    exchange.fault === undefined
      ? { ...(answer as unknown as JsonObject), id }
      : { jsonrpc: '2.0', id, error: legacyError(exchange.fault) };
  // Clients of 0.3 read the answer to a resubscribe as a stream, even when it is an error.
  if (method === 'tasks/resubscribe') responder.write('');
  responder.json(200, response);
}

/** In 0.3 `data` is one object, where 1.0 has a list. */
export function legacyError(fault: unknown): RpcErrorObject {
  const { code, message, data } = errorObject(fault);
  const detail = Array.isArray(data) ? data[0] : data;
  return isObject(detail) ? { code, message, data: detail } : { code, message };
}
