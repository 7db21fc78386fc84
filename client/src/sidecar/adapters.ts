/** The dialects in which a local caller may speak. An adapter is pure: it turns one request into an A2A 1.0 call, and the outcome back. */
import {
  a2aError,
  type Dialect,
  findRestRoute,
  isObject,
  isSend,
  isStreaming,
  type Json,
  type JsonObject,
  methodNamed,
  parseEnvelope,
  pushConfigsInResult,
  type RpcErrorObject,
  type RpcId,
  readJson,
  readParams,
  readRestParams,
  resultResponse,
  salvageId,
  writeError,
  writeResult,
} from '@tacet/shared/a2a';
import type { A2AMethod } from '@tacet/shared/call';
import { A2A_JSON, type LocalRequest } from './request.ts';

export interface SidecarAdapter {
  /** Throws if the request cannot be read. `failure` then answers it, by as much as was understood. */
  read(): Promise<{ readonly dialect: Dialect; readonly method: A2AMethod; readonly params: JsonObject }>;
  /** A result, or one event of a stream. */
  success(method: A2AMethod, result: Json): Json;
  failure(error: RpcErrorObject): Failure;
  readonly contentType: string;
  /** Whether every outcome has status 200, so that the head may leave before the outcome is known. */
  readonly alwaysOk: boolean;
}

export interface Failure {
  readonly status: number;
  readonly body: Json;
  /** The caller would miss it anywhere but in a stream. */
  readonly asEvent?: boolean;
}

export function jsonRpc(request: LocalRequest): SidecarAdapter {
  const { version, body, habits } = request;
  let id: RpcId | undefined;
  let dialect: Dialect = version === '0.3' ? 'jsonrpc-0.3' : 'jsonrpc-1.0';
  let asEvent = false;
  return {
    contentType: 'application/json',
    alwaysOk: true,
    async read(): ReturnType<SidecarAdapter['read']> {
      checkBody(request);
      const envelope = await parseEnvelope(body);
      id = envelope.id;
      // No version means 0.3 (A2A §3.6), but no method of 1.0 can be mistaken for one of 0.3.
      const named = methodNamed(envelope.method);
      asEvent =
        named !== undefined && isStreaming(named.method) && (named.dialect !== 'jsonrpc-1.0' || habits.readsOnlyEvents);
      checkVersion(version);
      if (!named?.dialect.endsWith(version)) {
        const example = version === '0.3' ? '0.3 name, such as message/send' : '1.0 name, such as SendMessage';
        throw a2aError('METHOD_NOT_FOUND', `Method not found. Use an A2A ${example}.`);
      }
      dialect = named.dialect;
      return {
        ...named,
        params: readParams(dialect, named.method, flatWebhook(dialect, named.method, envelope.params)),
      };
    },
    success: (method, result) => resultResponse(id ?? null, written(request, dialect, method, result)),
    failure: (error) => ({
      status: 200,
      body: { jsonrpc: '2.0', id: id === undefined ? salvageId(body) : id, error: writeError(dialect, error).body },
      asEvent,
    }),
  };
}

export function httpJson(request: LocalRequest): SidecarAdapter {
  const { verb, path, body, habits } = request;
  const version = request.version || (path.startsWith('/v1/') ? '0.3' : '');
  const route = findRestRoute(verb, path, version);
  const dialect = route?.dialect ?? (version === '0.3' ? 'rest-0.3' : 'rest-1.0');
  return {
    contentType: dialect === 'rest-1.0' && habits.knowsA2aJson ? A2A_JSON : 'application/json',
    alwaysOk: false,
    async read(): ReturnType<SidecarAdapter['read']> {
      checkVersion(version);
      if (!route) throw a2aError('METHOD_NOT_FOUND', 'No A2A operation has this method and path.');
      checkBody(request);
      const json = (body.length > 0 ? await readJson(body) : null) ?? {};
      if (!isObject(json)) throw a2aError('INVALID_REQUEST', 'The body must be one JSON object.');
      // The Go SDK has an earlier name for this filter.
      const query = new URLSearchParams(request.query);
      const after = query.get('lastUpdatedAfter');
      if (after) query.set('statusTimestampAfter', after);
      return { ...route, params: readRestParams(route, query, flatWebhook(dialect, route.method, json)) };
    },
    // Always with status 200 and a body: the Go SDK takes no other status, and the Python SDK no empty body.
    success: (method, result) => written(request, dialect, method, result) ?? {},
    failure: (error) => ({ ...writeError(dialect, error), ...(request.tooLarge && { status: 413 }) }),
  };
}

function checkVersion(version: string): void {
  if (['', '0.3', '1.0'].includes(version)) return;
  throw a2aError('VERSION_NOT_SUPPORTED', 'This A2A version is not supported. Supported versions: 1.0, 0.3.');
}

function checkBody({ body, mediaType, tooLarge }: LocalRequest): void {
  if (body.length > 0 && !['', 'application/json', A2A_JSON].includes(mediaType)) {
    throw a2aError('CONTENT_TYPE_NOT_SUPPORTED', `Send the body as application/json or ${A2A_JSON}.`);
  }
  if (tooLarge) throw tooLarge;
}

/** In 1.0 the .NET SDK still writes a webhook where a draft had it. Read as 1.0 says, it would be dropped in silence. */
function flatWebhook(dialect: Dialect, method: A2AMethod, params: JsonObject): JsonObject {
  if (!dialect.endsWith('1.0')) return params;
  const { config, configId, configuration } = params;
  if (method === 'CreateTaskPushNotificationConfig' && isObject(config)) {
    return { ...config, ...params, id: config.id || configId };
  }
  if (!isSend(method) || !isObject(configuration)) return params;
  return {
    ...params,
    configuration: { taskPushNotificationConfig: configuration.pushNotificationConfig, ...configuration },
  };
}

function written({ habits }: LocalRequest, dialect: Dialect, method: A2AMethod, result: Json): Json {
  if (habits.nestsWebhooks && dialect.endsWith('1.0')) {
    for (const config of pushConfigsInResult(method, result)) {
      const { id = '', url = '', token, authentication } = config;
      Object.assign(config, { id, pushNotificationConfig: { id, url, token, authentication } });
    }
  }
  return writeResult(dialect, method, result);
}
