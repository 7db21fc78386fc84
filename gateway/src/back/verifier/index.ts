/** cA2A in front of the gateway's agents: a guard on each agent's sends, and the offers that callers ask for first. */

import { metrics } from '@opentelemetry/api';
import {
  audienceAt,
  CAPABILITY_HEADER,
  CHANNEL_PATH,
  checkAudience,
  declareExtension,
  EXTENSION_URI,
  HANDLE_HEADER,
  withRecord,
} from '@tacet/ca2a/extension';
import {
  type Allowed,
  createVerifier,
  limitOffers,
  nonceOf,
  Refusal,
  type Verifier,
  type VerifierHost,
} from '@tacet/ca2a/verifier';
import type { Logger } from '@tacet/runtime/log';
import { checkUrl, readBody } from '@tacet/runtime/net';
import { a2aError, errorObject, isObject, type JsonObject, RpcError } from '@tacet/shared/a2a';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { Handler, Reply } from '../../service.ts';
import type { Store } from '../../store/store.ts';
import type { Guard, Verdict } from '../a2a/hosted.ts';
import { type AgentConfig, loadAuthorities, loadHeaders } from '../agents/config.ts';
import { HttpUpstream } from '../agents/upstream.ts';
import type { GuardSettings } from './settings.ts';

export { type GuardSettings, verifierSchema } from './settings.ts';

/** The value of a spent challenge or record id: only its format's version. */
const SPENT = Uint8Array.of(1);

export interface VerifierParts {
  readonly agents: Readonly<Record<string, AgentConfig & { readonly ca2a?: GuardSettings }>>;
  readonly store: Pick<Store, 'putIfAbsent'>;
  readonly identity: { readonly publicKey: string; derive(label: string): Uint8Array };
  /** Gives a secret for each key period, and says when the periods change. */
  readonly ring: {
    secrets(label: string): readonly { start: number; end: number; secret: Uint8Array }[];
    onChange(listener: () => void): () => void;
  };
  readonly records: { keep(record: object): Promise<void> };
  readonly logger: Logger;
}

type ChannelSecrets = ReturnType<VerifierParts['ring']['secrets']>;

export interface Verifiers {
  readonly guards: Map<string, Guard>;
  readonly sources: ReadonlyMap<string, OfferSource>;
  /** Serves GetChannelOffer. */
  readonly offer: Handler;
  close(): Promise<void>;
}

export async function createVerifiers(parts: VerifierParts): Promise<Verifiers> {
  const guards = new Map<string, Guard>();
  const offers = new Map<string, OfferSource>();
  const channels = new Map<string, ChannelSecrets>();

  for (const [agent, config] of Object.entries(parts.agents)) {
    const { ca2a } = config;
    if (!ca2a) continue;
    const { mode } = ca2a;
    const audience = audienceAt(parts.identity.publicKey, agent);
    if (mode === 'passthrough') {
      offers.set(agent, offersFromAgent(agent, config));
      guards.set(agent, guardAudience(audience));
    }
    if (mode === 'passthrough' || mode === 'off') continue;
    const logger = parts.logger.child({ agent });
    const verifier = await createVerifier({ ...ca2a, mode, audience }, hostFor(agent, parts, channels));
    channels.set(agent, []);
    logger.info({ mode, signer: verifier.signer }, 'Verifying delegation. Auditors need the signer.');
    guards.set(agent, guardWith(verifier, logger));
    offers.set(agent, { offer: offersFrom(verifier, logger) });
  }

  const derive = (): void => {
    for (const agent of channels.keys()) channels.set(agent, parts.ring.secrets(`ca2a channel ${agent}`));
  };
  const stopWatching = channels.size > 0 ? parts.ring.onChange(derive) : undefined;
  derive();

  return {
    guards,
    sources: offers,
    async offer({ opening, path }): Promise<Reply> {
      const source = offers.get(opening.agent);
      // Offers need no token, so an unknown agent gets the same answer as one without cA2A.
      if (!source) throw new TacetError('CA2A_NOT_OFFERED', 'This agent does not take cA2A. Call it without --key.');
      const body = await source.offer(nonceOf(path));
      return { status: 200, headers: [['content-type', 'application/json']], body };
    },
    async close(): Promise<void> {
      stopWatching?.();
      await Promise.all([...offers.values()].map((source) => source.close?.()));
    },
  };
}

function offersFrom(verifier: Verifier, logger: Logger): OfferSource['offer'] {
  return async (nonce) => {
    try {
      return Buffer.from(JSON.stringify(await verifier.offer(nonce)));
    } catch (error) {
      if (error instanceof TacetError && error.cause) logger.error({ code: error.code }, messageOf(error.cause));
      throw error;
    }
  };
}

/** Secrets follow from the identity and the ring, and spending is in the store, so any node can finish a handshake. */
function hostFor(
  agent: string,
  { identity, store, records }: VerifierParts,
  channels: ReadonlyMap<string, ChannelSecrets>,
): VerifierHost {
  return {
    // A period's key is last offered halfway through it, which leaves a slow upload the other half to arrive.
    channelSecret: (at) => channels.get(agent)?.find(({ start, end }) => at < (start + end) / 2)?.secret,
    derive: (label) => identity.derive(`ca2a v1 ${agent} ${label}`),
    spend: async (name, expiry) => !(await store.putIfAbsent('challenges', `${agent}:${name}`, SPENT, expiry)),
    keep: (record) => records.keep(record),
  };
}

