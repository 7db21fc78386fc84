import { A2A_METHODS, type Operation } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';
import type { AgentService } from '../../back/a2a/index.ts';
import type { Admission, Handler, Route } from '../../service.ts';
import type { TokenService } from '../tokens/index.ts';
import { probe } from './probe.ts';
import { atMostPerSecond } from './rate.ts';

const LARGE = Limits.requestBytes + Limits.headerBytes + 1024;
const SMALL = Limits.headerBytes + 1024;
/** For requests that are a path and little else. */
const TINY = 4096;

const anyone: Admission = async () => {};

async function tokensOff(): Promise<never> {
  throw new TacetError('TOKEN_NOT_NEEDED', 'This gateway takes calls without tokens, and issues none.');
}

/** Each operation has places of its own, so that none can crowd out another. */
export function routesOf(
  agents: AgentService,
  tokens: TokenService | undefined,
  offer: Handler,
): Record<Operation, Route> {
  const paid = (handle: Handler, maxBytes: number): Route => ({
    admit: tokens?.admit ?? anyone,
    handle,
    maxBytes,
    maxOpen: 10_000,
  });
  const free = (admit: Admission, handle: Handler, maxOpen: number, maxBytes = TINY): Route => ({
    admit,
    handle,
    maxBytes,
    maxOpen,
    free: true,
  });
  const { handlers } = agents;
  return {
    ...(Object.fromEntries(A2A_METHODS.map((method) => [method, paid(handlers[method], LARGE)])) as Record<
      Operation,
      Route
    >),
    GetAgentCard: paid(handlers.GetAgentCard, SMALL),
    ListAgents: paid(handlers.ListAgents, SMALL),
    IssueTokens: free(tokens?.admit ?? tokensOff, tokens?.issue ?? tokensOff, 2000, LARGE),
    ChangeVoucher: free(tokens?.admit ?? tokensOff, tokens?.change ?? tokensOff, 2000, 2 * TINY),
    GetChannelOffer: free(atMostPerSecond(1000), offer, 2000),
    ReadMailbox: free(agents.admitMailbox, handlers.ReadMailbox, 10_000),
    AckMailbox: free(agents.admitMailbox, handlers.AckMailbox, 10_000),
    Probe: free(atMostPerSecond(20), probe, 100),
  };
}
