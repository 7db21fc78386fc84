import { AgentCard, generateAgentCardSignature, ListTasksRequest, type Task, TaskState } from '@a2a-js/sdk';
import { ClientFactory } from '@a2a-js/sdk/client';
import { type ClientOptions, connect, openSession, startSidecar } from '@tacet/client';
import { openLink } from '@tacet/client/link';
import { openSessionWith } from '@tacet/client/sdk';
import { DEMO_EXTENSION } from '@tacet/loadtest/agent';
import { exportJWK, generateKeyPair } from 'jose';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { collect, post, rpc, say, saying, serve, startWebhook } from './support/a2a.ts';
import { scratchDir } from './support/scratch.ts';
import { INTERACTIVE, startStack } from './support/stack.ts';

const owner = await generateKeyPair('ES256', { extractable: true });
const sign = generateAgentCardSignature(owner.privateKey, { alg: 'ES256', kid: 'owner', typ: 'JOSE' });
const stack = await startStack({
  agent: { card: sign },
  gateway: (url) => ({
    tokens: 'required',
    agents: { demo: { url, tenants: ['t'] }, signed: { url, card: { unchanged: true } } },
  }),
});
afterAll(() => stack.close());
const account = await stack.addAccount('caller');
const tenant = '';

const usual = () => ({ ...INTERACTIVE, data: scratchDir(), account, onWarning() {} }) as const;

async function caller(options: ClientOptions = {}, address = stack.address) {
  const connection = await connect(address, { ...usual(), ...options });
  onTestFinished(connection.destroy);
  return connection;
}

async function sidecar(options: ClientOptions = {}) {
  const started = await startSidecar({ address: stack.address, ...usual(), ...options });
  onTestFinished(started.destroy);
  return started;
}

test('nothing that the agent receives joins two conversations of one caller', async () => {
  const webhook = await startWebhook();
  onTestFinished(webhook.close);

  /** A caller as careless as it can be: everything that it chooses bears its name. */
  async function converse(url: string, name: string, topic: string) {
    const from = stack.agent.received.length;
    const headers = { cookie: name, 'user-agent': name, traceparent: name, 'accept-language': name, 'x-api-key': name };
    const call = async (method: string, params: object) =>
      (await post(url, { jsonrpc: '2.0', id: name, method, params }, headers)).text();
    const hook = {
      id: name,
      url: `${webhook.url}/${name}`,
      token: name,
      authentication: { scheme: 'Bearer', credentials: name },
    };
    const contextId = `${name}-${topic}`;
    const first = saying('ask', { contextId, messageId: `${name}-1` }, { taskPushNotificationConfig: hook });
    const taskId = JSON.parse(await call('SendMessage', first)).result.task.id;
    await call('CreateTaskPushNotificationConfig', { ...hook, id: `${name}-2`, taskId });
    await call('GetTaskPushNotificationConfig', { id: name, taskId });
    await call('SendStreamingMessage', saying('done', { contextId, taskId, messageId: `${name}-2` }));
    await call('GetTask', { id: taskId });
    await call('ListTasks', { contextId });
    const received = stack.agent.received.slice(from).filter(({ method }) => method === 'POST');
    expect(received).toHaveLength(6);
    const values = new Set<string>();
    JSON.stringify(received, (key, value) => {
      if (typeof value !== 'object' && key !== 'content-length') values.add(String(value));
      return value;
    });
    return values;
  }

  const [alice, bob] = [await sidecar(), await sidecar()];
  const [one, two] = [await converse(alice.url, 'alice', 'tax'), await converse(alice.url, 'alice', 'health')];
  const other = await converse(bob.url, 'bob', 'tax');
  const common = [...one].filter((value) => two.has(value));
  expect(common).toContain('SendMessage');
  expect(common.filter((value) => !other.has(value))).toEqual([]);
  expect([...one, ...two].filter((value) => value.includes('alice') || value.includes(webhook.url))).toEqual([]);
});

