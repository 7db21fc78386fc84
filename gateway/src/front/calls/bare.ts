import { createHmac } from 'node:crypto';
import { errorResponse, parseRequest, RpcError, salvageId } from '@tacet/shared/a2a';
import { decodeRequest, encodeResponse, field, type Request } from '@tacet/shared/bhttp';
import { utf8 } from '@tacet/shared/bytes';
import { AGENT_NAME, CALL_ID_BYTES, NO_BYTES, type Opening, type Operation, outcomeUnknown } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { bearerIn, credentialFromHeader, drawCredential } from '@tacet/shared/tokens';
import type { BareOutcome, BareRequest } from '../edge/protocol.ts';
import type { Admissions } from './admissions.ts';
import { callName, markerExpiry } from './markers.ts';
import { problemResponse, statusOf } from './problem.ts';
import type { CallTable } from './table.ts';

export interface BareOptions {
  readonly table: CallTable;
  readonly admissions: Admissions;
  /** Keys the call id, since the relay sees `enc` and could otherwise fetch the reply. */
  readonly idKey: Uint8Array;
  /** When the last key now in use stops working. */
  keysEndAt(): number;
  /** The `Proxy-Authenticate` value, where tokens are required. */
  readonly challenge: ((agent: string) => string) | undefined;
}

const AGENT_PAGES: Readonly<Record<string, Operation>> = {
  '/.well-known/agent-card.json': 'GetAgentCard',
  '/.well-known/ca2a/channel': 'GetChannelOffer',
};

/** Makes a call of a standard OHTTP request. Its id comes from `enc`, so a replay meets the first one's marker. */
export async function openBare(
  { enc, plaintext, knownLength }: BareRequest,
  options: BareOptions,
): Promise<BareOutcome> {
  const { table, admissions, challenge } = options;
  let request: Request | undefined;
  try {
    request = decodeRequest(plaintext);
    const opening = await openingOf(request, plaintext.length);
    const callId = new Uint8Array(createHmac('sha256', options.idKey).update(enc).digest().subarray(0, CALL_ID_BYTES));
    const name = callName(callId);
    // With no date to bound it, a replay works for as long as the key does.
    const undatedUntil = opening.minute === 0 ? markerExpiry(Math.ceil(options.keysEndAt() / 60_000)) : undefined;
    const seen = table.find(name) ?? admissions.pending(name);
    const decision = seen ? undefined : await admissions.decide(callId, opening, { undatedUntil });
    if (!decision || 'holder' in decision) {
      throw new TacetError(
        'REPLAYED',
        'This request has been seen before. It may have run then, and was not run again.',
      );
    }
    if ('deferred' in decision) throw outcomeUnknown(decision.deferred);
    if ('refused' in decision) throw decision.refused;
    decision.call.receiveWhole(plaintext, knownLength);
    return { callId };
  } catch (error) {
    if (error instanceof RpcError && request) {
      const content = utf8(JSON.stringify(errorResponse(salvageId(request.content), error)));
      return { response: encodeResponse({ status: 200, headers: [['content-type', 'application/json']], content }) };
    }
    const fault = table.explain(error);
    const asks = challenge && request && statusOf(fault.code) === 407;
    return {
      response: problemResponse(fault, asks && request ? [['proxy-authenticate', challenge(hostOf(request))]] : []),
    };
  }
}

function hostOf({ authority, headers }: Request): string {
  return (authority || field(headers, 'host') || '').toLowerCase().replace(/:443$/, '');
}

async function openingOf(request: Request, length: number): Promise<Opening> {
  const { headers } = request;
  if (field(headers, 'expect'))
    throw new TacetError('EXPECTATION_FAILED', 'An encapsulated request cannot carry Expect.');
  // The body names the operation, so it would have to be inflated for a caller who has not yet paid.
  if ((field(headers, 'content-encoding')?.toLowerCase() ?? 'identity') !== 'identity') {
    throw new TacetError('MALFORMED', 'A bare request cannot be compressed. Send it with no Content-Encoding.');
  }
  const date = field(headers, 'date');
  const minute = date === undefined ? 0 : Math.floor(Date.parse(date) / 60_000);
  if (date !== undefined && !(minute > 0)) throw new TacetError('CLOCK_SKEW', "The request's date cannot be read.");
  const target = await targetOf(request);
  const credential =
    target.operation === 'IssueTokens'
      ? drawCredential(bearerIn(field(headers, 'authorization')))
      : target.operation === 'GetChannelOffer'
        ? NO_BYTES
        : credentialFromHeader(field(headers, 'proxy-authorization'));
  return { ...target, minute, credential, length };
}

async function targetOf(request: Request): Promise<Pick<Opening, 'agent' | 'operation'>> {
  const [path = ''] = request.path.split('?', 1);
  if (path === '/tokens') return { agent: '', operation: 'IssueTokens' };
  if (path === '/agents' && request.method === 'GET') return { agent: '', operation: 'ListAgents' };
  const agent = hostOf(request);
  if (!AGENT_NAME.test(agent)) throw new TacetError('UNKNOWN_AGENT', 'This gateway serves no such agent.');
  if (request.method === 'POST' && path === '/')
    return { agent, operation: (await parseRequest(request.content)).method };
  const operation = request.method === 'GET' && Object.hasOwn(AGENT_PAGES, path) ? AGENT_PAGES[path] : undefined;
  if (!operation) throw new TacetError('NOT_FOUND', 'POST one JSON-RPC request to https://AGENT/.');
  return { agent, operation };
}
