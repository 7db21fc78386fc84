import { randomBytes } from 'node:crypto';
import {
  decodeBatchResponse,
  encodeBatchRequest,
  type PendingToken,
  periodChallenge,
  TokenKey,
  TokenMediaType,
  VOUCHER_VALUES,
} from '@tacet/shared/tokens';
import fc from 'fast-check';
import { afterAll, afterEach, beforeAll, expect, it, vi } from 'vitest';
import { type Desk, OVERLAP_MS, openDesk } from '../../test/support/token-desk.ts';
import { addAccount } from '../src/front/tokens/index.ts';
import { Quota } from '../src/front/tokens/quota.ts';

let desk: Desk;
beforeAll(async () => {
  desk = await openDesk({ voucherPeriod: '2h', scopes: { billing: { agents: ['billing'] } } });
});
afterAll(() => desk.close());
afterEach(() => vi.useRealTimers());

const refused = (work: Promise<unknown>, code: string) => expect(work).rejects.toMatchObject({ code });
const account = async (terms = {}) => Buffer.from(await addAccount(desk.store, randomBytes(8).toString('hex'), terms));
const keyOf = (value: number, scope = 'all', period = 0) =>
  new TokenKey(
    desk.ring.voucherPeriods[period].tokenKeys.filter((key: any) => key.scope === scope)[VOUCHER_VALUES.indexOf(value)]
      .publicKey,
  );
const blind = (value: number, count: number, scope = 'all', period = 0) =>
  keyOf(value, scope, period).blind(
    periodChallenge(desk.gatewayKey, desk.ring.voucherPeriods[period], 'tacet.invalid'),
    count,
  );

async function post(request: object, pending: PendingToken[]) {
  const { status, body } = await desk.ask({
    method: 'POST',
    headers: [['content-type', TokenMediaType.batchRequest]],
    body: encodeBatchRequest(pending.map((each) => each.request)),
    ...request,
  });
  if (status >= 400) throw { code: JSON.parse(String(body)).title };
  return decodeBatchResponse(body).flatMap((response, index) => (response ? [pending[index]!.finalize(response)] : []));
}
const draw = (credential: Uint8Array, pending: PendingToken[], scope = 'all') =>
  post({ credential, path: `/vouchers/${Buffer.from(keyOf(1, scope).id).toString('base64url')}` }, pending);
const change = (credential: Uint8Array | undefined, pending: PendingToken[]) =>
  post({ credential, operation: 'ChangeVoucher', path: '/change' }, pending);
const mint = async (value: number, scope = 'all') =>
  (await draw(await account({ scopes: [scope] }), blind(value, 1, scope), scope))[0]!;
function drawPlain(credential: Uint8Array, count: number, index: number) {
  const period = desk.ring.periods[index];
  const key = new TokenKey(period.tokenKeys.find(({ scope }: any) => scope === 'all').publicKey);
  return post({ credential }, key.blind(periodChallenge(desk.gatewayKey, period, 'tacet.invalid'), count));
}

it('changes a voucher for one of several racing requests, and answers that one again', async () => {
  const voucher = await mint(16);
  const requests = [blind(1, 16), blind(1, 16), blind(1, 16)];
  const results = await Promise.allSettled([...requests, ...requests].map((request) => change(voucher, request)));
  const answers = results.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []));
  expect(answers).toEqual([answers[0], answers[0]]);
  for (const token of answers[0]!) await desk.spend(token);
});

it('gives change only in the next value down, in the same scope and period, and a refusal spends nothing', async () => {
  const wrong = () => [blind(256, 16, 'billing'), blind(1, 16, 'billing'), blind(16, 16), blind(16, 16, 'billing', 1)];
  // Keys of other scopes and periods may share the last byte of their id. The signature is then under the right key.
  for (const request of wrong()) await expect(change(await mint(256, 'billing'), request)).rejects.toBeDefined();
  const voucher = await mint(256, 'billing');
  await refused(change(voucher, blind(16, 17, 'billing')), 'TOKEN_REQUEST_TOO_LARGE');
  await refused(change(voucher, blind(16, 15, 'billing')), 'TOKEN_REQUEST_INVALID');
  await refused(change(voucher.with(353, voucher[353]! ^ 1), blind(16, 16, 'billing')), 'TOKEN_INVALID');
  const [smaller] = await change(voucher, blind(16, 16, 'billing'));
  await refused(desk.spend(smaller, 'billing'), 'TOKEN_EXPIRED');
  const [token] = await change(smaller, blind(1, 16, 'billing'));
  await refused(change(token, blind(1, 16, 'billing')), 'TOKEN_INVALID');
  await refused(desk.spend(token, 'other'), 'TOKEN_SCOPE');
  await desk.spend(token, 'billing');
  await refused(draw(await account({ scopes: ['billing'] }), blind(1, 1)), 'TOKEN_KEY_UNKNOWN');
});