function guardWith(verifier: Verifier, logger: Logger): Guard {
  const decisions = metrics.getMeter('tacet').createCounter('tacet_gateway_delegation_decisions', {
    description: 'Sends that a cA2A verifier judged, by outcome: allowed, plain, or the code of the refusal.',
  });
  return {
    declare: (card) => declareExtension(card, verifier.required),
    async check(send): Promise<Verdict> {
      try {
        const allowed = await verifier.check(send);
        decisions.add(1, { outcome: allowed ? 'allowed' : 'plain' });
        if (allowed) return verdictFor(allowed);
        return unchanged(send.params);
      } catch (error) {
        if (!(error instanceof TacetError)) throw error;
        decisions.add(1, { outcome: error.code });
        if (error.code === 'REVOCATIONS_UNAVAILABLE') logger.error({ code: error.code }, messageOf(error.cause));
        throw toRpcError(error);
      }
    },
  };
}

/** In front of middleware, which need not know its own address. It is the middleware that proves the name unaltered. */
function guardAudience(audience: string): Guard {
  return {
    declare: (card) => card,
    async check({ params }): Promise<Verdict> {
      try {
        checkAudience(params, [audience]);
      } catch (error) {
        throw toRpcError(error as TacetError);
      }
      return unchanged(params);
    },
  };
}

function unchanged(params: JsonObject): Verdict {
  return { params, headers: [], replyHeaders: [], annotate: (result) => result };
}

function verdictFor({ params, sealedParts, capability, handle, ...granted }: Allowed): Verdict {
  const message = params.message as JsonObject;
  return {
    params: sealedParts ? { ...params, message: { ...message, parts: sealedParts } } : params,
    headers: [
      [CAPABILITY_HEADER, encodeURIComponent(capability).replaceAll('%3A', ':').replaceAll('%2F', '/')],
      [HANDLE_HEADER, handle],
    ],
    replyHeaders: [['a2a-extensions', EXTENSION_URI]],
    annotate: (result) =>
      Object.fromEntries(
        Object.entries(result).map(([kind, node]) => [kind, isObject(node) ? withRecord(node, granted) : node]),
      ),
  };
}

function toRpcError(fault: TacetError): RpcError {
  if (fault.code === 'EXTENSION_SUPPORT_REQUIRED') return a2aError('EXTENSION_SUPPORT_REQUIRED', fault.message);
  const error = errorObject(fault);
  if (!(fault instanceof Refusal)) return new RpcError(error);
  // An ErrorInfo's metadata holds only strings.
  const metadata = { record: JSON.stringify(fault.record) };
  return new RpcError({ ...error, data: (error.data as JsonObject[]).map((info) => ({ ...info, metadata })) });
}

const OFFERS_PER_SECOND = 100;
const OFFER_BYTES = 256 * 1024;
const TIMEOUT_MS = 10_000;

/** Where one agent's offers come from. */
export interface OfferSource {
  offer(nonce: string): Promise<Uint8Array>;
  close?(): Promise<void>;
}

/** Fetches offers from middleware in the agent. They pass unread: it is the caller who appraises them. */
function offersFromAgent(agent: string, config: AgentConfig): OfferSource {
  const admit = limitOffers(OFFERS_PER_SECOND);
  // Whether plain HTTP is allowed is judged where the agent itself is set up.
  const channel = checkUrl(config.url, `The URL of agent ${agent}`, true);
  channel.pathname = channel.pathname.replace(/(\/\.well-known\/agent-card\.json|\/)?$/, CHANNEL_PATH);
  const upstream = new HttpUpstream(agent, {
    origins: [channel.origin],
    headers: loadHeaders(agent, config),
    ca: loadAuthorities(agent, config),
    deadlineMs: TIMEOUT_MS,
  });

  async function fetchOffer(nonce: string): Promise<Uint8Array> {
    const url = new URL(channel);
    url.searchParams.set('nonce', nonce);
    const { status, body, cancel } = await upstream.send(url, { method: 'GET', headers: {} });
    if (status === 200) return readBody(body, OFFER_BYTES);
    cancel();
    if (status === 503) throw new TacetError('OVERLOADED', 'The agent is too busy to make an offer. Try again soon.');
    throw new TacetError('AGENT_BAD_RESPONSE', `The agent answered ${status} at ${CHANNEL_PATH}.`);
  }

  return {
    async offer(nonce): Promise<Uint8Array> {
      admit();
      return fetchOffer(nonce).catch((cause) => {
        // These two would say that a call may have run, and none has been sent yet.
        if (cause.code !== 'AGENT_TIMEOUT' && cause.code !== 'AGENT_DISCONNECTED') throw cause;
        throw new TacetError('AGENT_UNREACHABLE', 'The agent did not answer the request for an offer.', { cause });
      });
    },
    close: () => upstream.close(),
  };
}
