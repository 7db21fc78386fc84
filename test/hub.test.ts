import { INBOX, openSession } from '@tacet/client';
import { backgroundLanes } from '@tacet/client/background';
import { startGateway } from '@tacet/gateway';
import { checkHub, hubSchema, startHub } from '@tacet/gateway/hub';
import { formatAddress, parseAddress } from '@tacet/shared/directory';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { collect, eventually, say } from './support/a2a.ts';
import { runTacet } from './support/cli.ts';
import { startHubStack } from './support/hub.ts';
import { scratchDir } from './support/scratch.ts';

let stack: Awaited<ReturnType<typeof startHubStack>>;
beforeAll(async () => {
  stack = await startHubStack([{}, { minProfile: 'cover' }, { tokens: 'required' }, { cellDown: 4096 }]);
});
const sessions = [];
afterAll(() => Promise.all(sessions.map((session) => session.destroy())).then(() => stack.close()));

async function open(targets, options = {}) {
  const session = await openSession(targets, { via: stack.via, data: scratchDir(), onWarning: () => {}, ...options });
  sessions.push(session);
  return session;
}
const texts = (answer) => JSON.stringify(answer);

test.concurrent('calls and streams to several gateways share one lane to the hub', async () => {
  const [a, b] = stack.gateways;
  const session = await open([a.address, b.address]);
  const [first, second] = await Promise.all([session.clientFor(a.address), session.clientFor(b.address)]);
  const long = crypto.getRandomValues(Buffer.alloc(3000)).toString('base64');
  expect(texts(await first.sendMessage(say(long)))).toContain(long);
  expect(texts(await collect(second.sendMessageStream(say('streamed'))))).toContain('streamed');
  const [one, two] = await session.status();
  expect(one.relay).toBe(stack.hubOptions.relayUrl);
  expect(two).toMatchObject({ relay: one.relay, startedAt: one.startedAt, cellsLost: 0 });
});

test.concurrent('a gateway that a session learns of later is called on the lane that it has, with its own account alone', async () => {
  const [a, , paid] = stack.gateways;
  const account = await paid.addAccount('alice');
  const session = await open([], { account });
  expect(texts(await (await session.clientFor(a.address)).sendMessage(say('late')))).toContain('late');
  await expect(session.clientFor(paid.address)).rejects.toMatchObject({ code: 'TOKEN_MISSING' });

  const other = await open([]);
  const client = await other.clientFor({ address: paid.address, account });
  expect(texts(await client.sendMessage(say('paid for')))).toContain('paid for');
});

test.concurrent('push arrives through the hub', async () => {
  const { address } = stack.gateways[0];
  const session = await open([address]);
  const client = await session.clientFor(address);
  await client.sendMessage(say('pushed', {}, { returnImmediately: true, taskPushNotificationConfig: { url: INBOX } }));
  const { value } = await session.notifications().next();
  expect(value.event).toBeDefined();
});

test.concurrent('an interactive lane to a hub sleeps, wakes for a call, and is refused by a gateway that requires cover', async () => {
  const [a, b] = stack.gateways;
  const session = await open([a.address], { profile: 'interactive', epochMs: 200 });
  const client = await session.clientFor(a.address);
  await eventually(async () => expect((await session.status())[0].asleep).toBe(true));
  expect(texts(await client.sendMessage(say('woken')))).toContain('woken');
  await expect(session.clientFor(b.address)).rejects.toMatchObject({ code: 'PROFILE_REFUSED' });
});

test.concurrent('the hub refuses a gateway that is not configured or does not fit, and the lane goes on', async () => {
  const [a, , , large] = stack.gateways;
  const stranger = formatAddress({ relay: a.url, gatewayKey: 'A'.repeat(43), agent: 'demo' });
  const session = await open([stranger]);
  await expect(session.clientFor(stranger)).rejects.toMatchObject({ code: 'NOT_AT_HUB' });
  await expect(session.clientFor(large.address)).rejects.toThrow(/do not fit .* --cell-down/);
  await session.clientFor(a.address);
});

