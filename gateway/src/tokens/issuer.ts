import type { KeyObject } from 'node:crypto';
import { field } from '@tacet/shared/bhttp';
import { utf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { MediaType, mediaTypeOf } from '@tacet/shared/http';
import {
  decodeBatchRequest,
  decodeTokenRequest,
  encodeBatchResponse,
  paddedBase64url,
  TOKEN_TYPE,
  TokenMediaType,
  type TokenRequest,
} from '@tacet/shared/tokens';
import type { Reply, ServedCall } from '../calls/service.ts';
import type { Store } from '../store/store.ts';
import { type AccountRecord, authenticate } from './accounts.ts';
import type { LiveKey } from './keys.ts';
import { Quota } from './quota.ts';
import { refusal, tokenErrorStatus } from './refusals.ts';
import type { Signer } from './signer.ts';

const PATH = '/tokens';

export interface Issuer {
  readonly store: Store;
  readonly keys: readonly LiveKey[];
  readonly signer: Signer;
  readonly batch: number;
  readonly overlapMs: number;
  onIssued(tokens: number): void;
}

type OwnKey = LiveKey & { readonly privateKey: KeyObject };

/** An account's visit, with the keys that it may draw under. */
interface Visit extends Issuer {
  readonly account: AccountRecord;
  readonly keys: readonly OwnKey[];
}

/** Answers `IssueTokens`. Refusals are HTTP replies, since a standard Privacy Pass client goes by the status. */
export async function issue(issuer: Issuer, call: ServedCall): Promise<Reply> {
  try {
    if (call.path !== PATH || !['GET', 'POST'].includes(call.method)) throw refusal('TOKEN_PATH_UNKNOWN');
    const account = await authenticate(issuer.store, call.opening.credential);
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
    if (type === TokenMediaType.request) return await issueOne(visit, parse(decodeTokenRequest, call.body));
    if (type === TokenMediaType.batchRequest) return await issueBatch(visit, parse(decodeBatchRequest, call.body));
    throw refusal('TOKEN_MEDIA_TYPE');
  } catch (error) {
    const status = error instanceof TacetError && tokenErrorStatus(error.code);
    if (!status) throw error;
    return problem(status, error);
  }
}

/** An issuer directory (RFC 9578 §4), with what the account needs to know about each key. */
async function listKeys({ store, account, keys, batch }: Visit): Promise<Reply> {
  const entries = keys.map(async (live) => ({
    'token-type': TOKEN_TYPE,
    'token-key': paddedBase64url(live.key.spki),
    'not-before': Math.floor(live.period.start / 1000),
    challenge: paddedBase64url(live.challenge),
    scope: live.scope,
    agents: live.agents,
    operations: live.operations,
    remaining: await new Quota(store, account, live).remaining(),
  }));
  const directory = { 'issuer-request-uri': PATH, batch, 'token-keys': await Promise.all(entries) };
  return reply(200, TokenMediaType.directory, utf8(JSON.stringify(directory)));
}

async function issueOne(visit: Visit, request: TokenRequest): Promise<Reply> {
  const [signature] = await signAll(visit, [request]);
  if (!signature) throw whyRefused(visit, [request]);
  return reply(200, TokenMediaType.response, signature);
}

async function issueBatch(visit: Visit, requests: readonly (TokenRequest | undefined)[]): Promise<Reply> {
  if (requests.length > visit.batch) throw refusal('TOKEN_REQUEST_TOO_LARGE');
  const signatures = await signAll(visit, requests);
  if (!signatures.some(Boolean)) return problem(400, whyRefused(visit, requests));
  return reply(signatures.every(Boolean) ? 200 : 206, TokenMediaType.batchResponse, encodeBatchResponse(signatures));
}

async function signAll(
  { store, account, keys, signer, onIssued }: Visit,
  requests: readonly (TokenRequest | undefined)[],
): Promise<(Uint8Array | undefined)[]> {
  const signatures = new Map<TokenRequest | undefined, Uint8Array | undefined>();
  for (const live of keys) {
    const mine = requests.filter((request) => fits(live, request));
    if (mine.length === 0) continue;
    const signed = await new Quota(store, account, live).draw(
      mine.map((request) => request.blindedMessage),
      (messages) => signer.sign(account.id, live.privateKey, messages),
    );
    for (const [index, request] of mine.entries()) signatures.set(request, signed[index]);
    onIssued(signed.length);
  }
  return requests.map((request) => signatures.get(request));
}

function fits({ key }: LiveKey, request: TokenRequest | undefined): request is TokenRequest {
  return request?.truncatedKeyId === key.truncatedId && key.canSign(request.blindedMessage);
}

function whyRefused({ keys }: Visit, requests: readonly (TokenRequest | undefined)[]): TacetError {
  if (requests.some((request) => keys.some((live) => fits(live, request)))) return refusal('QUOTA_EXCEEDED');
  const unknown = requests.some(
    (request) => request && keys.every(({ key }) => key.truncatedId !== request.truncatedKeyId),
  );
  return refusal(unknown ? 'TOKEN_KEY_UNKNOWN' : 'TOKEN_REQUEST_INVALID');
}

function parse<T>(decode: (bytes: Uint8Array) => T, body: Uint8Array): T {
  try {
    return decode(body);
  } catch {
    throw refusal('TOKEN_REQUEST_INVALID');
  }
}

function problem(status: number, { code, message }: TacetError): Reply {
  return reply(status, MediaType.problem, utf8(JSON.stringify({ status, title: code, detail: message })));
}

function reply(status: number, contentType: string, body: Uint8Array): Reply {
  return { status, headers: [['content-type', contentType]], body };
}
