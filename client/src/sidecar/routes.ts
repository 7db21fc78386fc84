import type { IncomingMessage, ServerResponse } from 'node:http';
import { a2aError, errorResponse, type Json, salvageId } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { TacetError } from '@tacet/shared/errors';
import type { PrivateAgent } from '../calls/agent.ts';
import type { SidecarSettings } from '../serving/index.ts';
import type { Caller } from '../session/caller.ts';
import { CardCache, localCard, sendCard, withLegacyFields } from './card.ts';
import { Exchange } from './exchange.ts';
import { answerCors, checkCaller, type Known, refusalOf } from './guard.ts';
import { serveJsonRpc } from './json-rpc.ts';
import { bodyOf, isJson, versionOf } from './request.ts';
import { Responder } from './responder.ts';
import { failRest, serveRest } from './rest.ts';

const CARD_PATHS = ['/.well-known/agent-card.json', '/.well-known/agent.json'];

/** An agent, and the path under which it is served. */
interface Mount {
  readonly prefix: string;
  readonly agent: PrivateAgent;
  readonly cards: CardCache;
}

/** Finds what a local request is for, and answers it. */
export class Routes {
  readonly #caller: Caller;
  readonly #settings: SidecarSettings;
  readonly #mounts: readonly Mount[];
  readonly #known: Known;
  readonly #publicUrl: URL | undefined;

  /** `agents` maps each path prefix to an address, longer prefixes first. */
  constructor(caller: Caller, settings: SidecarSettings, agents: ReadonlyMap<string, string>) {
    this.#caller = caller;
    this.#settings = settings;
    this.#mounts = [...agents].map(([prefix, address]) => {
      const agent = caller.agent(address);
      return { prefix, agent, cards: new CardCache(agent) };
    });
    this.#publicUrl = settings.publicUrl ? new URL(settings.publicUrl) : undefined;
    const hosts = [settings.host.toLowerCase(), ...settings.allowHosts, this.#publicUrl?.hostname];
    // A page can reach loopback as 0.0.0.0, so that is never a name of ours.
    this.#known = {
      hosts: hosts.filter((host) => host !== undefined).filter((host) => host !== '0.0.0.0'),
      origins: settings.allowOrigins,
    };
  }

  async serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const responder = new Responder(response, this.#settings.keepAliveMs);
    const refusal = refusalOf(request.headers, this.#known);
    if (refusal) return failRest(responder, new TacetError('FOREIGN_REQUEST', refusal), false, 403);
    if (answerCors(request, response)) return;

    const [target = '', search] = (request.url ?? '').split(/\?(.*)/s);
    const query = new URLSearchParams(search);
    const version = versionOf(request, query);
    // A proxy in front may or may not strip the public URL's path.
    const publicPath = this.#publicUrl?.pathname.replace(/\/+$/, '') ?? '';
    const guarded = within(publicPath, target) ?? target;
    const shown = await checkCaller(request, guarded, this.#settings).catch((error) =>
      failRest(responder, error, false, 403),
    );
    if (shown === undefined) return;
    const local = guarded.slice(shown.length) || '/';
    let legacy = false;
    try {
      if (request.method === 'GET' && local === '/tacet/status') {
        return responder.json(200, { gateways: await this.#caller.status() } as unknown as Json);
      }
      const mount = this.#mounts.find(({ prefix }) => within(prefix, local) !== undefined);
      if (!mount)
        throw a2aError(
          'METHOD_NOT_FOUND',
          `No agent is served here. Try ${this.#mounts.map(({ prefix }) => `${prefix}/`).join(', ')}.`,
        );
      const path = within(mount.prefix, local) ?? '/';
      const origin =
        this.#publicUrl?.origin ?? `${this.#settings.tlsCert ? 'https' : 'http'}://${request.headers.host}`;
      const site = { base: origin + publicPath + shown + mount.prefix, binding: this.#settings.binding };
      const headers: Fields = Object.entries(request.headers).map(([name, value]) => [name, String(value)]);
      const open = (old: boolean): Exchange => new Exchange(mount.agent, site, { headers, legacy: old }, responder);

      if (CARD_PATHS.includes(path) && (request.method === 'GET' || request.method === 'HEAD')) {
        const { card, fetchedAt } = await mount.cards.get(open(false).asking);
        const current = localCard(card, site.base, site.binding);
        const { legacyCard = !this.#settings.keepMessageIds } = this.#settings;
        const both = version === '0.3' || (version === '' && legacyCard);
        return sendCard(request, response, both ? await withLegacyFields(current) : current, fetchedAt);
      }
      const { bytes: body, tooLarge } = await bodyOf(request);
      if (request.method === 'POST' && path === '/') {
        const fault = isJson(request)
          ? tooLarge
          : a2aError('CONTENT_TYPE_NOT_SUPPORTED', 'Send the request as application/json.');
        if (fault) return responder.json(200, errorResponse(salvageId(body), fault));
        return await serveJsonRpc(body, version, open);
      }
      legacy = version === '0.3' || (version === '' && path.startsWith('/v1/'));
      if (tooLarge) return failRest(responder, tooLarge, legacy, 413);
      serveRest(request, { path, query, body, version: legacy ? '0.3' : version || '1.0' }, open(legacy));
    } catch (error) {
      failRest(responder, error, legacy);
    }
  }
}

/** The rest of `path` below `prefix`, if it is below it. */
function within(prefix: string, path: string): string | undefined {
  return path === prefix || path.startsWith(`${prefix}/`) ? path.slice(prefix.length) || '/' : undefined;
}
