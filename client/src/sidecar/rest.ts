import type { IncomingMessage } from 'node:http';
import { fromJsonRpcErrorResponse, restStatusFor, toRestErrorBody } from '@a2a-js/sdk/errors';
import { restHandler } from '@a2a-js/sdk/server/express';
import { A2A_ERRORS, a2aError, errorObject, isObject, type Json, parseJson } from '@tacet/shared/a2a';
import type { Request, Response } from 'express';
import { plain } from '../calls/reply.ts';
import type { Exchange } from './exchange.ts';
import { legacyError } from './json-rpc.ts';
import { A2A_JSON, isJson } from './request.ts';
import type { Responder } from './responder.ts';
import { LocalCaller, translator } from './translator.ts';

const router = restHandler({
  requestHandler: translator,
  userBuilder: async (request) => (request as unknown as { user: LocalCaller }).user,
  legacyCompat: { enabled: true },
});

/** Answers with an error in the form of HTTP+JSON (A2A §11.6), or of its 0.3 forerunner. */
export function failRest(responder: Responder, fault: unknown, legacy: boolean, forcedStatus?: number): void {
  const { code, message, data } = errorObject(fault);
  const error = fromJsonRpcErrorResponse({ jsonrpc: '2.0', id: null, error: { code, message } });
  const status = forcedStatus ?? (code === A2A_ERRORS.METHOD_NOT_FOUND.code ? 404 : restStatusFor(error));
  if (legacy) {
    responder.json(status, legacyError(fault));
    return;
  }
  const generic = status === 500 && code !== A2A_ERRORS.INVALID_AGENT_RESPONSE.code;
  const body = toRestErrorBody(
    generic || code === A2A_ERRORS.METHOD_NOT_FOUND.code ? new Error(message) : error,
    status,
  ).error;
  responder.json(status, { error: { ...body, details: Array.isArray(data) ? data : body.details } } as Json, A2A_JSON);
}

/**
 * Serves one HTTP+JSON request with the SDK's router. The router gets stand-ins for Express's request and response:
 * its own body parser stops at 100 kB, and its streams have no keep-alives.
 */
export function serveRest(
  request: IncomingMessage,
  { path, query, version, body }: { path: string; query: URLSearchParams; version: string; body: Uint8Array },
  exchange: Exchange,
): void {
  const { responder } = exchange;
  const legacy = exchange.asking.legacy === true;
  if (body.length > 0 && !isJson(request)) {
    throw a2aError('CONTENT_TYPE_NOT_SUPPORTED', `Send the body as application/json or ${A2A_JSON}.`);
  }
  const json = body.length > 0 ? parseJson(body) : null;
  if (json !== null && !isObject(json)) throw a2aError('INVALID_REQUEST', 'The body must be one JSON object.');

  const headers: Record<string, string> = { 'a2a-version': version };
  const incoming = {
    method: request.method,
    url: path,
    headers,
    header: (name: string) => headers[name.toLowerCase()],
    query: Object.fromEntries(query),
    body: plain(json ?? {}),
    complete: true,
    user: new LocalCaller(exchange),
  };
  let status = 200;
  const finish = (answer: () => void): void => {
    if (exchange.fault === undefined) answer();
    else failRest(responder, exchange.fault, legacy);
  };
  const outgoing = {
    headersSent: false,
    writableEnded: false,
    setHeader: () => outgoing,
    flushHeaders: () => {},
    status(code: number): unknown {
      status = code;
      return outgoing;
    },
    write: (text: string) => responder.write(text),
    json: (value: Json) => finish(() => responder.json(status, value, legacy ? 'application/json' : A2A_JSON)),
    end: () => finish(() => responder.end(status)),
  };
  router(incoming as unknown as Request, outgoing as unknown as Response, (error?: unknown) => {
    const fault = error
      ? a2aError('INVALID_REQUEST', 'The path is not well formed.')
      : a2aError('METHOD_NOT_FOUND', 'No A2A operation has this method and path.');
    failRest(responder, fault, legacy);
  });
}
