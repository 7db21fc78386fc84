import type { IncomingMessage, ServerResponse } from 'node:http';
import { getRequestListener, type HttpBindings } from '@hono/node-server';
import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response';
import { CHANNEL_PATH, referenceFault, sendForTask, TASK_PATH, taskAccepted } from '@tacet/ca2a/extension';
import {
  a2aError,
  dualCard,
  encodeJson,
  encodeSse,
  errorObject,
  isLegacy,
  isObject,
  isStreaming,
  type Json,
  type JsonObject,
  parseJson,
  pickHeaders,
  stringifyJson,
  writeError,
  writeJson,
} from '@tacet/shared/a2a';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { type Context, Hono } from 'hono';
import { etag } from 'hono/etag';
import type { ContentfulStatusCode } from 'hono/utils/http-status';
import type { CallOptions, PrivateAgent } from '../calls/agent.ts';
import type { SidecarSettings } from '../serving/index.ts';
import type { JsonSession } from '../session/index.ts';
import { httpJson, jsonRpc, type SidecarAdapter } from './adapters.ts';
import { CARD_MAX_AGE_S, type CardCache, localCard } from './card.ts';
import { answerCors, checkCaller, checkOrigin, knownTo, secretIn } from './guard.ts';
import type { SidecarMcp } from './mcp.ts';
import { type LocalRequest, readRequest } from './request.ts';
import { SidecarResponder } from './responder.ts';
import { agentsBehindHub, BEHIND_HUB, type ServedAgent, servedAt } from './served.ts';

type Env = { Bindings: HttpBindings };

/** One local request on its way to an agent. */
interface RoutedRequest {
  readonly request: LocalRequest;
  readonly responder: SidecarResponder;
  readonly agent: PrivateAgent;
  readonly cards: CardCache;
  /** Gives a card the URLs under which this caller reaches the sidecar. */
  localise(card: JsonObject): JsonObject;
}

/** The sidecar's routes. `agents` maps each path prefix to an address, longer prefixes first. */
export function routes(
  session: JsonSession,
  settings: SidecarSettings,
  agents: ReadonlyMap<string, string>,
  mcp: SidecarMcp,
  grpcPorts?: ReadonlyMap<string, number>,
): (request: IncomingMessage, response: ServerResponse) => Promise<void> {
  const { secret, binding, legacyCard = !settings.keepMessageIds } = settings;
  const publicUrl = settings.publicUrl ? new URL(settings.publicUrl) : undefined;
  const publicPath = publicUrl?.pathname.replace(/\/+$/, '') ?? '';
  const known = knownTo(settings);

  /** A proxy in front may or may not strip the public URL's path. */
  function pathOf({ url }: { readonly url: string }): string {
    const { pathname } = new URL(url);
    return `${pathname}/`.startsWith(`${publicPath}/`) ? pathname.slice(publicPath.length) : pathname;
  }
  const app = new Hono<Env>({
    getPath(request): string {
      const path = pathOf(request);
      return path.slice(secretIn(path, secret).length) || '/';
    },
  });

  app.use(async (c, next) => {
    const { incoming, outgoing } = c.env;
    try {
      checkOrigin(incoming.headers, known);
      // A browser sends no secret with a preflight, whose answer tells nothing.
      if (answerCors(incoming, outgoing)) return RESPONSE_ALREADY_SENT;
      await checkCaller(incoming, pathOf(c.req), settings);
    } catch (error) {
      const { message, data } = errorObject(error);
      return c.json({ error: { code: 403, status: 'PERMISSION_DENIED', message, details: data as unknown } }, 403);
    }
    return next();
  });
  const status = async (c: Context<Env>): Promise<Response> => c.json({ gateways: await session.status() });
  app.get('/tacet/status', status);
  app.all('/mcp', (c) => mcp.fetch(c.req.raw));

  function mount(pattern: string, find: (c: Context<Env>) => ServedAgent | Promise<ServedAgent>): void {
    const visit = async (c: Context<Env>): Promise<RoutedRequest> => {
      const { incoming, outgoing } = c.env;
      const { prefix, agent, cards } = await find(c);
      const origin = publicUrl?.origin ?? `${settings.tlsCert ? 'https' : 'http'}://${incoming.headers.host}`;
      const base = origin + publicPath + secretIn(pathOf(c.req), secret) + prefix;
      return {
        agent,
        cards,
        responder: new SidecarResponder(outgoing, settings.keepAliveMs),
        request: await readRequest(incoming, c.req.path.slice(prefix.length) || '/', new URL(c.req.url).searchParams),
        localise: (card) => localCard(card, base, binding, grpcPorts?.get(prefix)),
      };
    };

    for (const file of ['agent-card.json', 'agent.json']) {
      app.get(`${pattern}/.well-known/${file}`, etag(), async (c) => serveCard(c, await visit(c), legacyCard));
    }
    // An agent's base URL is often the only URL of the sidecar that its caller keeps.
    if (pattern) app.get(`${pattern}/tacet/status`, status);
    const reference = async (c: Context<Env>): Promise<Response> => {
      const { request, responder, agent } = await visit(c);
      await serveReference(request, responder, agent);
      return RESPONSE_ALREADY_SENT;
    };
    app.get(pattern + CHANNEL_PATH, reference).post(pattern + TASK_PATH, reference);
    app.all(`${pattern}/*`, async (c) => {
      const call = await visit(c);
      const { verb, path } = call.request;
      await serveCall(call, (verb === 'POST' && path === '/' ? jsonRpc : httpJson)(call.request));
      return RESPONSE_ALREADY_SENT;
    });
  }

  // First, since the agent at the root takes every path.
  if (settings.via) {
    const find = agentsBehindHub(session, settings.via);
    mount(BEHIND_HUB.pattern, (c) => find(c.req.param('key') ?? '', c.req.param('name') ?? ''));
  }
  for (const [prefix, address] of agents) {
    const served = servedAt(prefix, session.agent(address));
    mount(prefix, () => served);
  }

  const prefixes = [...agents.keys(), ...(settings.via ? [BEHIND_HUB.form] : [])];
  const served = prefixes.map((prefix) => `${prefix}/`).join(', ');
  app.notFound((c) => refuse(c, a2aError('METHOD_NOT_FOUND', `No agent is served here. Try ${served}.`)));
  app.onError((error, c) => refuse(c, error));
  return getRequestListener(app.fetch, { overrideGlobalObjects: false });
}

