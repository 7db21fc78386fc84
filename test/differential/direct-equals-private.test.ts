import { randomUUID } from 'node:crypto';
import { startSidecar } from '@tacet/client';
import type { Dialect } from '@tacet/shared/a2a';
import { afterAll, describe, type ExpectStatic, expect, test, vi } from 'vitest';
import { collect, eventually, startWebhook } from '../support/a2a.ts';
import { scratchDir } from '../support/scratch.ts';
import { INTERACTIVE, startStack } from '../support/stack.ts';
import { END_STATES, startAgent } from './agents.ts';
import { CALLERS, type TestCaller } from './callers.ts';
import { currentCaller, exchange, jsonRpc, LEGACY_SDKS, SDKS } from './other-sdks.ts';

for (const level of ['log', 'warn'] as const) vi.spyOn(console, level).mockImplementation(() => {});

type Sdk = keyof typeof CALLERS;
const servers = { '0.2': await startAgent('0.2'), '0.3': await startAgent('0.3'), '1.x': await startAgent('1.x') };
const grpcOnly = await startAgent('1.x', { onlyGrpc: true });
const urlOf = (sdk: Sdk, dialect: Dialect) => (dialect === 'grpc-1.0' ? grpcOnly : servers[sdk]).url;

/** Each agent's SDK, and the dialect in which the gateway calls it. */
const AGENTS: [Sdk, Dialect][] = [
  ['0.2', 'jsonrpc-0.3'],
  ['0.3', 'jsonrpc-0.3'],
  ['0.3', 'rest-0.3'],
  ['1.x', 'jsonrpc-1.0'],
  ['1.x', 'rest-1.0'],
  ['1.x', 'grpc-1.0'],
];
const nameOf = (sdk: Sdk, dialect: Dialect) => `${dialect}-of-${sdk}`.replaceAll('.', '');
const agents = Object.fromEntries(
  AGENTS.map(([sdk, dialect]) => [
    nameOf(sdk, dialect),
    { url: urlOf(sdk, dialect), ...(dialect !== 'grpc-1.0' && { dialect }) },
  ]),
);
const stack = await startStack({ gateway: { tick: 20, agents: { ...agents, demo: servers['1.x'].url } } });
const sidecar = await startSidecar({
  agents: Object.fromEntries(Object.keys(agents).map((name) => [name, stack.gateway.address(name)])),
  ...INTERACTIVE,
  grpcPort: 0,
  data: scratchDir(),
  onWarning() {},
});
const [webhook, sink] = [await startWebhook(), await startWebhook()];
afterAll(async () => {
  await sidecar.destroy();
  await stack.close();
  for (const server of [webhook, sink, grpcOnly, ...Object.values(servers)]) server.close();
});

/** An error as a program can tell it: by its class, or by the code that its SDK gives in a member or in its text. */
function faultOf(thrown: any) {
  const error = thrown.cause ?? thrown;
  const code = error.errorResponse?.error?.code ?? error.code ?? /Code: (-\d+)/.exec(error.message)?.[1];
  return { threw: error.name, code, ...(thrown.transport === 'grpc' && { status: thrown.status }) };
}

const unwrapped = (event: any) => event.payload?.value ?? event;

/** The 1.x server keeps a stream open while it waits for credentials. */
async function upTo(count: number, events: AsyncIterable<unknown>) {
  const all = [];
  for await (const event of events) if (all.push(event) === count) break;
  return all;
}