it('ends vouchers with their period, and bounds how often one is changed again', async () => {
  vi.useFakeTimers({ toFake: ['Date'] });
  const [voucher, request] = [await mint(16), blind(1, 16)];
  for (let repeat = 0; repeat < 8; repeat++) await change(voucher, request);
  await refused(change(voucher, request), 'TOKEN_ISSUER_BUSY');
  vi.setSystemTime(Date.now() + 60_000);
  const [token] = await change(voucher, request);
  vi.setSystemTime(desk.ring.voucherPeriods[0].end + OVERLAP_MS);
  await refused(change(voucher, request), 'TOKEN_EXPIRED');
  await refused(desk.spend(token), 'TOKEN_EXPIRED');
});

it('counts vouchers and plain tokens against one allowance, and plain tokens for each key period too', async () => {
  const secret = await account({ quota: 12 });
  expect(await drawPlain(secret, 3, 0)).toHaveLength(3);
  await refused(draw(secret, [...blind(16, 1), ...blind(1, 6)]), 'QUOTA_EXCEEDED');
  expect(await draw(secret, [...blind(1, 2), ...blind(16, 1), ...blind(1, 1)])).toHaveLength(4);
  expect(await drawPlain(secret, 5, 1)).toHaveLength(2);
  expect(await drawPlain(await account({ quota: 12 }), 20, 0)).toHaveLength(12);
});

it('charges each answered draw exactly once, through any races, repeats and crashes', async () => {
  const set = { keys: [{ key: keyOf(1), period: desk.ring.voucherPeriods[0] }], keyPeriods: 1 };
  const attempt = fc.record({ request: fc.nat(5), diesAtStep: fc.nat(12) });
  await fc.assert(
    fc.asyncProperty(fc.array(attempt, { minLength: 4, maxLength: 12 }), fc.scheduler(), async (attempts, order) => {
      const holder = { id: randomBytes(8).toString('hex'), quota: 12 };
      const entries = new Map<string, Uint8Array>();
      const ask = (request: number, stepsLeft = Number.POSITIVE_INFINITY) => {
        const step =
          (work: (key: string, ...values: any[]) => unknown) =>
          async (_table: string, key: string, ...values: any[]) => {
            await order.schedule(Promise.resolve());
            const result = work(key, ...values);
            if (stepsLeft-- === 0) throw new Error('killed');
            return result;
          };
        const store = {
          get: step((key) => entries.get(key)),
          put: step((key, value) => entries.set(key, value)),
          putIfAbsent: step((key, value) => entries.get(key) ?? void entries.set(key, value)),
          replace: step((key, old, value) => entries.get(key) === old && !!entries.set(key, value)),
        };
        const quota = new Quota(store as any, holder as any, { vouchers: set as any });
        return {
          quota,
          granted: () => quota.draw(Uint8Array.of(request), request + 1, async () => []).then(({ granted }) => granted),
        };
      };
      const first = await order.waitFor(
        Promise.all(
          attempts.map(({ request, diesAtStep }) =>
            ask(request, diesAtStep)
              .granted()
              .catch(() => 0),
          ),
        ),
      );
      let total = 0;
      for (const request of new Set(attempts.map((each) => each.request))) {
        const granted = await order.waitFor(ask(request).granted());
        if (attempts.some((each, index) => each.request === request && first[index]! > 0))
          expect(granted).toBe(request + 1);
        total += granted;
      }
      expect(total + (await order.waitFor(ask(0).quota.remaining()))).toBe(holder.quota);
    }),
    { seed: 1, numRuns: 200 },
  );
});
