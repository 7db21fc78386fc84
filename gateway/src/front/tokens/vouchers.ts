/** Drawing vouchers, which names the account, and changing them, which does not. */
import { createHash } from 'node:crypto';
import { base64url, concat, equalBytes, utf8 } from '@tacet/shared/bytes';
import {
  CHANGE_COUNT,
  CHANGE_PATH,
  decodeBatchRequest,
  decodeToken,
  encodeBatchResponse,
  MAX_DRAW,
  type Token,
  TokenMediaType,
  type VoucherOffer,
} from '@tacet/shared/tokens';
import type { Reply, ServedCall } from '../../service.ts';
import type { AccountRecord } from './accounts.ts';
import { fits, type Issuer, type VoucherKey, type VoucherSet } from './keys.ts';
import { Quota } from './quota.ts';
import { parseRequest, refusal, reply } from './refusals.ts';
import { LINGER_MS, spentName } from './spend.ts';

/** Sets a change's entry apart from a call's, in the table of what is spent. */
const CHANGED = Uint8Array.of(2);

const idOf = ({ keys: [token] }: VoucherSet): string => base64url(token.key.id);

/** The sets that an account may draw from now. */
function setsFor({ vouchers, overlapMs }: Issuer, account: AccountRecord): VoucherSet[] {
  const unexpired = vouchers.filter(({ period }) => Date.now() < period.end + overlapMs);
  if (unexpired.length === 0) throw refusal('TOKEN_ISSUER_BUSY');
  const sets = unexpired.filter(({ scope }) => account.scopes.includes(scope));
  if (sets.length === 0) throw refusal('ACCOUNT_SCOPE');
  return sets;
}

export async function listOffers(issuer: Issuer, account: AccountRecord): Promise<Reply> {
  const offers = setsFor(issuer, account).map(async (vouchers): Promise<VoucherOffer> => {
    const quota = new Quota(issuer.store, account, { vouchers });
    const { scope, agents, operations } = vouchers.keys[0];
    const { allowance } = quota;
    return { id: idOf(vouchers), scope, agents, operations, allowance, remaining: await quota.remaining() };
  });
  return reply(200, 'application/json', utf8(JSON.stringify({ offers: await Promise.all(offers) })));
}

/** Signs all of a batch or none of it, so that the same request always has the same answer. */
export async function drawVouchers(
  issuer: Issuer,
  account: AccountRecord,
  id: string,
  body: Uint8Array,
): Promise<Reply> {
  const vouchers = setsFor(issuer, account).find((set) => idOf(set) === id);
  if (!vouchers) throw refusal('TOKEN_KEY_UNKNOWN');
  const batch = readBatch(body, vouchers.keys, MAX_DRAW);
  const worth = batch.reduce((sum, { live }) => sum + live.value, 0);
  const quota = new Quota(issuer.store, account, { vouchers });
  const { granted, signatures } = await quota.draw(body, worth, () => sign(issuer, account.id, batch));
  if (granted === 0) throw refusal('QUOTA_EXCEEDED');
  issuer.onIssued(granted);
  return reply(200, TokenMediaType.batchResponse, encodeBatchResponse(signatures));
}

/** Verifies a voucher that can be changed, without spending it. `lower` is the only key that its change may be under. */
export function checkVoucher(
  { vouchers, overlapMs }: Issuer,
  credential: Uint8Array,
): { voucher: Token; lower: VoucherKey } {
  if (credential.length === 0) throw refusal('TOKEN_MISSING');
  const voucher = decodeToken(credential);
  for (const { keys, period } of vouchers) {
    const index = keys.findIndex(({ key }) => equalBytes(key.id, voucher.tokenKeyId));
    const [live, lower] = [keys[index], keys[index - 1]];
    if (!live || Date.now() >= period.end + overlapMs) continue;
    if (lower && equalBytes(live.challengeDigest, voucher.challengeDigest) && live.key.verify(voucher)) {
      return { voucher, lower };
    }
    throw refusal('TOKEN_INVALID');
  }
  throw refusal('TOKEN_EXPIRED');
}

/** Answers `ChangeVoucher`. One write spends the voucher and records the request, which alone is answered again. */
export async function changeVoucher(issuer: Issuer, { opening, method, path, body }: ServedCall): Promise<Reply> {
  if (method !== 'POST' || path !== CHANGE_PATH) throw refusal('TOKEN_PATH_UNKNOWN');
  const { voucher, lower } = checkVoucher(issuer, opening.credential);
  const batch = readBatch(body, [lower], CHANGE_COUNT);
  if (batch.length < CHANGE_COUNT) throw refusal('TOKEN_REQUEST_INVALID');

  const entry = concat([CHANGED, createHash('sha256').update(body).digest()]);
  const expiry = lower.period.end + issuer.overlapMs + LINGER_MS;
  const held = await issuer.store.putIfAbsent('spent', spentName(voucher), entry, expiry);
  if (held && !equalBytes(held, entry)) throw refusal('TOKEN_SPENT');
  return reply(200, TokenMediaType.batchResponse, encodeBatchResponse(await sign(issuer, undefined, batch)));
}

type Batch = readonly { readonly live: VoucherKey; readonly message: Uint8Array }[];

function readBatch(body: Uint8Array, keys: readonly VoucherKey[], most: number): Batch {
  const requests = parseRequest(decodeBatchRequest, body);
  if (requests.length > most) throw refusal('TOKEN_REQUEST_TOO_LARGE');
  if (requests.length === 0) throw refusal('TOKEN_REQUEST_INVALID');
  return requests.map((request) => {
    const live = keys.find((each) => fits(each, request));
    if (!live || !request) throw refusal('TOKEN_REQUEST_INVALID');
    return { live, message: request.blindedMessage };
  });
}

async function sign({ pool }: Issuer, accountId: string | undefined, batch: Batch): Promise<Uint8Array[]> {
  const signatures: Uint8Array[] = [];
  for (const live of new Set(batch.map((item) => item.live))) {
    const mine = [...batch.entries()].filter(([, item]) => item.live === live);
    const messages = mine.map(([, { message }]) => message);
    const signed = await pool.sign(accountId, live.privateKey, messages);
    for (const [at, [index]] of mine.entries()) signatures[index] = signed[at] as Uint8Array;
  }
  return signatures;
}