/** Every operation, task state and kind of part, and the errors that a caller can bring about. */
async function exercise(caller: TestCaller, agent: Sdk) {
  const seen: Record<string, any> = {};
  const step = async (name: string, work: () => unknown) => {
    seen[name] = await (async () => work())().catch(faultOf);
    return seen[name];
  };
  await Promise.all([
    step('reply', () => caller.send('reply')),
    step('streamed reply', () => collect(caller.stream('reply'))),
    ...END_STATES.flatMap((state) => [
      step(state, () => caller.send(state)),
      step(`streamed ${state}`, () => upTo(state === 'auth-required' ? 5 : 100, caller.stream(state))),
    ]),
    step('with modes', () => caller.send('completed', { configuration: { acceptedOutputModes: ['text'] } })),
  ]);
  const contextId = `chosen ${randomUUID()}`;
  await step('own ids', () => caller.send('completed', { message: { contextId, messageId: 'message-1' } }));
  if (agent === '1.x') await step('list', () => caller.list?.(contextId));

  const [done, asked] = [seen.completed.id, seen['input-required']];
  const message = { taskId: asked.id, contextId: asked.contextId, referenceTaskIds: [done, 'of-another-agent'] };
  await step('continued', () => caller.send('completed', { message }));
  for (const length of [undefined, 0, 1, 10]) await step(`history of ${length}`, () => caller.get(asked.id, length));

  const { id } = await caller.send('hold', { wait: false });
  const subscription = caller.subscribe(id);
  await step('snapshot', async () => unwrapped((await subscription.next()).value));
  await step('set hook', () => caller.setHook(id, sink.url));
  await step('get hook', () => caller.getHook(id));
  // The 0.2 server has neither.
  if (agent !== '0.2') {
    await step('list hooks', () => caller.listHooks?.(id));
    await step('delete hook', () => caller.deleteHook?.(id));
    await step('hooks left', () => caller.listHooks?.(id));
  }
  await step('cancel', () => caller.cancel(id));
  await step('subscription', () => collect(subscription));

  await Promise.all([
    step('get unknown', () => caller.get('no-such-task')),
    step('cancel unknown', () => caller.cancel('no-such-task')),
    step('subscribe to unknown', () => collect(caller.subscribe('no-such-task'))),
    step('cancel finished', () => caller.cancel(done)),
    step('send to finished', () => caller.send('completed', { message: { taskId: done } })),
    step('stream to finished', () => collect(caller.stream('completed', { message: { taskId: done } }))),
    step('subscribe to finished', () => collect(caller.subscribe(done))),
  ]);

  if (agent !== '0.2') {
    const pushed = await caller.send('completed', { webhook: webhook.url });
    await step('last push', () =>
      eventually(() => {
        const isLast = (text: string) => text.includes(pushed.id) && /"state":"(TASK_STATE_)?completed"/i.test(text);
        const { headers, body } = webhook.taken.findLast(({ body }) => isLast(JSON.stringify(body)))!;
        return { token: headers['x-a2a-notification-token'], body };
      }),
    );
  }
  await step('card', async () => {
    const { name, description, version, provider, capabilities, skills, defaultInputModes } = await caller.card();
    const { streaming, pushNotifications } = capabilities;
    return withoutDefaults({
      name,
      description,
      version,
      provider,
      streaming,
      pushNotifications,
      skills,
      defaultInputModes,
    });
  });
  return comparable(seen);
}

/** Random ids become their order of appearance, so that it still shows which are the same. */
function comparable(seen: Record<string, unknown>) {
  const sorted = (_: string, value: any) =>
    value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort()) : value;
  const steps = Object.entries(seen).map(([name, value]) => {
    const ids = new Map<string, string>();
    const text = JSON.stringify(value ?? null, sorted)
      .replace(
        /[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/g,
        (id) => ids.set(id, ids.get(id) ?? `id${ids.size}`).get(id)!,
      )
      .replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, 'time');
    return [name, JSON.parse(text)];
  });
  return Object.fromEntries(steps);
}

/** Protobuf leaves out `false` and an empty list, so whether they come back in another dialect is each translator's choice. */
const withoutDefaults = (value: unknown) =>
  JSON.parse(JSON.stringify(value), (_, member) => (member === false || member?.length === 0 ? undefined : member));

const SPEAKS: [Sdk, Dialect][] = [
  ['0.2', 'jsonrpc-0.3'],
  ['0.3', 'jsonrpc-0.3'],
  ['0.3', 'rest-0.3'],
  ['1.x', 'jsonrpc-0.3'],
  ['1.x', 'rest-0.3'],
  ['1.x', 'jsonrpc-1.0'],
  ['1.x', 'rest-1.0'],
  ['1.x', 'grpc-1.0'],
];

