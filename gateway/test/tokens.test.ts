import { createSecretKey, randomBytes } from 'node:crypto';
import { AuthorizationHeader, genericBatched, publicVerif, WWWAuthenticateHeader } from '@cloudflare/privacypass-ts';
import {
  credentialFromHeader,
  decodeBatchResponse,
  encodeBatchRequest,
  encodeTokenRequest,
  type PendingToken,
  periodChallenge,
  TokenKey,
  TokenMediaType,
} from '@tacet/shared/tokens';
import { afterAll, afterEach, beforeAll, describe, expect, it, vi } from 'vitest';
import { z } from 'zod';
import { type Desk, OVERLAP_MS, openDesk } from '../../test/support/token-desk.ts';
import {
  addAccount,
  listAccounts,
  makeTokenKeys,
  revokeAccount,
  tokenSettings,
  updateAccount,
} from '../src/front/tokens/index.ts';
import { Quota } from '../src/front/tokens/quota.ts';
import { REFUSALS } from '../src/front/tokens/refusals.ts';
import { SigningPool } from '../src/front/tokens/signing-pool.ts';
import { TABLES } from '../src/store/store.ts';

let desk: Desk;
beforeAll(async () => {
  desk = await openDesk({ scopes: { 'billing:read': { agents: ['billing'], operations: ['GetTask'] } } });
});
afterAll(() => desk.close());
afterEach(() => vi.useRealTimers());

const refused = (work: Promise<unknown>, code: string) => expect(work).rejects.toMatchObject({ code });
const account = async (terms = {}) => Buffer.from(await addAccount(desk.store, randomBytes(8).toString('hex'), terms));
const keyOf = (scope = 'all', period = 0) =>
  new TokenKey(desk.ring.periods[period].tokenKeys.find((key: any) => key.scope === scope).publicKey);
const blind = (count: number, scope = 'all', period = 0, issuer = 'tacet.invalid') =>
  keyOf(scope, period).blind(periodChallenge(desk.gatewayKey, desk.ring.periods[period], issuer), count);
const post = (credential: Uint8Array, type: string, body: Uint8Array) =>
  desk.ask({ credential, method: 'POST', headers: [['content-type', type]], body });
const postBatch = (credential: Uint8Array, pending: PendingToken[]) =>
  post(credential, TokenMediaType.batchRequest, encodeBatchRequest(pending.map(({ request }) => request)));
const outcome = ({ status, body }: { status: number; body: Buffer }) => [status, JSON.parse(String(body)).title];

async function draw(credential: Uint8Array, pending: PendingToken[]) {
  const { status, body } = await postBatch(credential, pending);
  if (status >= 400) return [];
  return decodeBatchResponse(body).flatMap((response, index) => (response ? [pending[index]!.finalize(response)] : []));
}
const mint = async (scope = 'all', period = 0) =>
  (await draw(await account({ scopes: [scope] }), blind(1, scope, period)))[0]!;

