import { setTimeout as sleep } from 'node:timers/promises';
import { RateLimiter } from '@tacet/runtime/limits';
import { utf8 } from '@tacet/shared/bytes';
import { A2A_METHODS, type Operation } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';
import type { Admission, Handler, Service } from '../../service.ts';
import type { TokenService } from '../tokens/index.ts';
import type { OperationRules } from './table.ts';

const LARGE = Limits.requestBytes + Limits.headerBytes + 1024;
const SMALL = Limits.headerBytes + 1024;
/** For requests that are a path and little else, which for an endpoint may be a Welcome. */
const TINY = 4096;

const anyone: Admission = async () => {};

async function tokensOff(): Promise<never> {
  throw new TacetError('TOKEN_NOT_NEEDED', 'This gateway takes calls without tokens, and issues none.');
}

async function noEndpoints(): Promise<never> {
  throw new TacetError('UNKNOWN_AGENT', 'This gateway has no endpoints.');
}

/** Each operation has places of its own, so that none can crowd out another. */
export function rulesOf(
  { handlers, admitMailbox, keyPackage = noEndpoints }: Service,
  tokens: TokenService | undefined,
): Record<Operation, OperationRules> {
  const paid = (handle: Handler, maxBytes: number): OperationRules => ({
    admit: tokens?.admit ?? anyone,
    handle,
    maxBytes,
    maxOpen: 10_000,
  });
  const free = (admit: Admission, handle: Handler, maxOpen: number, maxBytes = TINY): OperationRules => ({
    admit,
    handle,
    maxBytes,
    maxOpen,
    free: true,
  });
  return {
    ...(Object.fromEntries(A2A_METHODS.map((method) => [method, paid(handlers[method], LARGE)])) as Record<
      Operation,
      OperationRules
    >),
    GetAgentCard: paid(handlers.GetAgentCard, SMALL),
    ListAgents: paid(handlers.ListAgents, SMALL),
    GetKeyPackage: paid(keyPackage, TINY),
    GetRecordProof: paid(handlers.GetRecordProof, SMALL),
    IssueTokens: free(tokens?.admit ?? tokensOff, tokens?.issue ?? tokensOff, 2000, LARGE),
    ChangeVoucher: free(tokens?.admit ?? tokensOff, tokens?.change ?? tokensOff, 2000, 2 * TINY),
    GetChannelOffer: free(atMostPerSecond(1000), handlers.GetChannelOffer, 2000),
    ReadMailbox: free(admitMailbox, handlers.ReadMailbox, 10_000),
    AckMailbox: free(admitMailbox, handlers.AckMailbox, 10_000),
    Probe: free(atMostPerSecond(20), probe, 100),
  };
}

const PAUSE_MS = 500;

/** The gateway's time, twice with a pause between, so that `tacet probe` can tell whether a hop buffers replies. */
const probe: Handler = async () => {
  async function* times(): AsyncGenerator<Uint8Array> {
    yield utf8(`${Date.now()}\n`);
    await sleep(PAUSE_MS);
    yield utf8(`${Date.now()}\n`);
  }
  return { status: 200, headers: [], body: times() };
};

/** For calls that cost no token. Each leaves a marker in the store, so only their rate bounds what they can fill. */
export function atMostPerSecond(limit: number, now?: () => number): Admission {
  const limiter = new RateLimiter(now);
  return async () => {
    if (!limiter.admit(limit)) throw new TacetError('OVERLOADED', 'The gateway is asked this too often.');
  };
}