/** The dialect of the direct call that a private one must equal, if the two SDKs can talk directly at all. */
function directDialect(spoken: Dialect, agent: Sdk, called: Dialect): Dialect | undefined {
  if (called.startsWith('rest')) return spoken === called ? spoken : undefined;
  if (called === 'grpc-1.0') return spoken === called || spoken === 'jsonrpc-1.0' ? spoken : undefined;
  if (agent === '1.x') return spoken;
  if (spoken === 'grpc-1.0') return undefined;
  if (spoken === 'rest-0.3') return agent === '0.3' ? spoken : undefined;
  return 'jsonrpc-0.3';
}

const pairs = SPEAKS.flatMap(([caller, spoken]) =>
  AGENTS.map(([agent, called]) => ({ caller, spoken, agent, called, direct: directDialect(spoken, agent, called) })),
).filter(({ direct }) => direct);

type Pair = (typeof pairs)[number];

/** Where an SDK fails its own callers, the private call must give the right result, and not the same one. */
function mended({ caller, spoken, agent, direct }: Pair, directly: any, expect: ExpectStatic) {
  const coded = (code: number, threw: string) =>
    expect.toSatisfy((fault: any) => Number(fault.code) === code || fault.threw === threw);
  const right: Record<string, unknown> = {};
  // The 1.x server does not wait for a 0.3 caller who does not say so, and answers its failed stream with plain JSON.
  if (agent === '1.x' && caller === '0.2') right['with modes'] = directly.completed;
  if (agent === '1.x' && caller !== '1.x' && direct === 'jsonrpc-0.3') {
    right['stream to finished'] = coded(-32004, 'UnsupportedOperationError');
  }
  // Over HTTP+JSON the 0.3 server cannot read its own client's webhooks, and gives a failed stream no cause.
  if (agent === '0.3' && direct === 'rest-0.3') {
    for (const name of ['set hook', 'get hook', 'list hooks']) {
      right[name] = expect.toSatisfy((hook: unknown) => JSON.stringify(hook).includes(sink.url));
    }
    right['subscribe to unknown'] = coded(-32001, 'TaskNotFoundError');
    right['stream to finished'] = expect.toSatisfy((fault: any) => 'threw' in fault);
  }
  // The 1.x client has a class for the code that these servers give here, but none for its name in HTTP+JSON.
  if (agent !== '1.x' && spoken === 'rest-1.0')
    right['send to finished'] = right['stream to finished'] = { threw: 'A2AError' };
  // A 1.0 caller's webhook gets 1.0, whatever the agent posts.
  if (agent === '0.3' && spoken.endsWith('1.0')) {
    const body = {
      task: expect.objectContaining({ status: expect.objectContaining({ state: 'TASK_STATE_COMPLETED' }) }),
    };
    right['last push'] = { token: 'token', body };
  }
  return right;
}

const directRuns = new Map<string, Promise<any>>();

test.concurrent.for(pairs)(
  'SDK $caller in $spoken gets from SDK $agent, called in $called, what it gets directly',
  async (pair, { expect }) => {
    const { caller, spoken, agent, called, direct } = pair;
    const run = async (base: string, dialect: Dialect) => exercise(await CALLERS[caller](base, dialect), agent);
    const key = `${caller} ${direct} ${agent}`;
    if (!directRuns.has(key)) directRuns.set(key, run(`${urlOf(agent, direct!)}/`, direct!));
    let directly = await directRuns.get(key);
    let privately = await run(`${sidecar.url}/agents/${nameOf(agent, called)}/`, spoken);
    if (spoken.endsWith('0.3') && spoken !== called) [directly, privately] = [directly, privately].map(withoutDefaults);
    const right = mended(pair, directly, expect);
    expect(directly.completed.artifacts[0].parts).toHaveLength(4);
    expect(privately).toEqual({ ...directly, ...right });
  },
);