describe('spending', () => {
  it('admits exactly one of 50 simultaneous calls with one token', async () => {
    const token = await mint();
    const results = await Promise.allSettled(Array.from({ length: 50 }, () => desk.spend(token)));
    const codes = results.map((result) => (result.status === 'rejected' ? result.reason.code : 'admitted'));
    expect(codes.sort()).toEqual([...new Array(49).fill('TOKEN_SPENT'), 'admitted']);
  });

  it('admits a repeated first frame, but not its call key for another agent', async () => {
    const [token, callKey] = [await mint(), randomBytes(20)];
    await Promise.all([1, 2, 3].map(() => desk.spend(token, 'echo', 'SendMessage', callKey)));
    await refused(desk.spend(token, 'other', 'SendMessage', callKey), 'TOKEN_SPENT');
  });

  it('names the reason for a missing, cut, forged or foreign token, and spends nothing', async () => {
    const token = await mint();
    await refused(desk.spend(undefined), 'TOKEN_MISSING');
    await refused(desk.spend(token.subarray(1)), 'TOKEN_INVALID');
    await refused(desk.spend(token.with(353, token[353]! ^ 1)), 'TOKEN_INVALID');
    await refused(desk.spend(token.with(70, token[70]! ^ 1)), 'TOKEN_EXPIRED');
    const [misaddressed] = await draw(await account(), blind(1, 'all', 0, 'other.example'));
    await refused(desk.spend(misaddressed), 'TOKEN_INVALID');
    await desk.spend(token);
  });

  it('holds a token to its scope, and does not use it up on a call outside', async () => {
    const token = await mint('billing:read');
    await refused(desk.spend(token, 'hr', 'GetTask'), 'TOKEN_SCOPE');
    await refused(desk.spend(token, 'billing', 'SendMessage'), 'TOKEN_SCOPE');
    await desk.spend(token, 'billing', 'GetTask');
    await desk.spend(await mint('billing:read'), 'hr', 'GetAgentCard');
  });

  it('takes a token from one overlap before its period until one after', async () => {
    const [early, late, tooLate] = [await mint('all', 1), await mint(), await mint()];
    const { end } = desk.ring.periods[0];
    await refused(desk.spend(early), 'TOKEN_EARLY');
    vi.useFakeTimers({ toFake: ['Date'], now: end - OVERLAP_MS });
    await desk.spend(early);
    vi.setSystemTime(end + OVERLAP_MS - 1);
    await desk.spend(late);
    vi.setSystemTime(end + OVERLAP_MS);
    await refused(desk.spend(tooLate), 'TOKEN_EXPIRED');
  });

  it('keeps a spend for longer than its token works, and not for ever', async () => {
    await desk.spend(await mint());
    const [first, second] = desk.ring.periods;
    const expiries = [];
    for await (const { expiry } of desk.store.entries('spent')) expiries.push(expiry);
    expect(Math.min(...expiries)).toBeGreaterThan(first.end + OVERLAP_MS);
    expect(Math.max(...expiries)).toBeLessThan(second.end + 3_600_000);
  });

  it('kills unspent tokens at a retirement, but never tells a paid call to pay again', async () => {
    const [paid, unspent, callKey] = [await mint(), await mint(), randomBytes(20)];
    await desk.spend(paid, 'echo', 'SendMessage', callKey);
    await desk.retire();
    await refused(desk.spend(unspent), 'TOKEN_EXPIRED');
    await refused(desk.spend(paid), 'TOKEN_EXPIRED');
    await desk.spend(paid, 'echo', 'SendMessage', callKey);
  });

  it('does not admit an undated request again once its token has expired, when its marker may be gone', async () => {
    const [token, callKey] = [await mint(), randomBytes(20)];
    await desk.spend(token, 'echo', 'SendMessage', callKey, 0);
    vi.useFakeTimers({ toFake: ['Date'], now: desk.ring.periods[0].end + OVERLAP_MS });
    await refused(desk.spend(token, 'echo', 'SendMessage', callKey, 0), 'REPLAYED');
  });

  it('admits nobody while the store is down', async () => {
    const token = await mint();
    vi.spyOn(desk.store, 'putIfAbsent').mockRejectedValueOnce({ code: 'STORE_UNAVAILABLE' });
    await refused(desk.spend(token), 'STORE_UNAVAILABLE');
  });
});

it('words each refusal so that it fits in one cell', () => {
  for (const [, message] of Object.values(REFUSALS)) expect(Buffer.byteLength(message)).toBeLessThan(200);
});

