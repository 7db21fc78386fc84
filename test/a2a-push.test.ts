import { type Task, TaskState } from '@a2a-js/sdk';
import { type ClientOptions, connect, INBOX, startSidecar, TacetError } from '@tacet/client';
import { startGateway } from '@tacet/gateway';
import { openState } from '@tacet/gateway/state';
import { startRelay } from '@tacet/relay';
import { silentLogger } from '@tacet/runtime/log';
import { mailboxIdOf } from '@tacet/shared/a2a';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { Ledger } from '../client/src/ledger/index.ts';
import { Agent } from '../gateway/src/back/agents/agent.ts';
import { eventually, post, rpc, say, saying, startWebhook, stockClient } from './support/a2a.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, INTERACTIVE, shaped, startStack } from './support/stack.ts';

const stack = await startStack();
afterAll(() => stack.close());

const STATES = ['SUBMITTED', 'WORKING', 'COMPLETED'].map((state) => `TASK_STATE_${state}`);
const usual = () => ({ ...INTERACTIVE, data: scratchDir(), onWarning() {} }) as const;
const pushingTo = (taskPushNotificationConfig: object) => ({ returnImmediately: true, taskPushNotificationConfig });

async function sidecar(options: ClientOptions = {}, address = stack.address) {
  const started = await startSidecar({ address, ...usual(), ...options });
  onTestFinished(started.destroy);
  return started;
}

async function webhook(statuses?: number[]) {
  const started = await startWebhook(statuses);
  onTestFinished(started.close);
  return started;
}

/** The webhook that the agent was last given. */
function mailboxGiven() {
  const { params } = stack.agent.received.findLast(({ body }) => JSON.stringify(body ?? '').includes('"url"'))!
    .body as any;
  return params.configuration?.taskPushNotificationConfig ?? params;
}

/** Posts as the agent would. */
const notify = (url: string, task: any, state: string) =>
  post(url, { statusUpdate: { taskId: task.id, contextId: task.contextId, status: { state } } });

test.each([
  ['interactive', false],
  ['interactive', true],
  ['cover', false],
] as const)(
  'under %s (tunnel: %s) a webhook gets every event in order, with its own credentials',
  async (profile, tunnel) => {
    const [{ url, status }, hook] = [await sidecar({ ...shaped(profile), tunnel }), await webhook([503])];
    const config = { url: hook.url, token: 'token', authentication: { scheme: 'Bearer', credentials: 'secret' } };
    const { task } = (await rpc(url, 'SendMessage', saying('delay 100', { contextId: 'mine' }, pushingTo(config))))
      .result;
    expect(mailboxGiven()).toEqual({ url: expect.not.stringContaining(hook.url) });
    await eventually(() => expect(hook.states()).toEqual(STATES));
    expect(hook.taken.at(-1)).toMatchObject({
      headers: {
        authorization: 'Bearer secret',
        'x-a2a-notification-token': 'token',
        'a2a-notification-token': 'token',
        'content-type': 'application/a2a+json',
      },
      body: { statusUpdate: { taskId: task.id, contextId: 'mine' } },
    });
    // The task has ended, so its mailbox is closed and takes no more slots.
    await eventually(async () => expect((await fetch(mailboxGiven().url)).status).toBe(404));
    await eventually(async () => expect((await status())[0]!.openCalls).toBe(0));
    expect((await rpc(url, 'ListTaskPushNotificationConfigs', { taskId: task.id })).result.configs).toMatchObject([
      config,
    ]);
  },
);

test('a webhook registered over 0.3 gets whole tasks in that dialect', async () => {
  const [{ url }, hook] = [await sidecar(), await webhook()];
  await (await stockClient(url, 'jsonrpc-0.3')).sendMessage(say('hi', {}, pushingTo({ url: hook.url })));
  await eventually(() => expect(hook.taken).toHaveLength(4));
  expect(hook.taken.map(({ body }) => body.kind)).toEqual(['task', 'task', 'task', 'task']);
  expect(hook.taken.at(-1)).toMatchObject({
    headers: { 'content-type': 'application/json' },
    body: { status: { state: 'completed' } },
  });
});

test('events posted while the caller is away come from the iterator when it returns', async () => {
  const options = usual();
  const before = await connect(stack.address, options);
  const task = (await before.client.sendMessage(say('delay 200', {}, pushingTo({ url: INBOX })))) as Task;
  await before.close();
  await eventually(async () =>
    expect((await rpc(`${stack.agent.url}/jsonrpc`, 'GetTask', { id: task.id })).result.status.state).toBe(STATES[2]),
  );

  const after = await connect(stack.address, options);
  onTestFinished(after.destroy);
  const kinds = [];
  for await (const { address, taskId, event } of after.notifications()) {
    expect([address, taskId]).toEqual([stack.address, task.id]);
    kinds.push(event!.payload!.$case);
    if (
      event?.payload?.$case === 'statusUpdate' &&
      event.payload.value.status?.state === TaskState.TASK_STATE_COMPLETED
    )
      break;
  }
  expect(kinds).toEqual(['task', 'statusUpdate', 'artifactUpdate', 'statusUpdate']);
});

