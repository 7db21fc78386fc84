import { copyFileSync, writeFileSync } from 'node:fs';
import { get } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { openLink, openLocalLink } from '@tacet/client/link';
import { retireKeys } from '@tacet/gateway/keys';
import { openState } from '@tacet/gateway/state';
import { silentLogger } from '@tacet/runtime/log';
import { GATEWAY_PATH, MediaType } from '@tacet/shared/http';
import { expect, it, type TestContext, vi } from 'vitest';
import { send, sends, textOf } from './support/calls.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { startMock } from './support/outer.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, INTERACTIVE, shaped, startStack } from './support/stack.ts';

// Several of these start processes, all at once.
vi.setConfig({ testTimeout: 180_000 });

/** With this key period a lease is 2 s, and replacement keys wait 4 s. */
const keyPeriod = '16s';
const soon = <T>(check: () => T | Promise<T>) => vi.waitFor(check, { timeout: 40_000 });

async function stackFor({ onTestFinished }: TestContext, options: Parameters<typeof startStack>[0] = {}) {
  const stack = await startStack({ ...options, gateway: { keyPeriod, ...options.gateway } });
  onTestFinished(() => stack.close());
  const retire = async () => {
    const state = await openState({ data: stack.data }, silentLogger);
    await retireKeys(state).finally(() => state.close());
  };
  return Object.assign(stack, { retire });
}

async function linkFor({ onTestFinished }: TestContext, options: Parameters<typeof openLink>[0]) {
  const warnings: string[] = [];
  const link = await openLocalLink({ ...options, onWarning: (message) => warnings.push(message) });
  onTestFinished(() => link.destroy());
  return Object.assign(link, { warnings });
}

it.concurrent.for(['cover', 'interactive'] as const)(
  'under %s, open and new calls wait through a retirement and run once',
  async (profile, test) => {
    const stack = await stackFor(test, { relay: { cacheFloor: '2s' } });
    const link = await linkFor(test, { ...stack.link, ...shaped(profile) });
    const { generation } = link.directory.periods[0]!;
    const open = textOf(link.call(send('delay 2500')));
    await soon(() => expect(sends(stack.agent, 'delay 2500')).toBe(1));
    const before = await link.status();
    await stack.retire();
    await soon(() => expect(link.warnings).toContainEqual(expect.stringMatching(/retired its keys/)));
    expect(await textOf(link.call(send('reply waited')))).toContain('waited');
    expect(link.directory.periods[0]!.generation).toBeGreaterThan(generation);
    expect(await open).toContain('TASK_STATE_COMPLETED');
    expect([sends(stack.agent, 'delay 2500'), sends(stack.agent, 'reply waited')]).toEqual([1, 1]);
    // Seconds of cells at a tick of 40 ms, where the two calls need a handful.
    if (profile === 'cover') expect((await link.status()).cellsSent - before.cellsSent).toBeGreaterThan(25);
  },
);

it.concurrent('a command that is started just after a retirement waits, draws again and succeeds', async (test) => {
  const stack = await stackFor(test, { gateway: { tokens: 'required' }, relay: { cacheFloor: '4s' } });
  const env = { TACET_ACCOUNT: await stack.addAccount('alice') };
  const data = scratchDir();
  const call = (words: string) =>
    runTacet(['send', stack.address, words, '--data', data, '--profile', 'interactive'], env);
  expect(await call('reply before')).toMatchObject({ code: 0 });
  await stack.retire();
  expect(await call('reply after')).toMatchObject({ code: 0, stdout: expect.stringContaining('after') });
});

