import { EventEmitter } from 'node:events';
import { createServer } from 'node:net';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { scratchDir } from '../../test/support/scratch.ts';
import { openBackgroundLink } from '../src/background/index.ts';
import { LaneKeeper } from '../src/background/keeper.ts';
import { countLanes, socketFolder } from '../src/background/socket.ts';

// The command and the keeper are real, and so is the socket between them. The process, the link and the wallet are not.
let seen: { links: any[]; started: number; ended: number; draws: number; drawFails: boolean; due: boolean };

vi.mock('node:child_process', () => ({
  spawn(_: string, args: string[]) {
    const [path, own] = [args.at(-1)!, seen];
    const child = Object.assign(new EventEmitter(), { unref() {} });
    const keeper = new LaneKeeper({
      reachable: () => true,
      lanes: () => countLanes(dirname(path)),
      end: () => void own.ended++,
    });
    const server = createServer((socket) => keeper.serve(socket)).listen(path, () => child.emit('message', ''));
    own.started++;
    onTestFinished(() => keeper.stop(true).then(() => void server.close()));
    return child;
  },
}));
vi.mock('../src/link/index.ts', () => ({
  async openLink({ onWarning }: any) {
    let resolve: () => void;
    const closed = new Promise<void>((done) => (resolve = done));
    const close = async () => resolve();
    const link = {
      profile: 'cover',
      directory: { tokens: 'required' },
      closed,
      close,
      destroy: close,
      onWarning,
      onDirectory: () => () => {},
      wake: async () => {},
      status: async () => ({ epochEndsAt: 0 }),
      async call({ onProgress }: any) {
        onProgress({ done: 1, total: 2 });
        return { status: 200, headers: [], body: (async function* () {})() };
      },
    };
    seen.links.push(link);
    await sleep(5);
    onWarning('as it opened');
    return link;
  },
}));
vi.mock('../src/tokens/index.ts', () => ({
  listWallets: async () => ['key'],
  openWallet: async () => ({
    drawIsDue: async () => seen.due,
    async drawAhead() {
      seen.draws++;
      if (seen.drawFails) throw new Error('refused');
    },
    close: async () => {},
  }),
}));

beforeEach(() => {
  seen = { links: [], started: 0, ended: 0, draws: 0, drawFails: false, due: true };
  vi.stubEnv('XDG_RUNTIME_DIR', scratchDir());
});
afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

const eventually = (check: () => unknown) => vi.waitFor(check, { timeout: 30_000, interval: 10 });

async function command({ data = scratchDir(), epochMs = 1000 } = {}) {
  const warnings: string[] = [];
  const options = { relays: [], gatewayKey: 'key', profile: 'interactive', data, epochMs } as const;
  const link = await openBackgroundLink(
    { ...options, onWarning: (text) => warnings.push(text) },
    { account: 'secret' },
  );
  onTestFinished(() => link.close());
  return { link, warnings };
}

test.each([
  ["as a container's first process", () => vi.spyOn(process, 'pid', 'get').mockReturnValue(1)],
  ['with no folder for sockets', () => vi.spyOn(process, 'geteuid').mockReturnValue(undefined as never)],
])('%s, a command keeps the lane itself and says so', async (_, arrange) => {
  arrange();
  const { link, warnings } = await command();
  expect(link).toBe(seen.links[0]);
  expect([seen.started, warnings[0]]).toEqual([0, expect.stringContaining('stays until its epoch ends')]);
});

test('warnings reach every command, or the next if there is none, and progress reaches its own call', async () => {
  const data = scratchDir();
  const both = [await command({ data }), await command({ data })];
  seen.links[0].onWarning('later');
  for (const { warnings } of both) await eventually(() => expect(warnings).toEqual(['as it opened', 'later']));
  const onProgress = vi.fn();
  await both[1]!.link.call({ agent: 'a', operation: 'SendMessage', method: 'POST', path: '/', onProgress });
  expect(onProgress.mock.calls).toEqual([[{ done: 1, total: 2 }]]);
  for (const { link } of both) await link.close();
  await seen.links[0].closed;
  seen.links[0].onWarning('unheard');
  expect((await command({ data })).warnings).toContain('unheard');
});

test.each([
  [1, false],
  [3, true],
])('a lane whose draw is always due ends after %i (failing: %s)', async (draws, drawFails) => {
  Object.assign(seen, { drawFails, due: false });
  const { link } = await command({ epochMs: 10 });
  seen.due = true;
  await link.close();
  await eventually(() => expect(seen.ended).toBeGreaterThan(0));
  expect(seen.draws).toBe(draws);
});

test('lanes that wait for their draws do not pile up', async () => {
  for (let other = 0; other < 16; other++) {
    const server = createServer((socket) => socket.destroy()).listen(join(socketFolder()!, `${other}`));
    onTestFinished(() => void server.close());
  }
  await (await command({ epochMs: 60_000 })).link.close();
  await eventually(() => expect(seen.ended).toBeGreaterThan(0));
  expect(seen.draws).toBe(0);
});