function refuse(c: Context<Env>, error: unknown): Response {
  const { status, body } = writeError('rest-1.0', errorObject(error));
  return c.body(stringifyJson(body), status as ContentfulStatusCode, { 'content-type': 'application/json' });
}

async function serveCall(
  { request, responder, agent, localise }: RoutedRequest,
  adapter: SidecarAdapter,
): Promise<void> {
  try {
    const { dialect, method, params } = await adapter.read();
    const callOptions = callOptionsFor(request, responder, isLegacy(dialect));
    if (isStreaming(method)) {
      responder.keepAlive('comment');
      for await (const event of agent.stream(method, params, callOptions)) {
        responder.write(encodeSse(await writeJson(adapter.success(method, event))));
        await responder.drained();
      }
      return responder.end();
    }
    // The agent names the extensions that it used in a header, for which the head has to wait.
    const headIsKnown = adapter.alwaysOk && pickHeaders(request.headers, ['a2a-extensions']).length === 0;
    if (request.habits.takesInterim) responder.keepAlive('interim');
    else if (headIsKnown) responder.keepAlive('space');
    const result = await agent.call(method, params, callOptions);
    const local = method === 'GetExtendedAgentCard' && isObject(result) ? localise(result) : result;
    responder.json(200, await writeJson(adapter.success(method, local)), adapter.contentType);
  } catch (error) {
    responder.fail(adapter.failure(errorObject(error)), adapter.contentType);
  }
}

async function serveCard(c: Context<Env>, visit: RoutedRequest, legacyCard: boolean): Promise<Response> {
  const { request, responder, cards, localise } = visit;
  if (request.habits.takesInterim) responder.keepAlive('interim');
  try {
    const { card, fetchedAt } = await cards.get(callOptionsFor(request, responder, false));
    const both = request.version === '0.3' || (request.version === '' && legacyCard);
    return c.body(stringifyJson(both ? dualCard(localise(card)) : localise(card)), 200, {
      'content-type': 'application/json',
      'cache-control': `private, max-age=${CARD_MAX_AGE_S}`,
      'last-modified': new Date(fetchedAt).toUTCString(),
      vary: 'A2A-Version, Origin',
    });
  } catch (error) {
    responder.fail(writeError('rest-1.0', errorObject(error)), 'application/json');
    return RESPONSE_ALREADY_SENT;
  }
}

function callOptionsFor({ headers }: LocalRequest, responder: SidecarResponder, legacy: boolean): CallOptions {
  const spelled = (name: string): string => (legacy && name === 'a2a-extensions' ? `x-${name}` : name);
  return {
    headers,
    legacy,
    signal: responder.signal,
    onHead: (status, fields) =>
      responder.adopt(
        status,
        fields.map(([name, value]) => [spelled(name), value]),
      ),
  };
}

// The two paths that the cA2A reference implementation's own client calls. It signs and seals by itself.

async function serveReference(request: LocalRequest, responder: SidecarResponder, agent: PrivateAgent): Promise<void> {
  const callOptions = { headers: request.headers, signal: responder.signal };
  try {
    const answer =
      request.verb === 'POST'
        ? taskAccepted((await agent.call('SendMessage', sendForTask(bodyOf(request)), callOptions)) as JsonObject)
        : await agent.offer(request.query.get('nonce') ?? '', callOptions);
    responder.json(200, encodeJson(answer as Json), 'application/json');
  } catch (error) {
    const { status, body } = referenceFault(errorObject(error));
    responder.json(status, encodeJson(body), 'application/json');
  }
}

function bodyOf({ body, tooLarge, mediaType }: LocalRequest): Json {
  if (tooLarge) throw tooLarge;
  if (mediaType !== 'application/json') throw new TacetError('TRANSPORT_ERROR', 'Send the task as application/json.');
  try {
    return parseJson(body);
  } catch (cause) {
    throw new TacetError('TRANSPORT_ERROR', messageOf(cause), { cause });
  }
}
