import { cpSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { MAY_HAVE_RUN } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { blindSign, generateTokenKey, TokenKey } from '@tacet/shared/tokens';
import fc from 'fast-check';
import { afterEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import { Ledger } from '../client/src/ledger/index.ts';
import { fetchFromIssuer, listWallets, openWallet, readBalance } from '../client/src/tokens/index.ts';
import { ChangeSchedule, DrawSchedule, shareOf, vouchersFor } from '../client/src/tokens/plan.ts';
import { addAccount, revokeAccount } from '../gateway/src/front/tokens/index.ts';
import { startOutsideIssuer } from './support/outside-issuer.ts';
import { scratchDir } from './support/scratch.ts';
import { OVERLAP_MS, openDesk } from './support/token-desk.ts';

// Starting a signing thread for each test would take most of this file's time. The gateway's tests use the real one.
vi.mock('../gateway/src/front/tokens/signer.ts', () => ({
  Signer: class {
    sign = async (_id: string, key: any, messages: Uint8Array[]) => messages.map((message) => blindSign(key, message));
    close = async () => {};
  },
}));

// A process dies before a commit or just after it, and then does nothing more. A full disk takes no commit.
const disk = { stepsLeft: Number.POSITIVE_INFINITY, full: false };
const { writeDurably } = Ledger.prototype;
Ledger.prototype.writeDurably = async function (change) {
  if (disk.full) throw new TacetError('DATA_UNUSABLE', 'Cannot use it: the disk is full.');
  if (disk.stepsLeft-- > 0) await writeDurably.call(this, change);
  if (disk.stepsLeft-- <= 0) throw new Error('killed');
};

afterEach(() => {
  vi.useRealTimers();
  Object.assign(disk, { stepsLeft: Number.POSITIVE_INFINITY, full: false });
});

const HOUR = 3_600_000;

async function setUp({ settings = {}, terms = {} } = {}) {
  const desk = await openDesk(settings, HOUR);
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
  const counts = async (folder = data) => (await readBalance(folder, desk.gatewayKey)).map(({ tokens }) => tokens);
  const files = () => readdirSync(data, { recursive: true, encoding: 'utf8' }).map((name) => join(data, name));
  /** Spends until the wallet fails. Every token must be admitted. */
  const drain = async (take: () => Promise<Uint8Array | undefined>) => {
    for (let calls = 0; ; calls++) {
      const token = await take().catch((error) => error);
      if (token instanceof Error) return { calls, code: (token as TacetError).code };
      await desk.spend(token);
    }
  };
  return { desk, account, data, warnings, open, counts, files, drain };
}

/** Virtual time for a running wallet. The gateway reads the same clock. */
function virtualTime(now: number, seed = 1) {
  vi.useFakeTimers({ toFake: ['Date'], now });
  const stream = (own: number) => {
    const numbers = fc.sample(fc.noBias(fc.nat(2 ** 30 - 1)), { seed: own, numRuns: 5000 });
    return () => numbers.pop()! / 2 ** 30;
  };
  let timer: { time: number; work: () => Promise<void> } | undefined;
  const timing = {
    now: () => Date.now(),
    at(time: number, work: () => Promise<void>) {
      timer = { time, work };
      return () => {};
    },
    drawRandom: stream(seed),
    changeRandom: stream(seed + 1),
  };
  const runTo = async (until: number) => {
    while (timer && timer.time <= until) {
      const { time, work } = timer;
      timer = undefined;
      vi.setSystemTime(Math.max(Date.now(), Math.ceil(time)));
      await work();
    }
    vi.setSystemTime(until);
  };
  return { timing, runTo };
}

const refused = (work: Promise<unknown>, code: string) => expect(work).rejects.toMatchObject({ code });
const eventually = (check: () => unknown) => vi.waitFor(check, { timeout: 30_000, interval: 20 });

describe('what names the account', () => {
  it('is the same in two runs that differ only in their calls', async () => {
    const run = async (seed: number, bursts: [number, number][]) => {
      const start = 2_000_000_000_000;
      const { timing, runTo } = virtualTime(start, seed);
      const { desk, open } = await setUp();
      await (await open()).wallet.refill();
      const seen: unknown[] = [];
      desk.before = async ({ operation, method, body, urgent }) => {
        if (operation === 'IssueTokens') seen.push([Date.now(), method, body?.length, urgent]);
      };
      const { take, wallet } = await open({ oneShot: false, timing });
      const calls = (count: number) => async () => {
        await Promise.all(Array.from({ length: count }, async () => desk.spend(await take())));
      };
      const events: [number, () => Promise<void>][] = [
        [0.5, () => desk.rotate()],
        ...bursts.map(([percent, count]): [number, () => Promise<void>] => [0.014 * percent, calls(count)]),
      ];
      for (const [hours, event] of events.sort((a, b) => a[0] - b[0])) {
        await runTo(start + Math.round(hours * HOUR));
        await event();
      }
      await runTo(start + 1.45 * HOUR);
      await wallet.close();
      return seen;
    };
    const workload = fc.array(fc.tuple(fc.nat(100), fc.integer({ min: 10, max: 70 })), { minLength: 2, maxLength: 4 });
    await fc.assert(
      fc.asyncProperty(fc.nat(), workload, async (seed, bursts) => {
        const idle = await run(seed, []);
        expect(idle).toEqual([
          [expect.any(Number), 'GET', undefined, false],
          [expect.any(Number), 'POST', expect.any(Number), false],
        ]);
        expect(await run(seed, bursts)).toEqual(idle);
      }),
      { seed: 7, numRuns: 2, endOnFailure: true },
    );
  });

  it('is two requests for an empty wallet, which says so, and nothing for the calls after it', async () => {
    const { desk, open, warnings } = await setUp();
    await desk.spend(await (await open()).take());
    expect(desk.calls.map(({ method, urgent }) => [method, urgent])).toEqual([
      ['GET', true],
      ['POST', true],
    ]);
    for (let call = 0; call < 40; call++)
      await desk.spend(await (await open(call % 2 ? { account: undefined } : {})).take());
    expect([warnings, desk.named().length]).toEqual([[expect.stringContaining('just drawn')], 2]);
  });

  it('comes at a random time after a retirement, and not with the first call', async () => {
    const { timing, runTo } = virtualTime(Date.now());
    const { desk, open, counts } = await setUp({ terms: { quota: 20 } });
    await (await open()).wallet.refill();
    const { take } = await open({ oneShot: false, timing });
    const [before, retiredAt] = [desk.named().length, Date.now()];
    await desk.retire();

    const call = take();
    await runTo(retiredAt);
    expect([desk.named().length, await counts()]).toEqual([before, []]);
    await runTo(retiredAt + 96);
    await desk.spend(await call);
    expect(
      desk
        .named()
        .slice(before)
        .map(({ method, urgent }) => `${method} ${urgent}`),
    ).toEqual(['GET false', 'POST false']);
  });

  it('comes at once when a running client starts empty', async () => {
    const { open, counts } = await setUp({ terms: { quota: 20 } });
    await open({ oneShot: false });
    await eventually(async () => expect((await counts())[0]).toBe(20));
  });

  it("never follows from the gateway's word that tokens are spent or expired", async () => {
    for (const code of ['TOKEN_SPENT', 'TOKEN_EXPIRED']) {
      const { desk, open, drain } = await setUp();
      await (await open()).take();
      const { take } = await open();
      desk.before = () => Promise.reject(new TacetError(code, 'So it says.'));
      expect(await drain(take)).toEqual({ calls: 7, code });
      await refused(take(), code);
      expect(desk.named()).toHaveLength(2);
    }
  });

  it('follows a false "spent" in no later process either, until the user asks for a draw', async () => {
    const { timing, runTo } = virtualTime(Math.floor(Date.now() / HOUR) * HOUR + 60_000);
    const { desk, open, drain } = await setUp();
    await (await open()).wallet.refill(1);
    const [honest, named] = [desk.before, desk.named().length];
    desk.before = () => Promise.reject(new TacetError('TOKEN_SPENT', 'So it says.'));
    expect((await drain((await open()).take)).code).toBe('TOKEN_SPENT');
    desk.before = honest;

    await expect((await open()).take()).rejects.toThrow('tacet tokens fetch');
    const running = await open({ oneShot: false, timing });
    await runTo(Date.now() + HOUR / 4);
    await refused(running.take(), 'TOKEN_SPENT');
    expect(desk.named()).toHaveLength(named);

    await (await open()).wallet.refill(1);
    await desk.spend(await running.take());
  });
});

describe('a wallet that is cut short', () => {
  it('loses nothing and gains nothing, wherever requests, answers or the process die', async () => {
    const { desk, open, drain } = await setUp();
    const fault = fc.oneof(fc.constantFrom('request', 'answer'), fc.nat(45));
    let accounts = 0;
    await fc.assert(
      fc.asyncProperty(fc.array(fault, { minLength: 4, maxLength: 9 }), async (faults) => {
        const quota = 45;
        const own = {
          account: await addAccount(desk.store, `cut ${accounts++}`, { quota }),
          data: scratchDir(),
          quotaShare: 100,
        };
        for (const fault of faults) {
          const cutPost = async ({ method }: any) => {
            if (method === 'POST') throw new TacetError('WALLET_CLOSED', 'Cut.');
          };
          desk.before = fault === 'request' ? cutPost : async () => {};
          desk.tamper = async (request, reply) => (fault === 'answer' ? cutPost(request).then(() => reply) : reply);
          if (typeof fault === 'number') disk.stepsLeft = fault;
          // Two processes, which race for the same orders.
          await Promise.allSettled([1, 2].map(async () => (await open(own)).wallet.refill(quota)));
          disk.stepsLeft = Number.POSITIVE_INFINITY;
        }
        Object.assign(desk, { before: async () => {}, tamper: async (_request: any, reply: any) => reply });
        expect(await drain((await open(own)).take)).toEqual({ calls: quota, code: 'QUOTA_EXCEEDED' });
      }),
      { seed: 3, numRuns: 6, endOnFailure: true },
    );
  });

  it('fails before the call on a full disk, and loses nothing', async () => {
    const { open, drain } = await setUp({ terms: { quota: 24 } });
    await (await open()).wallet.refill(1);
    const { take } = await open();
    disk.full = true;
    expect(await drain(take)).toEqual({ calls: 0, code: 'WALLET_UNAVAILABLE' });
    await expect(take()).rejects.toThrow('the disk is full');
    disk.full = false;
    expect(await drain(take)).toEqual({ calls: 24, code: 'QUOTA_EXCEEDED' });
  });
});

describe("a wallet's folder", () => {
  it('is private, and shows no token or scope without its key', async () => {
    const { desk, data, open, files } = await setUp({
      settings: { scopes: { billing: {} } },
      terms: { scopes: ['billing'] },
    });
    const { take, wallet } = await open();
    await take();
    expect(await listWallets(data)).toEqual([desk.gatewayKey]);
    for (const file of files()) expect(statSync(file).mode & 0o077).toBe(0);
    const stored = Buffer.concat(files().flatMap((file) => (statSync(file).isFile() ? [readFileSync(file)] : [])));
    expect([stored.includes(Buffer.from((await take())!).subarray(2, 34)), stored.includes('billing')]).toEqual([
      false,
      false,
    ]);

    await wallet.close();
    const key = readFileSync(join(data, 'data.key'));
    writeFileSync(join(data, 'data.key'), Buffer.alloc(32).toString('base64'));
    await expect(open()).rejects.toThrow('another key');
    writeFileSync(join(data, 'data.key'), key);
    await desk.spend(await (await open({ account: undefined })).take());
  });

  it('is emptied if it is a copy, and goes on working if it was moved', async () => {
    const { desk, data, open, counts, warnings } = await setUp({ terms: { quota: 20 } });
    await (await open()).wallet.refill();
    const [copy, moved, elsewhere] = [scratchDir(), join(scratchDir(), 'moved'), scratchDir()];
    cpSync(data, copy, { recursive: true });
    expect(await counts(copy)).toEqual([]);
    await refused((await open({ data: copy, account: undefined })).take(), 'TOKEN_MISSING');
    expect(warnings).toEqual([expect.stringContaining('is a copy')]);

    renameSync(data, moved);
    await desk.spend(await (await open({ data: moved, account: undefined })).take());
    cpSync(moved, elsewhere, { recursive: true });
    rmSync(moved, { recursive: true });
    await desk.spend(await (await open({ data: elsewhere, account: undefined })).take());
    expect(await counts(elsewhere)).toEqual([18, 20]);
  });

  it('shows one spent token at most if it is a copy that passes for a move', async () => {
    const { desk, data, open, drain } = await setUp({ terms: { quota: 24 } });
    const original = await open();
    await original.wallet.refill(1);
    const copy = scratchDir();
    cpSync(data, copy, { recursive: true });
    for (let call = 0; call < 8; call++) await desk.spend(await original.take());
    rmSync(data, { recursive: true });

    const { wallet, take } = await open({ data: copy });
    const token = (await take())!;
    await refused(desk.spend(token), 'TOKEN_SPENT');
    await wallet.reportSpent(token);
    expect(await drain(take)).toEqual({ calls: 16, code: 'TOKEN_SPENT' });
  });
});

describe('the wallet', () => {
  it.each([1, 5, 100])('can use all of a quota of %i, summed over the voucher period', async (quota) => {
    const { desk, open, drain } = await setUp({ settings: { voucherPeriod: '2h' }, terms: { quota } });
    const { take } = await open();
    await desk.spend(await take());
    vi.useFakeTimers({ toFake: ['Date'], now: desk.ring.periods[1].start + OVERLAP_MS + 1 });
    await desk.rotate();
    expect(await drain(take)).toEqual({ calls: 2 * quota - 1, code: 'QUOTA_EXCEEDED' });
    await expect(take()).rejects.toThrow(/No tokens left for scope all until 20\d\d-.* UTC/);
  });

  it('hands each token out once to two wallets on one folder, from empty up to the last of the quota', async () => {
    const { desk, open } = await setUp({ terms: { quota: 300 } });
    const wallets = [await open(), await open({ oneShot: false })];
    await Promise.all(Array.from({ length: 300 }, async (_, index) => desk.spend(await wallets[index % 2]!.take())));
    await refused(wallets[1]!.take(), 'QUOTA_EXCEEDED');
  });

  it('makes change by itself, so that the next period starts with tokens at hand', async () => {
    const { timing, runTo } = virtualTime(Date.now());
    const { desk, open } = await setUp();
    await (await open()).take();
    const { take } = await open({ oneShot: false, timing });
    await runTo(desk.ring.periods[1].start);
    const requests = desk.calls.length;
    for (let call = 0; call < 24; call++) await desk.spend(await take());
    expect(desk.calls).toHaveLength(requests);
  });

  it('makes change on a lane that sleeps only in an epoch that a call has begun', async () => {
    const { timing, runTo } = virtualTime(Math.floor(Date.now() / HOUR) * HOUR + 60_000);
    const { desk, open } = await setUp();
    await (await open()).wallet.refill();
    let leftMs: number | undefined;
    Object.assign(desk.link, {
      profile: 'interactive',
      status: async () => ({ epochEndsAt: leftMs && Date.now() + leftMs }),
    });
    const { take } = await open({ oneShot: false, timing });
    const requests = desk.calls.length;
    for (let call = 0; call < 20; call++) await take();
    // Asleep, then awake for something else, then too near the end of a call's epoch.
    for (leftMs of [undefined, 60_000]) await runTo(Date.now() + 60_000);
    leftMs = 1;
    await take();
    await runTo(Date.now() + 60_000);
    expect(desk.calls).toHaveLength(requests);
    leftMs = 60_000;
    await take();
    await runTo(Date.now() + 60_000);
    expect(desk.calls.length).toBeGreaterThan(requests);
  });

  it('draws again when the keys are retired under a draw', async () => {
    const { desk, open } = await setUp();
    desk.tamper = async (_request, reply) => {
      if (desk.calls.length === 1) await desk.retire();
      return reply;
    };
    await desk.spend(await (await open()).take());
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

  it('draws under no key that the signed directory does not list', async () => {
    const { desk, open } = await setUp();
    const marked = Buffer.from(new TokenKey((await generateTokenKey()).publicKey).id).toString('base64url');
    desk.tamper = async (_request, reply) => {
      if (desk.calls.length > 1) throw new TacetError('STOP', 'It has asked again, and has drawn nothing.');
      return { ...reply, body: Buffer.from(String(reply.body).replace(/"id":"[^"]+"/g, `"id":"${marked}"`)) };
    };
    await refused((await open()).wallet.refill(), 'STOP');
    expect(desk.calls.map(({ method }) => method)).toEqual(['GET', 'GET']);
  });

  it('refuses a bad signature', async () => {
    const { desk, open, counts } = await setUp();
    desk.tamper = async ({ method }, reply) =>
      method === 'GET' ? reply : { ...reply, body: reply.body.fill(1, 50, 60) };
    await refused((await open()).take(), 'TOKEN_RESPONSE_INVALID');
    expect(await counts()).toEqual([0]);
  });

  it('spends the widest scope that fits, and says so when none does', async () => {
    const scopes = { one: { agents: ['a'] }, two: { agents: ['a', 'b'] } };
    const { desk, open, counts } = await setUp({ settings: { scopes }, terms: { scopes: ['one', 'two'], quota: 1 } });
    const { take } = await open();
    await desk.spend(await take('a'), 'b');
    await refused(take('b'), 'QUOTA_EXCEEDED');
    await refused(take('c'), 'TOKEN_SCOPE');
    await desk.spend(await take('c', 'GetAgentCard'), 'c', 'GetAgentCard');
    expect(await counts()).toEqual([0, 0]);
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
    desk.tamper = () => Promise.reject(new TacetError('OUTCOME_UNKNOWN', `Retired. ${MAY_HAVE_RUN}`));
    const message = 'Retired. No token was drawn, and no call made.';
    await expect((await open()).take()).rejects.toMatchObject({ code: 'ISSUER_UNREACHABLE', message });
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

describe('the plan', () => {
  it('draws few vouchers, worth no more than it may and no less than it must', () => {
    fc.assert(
      fc.property(fc.nat(2 ** 18), fc.nat(100), (most, percent) => {
        const least = Math.floor((most * percent) / 100);
        const values = vouchersFor(most, least);
        const worth = values.reduce((sum, value) => sum + value, 0);
        expect(worth).toBeLessThanOrEqual(most);
        expect(worth).toBeGreaterThanOrEqual(Math.max(least, (most * 15) / 16));
        expect(vouchersFor(most, 0).length).toBeLessThanOrEqual(11 + 2 * 15);
      }),
      { seed: 1 },
    );
  });

  it('leaves room in the default quota for over a hundred wallets', () => {
    const offer = { id: '', scope: 'all', allowance: 4_000_000, remaining: 4_000_000 };
    for (let wallet = 0; wallet < 130; wallet++) offer.remaining -= shareOf(offer, undefined);
    expect(shareOf(offer, undefined)).toBe(4096);
  });

  it("holds calls after a retirement until the same time, wherever in the window a client's draw falls", () => {
    const times = [0, 0.999].map((luck) => {
      const schedule = new DrawSchedule(() => luck);
      for (const generation of [1, 2]) schedule.learn([{ start: 0, end: 1e9, generation }], 1000, 10);
      return [Math.ceil(schedule.nextAt), schedule.callsWaitUntil];
    });
    expect(times).toEqual([
      [1000, 1960],
      [1640, 1960],
    ]);
  });

  it('changes a rarer value in a longer window, and does not move a change closer with each call', () => {
    const schedule = new ChangeSchedule<string>(() => 0.5);
    const hold = (tokens: number, now: number) =>
      schedule.update('shelf', { counts: [tokens, 1, 1, 1, 0], reserve: 24, deadline: 1e12 }, now, 1);
    hold(23, 0);
    hold(22, 10);
    expect(schedule.nextAt).toBe(32);
    expect([32, 512, 8192].map((now) => schedule.due(now).map(({ value }) => value))).toEqual([[16], [256], [4096]]);
  });
});