test('only the allowed headers leave, and Authorization comes with a warning', async () => {
  const warnings: string[] = [];
  const { url } = await sidecar({ onWarning: (message) => warnings.push(message) });
  const headers = { authorization: 'Bearer me', 'a2a-extensions': DEMO_EXTENSION, cookie: 'a=b', traceparent: '00-1' };
  const from = stack.agent.received.length;
  await (await fetch(`${url}/.well-known/agent-card.json`, { headers })).json();
  const unary = await post(url, { jsonrpc: '2.0', id: 1, method: 'SendMessage', params: saying('hi') }, headers);
  await (await post(`${url}/message:stream`, saying('hi'), headers)).text();
  const seen = stack.agent.received.slice(from).filter((request) => request.headers.authorization === 'Bearer me');
  expect(seen.map(({ method, headers: got }) => [method, got['a2a-extensions'], got.cookie, got.traceparent])).toEqual(
    ['GET', 'POST', 'POST'].map((method) => [method, DEMO_EXTENSION, undefined, undefined]),
  );
  expect(unary.headers.get('a2a-extensions')).toBe(DEMO_EXTENSION);
  expect(warnings.filter((message) => /authorization header names you/.test(message))).toHaveLength(1);
});

test('a second caller neither sees the first one’s tasks nor shares a context of the same name', async () => {
  const [first, second] = [await caller(), await caller()];
  const task = (await first.client.sendMessage(say('ask', { contextId: '1' }))) as Task;
  const own = (await second.client.sendMessage(say('hi', { contextId: '1' }))) as Task;
  await expect(second.client.getTask({ tenant, id: task.id })).rejects.toMatchObject({ name: 'TaskNotFoundError' });
  await expect(second.client.sendMessage(say('mine', { taskId: task.id }))).rejects.toMatchObject({
    code: 'TASK_NOT_FOUND',
  });
  for (const query of [{}, { contextId: '1' }]) {
    const { tasks } = await second.client.listTasks(ListTasksRequest.fromJSON(query));
    expect(tasks.map(({ id }) => id)).toEqual([own.id]);
  }
});

test('a conversation survives a restart of the sidecar and of the gateway', async () => {
  const data = scratchDir();
  const before = await sidecar({ data });
  const { task } = (
    await rpc(before.url, 'SendMessage', { ...saying('ask', { contextId: 'c', messageId: 'm1' }), tenant: 't' })
  ).result;
  await before.close();
  await stack.restartGateway();
  const after = await sidecar({ data });
  const answer = await post(
    `${after.url}/t/message:send`,
    saying('yes', { taskId: task.id, contextId: 'c', messageId: 'm2' }),
  );
  expect(await answer.json()).toMatchObject({
    task: { id: task.id, contextId: 'c', status: { state: 'TASK_STATE_COMPLETED' } },
  });
  const { history } = (await rpc(after.url, 'GetTask', { id: task.id, tenant: 't' })).result;
  expect(history.filter(({ role }: any) => role === 'ROLE_USER').map(({ messageId }: any) => messageId)).toEqual([
    'm1',
    'm2',
  ]);
  expect((await rpc(after.url, 'ListTasks', { tenant: 't' })).result.totalSize).toBe(1);
  expect((await rpc(after.url, 'ListTasks', {})).result.totalSize).toBe(0);
});

test('listing asks the agent only about unfinished tasks', async () => {
  const { client } = await caller();
  await client.sendMessage(say('hi'));
  const open = (await client.sendMessage(say('ask'))) as Task;
  const from = stack.agent.received.length;
  expect((await client.listTasks(ListTasksRequest.fromJSON({}))).tasks).toHaveLength(2);
  expect(stack.agent.received.slice(from).map(({ body }) => body)).toMatchObject([
    { method: 'GetTask', params: { id: open.id } },
  ]);
});