test('more waiting mailboxes than can be read at once are all delivered in the end', async () => {
  const { client, notifications, destroy } = await connect(stack.address, usual());
  onTestFinished(destroy);
  await Promise.all(Array.from({ length: 130 }, () => client.sendMessage(say('fail', {}, pushingTo({ url: INBOX })))));
  const ended = new Set();
  for await (const { taskId, event } of notifications()) {
    if (event?.payload?.$case === 'statusUpdate' && ended.add(taskId).size === 130) break;
  }
  expect(ended.size).toBe(130);
});

test('an event that a mailbox refuses is a gap to the iterator, and the task itself to a webhook', async () => {
  const connection = await connect(stack.address, usual());
  onTestFinished(connection.destroy);
  const hook = await webhook();
  const task = (await connection.client.sendMessage(say('ask'))) as Task;
  for (const url of [INBOX, hook.url]) {
    await connection.client.createTaskPushNotificationConfig({
      tenant: '',
      taskId: task.id,
      id: url,
      url,
      token: '',
      authentication: undefined,
    });
    expect((await post(mailboxGiven().url, 'no event')).status).toBe(400);
  }
  expect((await connection.notifications().next()).value).toEqual({
    address: stack.address,
    taskId: task.id,
    gap: true,
  });
  await eventually(() => expect(hook.taken).toMatchObject([{ body: { task: { id: task.id } } }]));
});

/** Leaves a task with a webhook that nobody is reading. */
async function leftWaiting(options: ClientOptions, url: string, address?: string) {
  const away = await sidecar(options, address);
  const { task } = (await rpc(away.url, 'SendMessage', saying('ask'))).result;
  await rpc(away.url, 'CreateTaskPushNotificationConfig', { taskId: task.id, url });
  await away.close();
  return task;
}

test('an event that lands behind the final one is still delivered', async () => {
  const [options, hook] = [usual(), await webhook()];
  const task = await leftWaiting(options, hook.url);
  for (const state of [STATES[2]!, STATES[1]!]) await notify(mailboxGiven().url, task, state);
  await sidecar(options);
  await eventually(() => expect(hook.states()).toEqual([STATES[2], STATES[1]]));
});

test('a mailbox that ended while its task went on is a gap, and not silence', async () => {
  const [options, hook] = [usual(), await webhook()];
  const task = await leftWaiting(options, hook.url);
  const { store, close } = await openState({ data: stack.data }, silentLogger);
  await store.delete('mailboxes', mailboxIdOf(Buffer.from(mailboxGiven().url.split('/').at(-1), 'base64url')));
  await close();
  await sidecar(options);
  await eventually(() => expect(hook.taken).toMatchObject([{ body: { task: { id: task.id } } }]));
});

test.each([
  ['never reached the agent', { code: 'AGENT_UNREACHABLE' }, { state: 'ending' }],
  ['may have run', { code: 'AGENT_DISCONNECTED' }, { state: 'open', doubtedAt: expect.any(Number) }],
])('the mailbox of a send that %s does not keep its place for good', async (_, error, row) => {
  const options = usual();
  const { client, destroy } = await connect(stack.address, options);
  const calls = vi.spyOn(Agent.prototype, 'call').mockRejectedValue(new TacetError(error.code, 'No.'));
  onTestFinished(() => calls.mockRestore());
  await expect(client.sendMessage(say('hi', {}, pushingTo({ url: INBOX })))).rejects.toMatchObject(error);
  await destroy();
  const ledger = await Ledger.open(options.data);
  onTestFinished(() => ledger.close());
  expect([...ledger.mailboxes.entries('')]).toMatchObject([[expect.any(String), row]]);
});

test('under cover, a webhook beyond loopback is refused with the cure, and the cure works', async () => {
  const hook = await webhook();
  // This names the test's own listener, in a spelling that does not count as loopback.
  const send = saying('hi', {}, pushingTo({ url: hook.url.replace('127.0.0.1', '[::ffff:127.0.0.1]') }));
  const calls = stack.agent.received.length;
  const { error } = await rpc((await sidecar({ profile: 'cover' })).url, 'SendMessage', send);
  expect(error.message).toContain('--remote-webhooks');
  expect(stack.agent.received).toHaveLength(calls);
  await rpc((await sidecar({ profile: 'cover', remoteWebhooks: true })).url, 'SendMessage', send);
  await eventually(() => expect(hook.states()).toEqual(STATES));
});

test('a webhook is refused where its agent could not reach the mailbox port', async () => {
  const remote = await startStack({
    gateway: (url) => ({ agents: { demo: url.replace('127.0.0.1', '[::ffff:127.0.0.1]') }, insecureHttp: true }),
  });
  onTestFinished(remote.close);
  const { url } = await sidecar({}, remote.address);
  const { error } = await rpc(url, 'SendMessage', saying('hi', {}, pushingTo({ url: 'http://127.0.0.1:1/' })));
  expect(error.message).toContain('--mailbox-url');
});