it.concurrent('two gateways with one identity cannot give a relay’s clients different keys', async (test) => {
  const older = await stackFor(test);
  const data = scratchDir();
  copyFileSync(join(older.data, 'identity.pem'), join(data, 'identity.pem'));
  await sleep(1000);
  const newer = await stackFor(test, { gateway: { data } });
  let behind = older;
  const front = await startMock(async (request, response) => {
    const body = request.method === 'POST' ? Buffer.concat(await request.toArray()) : undefined;
    const headers = { 'content-type': MediaType.request };
    const reply = await fetch(behind.gateway.url, { method: request.method, headers, body }).catch(() => undefined);
    if (!reply) return void response.destroy();
    response.writeHead(reply.status, { 'content-type': reply.headers.get('content-type')! });
    response.end(Buffer.from(await reply.arrayBuffer()));
  });
  test.onTestFinished(front.close);
  const config = join(scratchDir(), 'relay.json');
  writeFileSync(config, JSON.stringify({ gateway: front.url, trunk: false, cacheFloor: 0, workers: 2 }));
  const relay = startTacet(['relay', '--config', config]);
  test.onTestFinished(async () => void (await relay.stop('SIGTERM')));
  const [, origin] = await relay.waitFor(/"url":"(.+?)"/);
  const options = { ...older.link, relays: [`${origin}/ohttp`], ...INTERACTIVE, runs: false } as const;

  const running = await linkFor(test, options);
  expect(await textOf(running.call(send('reply first')))).toContain('first');
  behind = newer;
  // The first client's lease may last 2 s more, and one that starts now has no memory to warn it.
  const switchedAt = Date.now();
  const started = await linkFor(test, options);
  expect(await textOf(started.call(send('reply second')))).toContain('second');
  expect(Date.now() - switchedAt).toBeGreaterThan(2000);
  expect(await textOf(running.call(send('reply third')))).toContain('third');
  expect([sends(older.agent, 'reply third'), sends(newer.agent, 'reply third')]).toEqual([0, 1]);

  behind = older;
  for (let connection = 0; connection < 6; connection++) {
    const signed = await new Promise<string>((done) =>
      get(options.relays[0], { agent: false }, (reply) => done(text(reply))),
    );
    expect(JSON.parse(JSON.parse(signed).directory).periods[0].generation).toBe(
      started.directory.periods[0]!.generation,
    );
  }
  await relay.waitFor(/keys that it had retired/);
});

it.concurrent('gateway, relay and client recover from a gateway clock that was two days ahead', async (test) => {
  const stack = await stackFor(test);
  const [port, data] = [await freePort(), scratchDir()];
  const args = [
    '--data',
    data,
    '--port',
    `${port}`,
    '--relay-url',
    stack.relayUrl,
    '--agent',
    `demo=${stack.agent.url}`,
  ];
  const start = async (shiftMs: number) => {
    const NODE_OPTIONS = `--require ${join(import.meta.dirname, 'support/shift-clock.cjs')}`;
    const flags = [...args, '--tokens', 'off', '--key-period', keyPeriod];
    const gateway = startTacet(['gateway', ...flags], { NODE_OPTIONS, CLOCK_SHIFT_MS: `${shiftMs}` });
    test.onTestFinished(async () => void (await gateway.stop()));
    const [, gatewayKey = ''] = await gateway.waitFor(/#gateway=([\w-]+)/);
    await soon(() => fetch(`http://127.0.0.1:${port}`));
    return { ...gateway, gatewayKey };
  };
  const ahead = await start(48 * 3_600_000);
  stack.relay.reload({ gateway: `http://127.0.0.1:${port}${GATEWAY_PATH}`, cacheFloor: 0 });
  const options = {
    relays: [stack.relayUrl],
    gatewayKey: ahead.gatewayKey,
    ...INTERACTIVE,
    data: scratchDir(),
  } as const;
  await expect(openLink(options)).rejects.toMatchObject({
    code: 'STALE_DIRECTORY',
    message: expect.stringContaining("The gateway's clock is ahead"),
  });
  await ahead.stop('SIGTERM');
  await (await start(0)).waitFor(/The clock has shown/);
  expect(await textOf((await linkFor(test, options)).call(send('reply again')))).toContain('again');
});
