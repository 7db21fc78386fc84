import { randomBytes, randomUUID } from 'node:crypto';
import { json } from 'node:stream/consumers';
import { RECORD_KEY } from '@tacet/ca2a/extension';
import { startSidecar } from '@tacet/client';
import { contextDigest, looksRandom } from '@tacet/shared/a2a';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { GatewayClient } from '../client/src/calls/gateway.ts';
import { rpc, saying, serve } from './support/a2a.ts';
import { runTacet } from './support/cli.ts';
import { scratchDir } from './support/scratch.ts';
import { INTERACTIVE, startStack } from './support/stack.ts';

const status = (state: string) => ({ state: `TASK_STATE_${state}` });
const artifact = (...texts: string[]) => ({ artifactId: 'a', parts: texts.map((text) => ({ text })) });
const said = { messageId: 'said', role: 'ROLE_AGENT', parts: [{ text: 'in the history' }] };

/** What the careful agent answers to each word, and what the task is when it is next asked for. */
const SCRIPTS: Record<string, [now: object, later?: object]> = {
  hi: [{ status: status('COMPLETED') }],
  early: [
    { status: status('WORKING'), artifacts: [artifact('the ')], metadata: { [RECORD_KEY]: { record_id: 'r' } } },
    { status: status('COMPLETED'), artifacts: [artifact('the ', 'answer')] },
  ],
  history: [{ status: status('COMPLETED'), history: [said] }],
  stateless: [{ status: {} }],
};

/** An agent with a tenant, no streams and no list, which answers a message id that it has seen with the same task. */
const tasks = new Map<string, object>();
const answers = new Map<string, object>();
const careful = await serve(async (request, response) => {
  const answer = (body: object) => response.setHeader('content-type', 'application/json').end(JSON.stringify(body));
  if (request.method === 'GET') {
    const entry = { url: careful.url, protocolBinding: 'JSONRPC', protocolVersion: '1.0', tenant: 'acme' };
    return answer({ name: 'Careful', capabilities: {}, supportedInterfaces: [entry] });
  }
  const { id, method, params } = (await json(request)) as any;
  const reply = (members: object) => answer({ jsonrpc: '2.0', id, ...members });
  if (method === 'GetTask') return reply({ result: tasks.get(params.id) });
  if (method !== 'SendMessage') return reply({ error: { code: -32601, message: 'Method not found' } });
  const { messageId, contextId = randomUUID(), parts } = params.message;
  if (parts[0].text === 'nothing') return reply({ result: {} });
  if (!answers.has(messageId)) {
    const [now, later = now] = SCRIPTS[parts[0].text]!;
    const ids = { id: randomUUID(), contextId };
    answers.set(messageId, { ...ids, ...now });
    tasks.set(ids.id, { ...ids, ...later });
  }
  reply({ result: { task: answers.get(messageId) } });
});

const stack = await startStack({
  gateway: (demo) => ({ agents: { demo, careful: careful.url, own: { url: demo, taskAccess: 'agent' } } }),
});
afterAll(async () => {
  await stack.close();
  careful.close();
});

/** A caller with a data folder of its own. */
async function caller() {
  const agents = Object.fromEntries(['demo', 'careful', 'own'].map((name) => [name, stack.gateway.address(name)]));
  const { url, destroy } = await startSidecar({ agents, ...INTERACTIVE, data: scratchDir(), onWarning() {} });
  onTestFinished(destroy);
  return (agent: string, method: string, params: object) => rpc(`${url}/agents/${agent}/`, method, params);
}

test.each([randomUUID(), 'order-1'])('a first message sent again as %s gives the same task', async (messageId) => {
  const [call, stranger] = [await caller(), await caller()];
  const send = (by = call) => by('careful', 'SendMessage', saying('hi', { messageId }));
  const [first, atOnce] = await Promise.all([send(), send()]);
  const { id } = first.result.task;
  expect([atOnce, await send()]).toEqual([first, first]);
  expect(await call('careful', 'GetTask', { id })).toHaveProperty('result.id', id);
  expect(JSON.stringify(await send(stranger))).not.toContain(id);
});

test('a guessable message id with other parts starts a conversation of its own', async () => {
  const call = await caller();
  const send = (text: string) => call('careful', 'SendMessage', saying(text, { messageId: '1' }));
  expect((await send('hi')).result.task.id).not.toBe((await send('history')).result.task.id);
});