test('an event that a webhook keeps rejecting is kept for the user, and later ones go on', async () => {
  const [options, hook] = [usual(), await webhook([422, 422, 422, 422])];
  const { task } = (
    await rpc((await sidecar(options)).url, 'SendMessage', saying('hi', {}, pushingTo({ url: hook.url })))
  ).result;
  await eventually(() => expect(hook.states()).toEqual(STATES.slice(1)));
  const kept = async (...flags: string[]) => (await runTacet(['undelivered', '--data', options.data, ...flags])).stdout;
  expect(JSON.parse(await kept('--remove'))).toMatchObject({
    address: stack.address,
    taskId: task.id,
    webhook: hook.url,
    status: 422,
    event: { task: { id: task.id, status: { state: STATES[0] } } },
  });
  expect(await kept()).toBe('');
});

test('a task that ends while the gateway is down reaches its webhook and the inbox', async () => {
  const own = await startStack();
  onTestFinished(own.close);
  const { client, notifications, destroy } = await connect(own.address, usual());
  onTestFinished(destroy);
  const hook = await webhook();
  const task = (await client.sendMessage(say('ask'))) as Task;
  for (const url of [INBOX, hook.url]) {
    await client.createTaskPushNotificationConfig({ tenant: '', taskId: task.id, id: url, url } as any);
  }
  await own.gateway.close();
  await rpc(`${own.agent.url}/jsonrpc`, 'SendMessage', saying('the answer', { taskId: task.id }));
  await own.restartGateway();
  await eventually(() => expect(hook.states()).toEqual([STATES[2]]));
  expect((await notifications().next()).value).toMatchObject({
    event: { payload: { value: { id: task.id, status: { state: TaskState.TASK_STATE_COMPLETED } } } },
  });
});

test("a waiting event cannot be read with the store and all of the gateway's keys", async () => {
  const task = await leftWaiting(usual(), 'http://127.0.0.1:1/');
  const { url } = mailboxGiven();
  expect((await notify(url, task, STATES[1]!)).status).toBe(204);
  const { store, close } = await openState({ data: stack.data }, silentLogger);
  onTestFinished(close);
  const entries = await store.read(`mailbox:${mailboxIdOf(Buffer.from(url.split('/').at(-1), 'base64url'))}`, 0, 9999);
  expect(entries).toHaveLength(1);
  expect(Buffer.from(entries[0]!.value).includes(STATES[1]!)).toBe(false);
});

test.each([{ url: 'file:///etc/hosts' }, { url: 'http://127.0.0.1/', token: 'a\r\nb: c' }, { token: 'no url' }])(
  'the webhook %j is refused before the agent is called',
  async (config) => {
    const { url } = await sidecar();
    const calls = stack.agent.received.length;
    expect((await rpc(url, 'SendMessage', saying('hi', {}, pushingTo(config)))).error.code).toBe(-32602);
    expect(stack.agent.received).toHaveLength(calls);
  },
);

test('events posted just before the gateway is killed arrive once each, whether the caller was away or reading', async () => {
  const [port, data] = [await freePort(), scratchDir()];
  const relay = await startRelay({ gateway: `http://127.0.0.1:${port}/.well-known/ohttp-gateway`, clientRate: 0 });
  onTestFinished(() => relay.close());
  const relayUrl = `${relay.url}/ohttp`;
  const flags = `--port ${port} --agent demo=${stack.agent.url} --relay-url ${relayUrl} --tokens off --tick 40`;
  const doomed = startTacet(['gateway', '--data', data, '--json', ...flags.split(' ')]);
  const [address] = await doomed.waitFor(/http[^"]+#gateway=[^"]+(?=")/);
  const caller = async () => {
    const [options, hook] = [usual(), await webhook()];
    const task = await leftWaiting(options, hook.url, address);
    const { url } = mailboxGiven();
    return {
      hook,
      start: () => sidecar(options, address),
      tell: async (n: number) => (await notify(url, task, STATES[n]!)).ok,
    };
  };
  const [away, reading] = [await caller(), await caller()];
  await reading.start();
  await reading.tell(0);
  await eventually(() => expect(reading.hook.taken).toHaveLength(1));

  expect(await Promise.all([away.tell(1), reading.tell(1)])).toEqual([true, true]);
  await doomed.stop('SIGKILL');
  const gateway = await startGateway({
    data,
    port,
    agents: { demo: stack.agent.url },
    relayUrl,
    tokens: 'off',
    tick: 40,
  });
  onTestFinished(() => gateway.close());
  // After the outage each also gets its task as it stands.
  const ASKING = 'TASK_STATE_INPUT_REQUIRED';
  await eventually(() => expect(reading.hook.states()).toEqual([STATES[0], STATES[1], ASKING]));
  expect(await reading.tell(2)).toBe(true);
  await away.start();
  await eventually(() => expect(away.hook.states()).toEqual([STATES[1], ASKING]));
  await eventually(() => expect(reading.hook.states().slice(3)).toEqual([STATES[2]]));
});
