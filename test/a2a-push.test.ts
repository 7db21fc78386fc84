import { type Task, TaskState } from '@a2a-js/sdk';
import { type ClientOptions, connect, INBOX, startSidecar } from '@tacet/client';
import { startRelay } from '@tacet/relay';
import { Limits } from '@tacet/shared/http';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { eventually, post, rpc, say, saying, startWebhook, stockClient } from './support/a2a.ts';
import { startTacet } from './support/cli.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, startStack } from './support/stack.ts';

const stack = await startStack();
afterAll(() => stack.close());

const STATES = ['SUBMITTED', 'WORKING', 'COMPLETED'].map((state) => `TASK_STATE_${state}`);
const usual = () => ({ profile: 'interactive', data: scratchDir(), onWarning() {} }) as const;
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
const notify = (url: string, task: any, state: string, metadata?: object) =>
  post(url, { statusUpdate: { taskId: task.id, contextId: task.contextId, status: { state }, metadata } });

test.each([
  ['interactive', false],
  ['interactive', true],
  ['cover', false],
] as const)(
  'under %s (tunnel: %s) a webhook gets every event in order, with its own credentials',
  async (profile, tunnel) => {
    const [{ url, status }, hook] = [await sidecar({ profile, tunnel }), await webhook([503])];
    const config = { url: hook.url, token: 'token', authentication: { scheme: 'Bearer', credentials: 'secret' } };
    const { task } = (await rpc(url, 'SendMessage', saying('delay 100', { contextId: 'mine' }, pushingTo(config))))
      .result;
    expect(mailboxGiven()).toEqual({ url: expect.not.stringContaining(hook.url) });
    await eventually(() => expect(hook.states()).toEqual(STATES));
    expect(hook.taken.at(-1)).toMatchObject({
      headers: {
        authorization: 'Bearer secret',
        'x-a2a-notification-token': 'token',
        'content-type': 'application/a2a+json',
      },
      body: { statusUpdate: { taskId: task.id, contextId: 'mine' } },
    });
    // The task has ended, so its mailbox is closed and takes no more slots.
    await eventually(async () => expect((await notify(mailboxGiven().url, task, STATES[2]!)).status).toBe(404));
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
    const refused = await notify(mailboxGiven().url, task, STATES[1]!, {
      filler: 'x'.repeat(Limits.requestBytes),
    }).catch(() => undefined);
    expect(refused?.ok).not.toBe(true);
  }
  expect((await connection.notifications().next()).value).toEqual({
    address: stack.address,
    taskId: task.id,
    gap: true,
  });
  await eventually(() => expect(hook.taken).toMatchObject([{ body: { task: { id: task.id } } }]));
});

test('under cover, events for a webhook beyond loopback are held back', async () => {
  const warnings: string[] = [];
  const hook = await webhook();
  // This names the test's own listener, in a spelling that does not count as loopback.
  const config = { url: hook.url.replace('127.0.0.1', '0.0.0.0') };
  const options = {
    profile: 'cover',
    data: scratchDir(),
    onWarning: (message: string) => warnings.push(message),
  } as const;
  const held = await sidecar(options);
  await rpc(held.url, 'SendMessage', saying('delay 400', {}, { taskPushNotificationConfig: config }));
  expect([hook.taken, warnings]).toEqual([[], [expect.stringContaining('--remote-webhooks')]]);
  await held.destroy();
  await sidecar({ ...options, remoteWebhooks: true });
  await eventually(() => expect(hook.states()).toEqual(STATES));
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

test('an event posted just before the gateway is killed still arrives, once it is back', async () => {
  const [port, data] = [await freePort(), scratchDir()];
  const relay = await startRelay({ gateway: `http://127.0.0.1:${port}/.well-known/ohttp-gateway`, clientRate: 0 });
  onTestFinished(() => relay.close());
  const flags = `--port ${port} --agent demo=${stack.agent.url} --relay-url ${relay.url}/ohttp --tokens off --tick 40`;
  const start = async () => {
    const gateway = startTacet(['gateway', '--data', data, '--json', ...flags.split(' ')]);
    const [address] = await gateway.waitFor(/http[^"]+#gateway=[^"]+(?=")/);
    return { stop: gateway.stop, address };
  };
  const { address, ...gateway } = await start();
  const [options, hook] = [usual(), await webhook()];

  const away = await sidecar(options, address);
  const { task } = (await rpc(away.url, 'SendMessage', saying('ask'))).result;
  await rpc(away.url, 'CreateTaskPushNotificationConfig', { taskId: task.id, url: hook.url });
  await away.close();
  expect((await notify(mailboxGiven().url, task, STATES[1]!)).ok).toBe(true);
  await gateway.stop('SIGKILL');
  await start();
  await sidecar(options, address);
  await eventually(() => expect(hook.states()).toEqual([STATES[1]]));
});

test('a running sidecar finds its way back to a mailbox after the gateway restarts, and repeats nothing', async () => {
  const [{ url }, hook] = [await sidecar(), await webhook()];
  const { task } = (await rpc(url, 'SendMessage', saying('ask'))).result;
  await rpc(url, 'CreateTaskPushNotificationConfig', { taskId: task.id, url: hook.url });
  await notify(mailboxGiven().url, task, STATES[1]!);
  await eventually(() => expect(hook.taken).toHaveLength(1));
  await stack.restartGateway();
  await eventually(async () => expect((await notify(mailboxGiven().url, task, STATES[2]!)).ok).toBe(true));
  await eventually(() => expect(hook.states()).toEqual(STATES.slice(1)));
});
