import { randomUUID } from 'node:crypto';
import {
  A2A_ERRORS,
  a2aError,
  type Dialect,
  type HTTP_DIALECTS,
  isLegacy,
  isObject,
  isStreaming,
  type JsonObject,
  METHODS,
  type RestDialect,
  requestOf,
  SSE_TYPE,
  writeJson,
  writeParams,
  writeRestRequest,
} from '@tacet/shared/a2a';
import type { Adapter, AgentAnswer, AgentCall } from './adapter.ts';
import { AnswerReader } from './answers.ts';
import { isRefusal } from './faults.ts';
import type { AgentResponse } from './request.ts';
import type { HttpUpstream } from './upstream.ts';

const { INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND } = A2A_ERRORS;

export function httpAdapters(upstream: HttpUpstream): Record<(typeof HTTP_DIALECTS)[number], Adapter> {
  return {
    'jsonrpc-1.0': jsonRpcAdapter(upstream, 'jsonrpc-1.0'),
    'rest-1.0': restAdapter(upstream, 'rest-1.0'),
    'jsonrpc-0.3': jsonRpcAdapter(upstream, 'jsonrpc-0.3'),
    'rest-0.3': restAdapter(upstream, 'rest-0.3'),
  };
}

function jsonRpcAdapter(upstream: HttpUpstream, dialect: Dialect): Adapter {
  return async (endpoint, call) => {
    const { method, params } = checked(upstream, dialect, call);
    const post = async (name: string, written: JsonObject): Promise<AgentAnswer> => {
      // Standard clients count their ids up, which would join their calls.
      const body = requestOf(randomUUID(), name, written);
      const response = await send(upstream, dialect, call, 'POST', endpoint, body);
      return new AnswerReader(upstream.agent, dialect, call, response).read();
    };
    if (isLegacy(dialect)) {
      const answer = post(METHODS[method].legacy as string, writeParams(dialect, method, params));
      if (method !== 'GetExtendedAgentCard') return answer;
      // In 0.2 this card is no method, but a page beside the endpoint.
      return answer.catch(async (first) => {
        if (!isRefusal(first, [METHOD_NOT_FOUND.code, INVALID_REQUEST.code])) throw first;
        const page = new URL('agent/authenticatedExtendedCard', endpoint);
        const response = await send(upstream, dialect, call, 'GET', page, undefined);
        if (response.status !== 404) return new AnswerReader(upstream.agent, 'rest-0.3', call, response).read();
        response.cancel();
        throw first;
      });
    }

    const answer = post(method, params);
    // The .NET SDK, and Go's before 2.3, follow a draft of 1.0 in these two.
    if (method === 'CreateTaskPushNotificationConfig') {
      return orIfRefused(answer, INVALID_PARAMS.code, () => post(method, draftWebhook(params)));
    }
    if (method !== 'ListTaskPushNotificationConfigs') return answer;
    return orIfRefused(answer, METHOD_NOT_FOUND.code, () => post('ListTaskPushNotificationConfig', params));
  };
}

function restAdapter(upstream: HttpUpstream, dialect: RestDialect): Adapter {
  return async (endpoint, call) => {
    const { method, params } = checked(upstream, dialect, call);
    const { verbs, path, body } = writeRestRequest(dialect, method, params);
    const url = new URL(endpoint.origin + endpoint.pathname.replace(/\/+$/, '') + path);
    if (endpoint.search) url.search = [endpoint.search, url.search.slice(1)].filter(Boolean).join('&');
    const request = async (verb: string, written = body): Promise<AgentAnswer> => {
      const response = await send(upstream, dialect, call, verb, url, written);
      return new AnswerReader(upstream.agent, dialect, call, response).read();
    };

    const [usual, other] = verbs;
    if (other) {
      // Subscribing changes nothing, so it can be asked twice. A server without the verb says so in many ways.
      const absent = [METHOD_NOT_FOUND.code, A2A_ERRORS.TASK_NOT_FOUND.code];
      return request(usual).catch((first) => {
        if (!isRefusal(first, absent) && first?.code !== 'AGENT_BAD_RESPONSE') throw first;
        return request(other).catch((second) => {
          throw isRefusal(second) && !isRefusal(second, [METHOD_NOT_FOUND.code]) ? second : first;
        });
      });
    }
    if (method !== 'CreateTaskPushNotificationConfig' || !isObject(body?.config)) return request(usual);
    // Most 0.3 servers take the whole request message, and the JavaScript SDK 1.x only its `config`.
    return orIfRefused(request(usual), INVALID_PARAMS.code, () => request(usual, body.config as JsonObject));
  };
}

/** The call as this dialect and this server can take it. */
function checked(upstream: HttpUpstream, dialect: Dialect, call: AgentCall): AgentCall {
  const { method, params } = call;
  if (isLegacy(dialect)) {
    if (METHODS[method].legacy) return call;
    throw a2aError('UNSUPPORTED_OPERATION', 'This agent speaks A2A 0.3, which cannot list tasks.');
  }
  // The .NET SDK would pass over a webhook under its 1.0 name. Strict servers would refuse the draft's name.
  const { configuration } = params;
  if (!upstream.isDotNet || !isObject(configuration) || !configuration.taskPushNotificationConfig) return call;
  const both = { ...configuration, pushNotificationConfig: configuration.taskPushNotificationConfig };
  return { ...call, params: { ...params, configuration: both } };
}

function draftWebhook({ tenant, taskId, ...config }: JsonObject): JsonObject {
  return { tenant, taskId, configId: config.id ?? taskId, config };
}

/** Tries another spelling of a request that the agent did not understand. If that fails too, the first error stands. */
function orIfRefused(
  answer: Promise<AgentAnswer>,
  code: number,
  again: () => Promise<AgentAnswer>,
): Promise<AgentAnswer> {
  return answer.catch((first) => {
    if (!isRefusal(first, [code])) throw first;
    return again().catch((second) => {
      throw isRefusal(second, [code, INVALID_REQUEST.code]) ? first : second;
    });
  });
}

async function send(
  upstream: HttpUpstream,
  dialect: Dialect,
  call: AgentCall,
  verb: string,
  url: URL,
  body: JsonObject | undefined,
): Promise<AgentResponse> {
  const legacy = isLegacy(dialect);
  const headers = call.headers.map(([name, value]) => [
    legacy && name === 'a2a-extensions' ? `x-${name}` : name,
    value,
  ]);
  return upstream.send(url, {
    method: verb,
    headers: {
      ...Object.fromEntries(headers),
      'a2a-version': legacy ? '0.3' : '1.0',
      ...(verb === 'POST' && { 'content-type': 'application/json' }),
      accept: isStreaming(call.method) ? SSE_TYPE : 'application/json',
    },
    body: verb === 'POST' ? await writeJson(body ?? {}) : undefined,
    signal: call.signal,
  });
}