test('a part given by URL is never fetched, and is warned of or refused', async () => {
  let fetches = 0;
  const host = await serve((_, response) => response.end(String(++fetches)));
  onTestFinished(host.close);
  const request = () => say('', { parts: [{ url: host.url }] });
  const warnings: string[] = [];
  await (await caller({ onWarning: (message) => warnings.push(message) })).client.sendMessage(request());
  expect(warnings.join()).toMatch(/part given by URL/);
  const { client } = await caller({ urlParts: 'refuse' });
  await expect(collect(client.sendMessageStream(request()))).rejects.toMatchObject({ code: 'URL_PART_REFUSED' });
  expect(fetches).toBe(0);
});

test('a card that lists the binding is called through it, and one that does not is refused unless told', async () => {
  const direct = AgentCard.fromJSON(
    await (await fetch(`${stack.agent.url}/.well-known/agent-card.json`, { headers: { 'a2a-version': '1.0' } })).json(),
  );
  const { cardResolver, transport } = await caller();
  const [entry] = (await cardResolver.resolve(stack.address)).supportedInterfaces;
  const marked = { serviceParameters: { cookie: 'direct' } };
  const cookieSeen = () => stack.agent.received.at(-1)!.headers.cookie;

  const both = { ...direct, supportedInterfaces: [...direct.supportedInterfaces, entry!] };
  const connection = await connect(both, usual());
  onTestFinished(connection.destroy);
  await connection.client.sendMessage(say('hi'), marked);
  expect(cookieSeen()).toBeUndefined();
  const own = await new ClientFactory({ transports: [transport], cardResolver }).createFromUrl(stack.address);
  await own.sendMessage(say('hi'), marked);
  expect(cookieSeen()).toBeUndefined();

  await expect(connect(direct, usual())).rejects.toMatchObject({ code: 'NO_PRIVATE_INTERFACE' });
  const open = await connect(direct, { ...usual(), allowDirect: true });
  await open.client.sendMessage(say('hi'), marked);
  await open.close();
  expect(cookieSeen()).toBe('direct');
});

test('with card keys, only a card that one of them signed is taken, and a rewritten card has no signature', async () => {
  const cardKeys = [await exportJWK(owner.publicKey)];
  const stranger = [await exportJWK((await generateKeyPair('ES256', { extractable: true })).publicKey)];
  const address = stack.gateway.address('signed');
  const refused = { code: 'CARD_SIGNATURE' };
  await expect(caller({ cardKeys: stranger }, address)).rejects.toMatchObject(refused);
  await expect(caller({ cardKeys })).rejects.toMatchObject(refused);

  const { cardResolver, agents } = await caller({ cardKeys }, address);
  const card = await cardResolver.resolve(address);
  expect([card.signatures, card.supportedInterfaces.map(({ url }) => url)]).toEqual([[], [address]]);
  expect((await agents(address, 'echo')).map((agent) => agent.address)).toEqual([address]);
  const signed = await sign(card);
  await (await openSession([signed], { ...usual(), cardKeys })).close();
  await expect(openSession([{ ...signed, name: 'Demo agenT' }], { ...usual(), cardKeys })).rejects.toMatchObject(
    refused,
  );
});

test('a small send and its token fit the first cell', async () => {
  const sizes: number[] = [];
  const session = await openSessionWith([stack.address], usual(), {
    async openLink(options) {
      const link = await openLink(options);
      const { call } = link;
      link.call = (request) => {
        if (request.operation === 'SendMessage') {
          sizes.push(request.credential!.length + request.body!.length + JSON.stringify(request.headers).length);
        }
        return call(request);
      };
      return link;
    },
  });
  onTestFinished(session.destroy);
  const task = (await (await session.clientFor(stack.address)).sendMessage(say('x'.repeat(200)))) as Task;
  expect(task.status?.state).toBe(TaskState.TASK_STATE_COMPLETED);
  // What is left of 1 KiB is for sealing (55 bytes), the frame's header and the BHTTP control data.
  expect(sizes[0]).toBeLessThanOrEqual(1024 - 55 - 150);
});