describe('issuance', () => {
  it('holds a quota to the token under concurrent requests', async () => {
    const secret = await account({ quota: 45 });
    const drawn = await Promise.all(Array.from({ length: 12 }, () => draw(secret, blind(8))));
    expect(drawn.flat()).toHaveLength(45);
    expect(outcome(await postBatch(secret, blind(1)))).toEqual([400, 'QUOTA_EXCEEDED']);
    expect(outcome(await post(secret, TokenMediaType.request, encodeTokenRequest(blind(1)[0]!.request)))).toEqual([
      429,
      'QUOTA_EXCEEDED',
    ]);
    expect(await draw(secret, blind(2, 'all', 1))).toHaveLength(2);
  });

  it('answers a repeated batch alike and charges it once', async () => {
    const [secret, pending] = [await account({ quota: 3 }), blind(4)];
    const first = await postBatch(secret, pending);
    expect(first.status).toBe(206);
    expect(await postBatch(secret, pending)).toEqual(first);
    expect(await draw(secret, pending.toReversed())).toEqual([]);
  });

  it('asks for patience, and does not blame the account, while it has no key in force', async () => {
    const secret = await account();
    vi.useFakeTimers({ toFake: ['Date'], now: desk.ring.periods[1].end + OVERLAP_MS });
    expect(outcome(await desk.ask({ credential: secret, method: 'GET' }))).toEqual([503, 'TOKEN_ISSUER_BUSY']);
  });

  it('signs under a key for as long as its tokens work', async () => {
    const secret = await account();
    const { end } = desk.ring.periods[0];
    vi.useFakeTimers({ toFake: ['Date'], now: end + OVERLAP_MS - 1 });
    await desk.spend((await draw(secret, blind(1)))[0]);
    vi.setSystemTime(end + OVERLAP_MS);
    expect(outcome(await postBatch(secret, blind(1)))).toEqual([400, 'TOKEN_KEY_UNKNOWN']);
  });

  it('gives a fault in a signing thread a stable reason, and tells the operator', async () => {
    const onError = vi.fn();
    const pool = new SigningPool(onError);
    const unusable = createSecretKey(randomBytes(32));
    await refused(
      pool.sign('id', unusable, [randomBytes(256)]).finally(() => pool.close()),
      'TOKEN_SIGNING_FAILED',
    );
    expect(onError).toHaveBeenCalledOnce();
  });

  it('charges nothing when signing fails', async () => {
    const live = { key: keyOf(), period: desk.ring.periods[0] };
    const quota = new Quota(desk.store, { id: 'unlucky', quota: 5 } as any, { plain: live } as any);
    await expect(quota.draw(randomBytes(256), 1, () => Promise.reject(new Error('down')))).rejects.toThrow('down');
    expect(await quota.remaining()).toBe(5);
  });

  it("knows a key by the last byte of its id, and only among the account's scopes", async () => {
    const secret = await account();
    const { request } = blind(1)[0]!;
    const own = [keyOf('all', 0), keyOf('all', 1)].map((key) => key.id.at(-1));
    for (let truncatedKeyId = 0; truncatedKeyId < 256; truncatedKeyId++) {
      const blindedMessage = request.blindedMessage.with(0, 0);
      const reply = await post(secret, TokenMediaType.request, encodeTokenRequest({ truncatedKeyId, blindedMessage }));
      expect(reply.status).toBe(own.includes(truncatedKeyId) ? 200 : 422);
    }
  });

  it('answers bad requests with the statuses of the standards, and charges none', async () => {
    const secret = await account({ quota: 1 });
    const single = encodeTokenRequest(blind(1)[0]!.request);
    const { request: one, batchRequest: many } = TokenMediaType;
    expect(outcome(await post(secret, 'text/plain', single))).toEqual([415, 'TOKEN_MEDIA_TYPE']);
    for (const bad of [single.subarray(0, 258), single.with(1, 1), single.slice().fill(0xff, 3)]) {
      expect(outcome(await post(secret, one, bad))).toEqual([422, 'TOKEN_REQUEST_INVALID']);
    }
    expect(outcome(await post(secret, many, single))).toEqual([422, 'TOKEN_REQUEST_INVALID']);
    expect(outcome(await postBatch(secret, []))).toEqual([400, 'TOKEN_REQUEST_INVALID']);
    expect(outcome(await postBatch(secret, blind(33)))).toEqual([422, 'TOKEN_REQUEST_TOO_LARGE']);
    expect(outcome(await desk.ask({ credential: secret, method: 'GET', path: '/agents' }))).toEqual([
      404,
      'TOKEN_PATH_UNKNOWN',
    ]);
    await refused(postBatch(secret, blind(64)), 'TOKEN_REQUEST_TOO_LARGE');
    expect(await draw(secret, blind(1))).toHaveLength(1);
  });

  it('writes nothing at issuance that it writes or sees again at redemption', async () => {
    const dump = async () => {
      const lines = new Set<string>();
      for (const table of TABLES) {
        for await (const { key, value } of desk.store.entries(table))
          lines.add(`${key} ${Buffer.from(value).toString('latin1')}`);
      }
      return lines;
    };
    const before = await dump();
    const [secret, pending] = [await account(), blind(1)];
    const [token] = await draw(secret, pending);
    const issued = await dump();
    await desk.spend(token);
    const atIssuance = [...issued].filter((line) => !before.has(line));
    const atRedemption = [...(await dump())].filter((line) => !issued.has(line));
    expect([atIssuance.length, atRedemption.length]).toEqual([3, 1]);
    expect(atIssuance.join()).not.toContain(secret.toString().slice(6));

    const forms = (bytes: Uint8Array) =>
      (['latin1', 'hex', 'base64url'] as const).map((form) => Buffer.from(bytes).toString(form));
    const known = [...atIssuance, ...forms(secret), ...forms(pending[0]!.request.blindedMessage)].join();
    for (const seen of [...atRedemption, ...forms(token!.subarray(2, 34)), ...forms(token!.subarray(98))]) {
      for (let at = 0; at + 16 <= seen.length; at++) expect(known).not.toContain(seen.slice(at, at + 16));
    }
  });

  it("serves Cloudflare's client singly and in a generic batch, and takes its header", async () => {
    const secret = await account();
    const [header, ...others] = WWWAuthenticateHeader.parse(desk.service.challenge('echo'));
    expect([others.length, WWWAuthenticateHeader.parse(desk.service.challenge('billing')).length]).toEqual([0, 2]);
    const clients = [0, 1, 2].map(() => new publicVerif.Client(publicVerif.BlindRSAMode.PSS));
    const [single, ...rest] = await Promise.all(
      clients.map((client) => client.createTokenRequest(header!.challenge, header!.tokenKey)),
    );

    const one = await post(secret, TokenMediaType.request, single!.serialize());
    const batch = new genericBatched.BatchedTokenRequest(
      rest.map((request) => new genericBatched.TokenRequest(request)),
    );
    const many = await post(secret, TokenMediaType.batchRequest, batch.serialize());
    const responses = [
      publicVerif.TokenResponse.deserialize(Uint8Array.from(one.body)),
      ...[...genericBatched.GenericBatchTokenResponse.deserialize(Uint8Array.from(many.body))].map(
        (entry) => entry.tokenResponse,
      ),
    ];
    for (const [index, client] of clients.entries()) {
      const authorization = new AuthorizationHeader(await client.finalize(responses[index] as any));
      await desk.spend(credentialFromHeader(authorization.toString(index === 0)));
    }
  });
});