test.each(['demo', 'own'])('a context that agent %s gave to another folder is refused, each time', async (agent) => {
  const [owner, other] = [await caller(), await caller()];
  const { contextId } = (await owner(agent, 'SendMessage', saying('hi'))).result.task;
  const calls = stack.agent.received.length;
  for (const _ of [1, 2]) {
    const { error } = await other(agent, 'SendMessage', saying('hi', { contextId }));
    expect(error).toMatchObject({ code: -32001, message: expect.stringContaining('--data') });
  }
  expect(stack.agent.received).toHaveLength(calls);
  expect(await owner(agent, 'SendMessage', saying('hi', { contextId }))).toHaveProperty('result.task.id');

  const chosen = randomUUID();
  for (const call of [owner, other, owner]) {
    const { result } = await call(agent, 'SendMessage', saying('hi', { contextId: chosen }));
    expect(result.task.contextId).toBe(chosen);
  }
  expect(JSON.stringify(stack.agent.received)).not.toContain(chosen);
});

test('the gateway gets no digest of a context name that it could guess, or has seen at another agent', async () => {
  const call = await caller();
  const { id, contextId: given } = (await call('careful', 'SendMessage', saying('hi'))).result.task;
  const paid = vi.spyOn(GatewayClient.prototype, 'paid');
  onTestFinished(() => paid.mockRestore());
  const shown = [];
  for (const contextId of ['alice@example.com', given, id, `step-2-${given.toUpperCase()}`, randomUUID()]) {
    await call('demo', 'SendMessage', saying('hi', { contextId }));
    const digest = new Map((await paid.mock.lastCall![3]()).headers).get('tacet-context');
    expect(digest).toHaveLength(22);
    shown.push(digest === contextDigest(stack.link.gatewayKey, 'demo', contextId));
  }
  expect(shown).toEqual([false, false, false, false, true]);
});

test('ids that SDKs draw look random, and names and hashes do not', () => {
  const uuid = randomUUID();
  const drawn = [uuid, uuid.toUpperCase(), `ctx-${uuid}`, uuid.replaceAll('-', ''), '01JB8ZQ4W7X3N5K2M9T6V0R1CY'];
  const named = ['1', 'ctx-1', 'johnsmith1985project', 'session_2026-01-02T03_04_05Z', randomBytes(32).toString('hex')];
  expect([...drawn, ...named].filter(looksRandom)).toEqual(drawn);
});

test('a task is fetched and listed with or without the card’s tenant, however it was sent', async () => {
  const call = await caller();
  const ids = [];
  for (const tenant of ['', 'acme']) {
    const { result } = await call('careful', 'SendMessage', { ...saying('hi', { contextId: 'both' }), tenant });
    ids.push(result.task.id);
  }
  for (const tenant of ['', 'acme']) {
    for (const id of ids) expect(await call('careful', 'GetTask', { id, tenant })).toHaveProperty('result.id', id);
    // The agent has no ListTasks, as none of 0.3 has.
    for (const contextId of ['', 'both']) {
      const { result } = await call('careful', 'ListTasks', { tenant, contextId });
      expect(result.tasks.map(({ id }: any) => id).sort()).toEqual(ids.toSorted());
    }
  }
});

test('send waits for the answer, finds it in the history, and never succeeds on what it cannot read', async () => {
  const outcomes = [];
  for (const word of ['early', 'history', 'nothing', 'stateless']) {
    const { code, stdout } = await runTacet(['send', stack.gateway.address('careful'), word]);
    outcomes.push([code, stdout]);
  }
  expect(outcomes).toEqual([
    [0, 'the answer\n'],
    [0, 'in the history\n'],
    [1, ''],
    [1, ''],
  ]);
  const { stdout } = await runTacet(['send', stack.gateway.address('careful'), 'early', '--json']);
  expect(JSON.parse(stdout).task).toMatchObject({
    status: status('COMPLETED'),
    metadata: { [RECORD_KEY]: { record_id: 'r' } },
  });
});

test('a caller built on Go 0.3 lists its tasks with tasks/list', async () => {
  const sidecar = await startSidecar({
    address: stack.address,
    ...INTERACTIVE,
    data: scratchDir(),
    onWarning() {},
  });
  onTestFinished(sidecar.destroy);
  const call = async (method: string, params: object) => {
    const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method, params });
    const reply = await fetch(sidecar.url, { method: 'POST', headers: { 'content-type': 'application/json' }, body });
    return ((await reply.json()) as any).result;
  };
  for (const contextId of ['mine', 'mine', 'other']) {
    const parts = [{ kind: 'text', text: 'hi' }];
    await call('message/send', {
      message: { kind: 'message', messageId: randomUUID(), role: 'user', contextId, parts },
    });
  }
  expect(await call('tasks/list', { context_id: 'mine', status: 'completed', page_size: 1 })).toEqual({
    tasks: [expect.objectContaining({ kind: 'task', contextId: 'mine' })],
    ...{ total_size: 2, page_size: 1, next_page_token: expect.stringMatching(/./) },
  });
  expect((await call('tasks/list', {})).total_size).toBe(3);
  for (const filter of [{ status: 'input-required' }, { last_updated_after: '2999-01-01T00:00:00Z' }]) {
    expect((await call('tasks/list', filter)).tasks).toEqual([]);
  }
});
