import { isGrpc, readMessages } from '@tacet/runtime/grpc';
import {
  a2aError,
  errorObject,
  FieldError,
  isStreaming,
  type Json,
  pickHeaders,
  REPLY_HEADERS,
  REPLY_LIMITS,
  RpcError,
  readResult,
} from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { hasCode } from '@tacet/shared/errors';
import { decodeMessage, encodeMessage, RPCS, readStatus, SERVICE_PATH } from '@tacet/shared/grpc';
import { Limits } from '@tacet/shared/http';
import type { Adapter, AgentCall } from './adapter.ts';
import { replyHeaders } from './answers.ts';
import { AgentRefusal, badResponse, refusalOf, UnreadableAnswer } from './faults.ts';
import { type GrpcResponse, GrpcUpstream } from './grpc-upstream.ts';
import type { RequestSettings } from './upstream.ts';

export interface GrpcAdapter {
  readonly call: Adapter;
  close(): void;
}

export function grpcAdapter(agent: string, options: RequestSettings): GrpcAdapter {
  const upstream = new GrpcUpstream(agent, options);
  return {
    close: () => upstream.close(),
    async call(endpoint, call): ReturnType<Adapter> {
      const url = new URL(endpoint.origin + endpoint.pathname.replace(/\/+$/, '') + SERVICE_PATH + call.method);
      const metadata = { ...Object.fromEntries(call.headers), 'a2a-version': '1.0' };
      const response = await upstream.send(url, metadata, await requestOf(call), call.signal);
      const { status, headers } = response;
      const statusOnly = 'grpc-status' in headers;
      if (!statusOnly && (status !== 200 || !isGrpc(headers['content-type']))) {
        response.cancel();
        throw refusalOf(agent, status, replyHeaders(response));
      }

      const results = resultsOf(agent, call, response);
      if (isStreaming(call.method) && !statusOnly) return { headers: replyHeaders(response), events: results };
      let result: Json | undefined;
      for await (const each of results) {
        if (result !== undefined) throw badResponse(agent, 'answered twice');
        result = each;
      }
      if (result === undefined) throw badResponse(agent, 'answered with no message');
      return { headers: metadataOf(response), result };
    },
  };
}

/** Its errors are the caller's, and say that nothing was sent. */
function requestOf({ method, params }: AgentCall): Promise<Uint8Array> {
  return encodeMessage(RPCS[method][0], params, 'params', Limits.requestBytes).catch((error) => {
    if (error instanceof FieldError) throw a2aError('INVALID_PARAMS', `Invalid params: ${error.message}.`);
    throw new RpcError(errorObject(error));
  });
}

/** Yields each message that arrived, and then throws if the status is an error. */
async function* resultsOf(
  agent: string,
  { method, reserve }: AgentCall,
  response: GrpcResponse,
): AsyncGenerator<Json, void> {
  try {
    for await (const bytes of readMessages(response.body, REPLY_LIMITS.bytes, reserve)) {
      yield readResult(
        'grpc-1.0',
        method,
        await decodeMessage(RPCS[method][1], bytes, 'result', REPLY_LIMITS, reserve),
      );
    }
  } catch (error) {
    if (error instanceof FieldError) throw new UnreadableAnswer(agent, error);
    if (hasCode(error, 'TOO_LARGE')) throw badResponse(agent, 'sent more in one piece than the gateway takes');
    const unreadable = hasCode(error, 'MALFORMED', 'TOO_DEEP', 'DUPLICATE_MEMBER');
    throw unreadable ? badResponse(agent, 'sent a gRPC message that the gateway refuses') : error;
  }
  const failure = await readStatus(response.trailers);
  if (failure) throw new AgentRefusal(failure.error, failure.httpStatus, metadataOf(response));
}

/** Servers differ on whether they name their extensions before the answer or after it. */
function metadataOf({ headers, trailers }: GrpcResponse): Fields {
  return pickHeaders(Object.entries({ ...trailers, ...headers }), REPLY_HEADERS);
}
