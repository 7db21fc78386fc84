import { randomBytes } from 'node:crypto';
import { Readable } from 'node:stream';
import { generateTokenKey } from '@tacet/shared/tokens';
import { z } from 'zod';
import type { CallRequest, Link } from '../../client/src/link/index.ts';
import { createTokenService, makeTokenKeys, tokenSettings, voucherKeys } from '../../gateway/src/front/tokens/index.ts';
import { openEmbeddedStore } from '../../gateway/src/store/index.ts';
import { createLogger } from '../../runtime/src/log.ts';
import { scratchDir } from './scratch.ts';

export const OVERLAP_MS = 60_000;

const pairs: ReturnType<typeof generateTokenKey>[] = [];

/**
 * A real token service on a real store, with a key ring that the test turns and a link that skips the network.
 * A voucher period is one key period unless the settings say otherwise.
 */
export async function openDesk(settings: object = {}, periodMs = 3_600_000) {
  const config = z.strictObject(tokenSettings).parse({ voucherPeriod: `${periodMs}ms`, ...settings });
  const store = await openEmbeddedStore(scratchDir());
  const gatewayKey = randomBytes(32).toString('base64url');
  const listeners = new Set<(directory: any) => void>();
  const onChange = (listener: (directory: any) => void) => {
    listeners.add(listener);
    return () => void listeners.delete(listener);
  };

  // Generating keys is the slow part, so the desks of one test file share them.
  let used = 0;
  const generate = () => (pairs[used++] ??= generateTokenKey());
  const makeKeys = makeTokenKeys(config, generate);
  const vouchers = voucherKeys({ ...config, keyPeriod: periodMs }, generate)!;
  const makeVoucherPeriod = async (start: number, generation: number) => ({
    start,
    end: start + vouchers.keyPeriods * periodMs,
    generation,
    keyPeriods: vouchers.keyPeriods,
    tokenKeys: await vouchers.makeKeys(),
  });
  const ring = { periods: [] as any[], voucherPeriods: [] as any[], overlapMs: OVERLAP_MS, onChange };
  const makePeriod = async (start: number, generation: number, live = ring.periods) => ({
    start,
    end: start + periodMs,
    generation,
    tokenKeys: await makeKeys(live.flatMap((period) => period.tokenKeys)),
  });
  const text = (key: any) => Buffer.from(key.publicKey).toString('base64url');
  const publish = async (periods: any[], voucherPeriods: any[]) => {
    Object.assign(ring, { periods, voucherPeriods });
    link.directory = {
      version: 1,
      minProfile: 'interactive',
      tokens: 'required',
      overlapMs: OVERLAP_MS,
      periods: periods.slice(-2).map((period) => ({
        ...period,
        keyConfig: '',
        cell: { up: 1024, down: 2048, tickMs: 1 },
        tokenKeys: period.tokenKeys.map(text),
      })),
      voucherPeriods: voucherPeriods.slice(-2).map(({ start, end, generation, tokenKeys }) => ({
        start,
        end,
        generation,
        keys: [...new Set(tokenKeys.map((key: any) => key.scope))].map((scope) =>
          tokenKeys.filter((key: any) => key.scope === scope).map(text),
        ),
      })),
    };
    await Promise.all([...listeners].map((listener) => listener(link.directory)));
  };

  const calls: CallRequest[] = [];
  const ask = async (
    request: Pick<CallRequest, 'credential' | 'method' | 'headers' | 'body'> & Partial<CallRequest>,
  ) => {
    const { operation = 'IssueTokens' } = request;
    const { credential = new Uint8Array(), method, path = '/tokens', headers = [], body = new Uint8Array() } = request;
    const opening = { minute: 0, agent: '', operation, credential, length: body.length + 100 };
    await service.admit(opening, randomBytes(20));
    const reply = await (operation === 'IssueTokens' ? service.issue : service.change)({
      opening,
      openedAt: Date.now(),
      method,
      path,
      headers,
      body,
      signal: AbortSignal.any([]),
    });
    return { ...reply, body: Buffer.from(reply.body as Uint8Array) };
  };
  const link = {
    profile: 'interactive',
    status: async () => ({ epochEndsAt: Date.now() + 60_000 }),
    onDirectory: onChange,
    wake: async () => {},
    closed: new Promise(() => {}),
    async call(request: CallRequest) {
      calls.push(request);
      await desk.before(request);
      const reply = await desk.tamper(request, await ask(request));
      return { ...reply, body: Readable.from([reply.body]) };
    },
  } as unknown as { -readonly [K in keyof Link]: Link[K] };

  const first = await makePeriod(Date.now() - periodMs / 2, 0);
  const firstVouchers = await makeVoucherPeriod(first.start, 0);
  await publish(
    [first, await makePeriod(first.end, 0, [first])],
    [firstVouchers, await makeVoucherPeriod(firstVouchers.end, 0)],
  );
  const service = createTokenService({ config, store, ring, gatewayKey, logger: createLogger('error') });

  const desk = {
    config,
    store,
    gatewayKey,
    ring,
    service,
    link,
    calls,
    ask,
    /** The requests that showed an account. */
    named: () => calls.filter(({ operation }) => operation === 'IssueTokens'),
    /** Stands between the wallet's request and the issuer. */
    before: async (_request: CallRequest) => {},
    /** Stands between the issuer's answer and the wallet. */
    tamper: async (_request: CallRequest, reply: Awaited<ReturnType<typeof ask>>) => reply,
    spend: (
      credential: Uint8Array | undefined,
      agent = 'echo',
      operation: any = 'SendMessage',
      callKey = randomBytes(20),
      minute = Math.floor(Date.now() / 60_000),
    ) => service.admit({ minute, agent, operation, credential: credential ?? new Uint8Array(), length: 1 }, callKey),
    /** Publishes one more period. */
    async rotate() {
      const [{ start, end, generation }, last] = [ring.periods.at(-1), ring.voucherPeriods.at(-1)];
      const added = last.start <= start ? [await makeVoucherPeriod(last.end, generation)] : [];
      await publish(
        [...ring.periods.slice(-2), await makePeriod(end, generation)],
        [...ring.voucherPeriods.slice(-2), ...added],
      );
    },
    async retire() {
      const periods: any[] = [];
      for (const { start, generation } of ring.periods.slice(-2)) {
        periods.push(await makePeriod(start, generation + 1, [...ring.periods, ...periods]));
      }
      const voucherPeriods = [];
      for (const { start, generation } of ring.voucherPeriods.slice(-2)) {
        voucherPeriods.push(await makeVoucherPeriod(start, generation + 1));
      }
      await publish(periods, voucherPeriods);
    },
    async close() {
      await service.close();
      await store.close();
    },
  };
  return desk;
}

export type Desk = Awaited<ReturnType<typeof openDesk>>;
