import { readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { TacetError } from '@tacet/shared/errors';
import { generateTokenKey } from '@tacet/shared/tokens';
import fc from 'fast-check';
import { afterEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import { fetchFromIssuer, listWallets, openWallet, readBalance } from '../client/src/tokens/index.ts';
import { Demand, MAX_STOCK, nextRoundIn } from '../client/src/tokens/stock.ts';
import { addAccount, revokeAccount } from '../gateway/src/tokens/index.ts';
import { startOutsideIssuer } from './support/outside-issuer.ts';
import { scratchDir } from './support/scratch.ts';
import { OVERLAP_MS, openDesk } from './support/token-desk.ts';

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
    const issuer = await startOutsideIssuer();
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

  it('is topped up at least five times in any key period', () => {
    for (const periodMs of [1000, 60_000, 86_400_000]) expect(nextRoundIn(periodMs, 1)).toBeLessThan(periodMs / 5);
  });
});
