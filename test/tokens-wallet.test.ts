import { readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { TacetError } from '@tacet/shared/errors';
import { blindSign, generateTokenKey } from '@tacet/shared/tokens';
import fc from 'fast-check';
import { afterEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import { fetchFromIssuer, listWallets, openWallet, readBalance } from '../client/src/tokens/index.ts';
import { Shelves } from '../client/src/tokens/shelves.ts';
import { Demand, Floor, MAX_STOCK, nextRound } from '../client/src/tokens/stock.ts';
import { addAccount, revokeAccount } from '../gateway/src/tokens/index.ts';
import { outcomeUnknown } from '../shared/src/call/client-call.ts';
import { startOutsideIssuer } from './support/outside-issuer.ts';
import { scratchDir } from './support/scratch.ts';
import { OVERLAP_MS, openDesk } from './support/token-desk.ts';

// Starting a signing thread for each test would take most of this file's time. The gateway's tests use the real one.
vi.mock('../gateway/src/tokens/signer.ts', () => ({
  Signer: class {
    sign = async (_id: string, key: any, messages: Uint8Array[]) => messages.map((message) => blindSign(key, message));
    close = async () => {};
  },
}));

afterEach(() => vi.useRealTimers());

async function setUp({ settings = {}, terms = {}, periodMs = 3_600_000 } = {}) {
  const desk = await openDesk(settings, periodMs);
  onTestFinished(() => desk.close());
  const account = await addAccount(desk.store, 'alice', terms);
  const data = scratchDir();
  const warnings: string[] = [];
  const open = async (options = {}) => {
    const onWarning = (message: string) => warnings.push(message);
    const wallet = await openWallet(desk.link, {
      data,
      gatewayKey: desk.gatewayKey,
      account,
      oneShot: true,
      onWarning,
      ...options,
    });
    onTestFinished(() => wallet.close());
    return { wallet, take: (agent = 'echo', operation: any = 'SendMessage') => wallet.take(agent, operation) };
  };
  const counts = async () => (await readBalance(data, desk.gatewayKey)).map(({ tokens }) => tokens);
  const files = () => readdirSync(data, { recursive: true, encoding: 'utf8' }).map((name) => join(data, name));
  return { desk, account, data, warnings, open, counts, files };
}

const refused = (work: Promise<unknown>, code: string) => expect(work).rejects.toMatchObject({ code });
const eventually = (check: () => unknown) => vi.waitFor(check, { timeout: 30_000, interval: 20 });

describe('the wallet', () => {
  it('warns when it spends a token that it has just drawn, and not when it drew ahead', async () => {
    const { desk, open, warnings } = await setUp();
    await desk.spend(await (await open()).take());
    expect(warnings).toEqual([expect.stringContaining('just drawn')]);

    const visits = desk.calls.length;
    await desk.spend(await (await open()).take());
    await desk.spend(await (await open({ account: undefined })).take());
    expect([warnings.length, desk.calls.length]).toEqual([1, visits]);
  });

  it('hands each token out once to two wallets on one folder, up to the last of the quota', async () => {
    const { desk, open } = await setUp({ terms: { quota: 150 } });
    const wallets = [await open(), await open()];
    await wallets[0]!.wallet.refill(150);
    const tokens = await Promise.all(Array.from({ length: 150 }, (_, index) => wallets[index % 2]!.take()));
    await Promise.all(tokens.map((token) => desk.spend(token)));
    await expect(wallets[1]!.take()).rejects.toThrow(/No tokens left for scope all until 20\d\d-.* UTC/);
  });

  it('serves a burst from empty, up to the last of the quota', async () => {
    const { desk, open } = await setUp({ terms: { quota: 300 } });
    const { take } = await open({ oneShot: false });
    await Promise.all(Array.from({ length: 300 }, async () => desk.spend(await take())));
    await refused(take(), 'QUOTA_EXCEEDED');
  });

  it('never fails within its quota across key periods and a retirement', async () => {
    const { desk, open, files } = await setUp({ terms: { quota: 5 } });
    const { take, wallet } = await open();
    const useUp = async () => {
      for (let call = 0; call < 5; call++) await desk.spend(await take());
      await refused(take(), 'QUOTA_EXCEEDED');
    };
    vi.useFakeTimers({ toFake: ['Date'] });
    for (let period = 0; period < 3; period++) {
      await useUp();
      if (period === 0) await wallet.refill();
      vi.setSystemTime(desk.ring.periods.at(-1).start + OVERLAP_MS + 1);
      await desk.rotate();
    }
    await wallet.refill();
    await desk.retire();
    await useUp();
    await open();
    expect(files().filter((file) => file.endsWith('label.json'))).toHaveLength(2);
    expect(files().filter((file) => file.endsWith('.token'))).toEqual([]);
  });

  it('draws again when the keys are retired under a draw', async () => {
    const { desk, open } = await setUp();
    desk.tamper = async (_request, reply) => {
      if (desk.calls.length === 1) await desk.retire();
      return reply;
    };
    await desk.spend(await (await open()).take());
  });

  it('stocks itself at a first start and after a retirement, and a spend sets off no draw', async () => {
    const { desk, open, counts } = await setUp();
    const { take } = await open({ oneShot: false });
    await eventually(async () => expect(await counts()).toEqual([64, 0]));
    await desk.retire();
    await eventually(async () => expect([desk.calls.length, await counts()]).toEqual([6, [64, 0]]));
    for (let call = 0; call < 64; call++) await take();
    expect(desk.calls).toHaveLength(6);
  });

  it('is ready for the next key period before it begins', async () => {
    // A short period makes for short rounds, and the stopped clock keeps it from ending.
    vi.useFakeTimers({ toFake: ['Date'] });
    const { open, counts } = await setUp({ periodMs: 400 });
    await open({ oneShot: false });
    while ((await counts())[1] !== 64) await sleep(20);
    expect(await counts()).toEqual([64, 64]);
  });

  it('does not show its account in the rounds after a start and a call, if it is stocked', async () => {
    vi.useFakeTimers({ toFake: ['Date'] });
    const { desk, open } = await setUp({ periodMs: 80 });
    await (await open()).wallet.refill();
    const visits = desk.calls.length;
    // Each top-up begins by pruning.
    const prune = vi.spyOn(Shelves.prototype, 'prune');
    onTestFinished(() => prune.mockRestore());
    await (await open({ oneShot: false })).take();
    const rounds = prune.mock.calls.length;
    while (prune.mock.calls.length < rounds + 3) await sleep(10);
    expect(desk.calls).toHaveLength(visits);
  });

  it('stocks itself at a start when an earlier run left its shelf empty', async () => {
    const { open, counts } = await setUp();
    await (await open()).wallet.refill(0);
    await open({ oneShot: false });
    await eventually(async () => expect(await counts()).toEqual([64, 0]));
  });

  it('warns when a false scope made it show its account just before a call', async () => {
    const { desk, open, warnings } = await setUp();
    const honest = desk.tamper;
    desk.tamper = async ({ method }, reply) =>
      method === 'GET'
        ? { ...reply, body: Buffer.from(String(reply.body).replaceAll('"scope":', '"agents":["other"],"scope":')) }
        : reply;
    await (await open()).wallet.refill(1);
    desk.tamper = honest;
    await desk.spend(await (await open()).take());
    expect(warnings).toEqual([expect.stringContaining('just drawn')]);
  });

  it('warns once when the gateway publishes enough keys to sort its accounts into small groups', async () => {
    const { desk, open, warnings } = await setUp();
    await (await open()).wallet.refill(2);
    (desk.link.directory.periods[0]!.tokenKeys as string[]).push(...'abcdefgh');
    const { take } = await open();
    await Promise.all([take(), take()]);
    expect(warnings).toEqual([expect.stringContaining('9 token keys')]);
  });

  it("has a token for a clock that is behind the directory's first period, within the overlap", async () => {
    const { desk, open } = await setUp();
    vi.useFakeTimers({ toFake: ['Date'], now: desk.ring.periods[0].start - OVERLAP_MS });
    await desk.spend(await (await open()).take());
  });

  it('follows an operator who lowers the size of a batch', async () => {
    const { desk, open, counts } = await setUp();
    const { wallet, take } = await open();
    await wallet.refill(0);
    desk.config.tokenBatch = 4;
    await desk.spend(await take());
    expect(await counts()).toEqual([3, 0]);
  });

  it('keeps to small batches under cover', async () => {
    const { desk, open, counts } = await setUp();
    desk.link.profile = 'cover';
    await (await open()).take();
    expect(await counts()).toEqual([7, 0]);
  });

  it('loses no quota when an answer is lost', async () => {
    const { desk, open, counts } = await setUp({ terms: { quota: 4 } });
    desk.tamper = async (_request, reply) => {
      if (desk.calls.length === 2) throw new TacetError('OUTCOME_UNKNOWN', 'Lost.');
      return reply;
    };
    await desk.spend(await (await open()).take());
    expect(await counts()).toEqual([3, 0]);
  });

  it('draws under no key that the signed directory does not list', async () => {
    const { desk, open } = await setUp();
    const marked = Buffer.from((await generateTokenKey()).publicKey).toString('base64url');
    desk.tamper = async (_request, reply) => ({
      ...reply,
      body: Buffer.from(String(reply.body).replace(/"token-key":"[^"]+"/g, `"token-key":"${marked}"`)),
    });
    await refused((await open()).wallet.refill(), 'TOKEN_KEY_UNLISTED');
    expect(desk.calls.map(({ method }) => method)).toEqual(['GET']);
  });

  it("ignores a challenge of the issuer's choosing, and refuses a bad signature", async () => {
    const { desk, open, counts } = await setUp();
    desk.tamper = async ({ method }, reply) =>
      method === 'GET'
        ? { ...reply, body: Buffer.from(String(reply.body).replace(/"challenge":"[^"]+"/g, '"challenge":"AAIA"')) }
        : reply;
    await desk.spend(await (await open()).take());
    desk.tamper = async ({ method }, reply) =>
      method === 'GET' ? reply : { ...reply, body: reply.body.fill(1, 50, 60) };
    await refused((await open()).wallet.refill(), 'TOKEN_RESPONSE_INVALID');
    expect(await counts()).toEqual([31, 0]);
  });

  it('spends the widest scope that fits, and says so when none does', async () => {
    const scopes = { one: { agents: ['a'] }, two: { agents: ['a', 'b'] } };
    const { desk, open, counts } = await setUp({ settings: { scopes }, terms: { scopes: ['one', 'two'], quota: 1 } });
    const { take } = await open();
    await desk.spend(await take('a'), 'b');
    await refused(take('b'), 'QUOTA_EXCEEDED');
    await refused(take('c'), 'TOKEN_SCOPE');
    await desk.spend(await take('c', 'GetAgentCard'), 'c', 'GetAgentCard');
    expect(await counts()).toEqual([0, 0, 0, 0]);
  });

  it('says what to do without an account, with a revoked one, or with a folder that it cannot use', async () => {
    const { desk, open, account, data } = await setUp();
    await refused((await open({ account: undefined })).take(), 'TOKEN_MISSING');
    await (await open({ account: `\ufeff${account}\r\n`, data: scratchDir() })).take();
    await revokeAccount(desk.store, 'alice');
    await refused((await open()).take(), 'ACCOUNT_REVOKED');
    writeFileSync(join(data, 'file'), '');
    await refused(open({ data: join(data, 'file') }), 'WALLET_UNAVAILABLE');
    desk.link.directory = { ...desk.link.directory, tokens: 'off' };
    expect(await (await open()).take()).toBeUndefined();
  });

  it('does not say that a call may have run when only its draw failed', async () => {
    const { desk, open } = await setUp();
    desk.tamper = () => Promise.reject(new TacetError('STALE_KEY', outcomeUnknown('Retired.').message));
    const message = 'Retired. No token was drawn, and no call made.';
    await expect((await open()).take()).rejects.toMatchObject({ code: 'STALE_KEY', message });
  });

  it('lets a caller stop waiting for a draw', async () => {
    const { desk, open } = await setUp();
    const caller = new AbortController();
    desk.tamper = async (_request, reply) => {
      caller.abort(new Error('gone'));
      return reply;
    };
    const { wallet, take } = await open();
    await expect(wallet.take('echo', 'SendMessage', caller.signal)).rejects.toThrow('gone');
    await desk.spend(await take());
  });

  it('keeps its files private, and steps over those that a crash has torn', async () => {
    const { desk, data, open, files } = await setUp();
    await (await open()).take();
    expect(await listWallets(data)).toEqual([desk.gatewayKey]);
    for (const file of files()) expect(statSync(file).mode & 0o077).toBe(0);
    const [, ...torn] = files().filter((file) => file.endsWith('.token'));
    for (const [index, file] of torn.entries()) writeFileSync(file, Buffer.alloc(index % 2 ? 0 : 354));
    const { take } = await open({ account: undefined });
    await desk.spend(await take());
    await refused(take(), 'TOKEN_MISSING');

    for (const label of files().filter((file) => file.endsWith('label.json'))) writeFileSync(label, '{');
    await desk.spend(await (await open()).take());
  });
});

describe("an outside issuer that runs Cloudflare's library", () => {
  it('fills the wallet with tokens that work for one period at one gateway, although its key lives on', async () => {
    const issuer = await startOutsideIssuer('cloudflare');
    onTestFinished(issuer.close);
    const settings = { scopes: { partner: { agents: ['echo'], issuer: { name: issuer.name, keys: [issuer.key] } } } };
    const [{ desk, data, open }, elsewhere, distrustful] = [
      await setUp({ settings }),
      await setUp({ settings }),
      await setUp(),
    ];
    const options = { issuer: issuer.url, secret: issuer.secret, data, gatewayKey: desk.gatewayKey, count: 1 };
    await refused(fetchFromIssuer(distrustful.desk.link.directory, options), 'TOKEN_KEY_UNLISTED');
    await refused(fetchFromIssuer(desk.link.directory, { ...options, secret: 'wrong' }), 'TOKEN_ISSUER_REFUSED');
    await fetchFromIssuer(desk.link.directory, options);

    const { take } = await open({ account: undefined });
    const token = await take();
    await refused(elsewhere.desk.spend(token), 'TOKEN_EXPIRED');
    await refused(desk.spend(token, 'other'), 'TOKEN_SCOPE');
    await desk.spend(token);
    await refused(desk.spend(token), 'TOKEN_SPENT');

    vi.useFakeTimers({ toFake: ['Date'], now: desk.ring.periods[1].end - 1 });
    await desk.rotate();
    await refused(desk.spend(token), 'TOKEN_EXPIRED');
    await desk.spend(await take());
  });
});

describe('the stock', () => {
  it('lasts the longest round at the busiest recent rate, within its bounds', () => {
    fc.assert(
      fc.property(fc.array(fc.nat(3000), { minLength: 1, maxLength: 10 }), (rounds) => {
        const demand = new Demand();
        for (const spends of rounds) {
          for (let spend = 0; spend < spends; spend++) demand.spend();
          demand.endRound();
          expect(demand.target).toBeGreaterThanOrEqual(Math.min(MAX_STOCK, Math.max(64, 3 * spends)));
          expect(demand.target).toBeLessThanOrEqual(MAX_STOCK);
        }
      }),
    );
  });

  it('makes light use good only in a routine round, and the first 16 calls not at all', () => {
    const demand = new Demand();
    const orders = { [Floor.urgent]: [] as number[], [Floor.routine]: [] as number[] };
    for (let held = 63; held >= 0; held--) {
      demand.spend();
      demand.endRound();
      for (const floor of [Floor.urgent, Floor.routine]) if (demand.order(held, floor) > 0) orders[floor].push(held);
    }
    expect([orders[Floor.routine][0], orders[Floor.urgent][0]]).toEqual([47, 15]);
  });

  it('has one routine round in 45 when a key period lasts six hours', () => {
    const floors = Array.from({ length: 450 }, (_, at) => nextRound(6 * 3_600_000, () => (at + 0.5) / 450).floor);
    expect(floors.filter((floor) => floor === Floor.routine)).toHaveLength(10);
  });

  it('is topped up at least five times in any key period', () => {
    for (const periodMs of [1000, 60_000, 86_400_000])
      expect(nextRound(periodMs, () => 1).waitMs).toBeLessThan(periodMs / 5);
  });
});
