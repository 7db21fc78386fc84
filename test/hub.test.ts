import { generateKeyPairSync } from 'node:crypto';
import { ListTasksRequest, TaskPushNotificationConfig, TaskState } from '@a2a-js/sdk';
import { recordIn } from '@tacet/ca2a/extension';
import { INBOX, openSession, startSidecar } from '@tacet/client';
import { backgroundLanes } from '@tacet/client/background';
import { startGateway } from '@tacet/gateway';
import { checkHub, hubSchema, startHub } from '@tacet/gateway/hub';
import { formatAddress, parseAddress } from '@tacet/shared/directory';
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from 'vitest';
import { alice, chain, root, saved } from '../ca2a/test/support/parties.ts';
import { collect, eventually, rpc, say, saying, stockClient } from './support/a2a.ts';
import { runTacet } from './support/cli.ts';
import { startHubStack } from './support/hub.ts';
import { scratchDir } from './support/scratch.ts';

let stack: Awaited<ReturnType<typeof startHubStack>>;
beforeAll(async () => {
  const ca2a = { trustedRoots: [root.publicKey], allow: ['read'] };
  const withGuarded = (url) => ({ agents: { demo: url, guarded: { url, ca2a } } });
  stack = await startHubStack([withGuarded, { minProfile: 'cover' }, { tokens: 'required' }, { cellDown: 4096 }], {
    linkRate: 6,
  });
});
const sessions = [];
const destroyAll = () => Promise.all(sessions.splice(0).map((session) => session.destroy()));
// A lane that is left running costs more than most tests do.
beforeEach(async ({ task }) => void (task.concurrent || (await destroyAll())));
afterAll(() => destroyAll().then(() => stack.close()));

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

test.concurrent('a later agent of a known gateway keeps its own settings', async () => {
  const { address } = stack.gateways[0];
  const session = await open([address]);
  const cardKeys = [generateKeyPairSync('ed25519').publicKey.export({ format: 'jwk' })];
  const later = { address: address.replace('agent=demo', 'agent=guarded'), cardKeys };
  await expect(session.clientFor(later)).rejects.toThrow(/sign/);
  await session.clientFor(address);
});

test.concurrent("a sidecar that starts with the hub's address alone serves any agent behind it", async (test) => {
  const sidecar = await startSidecar({ via: stack.via, data: scratchDir() });
  test.onTestFinished(() => sidecar.destroy());
  const at = (key: string) => `${sidecar.url}/gateways/${key}/agents/demo`;
  const [a, b] = stack.gateways;
  const client = await stockClient(at(a.gatewayKey), 'rest-1.0');
  expect(texts(await client.sendMessage(say('by REST')))).toContain('by REST');
  expect(texts(await rpc(`${at(b.gatewayKey)}/`, 'SendMessage', saying('by RPC')))).toContain('by RPC');
  expect(texts(await rpc(`${at('A'.repeat(43))}/`, 'SendMessage', saying('lost')))).toContain('NOT_AT_HUB');
  expect(texts(await rpc(`${at('short')}/`, 'SendMessage', saying('lost')))).toContain('BAD_ADDRESS');
  const lanes = await sidecar.status();
  expect(lanes.map(({ gatewayKey }) => gatewayKey)).toEqual([a.gatewayKey, b.gatewayKey]);
  expect(lanes[1].startedAt).toBe(lanes[0].startedAt);
});

test.concurrent('every operation on tasks, webhooks and cards works through the hub', async () => {
  const { address } = stack.gateways[1];
  const session = await open([address]);
  const client = await session.clientFor(address);
  const { id, contextId } = (await client.sendMessage(say('hold', {}, { returnImmediately: true }))) as any;
  const task = { id, tenant: '' };
  const events = client.resubscribeTask(task);
  const [got, listed, agents, card, first, hook] = await Promise.all([
    client.getTask(task),
    client.listTasks(ListTasksRequest.fromJSON({ contextId })),
    session.agents(address),
    client.getAgentCard(),
    events.next(),
    client.createTaskPushNotificationConfig(TaskPushNotificationConfig.fromJSON({ taskId: id, id: 'h', url: INBOX })),
  ]);
  expect([got.id, listed.tasks.map((each) => each.id), agents.map(({ name }) => name)]).toEqual([id, [id], ['demo']]);
  expect([card.name, texts(first.value)]).toEqual([agents[0].card.name, expect.stringContaining(id)]);

  const named = { taskId: id, id: hook.id, tenant: '' };
  const hooks = async () =>
    (await client.listTaskPushNotificationConfig({ ...named, pageSize: 0, pageToken: '' })).configs;
  expect(await Promise.all([client.getTaskPushNotificationConfig(named), hooks()])).toEqual([hook, [hook]]);
  await client.deleteTaskPushNotificationConfig(named);
  const [left, cancelled] = await Promise.all([hooks(), client.cancelTask({ ...task, metadata: undefined })]);
  expect([left, cancelled.status.state]).toEqual([[], TaskState.TASK_STATE_CANCELED]);
  expect((await collect(events)).at(-1).payload.value).toMatchObject({ status: { state: cancelled.status.state } });
});

test.concurrent('vouchers are drawn and changed through the hub, and each call spends one token', async () => {
  const paid = stack.gateways[2];
  const account = await paid.addAccount('bob', { quota: 4 });
  const session = await open([{ address: paid.address, account, quotaShare: 100 }]);
  const client = await session.clientFor(paid.address);
  expect(texts(await client.sendMessage(say('reply vouched')))).toContain('vouched');
  // One voucher for the day's four key periods, less the card and the call.
  expect((await session.status())[0].tokens[0].tokens).toBe(16 - 2);
});

test.concurrent('cA2A through the hub opens a sealed message, returns its record, and refuses a caller without authority', async () => {
  const address = stack.gateways[0].address.replace('agent=demo', 'agent=guarded');
  const delegation = { key: saved(alice.toPem()), chain: saved(chain), capability: 'read', seal: true };
  const [holder, stranger] = await Promise.all([open([{ address, delegation }]), open([address])]);
  const task = await (await holder.clientFor(address)).sendMessage(say('sealed words'));
  expect(texts(task)).toContain('sealed words');
  expect(recordIn(task as any)).toMatchObject({ subject: alice.publicKey, receipt: { capability: 'read' } });
  await expect((await stranger.clientFor(address)).sendMessage(say('unauthorised'))).rejects.toThrow();
  expect(texts(stack.agent.received)).not.toContain('unauthorised');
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
  const lost = a.entry.replace('/.well-known/ohttp-gateway', '/');
  expect(await failure({ gateways: [lost] })).toMatch(/^failed .*404. Check the hub's URL/);
  const tls = a.entry.replace('http:', 'https:');
  expect(await failure({ gateways: [tls] })).toMatch(/^failed .*clientCert/);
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
