import { HTTP_DIALECTS, mailboxUrl, newClaim, newMailbox } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { afterEach, describe, expect, it, vi } from 'vitest';
import { demoAgent, eventsOf, message, mockAgent, reason, startService } from './support/agent-service.ts';

const hook = () => mailboxUrl(newMailbox());
afterEach(() => void vi.useRealTimers());

/** Every way in which a request can name a task or a context. */
const tries = (id: string, contextId: string): [string, any][] => [
  ['GetTask', { id }],
  ['CancelTask', { id }],
  ['SubscribeToTask', { id }],
  ['ListTasks', { contextId }],
  ['ListTasks', { context_id: contextId, status: 6 }],
  ...['taskId', 'task_id'].flatMap((name): [string, any][] => [
    ['CreateTaskPushNotificationConfig', { [name]: id, url: hook() }],
    ['CreateTaskPushNotificationConfig', { [name]: id, url: 'https://hook.example/' }],
    ['GetTaskPushNotificationConfig', { [name]: id, id: 'hook' }],
    ['ListTaskPushNotificationConfigs', { [name]: id }],
    ['DeleteTaskPushNotificationConfig', { [name]: id, id: 'hook' }],
  ]),
  ...['SendMessage', 'SendStreamingMessage'].flatMap((method): [string, any][] => [
    [method, message('x', { taskId: id })],
    [method, message('x', { taskId: null, task_id: id })],
    [method, message('x', { referenceTaskIds: [id] })],
    [method, message('x', { reference_task_ids: ['', id] })],
    [method, { ...message('x'), configuration: { task_push_notification_config: { task_id: id, url: hook() } } }],
  ]),
];

describe.each(HTTP_DIALECTS)('a second caller of a %s agent', (dialect) => {
  it("cannot tell the first one's task from none, in any spelling", async () => {
    const agent = await demoAgent({ dialects: [dialect] });
    const { rpc } = await startService({ demo: agent.url, alias: agent.url });
    const first = { claim: newClaim() };
    const { id, contextId } = (await rpc('SendMessage', message('ask'), first)).result.task;
    const second = { claim: newClaim() };
    const own = (await rpc('SendMessage', message('ask'), second)).result.task;
    agent.received.length = 0;

    const none = (await rpc('GetTask', { id: 'none' }, second)).text;
    expect(JSON.parse(none).error).toMatchObject({ code: -32001, data: [{ reason: 'TASK_NOT_FOUND' }] });
    const contexts = [contextId, contextId.toUpperCase(), `${contextId} `, `{${contextId.replaceAll('-', '')}}`];
    const all: [string, any][] = [
      ...tries(id, contextId),
      // A message may refer to a task that the agent does not have.
      ...tries('none', 'none').filter(([, params]) => !/reference/.test(JSON.stringify(params))),
      ...contexts.map((each): [string, any] => ['SendMessage', message('x', { contextId: each })]),
      ['SendMessage', message('x', { context_id: contextId })],
      ['SendMessage', message('x', { taskId: own.id, referenceTaskIds: [own.id, id] })],
    ];
    for (const call of [second, {}, { ...second, agent: 'alias' }]) {
      for (const [method, params] of all) {
        expect((await rpc(method, params, call)).text, `${method} ${JSON.stringify(params)}`).toBe(none);
      }
    }
    for (const params of [{}, { contextId: '' }, { contextId: null }, { ContextId: own.contextId }]) {
      expect((await rpc('ListTasks', params, second)).error.code).toBe(-32001);
    }
    for (const params of [message('x', { taskId: [id] }), message('x', { taskId: own.id, task_id: id })]) {
      expect((await rpc('SendMessage', params, second)).error.code).toBe(-32602);
    }
    expect(agent.calls()).toEqual([]);

    // Names that other versions and readers accept do not reach the agent at all.
    const disguised = message('x', { TaskId: id, taskid: id, CONTEXTID: contextId });
    const configuration = { pushNotificationConfig: { url: 'https://hook.example/' } };
    await rpc('SendMessage', { ...disguised, request: message('x', { taskId: id }).message, configuration }, second);
    await rpc('GetTask', { id: own.id, name: `tasks/${id}`, taskId: id }, second);
    expect(agent.calls()).toHaveLength(2);
    expect(JSON.stringify(agent.calls())).not.toMatch(new RegExp(`${id}|${contextId}|hook.example`));
    expect((await rpc('GetTask', { id }, first)).result.status.state).toBe('TASK_STATE_INPUT_REQUIRED');
  });
});

