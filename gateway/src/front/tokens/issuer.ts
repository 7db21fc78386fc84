import { field } from '@tacet/shared/bhttp';
import { concat, utf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { mediaTypeOf } from '@tacet/shared/http';
import {
  decodeBatchRequest,
  decodeTokenRequest,
  encodeBatchResponse,
  paddedBase64url,
  TOKEN_TYPE,
  TokenMediaType,
  type TokenRequest,
  VOUCHERS_PATH,
} from '@tacet/shared/tokens';
import type { Reply, ServedCall } from '../../service.ts';
import type { AccountRecord } from './accounts.ts';
import { fits, type Issuer, type LiveKey, type OwnKey } from './keys.ts';
import { Quota } from './quota.ts';
import { parseRequest, problem, refusal, reply, tokenErrorStatus } from './refusals.ts';
import { drawVouchers, listOffers } from './vouchers.ts';

const PATH = '/tokens';

/** An account's visit, with the keys that it may draw plain tokens under. */
interface IssuerRequest extends Issuer {
  readonly account: AccountRecord;
  readonly keys: readonly OwnKey[];
}

/** Answers `IssueTokens`. Refusals are HTTP replies, since a standard Privacy Pass client goes by the status. */
export async function issue(
  issuer: Issuer,
  call: ServedCall,
  accountOf: (call: ServedCall) => Promise<AccountRecord>,
): Promise<Reply> {
  try {
    const account = await accountOf(call);
    if (call.method === 'GET' && call.path === VOUCHERS_PATH) return await listOffers(issuer, account);
    if (call.method === 'POST' && call.path.startsWith(`${VOUCHERS_PATH}/`)) {
      return await drawVouchers(issuer, account, call.path.slice(VOUCHERS_PATH.length + 1), call.body);
    }
    if (call.path !== PATH || !['GET', 'POST'].includes(call.method)) throw refusal('TOKEN_PATH_UNKNOWN');
    const now = Date.now();
    // A key signs for as long as its tokens work, since a client's clock may be behind.
    const unexpired = issuer.keys.filter(({ period }) => now < period.end + issuer.overlapMs);
    // After a retirement or a long pause there is a moment with no keys, while new ones are made.
    if (unexpired.length === 0) throw refusal('TOKEN_ISSUER_BUSY');
    const keys = unexpired.filter((live): live is OwnKey => !!live.privateKey && account.scopes.includes(live.scope));
    if (keys.length === 0) throw refusal('ACCOUNT_SCOPE');
    const visit = { ...issuer, account, keys };
    if (call.method === 'GET') return await listKeys(visit);

    const type = mediaTypeOf(field(call.headers, 'content-type'));
    if (type === TokenMediaType.request) return await issueOne(visit, parseRequest(decodeTokenRequest, call.body));
    if (type === TokenMediaType.batchRequest)
      return await issueBatch(visit, parseRequest(decodeBatchRequest, call.body));
    throw refusal('TOKEN_MEDIA_TYPE');
  } catch (error) {
    const status = error instanceof TacetError && tokenErrorStatus(error.code);
    if (!status) throw error;
    return problem(status, error);
  }
}

/** An issuer directory (RFC 9578 §4), with what the account needs to know about each key. */
async function listKeys(visit: IssuerRequest): Promise<Reply> {
  const { keys, batch } = visit;
  const entries = keys.map(async (live) => ({
    'token-type': TOKEN_TYPE,
    'token-key': paddedBase64url(live.key.spki),
    'not-before': Math.floor(live.period.start / 1000),
    challenge: paddedBase64url(live.challenge),
    scope: live.scope,
    agents: live.agents,
    operations: live.operations,
    remaining: await quotaFor(visit, live).remaining(),
  }));
  const directory = { 'issuer-request-uri': PATH, batch, 'token-keys': await Promise.all(entries) };
  return reply(200, TokenMediaType.directory, utf8(JSON.stringify(directory)));
}

async function issueOne(visit: IssuerRequest, request: TokenRequest): Promise<Reply> {
  const [signature] = await signAll(visit, [request]);
  if (!signature) throw whyRefused(visit, [request]);
  return reply(200, TokenMediaType.response, signature);
}

async function issueBatch(visit: IssuerRequest, requests: readonly (TokenRequest | undefined)[]): Promise<Reply> {
  if (requests.length > visit.batch) throw refusal('TOKEN_REQUEST_TOO_LARGE');
  const signatures = await signAll(visit, requests);
  if (!signatures.some(Boolean)) return problem(400, whyRefused(visit, requests));
  return reply(signatures.every(Boolean) ? 200 : 206, TokenMediaType.batchResponse, encodeBatchResponse(signatures));
}

async function signAll(
  visit: IssuerRequest,
  requests: readonly (TokenRequest | undefined)[],
): Promise<(Uint8Array | undefined)[]> {
  const answers = new Map<TokenRequest | undefined, Uint8Array | undefined>();
  for (const live of visit.keys) {
    const mine = requests.filter((request) => fits(live, request));
    if (mine.length === 0) continue;
    const messages = mine.map((request) => request.blindedMessage);
    const { granted, signatures } = await quotaFor(visit, live).draw(
      concat([live.key.id, ...messages]),
      mine.length,
      (count) => visit.pool.sign(visit.account.id, live.privateKey, messages.slice(0, count)),
    );
    for (const [index, request] of mine.slice(0, granted).entries()) answers.set(request, signatures[index]);
    visit.onIssued(granted);
  }
  return requests.map((request) => answers.get(request));
}

/** Plain tokens count against the voucher period in which their key period ends. */
function quotaFor({ store, account, vouchers }: IssuerRequest, plain: LiveKey): Quota {
  const { end } = plain.period;
  const set = vouchers.find(({ scope, period }) => scope === plain.scope && period.start < end && end <= period.end);
  return new Quota(store, account, { plain, vouchers: set });
}

function whyRefused({ keys }: IssuerRequest, requests: readonly (TokenRequest | undefined)[]): TacetError {
  if (requests.some((request) => keys.some((live) => fits(live, request)))) return refusal('QUOTA_EXCEEDED');
  const unknown = requests.some(
    (request) => request && keys.every(({ key }) => key.truncatedId !== request.truncatedKeyId),
  );
  return refusal(unknown ? 'TOKEN_KEY_UNKNOWN' : 'TOKEN_REQUEST_INVALID');
}
