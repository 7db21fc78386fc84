import { CHANNEL_PATH } from '@tacet/ca2a/extension';
import { RateLimit } from '@tacet/ca2a/verifier';
import { readBody } from '@tacet/runtime/net';
import { TacetError } from '@tacet/shared/errors';

const OFFERS_PER_SECOND = 100;
const OFFER_BYTES = 256 * 1024;
const TIMEOUT_MS = 10_000;

/** Fetches offers from middleware in the agent. They pass unread: it is the caller who appraises them. */
export function offersFromAgent(agentUrl: string): (nonce: string, closing: AbortSignal) => Promise<Uint8Array> {
  const limit = new RateLimit(OFFERS_PER_SECOND);
  return async (nonce, closing) => {
    limit.take();
    const url = new URL(agentUrl);
    url.pathname = url.pathname.replace(/(\/\.well-known\/agent-card\.json|\/)?$/, CHANNEL_PATH);
    url.searchParams.set('nonce', nonce);
    const stop = new AbortController();
    const abort = (): void => stop.abort();
    const timer = setTimeout(abort, TIMEOUT_MS);
    closing.addEventListener('abort', abort);
    try {
      const { ok, status, body } = await fetch(url, { redirect: 'error', signal: stop.signal });
      if (ok && body) return await readBody(body, OFFER_BYTES);
      if (status === 503) throw new TacetError('OVERLOADED', 'The agent is too busy to make an offer. Try again soon.');
      throw new TacetError('AGENT_BAD_RESPONSE', `The agent answered ${status} at ${CHANNEL_PATH}.`);
    } catch (cause) {
      if (cause instanceof TacetError) throw cause;
      throw new TacetError('AGENT_UNREACHABLE', 'The agent did not answer the request for an offer.', { cause });
    } finally {
      clearTimeout(timer);
      closing.removeEventListener('abort', abort);
      abort();
    }
  };
}