describe('accounts', () => {
  const list = (credential: Uint8Array) => desk.ask({ credential, method: 'GET' });

  it('refuses a missing, unknown or revoked secret at the first frame, and leaves drawn tokens alone', async () => {
    const secret = Buffer.from(await addAccount(desk.store, 'Zoë'));
    const [token] = await draw(secret, blind(1));
    await refused(list(new Uint8Array()), 'ACCOUNT_MISSING');
    await refused(list(secret.subarray(1)), 'ACCOUNT_UNKNOWN');
    await revokeAccount(desk.store, 'Zoë'.normalize('NFD'));
    await refused(list(secret), 'ACCOUNT_REVOKED');
    await desk.spend(token);

    expect((await list(Buffer.from(await addAccount(desk.store, 'Zoë')))).status).toBe(200);
    await refused(list(secret), 'ACCOUNT_UNKNOWN');
  });

  it('gives a name to one of several who ask at once', async () => {
    const results = await Promise.allSettled([1, 2, 3].map(() => addAccount(desk.store, 'bob')));
    expect(results.map((result: any) => result.reason?.code ?? 'added').sort()).toEqual([
      'ACCOUNT_EXISTS',
      'ACCOUNT_EXISTS',
      'added',
    ]);
    expect((await listAccounts(desk.store)).filter(({ name }) => name === 'bob')).toHaveLength(1);
  });

  it('applies new terms at once', async () => {
    const secret = Buffer.from(await addAccount(desk.store, 'carol', { scopes: ['typo'], quota: 1 }));
    expect(outcome(await list(secret))).toEqual([403, 'ACCOUNT_SCOPE']);
    await updateAccount(desk.store, 'carol', { scopes: ['all'] });
    expect(await draw(secret, blind(4))).toHaveLength(1);
    await updateAccount(desk.store, 'carol', { quota: 3 });
    expect(await draw(secret, blind(4))).toHaveLength(2);
  });

  it('refuses odd names, scopes and quotas', async () => {
    for (const name of ['', ' a', 'a\nb', '\u001b[2J', 'a'.repeat(129)])
      await refused(addAccount(desk.store, name), 'ACCOUNT_INVALID');
    for (const terms of [{ scopes: ['a b'] }, { quota: -1 }, { quota: 1.5 }])
      await refused(addAccount(desk.store, 'dave', terms), 'ACCOUNT_INVALID');
    await refused(revokeAccount(desk.store, 'dave'), 'ACCOUNT_NOT_FOUND');
  });
});

