import { A2A_METHODS, type Operation } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';
import type { AgentService } from '../a2a/index.ts';
import { probe } from '../calls/probe.ts';
import { atMostPerSecond } from '../calls/rate.ts';
import type { Admission, Handler, Route } from '../calls/service.ts';
import type { TokenService } from '../tokens/index.ts';

const LARGE = Limits.requestBytes + Limits.headerBytes + 1024;
const SMALL = Limits.headerBytes + 1024;
/** For requests that are a path and little else. */
const TINY = 4096;

const anyone: Admission = async () => {};

async function tokensOff(): Promise<never> {
  throw new TacetError('TOKEN_NOT_NEEDED', 'This gateway takes calls without tokens, and issues none.');
}

/** Each operation has a count of its own, so that those which cost no token cannot crowd out the rest. */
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
  const mailbox = (handle: Handler): Route => ({ admit: agents.admitMailbox, handle, maxBytes: TINY, maxOpen: 10_000 });
  const { handlers } = agents;
  return {
    ...(Object.fromEntries(A2A_METHODS.map((method) => [method, paid(handlers[method], LARGE)])) as Record<
      Operation,
      Route
    >),
    GetAgentCard: paid(handlers.GetAgentCard, SMALL),
    ListAgents: paid(handlers.ListAgents, SMALL),
    IssueTokens: {
      admit: tokens?.admit ?? tokensOff,
      handle: tokens?.issue ?? tokensOff,
      maxBytes: LARGE,
      maxOpen: 2000,
    },
    ChangeVoucher: {
      admit: tokens?.admit ?? tokensOff,
      handle: tokens?.change ?? tokensOff,
      maxBytes: 2 * TINY,
      maxOpen: 2000,
    },
    GetChannelOffer: { admit: atMostPerSecond(1000), handle: offer, maxBytes: TINY, maxOpen: 2000 },
    ReadMailbox: mailbox(handlers.ReadMailbox),
    AckMailbox: mailbox(handlers.AckMailbox),
    Probe: { admit: atMostPerSecond(20), handle: probe, maxBytes: TINY, maxOpen: 100 },
  };
}
