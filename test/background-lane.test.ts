import { chmodSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { backgroundLanes } from '@tacet/client/background';
import { readBalance } from '@tacet/client/tokens';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { socketFolder } from '../client/src/background/socket.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { scratchDir } from './support/scratch.ts';
import { startStack } from './support/stack.ts';

const stack = await startStack({ gateway: { tokens: 'required', tick: 20 } });
afterAll(() => stack.close());
const account = await stack.addAccount('caller');
const eventually = <T>(check: () => T | Promise<T>) => vi.waitFor(check, { timeout: 40_000, interval: 50 });
const reached = (text: string) => eventually(() => expect(JSON.stringify(stack.agent.received)).toContain(text));

/** A user whose commands share lanes. */
function user(more = {}) {
  const env = { XDG_RUNTIME_DIR: scratchDir(), TACET_DATA: scratchDir(), TACET_ACCOUNT: account, ...more };
  const lanes = async () => (await backgroundLanes(undefined, env)).map(({ status }) => status);
  return { env, lanes, send: (...args: string[]) => startTacet(['send', stack.address, ...args], env) };
}

test('commands under cover return at once and share one lane, which outlives Ctrl-C, shows in status and can be stopped', async () => {
  const { env, lanes, send } = user({ TACET_PROFILE: 'cover' });
  const [interrupted, other] = [send('delay 50001'), send('reply together')];
  // `exited` waits for the command's pipes to close, which a lane that held them would put off for a minute.
  expect(await other.exited).toMatchObject({ code: 0, stdout: expect.stringContaining('together') });
  await reached('delay 50001');
  const interruptedAt = Date.now();
  await interrupted.stop('SIGINT');
  await eventually(async () => expect(await lanes()).toMatchObject([{ openCalls: 0 }]));
  expect(Date.now() - interruptedAt).toBeLessThan(15_000);

  const status = JSON.parse((await runTacet(['status', '--json'], env)).stdout);
  expect(status.lanes).toMatchObject([{ profile: 'cover', commands: 0, gatewayKey: stack.link.gatewayKey }]);
  expect(status.lanes[0].epochEndsAt).toBeGreaterThan(Date.now());
  expect(statSync(socketFolder(env)!).mode & 0o777).toBe(0o700);
  if (process.platform === 'linux') {
    const shown = ['cmdline', 'environ'].map((name) => readFileSync(`/proc/${status.lanes[0].pid}/${name}`));
    expect(shown.join()).not.toContain(account);
  }

  expect(await runTacet(['lane', 'stop', '--now'], env)).toMatchObject({ code: 0 });
  await eventually(async () => expect(await lanes()).toEqual([]));
});

test('a command whose lane dies says that the call may have run, and the next starts another', async () => {
  const { lanes, send } = user();
  const cut = send('delay 30002');
  await reached('delay 30002');
  const [first] = await lanes();
  process.kill(first!.pid, 'SIGKILL');
  expect(await cut.exited).toMatchObject({ code: 5, stderr: expect.stringMatching(/lane ended.*OUTCOME_UNKNOWN/) });
  expect(await send('reply again').exited).toMatchObject({ code: 0, stdout: expect.stringContaining('again') });
  expect(await lanes()).toHaveLength(1);
});

test('a lane is shared whatever --bulk says, but not with another account or proxy setting', async () => {
  const { env, lanes } = user();
  const others = [{}, { TACET_BULK: 'lane' }, { TACET_ACCOUNT: await stack.addAccount('other') }, { no_proxy: '*' }];
  for (const other of others) expect((await runTacet(['card', stack.address], { ...env, ...other })).code).toBe(0);
  expect(await lanes()).toHaveLength(3);
});

test('a lane whose draw is due stays on, draws for the next period, and ends', async () => {
  const { env, lanes, send } = user({
    TACET_EPOCH: '150ms',
    TACET_ACCOUNT: await stack.addAccount('small', { quota: 8 }),
  });
  const periods = async () => (await readBalance(env.TACET_DATA, stack.link.gatewayKey)).length;
  expect((await send('reply first').exited).code).toBe(0);
  await eventually(async () => expect(await lanes()).toEqual([]));
  expect(await periods()).toBe(2);
  expect(readdirSync(socketFolder(env)!)).toEqual(['salt']);
});

test('under cover a lane ends by itself, and not before its epoch does', async () => {
  const { env, lanes } = user({ TACET_PROFILE: 'cover', TACET_EPOCH: '3s' });
  const free = await startStack();
  onTestFinished(() => free.close());
  const send = startTacet(['send', free.address, 'reply soon'], env);
  const first = await eventually(async () => (await lanes())[0]?.epochEndsAt ?? Promise.reject());
  expect((await send.exited).code).toBe(0);
  await eventually(async () => expect(await lanes()).toEqual([]));
  expect(Date.now()).toBeGreaterThan(first - 100);
});

test('a lane is silent until a draw 10 to 60 epochs away, and ends if its data folder is deleted', async () => {
  const { env, lanes, send } = user({ TACET_EPOCH: '2s' });
  const startedAt = Date.now();
  await send('reply brief').exited;
  await eventually(async () =>
    expect((await lanes())[0]).toMatchObject({ drawAt: expect.any(Number), epochEndsAt: undefined }),
  );
  const [{ drawAt, epochEndsAt }] = await lanes();
  expect([epochEndsAt, drawAt >= startedAt + 20_000, drawAt <= Date.now() + 120_000]).toEqual([undefined, true, true]);
  rmSync(env.TACET_DATA, { recursive: true });
  await eventually(async () => expect(await lanes()).toEqual([]));
  expect(Date.now()).toBeLessThan(drawAt);
});

test('sockets go in no folder that has too long a path, is a link, or is open to others', () => {
  const fallback = scratchDir();
  vi.stubEnv('TMPDIR', fallback);
  onTestFinished(() => void vi.unstubAllEnvs());
  const name = `tacet-${process.geteuid!()}`;
  const [long, linked, open, shared] = [join(scratchDir(), 'x'.repeat(100)), scratchDir(), scratchDir(), scratchDir()];
  mkdirSync(long);
  symlinkSync(scratchDir(), join(linked, name));
  mkdirSync(join(open, name));
  chmodSync(join(open, name), 0o755);
  chmodSync(shared, 0o777);
  for (const parent of [long, linked, open, shared]) {
    expect(socketFolder({ XDG_RUNTIME_DIR: parent })).toBe(join(fallback, name));
  }
});