describe('keys', () => {
  /** Another public key whose id ends in the same byte. */
  function collide({ spki, truncatedId }: TokenKey) {
    const twin = Buffer.from(spki);
    do twin.writeUint16BE((twin.readUint16BE(200) + 1) % 65536, 200);
    while (new TokenKey(twin).truncatedId !== truncatedId);
    return twin;
  }
  const faults = (scopes: object) =>
    z
      .object(tokenSettings)
      .safeParse({ scopes })
      .error?.issues.map(({ message }) => message)
      .join();
  const issuer = (...keys: Uint8Array[]) => ({
    issuer: { name: 'issuer.example', keys: keys.map((key) => Buffer.from(key).toString('base64url')) },
  });

  it("makes another key when the last byte of an id is a live key's", async () => {
    const [live, fresh] = [keyOf('all', 0), keyOf('all', 1)];
    const offers = [collide(live), fresh.spki].map((publicKey) => ({ publicKey, privateKey: new Uint8Array() }));
    const keys = await makeTokenKeys(
      { scopes: {} },
      async () => offers.shift()!,
    )([{ scope: 'all', publicKey: live.spki }]);
    expect(keys.map(({ publicKey }) => publicKey)).toEqual([fresh.spki]);
  });

  it('refuses settings with colliding, repeated or malformed outside keys, or a narrowed `all`', () => {
    const publicKey = keyOf().spki;
    expect(faults({ partner: issuer(publicKey) })).toBeUndefined();
    expect(faults({ partner: issuer(publicKey, collide(new TokenKey(publicKey))) })).toMatch(/same byte/);
    expect(faults({ a: issuer(publicKey), b: issuer(publicKey) })).toMatch(/listed twice/);
    expect(faults({ partner: issuer(publicKey.subarray(4)) })).toMatch(/2048-bit/);
    expect(faults({ all: { agents: ['a'] } })).toMatch(/whole gateway/);
  });
});