describe.each(['0.3', '1.x'] as const)('callers on other SDKs, with an agent on SDK %s', (agent) => {
  const base = `${sidecar.url}/agents/${nameOf(agent, agent === '1.x' ? 'jsonrpc-1.0' : 'jsonrpc-0.3')}`;
  const callers = Object.entries(SDKS).flatMap(([name, sdk]) =>
    (['jsonrpc', 'rest'] as const).map((binding) => ({ name, sdk, binding })),
  );

  test.concurrent.for(callers)(
    '$name over $binding gets each result and each error',
    async ({ sdk, binding }, { expect }) => {
      const caller = currentCaller(sdk, binding, base);
      const done = await caller.send('completed');
      expect(done.artifacts[0].parts).toEqual([{ text: 'a' }, { text: 'b' }]);
      const events = await caller.stream('input-required');
      expect(events.flatMap(Object.keys)).toEqual([
        'task',
        'statusUpdate',
        'artifactUpdate',
        'artifactUpdate',
        'statusUpdate',
      ]);
      expect(events.at(-1).statusUpdate.metadata).toEqual({ of: 'update' });
      expect((await caller.get(done.id)).history).toHaveLength(1);
      expect(await caller.list(done.contextId, '2020-01-01T00:00:00.0000000Z')).toMatchObject({
        tasks: [{ id: done.id }],
        nextPageToken: '',
        totalSize: 1,
      });
      expect(await caller.list(done.contextId, '2999-01-01T00:00:00Z')).toMatchObject({ tasks: [], totalSize: 0 });

      const [inline, later] = [
        { id: 'inline', url: `${sink.url}/inline` },
        { id: 'later', url: `${sink.url}/later` },
      ];
      const { id } = await caller.send('hold', inline);
      expect(await caller.getHook(id, inline.id)).toMatchObject(inline);
      expect(await caller.setHook(id, later)).toMatchObject(later);
      expect(await caller.deleteHook(id, later.id)).toHaveLength(1);
      expect((await caller.cancel(id)).status.state).toBe('TASK_STATE_CANCELED');

      const notFound = binding === 'rest' ? 'TASK_NOT_FOUND' : -32001;
      await expect(caller.get('unknown')).rejects.toBe(notFound);
      await expect(caller.subscribe('unknown')).rejects.toBe(notFound);
    },
  );

  test.concurrent.for(Object.entries(LEGACY_SDKS))(
    '%s in 0.3 waits for its answer, and hears of a failed stream',
    async ([, sdk], { expect }) => {
      const message = {
        kind: 'message',
        messageId: randomUUID(),
        role: 'user',
        parts: [{ kind: 'text', text: 'completed' }],
      };
      const [task] = await jsonRpc(sdk, base, 'message/send', {
        message,
        configuration: { acceptedOutputModes: ['text'] },
      });
      expect(task).toMatchObject({ kind: 'task', status: { state: 'completed' } });
      await expect(jsonRpc(sdk, base, 'message/stream', { message: { ...message, taskId: 'unknown' } })).rejects.toBe(
        -32001,
      );
      await expect(jsonRpc(sdk, base, 'message/stream', {})).rejects.toBe(-32602);
    },
  );

  test('Python in 0.3 sends protobuf’s own request messages over HTTP+JSON', async () => {
    const call = async (verb: string, path: string, body?: object) =>
      (await exchange(LEGACY_SDKS.Python, verb, `${base}/v1${path}`, body))[0];
    const message = { messageId: randomUUID(), role: 'ROLE_USER', content: [{ text: 'hold' }] };
    const { id } = (await call('POST', '/message:send', { message, configuration: {} })).task;
    const name = `tasks/${id}/pushNotificationConfigs/hook`;
    const config = { name, pushNotificationConfig: { id: 'hook', url: sink.url } };
    expect(
      await call('POST', `/tasks/${id}/pushNotificationConfigs`, { parent: `tasks/${id}`, configId: 'hook', config }),
    ).toEqual(config);
    expect(await call('GET', `/${name}`)).toEqual(config);
    expect((await call('POST', `/tasks/${id}:cancel`, { name: `tasks/${id}` })).status.state).toBe(
      'TASK_STATE_CANCELLED',
    );
    expect(await call('GET', '/card')).toMatchObject({ url: `${base}/`, skills: [{ id: 'secret' }] });
    await expect(call('GET', '/tasks')).rejects.toBe(404);
  });
});