test('runs, tunnels and addresses of the wrong kind are refused before any call', async () => {
  const { address, url, gatewayKey } = stack.gateways[0];
  const refusal = (targets, options) => open(targets, options).catch((error) => `${error.code} ${error.message}`);
  expect(await refusal([address], { bulk: 'runs' })).toMatch(/^CONFIG_ERROR .*do not cross a hub/);
  expect(await refusal([address], { tunnel: true, profile: 'interactive' })).toMatch(/do not cross a hub/);
  expect(await refusal([address], { via: address })).toMatch(/^BAD_ADDRESS .*an agent's/);
  expect(await refusal([address], { via: `${url}#gateway=${gatewayKey}` })).toMatch(/^BAD_ADDRESS .*a gateway's/);
  expect(await refusal([`${stack.via}&agent=demo`], { via: undefined })).toMatch(/^BAD_ADDRESS .*a hub's/);
  const mixed = [address, { address: stack.gateways[1].address, rate: 2 }];
  expect(await refusal(mixed, {})).toMatch(/must agree on "rate"/);
});

test('a reload adds and removes gateways, and a faulty one changes nothing', async () => {
  const [a, b] = stack.gateways;
  onTestFinished(() => stack.reload({}));
  await stack.reload({ gateways: [b.entry] });
  await expect(stack.reload({ gateways: [b.entry], tick: 77 })).rejects.toThrow('The change to tick needs a restart');
  await expect(stack.reload({ gateways: [a.entry, a.url] })).rejects.toThrow(/gateways\.1 has no gateway key/);
  const session = await open([]);
  await expect(session.clientFor(a.address)).rejects.toMatchObject({ code: 'NOT_AT_HUB' });
  await stack.reload({ gateways: [a.entry, b.entry] });
  await eventually(() => session.clientFor(a.address));
});

test('check fails for a gateway that is too slow for the hold, too large for the cell, or under another key', async () => {
  const [a, b, , large] = stack.gateways;
  const check = async (changes) => (await checkHub(hubSchema.parse({ ...stack.hubOptions, ...changes })))[0];
  expect(await check({ gateways: [a.entry], hold: 2000 })).toMatchObject({ result: 'ok' });
  const failure = async (changes) => {
    const { result, detail } = await check(changes);
    return `${result} ${detail}`;
  };
  expect(await failure({ gateways: [a.entry], hold: 30 })).toMatch(/^failed .*--hold of at least/);
  expect(await failure({ gateways: [large.entry] })).toMatch(/^failed .*do not fit/);
  expect(await failure({ gateways: [`${a.url}#gateway=${b.gatewayKey}`] })).toMatch(/^failed .*signature/);
});

test("commands print the hub's address, and call two gateways through one background lane", async () => {
  const [a, b] = stack.gateways;
  const env = { XDG_RUNTIME_DIR: scratchDir(), TACET_DATA: scratchDir() };
  const [printed, ...sent] = await Promise.all([
    runTacet(['address', '--data', stack.hubOptions.data]),
    ...[a, b].map(({ address }) => runTacet(['send', address, 'hello', '--via', stack.via], env)),
  ]);
  expect(printed.stdout).toBe(`${stack.via}\n`);
  for (const each of sent) expect(each).toMatchObject({ code: 0, stdout: expect.stringContaining('hello') });
  expect(await backgroundLanes(undefined, env)).toHaveLength(1);
});

test('a hub and a gateway never share a store', async () => {
  const data = scratchDir();
  const hub = await startHub({ ...stack.hubOptions, data, gateways: [stack.gateways[0].entry] });
  await hub.close();
  expect(parseAddress(hub.address).agent).toBe('');
  await expect(startGateway({ ...stack.gateways[0].options, data })).rejects.toThrow(/This store is a hub's/);
});
