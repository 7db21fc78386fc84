import { CHANNEL_PATH } from '@tacet/ca2a/extension';
import { limitOffers } from '@tacet/ca2a/verifier';
import { checkUrl, readBody } from '@tacet/runtime/net';
import { TacetError } from '@tacet/shared/errors';
import type { AgentConfig } from '../agents/config.ts';
import { loadAuthorities, loadHeaders } from '../agents/config.ts';
import { Upstream } from '../agents/upstream.ts';

const OFFERS_PER_SECOND = 100;
const OFFER_BYTES = 256 * 1024;
const TIMEOUT_MS = 10_000;

/** Where one agent's offers come from. */
export interface OfferSource {
  offer(nonce: string): Promise<Uint8Array>;
  close?(): Promise<void>;
}

/** Fetches offers from middleware in the agent. They pass unread: it is the caller who appraises them. */
export function offersFromAgent(agent: string, config: AgentConfig): OfferSource {
  const admit = limitOffers(OFFERS_PER_SECOND);
  // Whether plain HTTP is allowed is judged where the agent itself is set up.
  const channel = checkUrl(config.url, `The URL of agent ${agent}`, true);
  channel.pathname = channel.pathname.replace(/(\/\.well-known\/agent-card\.json|\/)?$/, CHANNEL_PATH);
  const upstream = new Upstream(agent, {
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