it("a webhook's id or a tenant cannot lead a REST path to another task", async () => {
  const agent = await demoAgent({ dialects: ['rest-1.0'] });
  const { rpc } = await startService({ demo: agent.url });
  const as = { claim: newClaim() };
  const taskId = (await rpc('SendMessage', message('ask'), as)).result.task.id;
  for (const id of ['..', '.', '../../other', '..\\x']) {
    expect((await rpc('GetTaskPushNotificationConfig', { taskId, id }, as)).error.code).toBe(-32602);
    expect((await rpc('SendMessage', { ...message('x'), tenant: id }, as)).error.code).toBe(-32602);
  }
  expect(agent.calls()).toHaveLength(1);
});

it('of two callers who choose one context at once, one gets it', async () => {
  const { rpc } = await startService({ demo: (await demoAgent()).url });
  const replies = await Promise.all(
    [1, 2, 3].map(() => rpc('SendMessage', message('hi', { contextId: '1' }), { claim: newClaim() })),
  );
  expect(replies.map(reason).sort()).toEqual(['TASK_NOT_FOUND', 'TASK_NOT_FOUND', undefined]);
});

it('a request may refer to another conversation whose claim it shows, and its new task belongs to the first claim', async () => {
  const { rpc } = await startService({ demo: (await demoAgent()).url });
  const [older, newer] = [newClaim(), newClaim()];
  const referred = (await rpc('SendMessage', message('hi'), { claim: older })).result.task.id;
  const { id } = (
    await rpc('SendMessage', message('hi', { referenceTaskIds: [referred] }), { claim: `${newer},${older}` })
  ).result.task;
  expect((await rpc('GetTask', { id }, { claim: newer })).result.id).toBe(id);
  expect(reason(await rpc('GetTask', { id }, { claim: older }))).toBe('TASK_NOT_FOUND');
  expect(reason(await rpc('GetTask', { id: referred }, { claim: newer }))).toBe('TASK_NOT_FOUND');
});

it('a caller without a claim can send, and nobody can come back to its task or context', async () => {
  const { rpc } = await startService({ demo: (await demoAgent()).url });
  const { id, contextId } = (await rpc('SendMessage', message('hi'))).result.task;
  expect(reason(await rpc('GetTask', { id }))).toBe('TASK_NOT_FOUND');
  expect(reason(await rpc('SendMessage', message('hi', { contextId }), { claim: newClaim() }))).toBe('TASK_NOT_FOUND');
});

it('the first event of a stream is usable at once, and claims survive a restart as hashes', async () => {
  const agent = await demoAgent();
  const before = await startService({ demo: agent.url });
  const as = { claim: newClaim() };
  const events = eventsOf(await before.request('SendStreamingMessage', message('hold'), as));
  const { id, contextId } = (await events.next()).value.result.task;
  await before.close();
  const { rpc, store } = await startService({ demo: agent.url }, { data: before.data });
  expect((await rpc('GetTask', { id }, as)).result.id).toBe(id);
  let stored = '';
  for await (const { key, value } of store.entries('claims')) stored += `${key} ${Buffer.from(value)}\n`;
  expect(stored).not.toBe('');
  for (const secret of [id, contextId, as.claim]) expect(stored).not.toContain(secret);
});

it('a task whose send was cut off is found again by listing its context', async () => {
  const agent = await demoAgent();
  const { rpc } = await startService({ demo: agent.url });
  const as = { claim: newClaim() };
  const leave = new AbortController();
  const sending = rpc('SendMessage', message('hold', { contextId: 'mine' }), { ...as, signal: leave.signal });
  await vi.waitUntil(() => agent.calls().length > 0, 20_000);
  leave.abort();
  expect(reason(await sending)).toBe('ABORTED');
  const [{ id }] = (await rpc('ListTasks', { contextId: 'mine' }, as)).result.tasks;
  expect((await rpc('CancelTask', { id }, as)).result.status.state).toBe('TASK_STATE_CANCELED');
});

