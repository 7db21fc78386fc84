import { randomUUID } from 'node:crypto';
import { isObject, isStreaming, type Json, requestOf, SSE_TYPE, stringifyJson } from '@tacet/shared/a2a';
import { badResponse } from './faults.ts';
import { type AgentCall, type Answer, isEventStream, replyHeaders, type Upstream } from './upstream.ts';

/** Calls an agent that speaks 1.0 JSON-RPC, which needs no translation. */
export async function callJsonRpc(upstream: Upstream, endpoint: URL, call: AgentCall): Promise<Answer> {
  const streaming = isStreaming(call.method);
  const response = await upstream.send(endpoint, {
    method: 'POST',
    headers: {
      ...Object.fromEntries(call.headers),
      'a2a-version': '1.0',
      'content-type': 'application/json',
      accept: streaming ? SSE_TYPE : 'application/json',
    },
    // Standard clients count their ids up, which would join their calls.
    body: stringifyJson(requestOf(randomUUID(), call.method, call.params)),
    signal: call.signal,
  });
  const headers = replyHeaders(response);
  if (streaming && isEventStream(response)) {
    return { headers, events: upstream.whole(response, resultsOf(upstream, upstream.events(response, call.reserve))) };
  }
  return { headers, result: resultOf(upstream, await upstream.json(response, call.reserve)) };
}

async function* resultsOf(upstream: Upstream, responses: AsyncIterable<Json>): AsyncGenerator<Json, void> {
  for await (const response of responses) yield resultOf(upstream, response);
}

function resultOf(upstream: Upstream, response: Json | undefined): Json {
  if (isObject(response) && (response.result !== undefined || response.jsonrpc === '2.0'))
    return response.result ?? null;
  throw badResponse(upstream.agent, 'answered with something that is not JSON-RPC');
}