it('nothing is shown by an agent that ignores the filter of a list, or that answers a repeated message id', async () => {
  const task = { id: 't', contextId: 'first', history: [{ parts: [{ text: 'private' }] }] };
  const agent = await mockAgent((_, response, body) => {
    const { method, params } = JSON.parse(body);
    const sent = params.message?.messageId === 'm' ? task : { id: 'u', contextId: 'second' };
    response.end(
      JSON.stringify({ jsonrpc: '2.0', result: method === 'ListTasks' ? { tasks: [task] } : { task: sent } }),
    );
  });
  const { rpc } = await startService({ mock: agent.url });
  expect((await rpc('SendMessage', message('x', { messageId: 'm' }), { claim: newClaim() })).result.task).toEqual(task);
  const second = { claim: newClaim() };
  expect(reason(await rpc('SendMessage', message('x', { messageId: 'm' }), second))).toBe('TASK_NOT_FOUND');
  await rpc('SendMessage', message('x'), second);
  expect(reason(await rpc('ListTasks', { contextId: 'second' }, second))).toBe('AGENT_BAD_RESPONSE');
});

it.each([
  ['a task that it continued', { task: { id: 't', contextId: 'first' } }, { taskId: 't' }],
  ['a message', { message: { contextId: 'first', parts: [{ text: 'private' }] } }, {}],
])('a repeated message id does not fetch %s from another conversation', async (_, repeated, more) => {
  const agent = await mockAgent((_, response, body) => {
    const result = JSON.parse(body).params.message.messageId === 'm' ? repeated : { task: { id: 't' } };
    response.end(JSON.stringify({ result }));
  });
  const { rpc } = await startService({ mock: agent.url });
  const first = { claim: newClaim() };
  await rpc('SendMessage', message('x'), first);
  expect((await rpc('SendMessage', message('x', { messageId: 'm', ...more }), first)).result).toEqual(repeated);
  const second = await rpc('SendMessage', message('x', { messageId: 'm' }), { claim: newClaim() });
  expect(reason(second)).toBe('TASK_NOT_FOUND');
});

it('no id is released when it cannot be bound', async () => {
  const wrap = (store: any) =>
    new Proxy(store, {
      get:
        (_, name) =>
        (...args: any[]) =>
          name === 'putIfAbsent' && args[0] === 'claims'
            ? Promise.reject(new TacetError('STORE_UNAVAILABLE', 'The store is down.'))
            : store[name](...args),
    });
  const { rpc } = await startService({ demo: (await demoAgent()).url }, { wrap });
  for (const method of ['SendMessage', 'SendStreamingMessage']) {
    const reply = await rpc(method, message('hi'));
    expect(reason(reply)).toBe('OUTCOME_UNKNOWN');
    expect(reply.text).not.toContain('result');
  }
});

it('a claim lasts 90 days from its last use', async () => {
  const { rpc } = await startService({ demo: (await demoAgent()).url });
  const as = { claim: newClaim() };
  const { id } = (await rpc('SendMessage', message('hi'), as)).result.task;
  const after = (days: number) => {
    vi.setSystemTime(Date.now() + days * 86_400_000);
    return rpc('GetTask', { id }, as);
  };
  expect((await after(89)).result.id).toBe(id);
  expect((await after(89)).result.id).toBe(id);
  expect(reason(await after(92))).toBe('TASK_NOT_FOUND');
});

it('with taskAccess: agent, the agent alone decides', async () => {
  const { rpc } = await startService({ demo: { url: (await demoAgent()).url, taskAccess: 'agent' } });
  const { id } = (await rpc('SendMessage', message('hi'))).result.task;
  expect((await rpc('ListTasks', {})).result.tasks).toMatchObject([{ id }]);
  expect(reason(await rpc('CreateTaskPushNotificationConfig', { taskId: id, url: 'https://hook.example/' }))).toBe(
    'WEBHOOK_REFUSED',
  );
});

it('an agent without push or streaming says so before any task is looked for', async () => {
  const agent = await demoAgent({ card: (card: any) => ({ ...card, capabilities: {} }) });
  const { rpc } = await startService({ demo: agent.url });
  expect((await rpc('CreateTaskPushNotificationConfig', { taskId: 'none', url: hook() })).error.code).toBe(-32003);
  expect((await rpc('SubscribeToTask', { id: 'none' })).error.code).toBe(-32004);
});
