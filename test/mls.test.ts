import { randomBytes, randomUUID } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ListTasksRequest, TaskPushNotificationConfig, TaskState } from '@a2a-js/sdk';
import { recordIn } from '@tacet/ca2a/extension';
import { INBOX, openSession, startSidecar } from '@tacet/client';
import { endpointMiddleware, startEndpoint, startGateway } from '@tacet/gateway';
import { agentListener, demoCard, startDemoAgent } from '@tacet/loadtest/agent';
import { formatAddress, parseAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { readSealed } from '@tacet/shared/mls';
import express from 'express';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { alice, chain, root, saved } from '../ca2a/test/support/parties.ts';
import { EndpointLink } from '../gateway/src/forwarder/link.ts';
import { Markers } from '../gateway/src/front/calls/markers.ts';
import { collect, eventually, rpc, say, saying, startWebhook } from './support/a2a.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { startExpressAgent } from './support/express-agent.ts';
import { grpcClient } from './support/grpc.ts';
import { startHubStack } from './support/hub.ts';
import { connectHost, overHttp, REVISIONS } from './support/mcp.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, startStack } from './support/stack.ts';

const quiet = { onWarning: () => {}, rate: 3 };
const text = (value) => JSON.stringify(value);
const parts = [];
const own = (part) => {
  parts.unshift(part);
  return part;
};
/** An idle lane still sends its cells, which would slow the tests that follow. */
const endLanes = () => Promise.all(parts.map((part) => part.destroy?.()));
afterAll(async () => {
  for (const part of parts) await (part.destroy ?? part.close)();
});

let agent: any, endpoint: any, endpointOptions: any, stack: any, address: string;
const open = async (targets = [address], options = {}) =>
  own(await openSession(targets, { data: scratchDir(), ...quiet, ...options }));
const runs = (word) => agent.received.filter(({ body }) => text(body ?? '').includes(word)).length;
async function restartEndpoint() {
  await endpoint.close();
  endpoint = own(await startEndpoint(endpointOptions));
}

beforeAll(async () => {
  agent = own(await startExpressAgent());
  endpointOptions = { data: scratchDir(), port: await freePort(), agent: agent.url };
  endpoint = own(await startEndpoint(endpointOptions));
  const ca2a = { trustedRoots: [root.publicKey], allow: ['read'] };
  const guarded = own(await startEndpoint({ data: scratchDir(), agent: { url: agent.url, ca2a } }));
  stack = own(await startStack({ gateway: { endpoints: { sealed: endpoint.url, guarded: guarded.url } } }));
  address = stack.gateway.address('sealed');
});

describe('an unchanged caller and agent', () => {
  afterAll(endLanes);
  let session: any, client: any;
  beforeAll(async () => {
    session = await open();
    client = await session.clientFor(address);
  });

  test.concurrent('have every operation', async () => {
    const task = await client.sendMessage(say('hold', {}, { returnImmediately: true }));
    const [id, taskId, tenant] = [task.id, task.id, ''];
    const events = client.resubscribeTask({ id, tenant });
    expect((await events.next()).value.payload.value.id).toBe(id);
    const config = await client.createTaskPushNotificationConfig(
      TaskPushNotificationConfig.fromJSON({ taskId, id: 'mine', url: INBOX }),
    );
    const [got, configs, list, extended] = await Promise.all([
      client.getTaskPushNotificationConfig({ taskId, id: 'mine', tenant }),
      client.listTaskPushNotificationConfig({ taskId, tenant, pageSize: 0, pageToken: '' }),
      client.listTasks(ListTasksRequest.fromJSON({ contextId: task.contextId })),
      client.getAgentCard(),
    ]);
    expect([got, ...configs.configs]).toEqual([config, config]);
    expect(list.tasks.map((each) => each.id)).toEqual([id]);
    expect(extended.supportedInterfaces.map(({ url }) => url)).toEqual([address]);
    await client.deleteTaskPushNotificationConfig({ taskId, id: 'mine', tenant });
    await client.cancelTask({ id, tenant });
    expect(text(await collect(events))).toContain(`"state":${TaskState.TASK_STATE_CANCELED}`);
    expect((await client.getTask({ id, tenant })).status.state).toBe(TaskState.TASK_STATE_CANCELED);
  });

  test.concurrent('stream in order', async () => {
    const events = await collect(client.sendMessageStream(say('stream 300 1')));
    const chunks = events.flatMap(({ payload }) => payload.value.artifact?.parts[0].content.value ?? []);
    expect(chunks).toEqual(Array.from({ length: 300 }, (_, index) => `${index}`));
  });

  test.concurrent('move a large message both ways, in runs', async () => {
    const long = randomBytes(700_000).toString('base64');
    const answer = await client.sendMessage(say(long), { serviceParameters: { 'tacet-bulk': 'runs' } });
    expect(answer.artifacts[0].parts[0].content.value === long).toBe(true);
  });

  test.concurrent("cannot reach another caller's task", async () => {
    const [task, stranger] = await Promise.all([client.sendMessage(say('mine')), (await open()).clientFor(address)]);
    await expect(stranger.getTask({ id: task.id, tenant: '' })).rejects.toThrow(/not found/i);
  });

  test.concurrent('are listed, under the pinned address', async () => {
    const listed = await session.agents(address);
    expect(listed.map(({ name }) => name)).toEqual(['demo', 'sealed', 'guarded']);
    expect(listed.map((each) => each.address)).toEqual(listed.map(({ name }) => stack.gateway.address(name)));
    expect(listed[1].card.supportedInterfaces[0].url).toBe(address);
  });

  test.concurrent('delegate, with a sealed payload and a record', async () => {
    const guarded = stack.gateway.address('guarded');
    const delegation = { key: saved(alice.toPem()), chain: saved(chain), capability: 'read', seal: true };
    const sidecar = own(
      await startSidecar({
        agents: { with: { address: guarded, delegation }, plain: address },
        data: scratchDir(),
        ...quiet,
      }),
    );
    const { result } = await rpc(`${sidecar.url}/agents/with/`, 'SendMessage', saying('delegated words'));
    expect(text(result.task.artifacts)).toContain('delegated words');
    expect(recordIn(result.task)).toMatchObject({ subject: alice.publicKey, receipt: { capability: 'read' } });
    const without = await (await open([guarded])).clientFor(guarded);
    await expect(without.sendMessage(say('no authority'))).rejects.toThrow();
    expect(runs('no authority')).toBe(0);
  });

  test.concurrent('never call in the plain', async () => {
    const plain = formatAddress({ ...parseAddress(address), endpoint: undefined });
    await expect(session.clientFor(plain)).rejects.toMatchObject({ code: 'BAD_ADDRESS' });
    await expect(open([address, plain])).rejects.toMatchObject({ code: 'CONFIG_ERROR' });
    await expect((await open([plain])).clientFor(plain)).rejects.toMatchObject({ code: 'MLS_REQUIRED' });
    // The gateway has this agent without an endpoint.
    const pinned = `${stack.address}:${endpoint.key}`;
    await expect((await open([pinned])).clientFor(pinned)).rejects.toMatchObject({ code: 'UNKNOWN_AGENT' });
  });
});

describe('through a gateway that meddles', () => {
  afterAll(endLanes);
  const honest = EndpointLink.prototype.send;
  let sidecar: any, contextId: string;
  const send = (word, method = 'SendMessage') => rpc(sidecar.url, method, saying(word, { contextId }));
  const reasonOf = async (answer) => (await answer).error?.data[0].reason;
  const whole = async (response) => ({ ...response, body: [Buffer.concat(await collect(response.body))] });
  /** `meddle` gets each sealed call and the means to pass it on, and returns the answer that the client is to get. */
  function meddling(meddle, paths = /^calls\/Send/) {
    const spy = vi.spyOn(EndpointLink.prototype, 'send').mockImplementation(async function (path, request) {
      if (!paths.test(path)) return honest.call(this, path, request);
      const pass = async (changes = {}, to = path) =>
        whole(await honest.call(this, to, { ...request, signal: undefined, ...changes }));
      const { status, body } = await meddle(pass, request.body);
      return {
        status,
        body: (async function* () {
          yield* body;
        })(),
      };
    });
    onTestFinished(() => spy.mockRestore());
    return spy;
  }
  beforeAll(async () => {
    sidecar = own(await startSidecar({ address, data: scratchDir(), ...quiet }));
    contextId = (await rpc(sidecar.url, 'SendMessage', saying('first'))).result.task.contextId;
  });

  test('a conversation has one group, another has another, and text is compressed before it is sealed', async () => {
    const [requests, replies] = [[], []];
    const spy = meddling(async (pass, body) => {
      const answer = await pass();
      requests.push(body);
      replies.push(answer.body[0]);
      return answer;
    });
    await Promise.all([send('one'), send('again '.repeat(5000))]);
    await rpc(sidecar.url, 'SendMessage', saying('another'));
    const [a, b, other] = requests.map(readSealed);
    expect([a.groupId === b.groupId, a.groupId === other.groupId]).toEqual([true, false]);
    expect([a.join.length, b.join.length, other.join.length > 2000]).toEqual([0, 0, true]);
    expect(spy.mock.calls.filter(([path]) => path.startsWith('key-package'))).toHaveLength(1);
    expect(Math.max(a.length, b.length, ...replies.map(({ length }) => length))).toBeLessThan(1500);
  });

  test('a replay gets an error and runs nothing twice, also after a restart and with its Welcome', async () => {
    const replays = [];
    meddling(async (pass) => {
      replays.push(pass);
      await pass();
      return pass();
    });
    const words = [randomUUID(), randomUUID()];
    expect(await reasonOf(send(words[0]))).toBe('OUTCOME_UNKNOWN');
    expect(await reasonOf(rpc(sidecar.url, 'SendMessage', saying(words[1])))).toBe('OUTCOME_UNKNOWN');
    await restartEndpoint();
    for (const replay of replays) await eventually(() => expect(replay()).rejects.toMatchObject({ code: 'REPLAYED' }));
    expect(words.map(runs)).toEqual([1, 1]);
  });

  test('a request that the endpoint has refused never runs, so sending it anew is safe', async () => {
    const word = randomUUID();
    const held = [];
    await send('a group');
    const spy = meddling(async (pass) => {
      if (held.push(pass) > 1) return pass();
      await restartEndpoint();
      return eventually(() => pass());
    });
    expect(await reasonOf(send(word))).toBeUndefined();
    spy.mockRestore();
    expect([held.length, (await held[0]()).status, runs(word)]).toEqual([2, 409, 1]);
  });

  test('a first request that is refused without its Welcome does not run with it', async () => {
    const word = randomUUID();
    const statuses = [];
    meddling(async (pass, body) => {
      const bare = Buffer.concat([Buffer.of(1, 0), body.subarray(3 + readSealed(body).join.length)]);
      const refusal = await pass({ body: bare });
      statuses.push(refusal.status, (await pass()).status);
      return refusal;
    });
    expect(await reasonOf(rpc(sidecar.url, 'SendMessage', saying(word)))).toBe('ENDPOINT_REFUSED');
    expect([statuses, runs(word)]).toEqual([Array(6).fill(409), 0]);
  });

  test('the refusal of an endpoint with the same key and another folder does not have a call sent again', async () => {
    const identityFile = join(endpointOptions.data, 'identity.pem');
    const twin = own(await startEndpoint({ data: scratchDir(), identityFile, agent: agent.url }));
    const [word, statuses] = [randomUUID(), []];
    meddling(async (pass, body) => {
      await pass();
      const response = await fetch(`${twin.url}/.well-known/tacet-endpoint/calls/SendMessage`, {
        method: 'POST',
        body,
      });
      statuses.push(response.status);
      return { status: response.status, body: [Buffer.from(await response.arrayBuffer())] };
    });
    expect([await reasonOf(send(word)), statuses, runs(word)]).toEqual(['OUTCOME_UNKNOWN', [409], 1]);
  });

  test.each([
    ['was restored', () => vi.spyOn(Markers.prototype, 'mayBeLost').mockResolvedValue(true)],
    [
      'signs under a new store id',
      () =>
        meddling(async (pass) => {
          const answer = await pass();
          return answer.status === 409 ? { ...answer, body: [randomBytes(64)] } : answer;
        }),
    ],
  ])('a conversation goes on in a new group, if the endpoint has lost the old and %s', async (_, cause) => {
    await send('a group');
    await restartEndpoint();
    const spy = cause();
    onTestFinished(() => spy.mockRestore());
    await eventually(async () => expect((await send('lost')).error?.message).toMatch(/REPLAYED|BAD_REPLY/));
    expect(await reasonOf(send('found'))).toBeUndefined();
  });

  const flipped = (bytes, at) => Buffer.from(bytes).fill(bytes.at(at) ^ 1, bytes.length + at, bytes.length + at + 1);
  const recordsOf = (bytes) => {
    const size = 17 + 64 * (bytes[0] + 1);
    return bytes.length === 0 ? [] : [bytes.subarray(0, size), ...recordsOf(bytes.subarray(size))];
  };
  const changing = (change) => async (pass) => ({ status: 200, body: change(recordsOf((await pass()).body[0])) });
  const refusing = (code) => async (pass) => {
    await pass();
    throw new TacetError(code, 'It did not run.');
  };

  test.each([
    ['says that it did not run', refusing('AGENT_UNREACHABLE')],
    ['says that its token was spent, to have it sent again', refusing('TOKEN_SPENT')],
    ['forges the refusal', async (pass) => ({ ...(await pass()), status: 409, body: [randomBytes(64)] })],
    [
      'shows the refusal of an altered copy',
      async (pass, body) => {
        await pass();
        return pass({ body: flipped(body, -1) });
      },
    ],
    [
      'answers in the plain',
      async (pass) => ({ ...(await pass()), body: [Buffer.from('{"jsonrpc":"2.0","id":1,"result":{}}')] }),
    ],
    ['alters the reply', changing(([record]) => [flipped(record, -20)])],
    ['drops the reply', changing(() => [])],
  ])('the outcome is unknown, and it ran once, if the gateway %s', async (_, meddle) => {
    const word = randomUUID();
    meddling(meddle);
    expect([await reasonOf(send(word)), runs(word)]).toEqual(['OUTCOME_UNKNOWN', 1]);
  });

  test.each([
    ['cuts', (records) => records.slice(0, -1)],
    ['reorders', ([head, a, b, ...rest]) => [head, b, a, ...rest]],
    ['repeats part of', ([head, a, ...rest]) => [head, a, a, ...rest]],
    ['leaves out part of', ([head, , ...rest]) => [head, ...rest]],
  ])('a stream ends in an error if the gateway %s it', async (_, change) => {
    meddling(changing(change));
    const params = saying('stream 2 30', { contextId });
    const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'SendStreamingMessage', params });
    const headers = { 'content-type': 'application/json', 'a2a-version': '1.0' };
    const lines = (await (await fetch(sidecar.url, { method: 'POST', headers, body })).text()).trim().split('\n');
    expect(lines.at(-1)).toContain('OUTCOME_UNKNOWN');
  });

  test('the replies of two calls in one conversation cannot be swapped', async () => {
    const waiting = [];
    meddling(async (pass) => {
      const answer = await pass();
      return new Promise((resolve) => {
        if (waiting.push({ answer, resolve }) < 2) return;
        waiting[0].resolve(waiting[1].answer);
        waiting[1].resolve(waiting[0].answer);
      });
    });
    expect(await Promise.all([send('a'), send('b')].map(reasonOf))).toEqual(['OUTCOME_UNKNOWN', 'OUTCOME_UNKNOWN']);
  });

  test('a send cannot pass as a call that needs no token', async () => {
    const word = randomUUID();
    meddling((pass) => pass({}, 'calls/AckMailbox'));
    expect([(await send(word)).error.message, runs(word)]).toEqual([expect.stringContaining('OPERATION_MISMATCH'), 0]);
  });

  test("the gateway's list cannot lead from a pinned agent to a plain one", async () => {
    meddling(async (pass) => {
      const list = `${(await pass()).body[0]}`;
      return { status: 200, body: [Buffer.from(list.replace('tacet:endpoint', stack.address))] };
    }, /^agents/);
    const session = await open();
    onTestFinished(session.destroy);
    const listed = await session.agents(address);
    const urlsOf = (wanted) =>
      listed.find(({ name }) => name === wanted).card.supportedInterfaces.map(({ url }) => url);
    expect([urlsOf('sealed'), urlsOf('guarded')]).toEqual([[address], [stack.address]]);
  });

  test("nothing is sent to the gateway's own key package", async () => {
    const theirs = own(await startEndpoint({ data: scratchDir(), agent: agent.url }));
    const spy = meddling(async () => {
      const response = await fetch(`${theirs.url}/.well-known/tacet-endpoint/key-package`, { method: 'POST' });
      return { status: 200, body: [Buffer.from(await response.arrayBuffer())] };
    }, /^key-package/);
    expect(await reasonOf(rpc(sidecar.url, 'SendMessage', saying('for the endpoint')))).toBe('WRONG_ENDPOINT_KEY');
    expect(spy.mock.calls.filter(([path]) => path.startsWith('calls/'))).toEqual([]);
  });
});

test('MCP and gRPC callers reach an endpoint', async () => {
  onTestFinished(endLanes);
  const secret = 'a-secret-of-the-sidecar';
  const options = { address, data: scratchDir(), ...quiet };
  const [forMcp, forGrpc] = [
    own(await startSidecar({ ...options, secret })),
    own(await startSidecar({ ...options, data: scratchDir(), grpcPort: 0 })),
  ];
  const grpc = grpcClient(`127.0.0.1:${forGrpc.grpcPorts['']}`);
  onTestFinished(grpc.close);
  const sent = grpc.call('sendMessage', say('over gRPC'));
  const { client, tools } = await connectHost(overHttp(`${forMcp.url}/${secret}/mcp`, {}), REVISIONS[0]);
  await eventually(async () => expect((await tools())[0].name).toBe('sealed'));
  expect(text(await client.callTool({ name: 'sealed', arguments: { text: 'over MCP' } }))).toContain('over MCP');
  expect([(await sent).error, runs('over gRPC'), runs('over MCP')]).toEqual([null, 1, 1]);
});

test('a task and its webhook outlive restarts of the endpoint, the gateway and the client', async () => {
  onTestFinished(endLanes);
  const webhook = own(await startWebhook());
  const options = { address, data: scratchDir(), ...quiet };
  const first = own(await startSidecar(options));
  const configuration = { taskPushNotificationConfig: { url: webhook.url } };
  const { task } = (await rpc(first.url, 'SendMessage', saying('ask', {}, configuration))).result;
  await restartEndpoint();
  await stack.restartGateway();
  await eventually(async () => expect((await rpc(first.url, 'GetTask', { id: task.id })).result?.id).toBe(task.id));
  await first.destroy();
  const second = own(await startSidecar(options));
  const { result } = await rpc(second.url, 'SendMessage', saying('go on', { taskId: task.id }));
  expect(result.task).toMatchObject({ id: task.id, status: { state: 'TASK_STATE_COMPLETED' } });
  await eventually(() => expect(webhook.states()).toContain('TASK_STATE_COMPLETED'));
});

test("as middleware in an agent, through a hub, with tokens and the gateway's secret", async () => {
  onTestFinished(endLanes);
  const secretFile = join(scratchDir(), 'secret');
  writeFileSync(secretFile, `${randomUUID()}\r\n`);
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const inside = own(await endpointMiddleware({ data: scratchDir(), agent: url, gatewaySecretFile: secretFile }));
  own(
    await startDemoAgent(
      { port },
      {
        card: (origin) => demoCard(origin, ['jsonrpc-1.0']),
        listener: (handler) => express().use(inside.middleware, agentListener(handler)),
      },
    ),
  );
  expect((await fetch(`${url}/.well-known/tacet-endpoint/key`)).status).toBe(401);
  const hub = own(
    await startHubStack(
      [
        { agents: {}, endpoints: { demo: { url, secretFile } }, tokens: 'required' },
        { endpoints: { open: endpoint.url } },
      ],
      {
        linkRate: 6,
      },
    ),
  );
  const [{ address: pinned, addAccount }] = hub.gateways;
  expect(parseAddress(pinned).endpoint).toBe(inside.key);
  const sidecar = own(await startSidecar({ via: hub.via, data: scratchDir(), ...quiet }));
  const byPath = `${sidecar.url}/gateways/${hub.gateways[1].gatewayKey}/agents/open:${endpoint.key}/`;
  const answer = rpc(byPath, 'SendMessage', saying('by its path'));
  const session = await open([pinned], { via: hub.via, account: await addAccount('alice') });
  const client = await session.clientFor(pinned);
  const task = await client.sendMessage(say('by the hub', {}, { taskPushNotificationConfig: { url: INBOX } }));
  expect(text(task.artifacts)).toContain('by the hub');
  expect(text((await answer).result.task.artifacts)).toContain('by its path');
  expect((await session.notifications().next()).value).toMatchObject({
    taskId: task.id,
    address: expect.stringContaining(inside.key),
  });
});

test('a gateway starts before its endpoint, and needs an agent with a name of its own', async () => {
  const port = await freePort();
  const usual = { data: scratchDir(), relayUrl: stack.relayUrl, tokens: 'off' } as const;
  const endpoints = { late: `http://127.0.0.1:${port}` };
  await expect(startGateway(usual)).rejects.toThrow(/at least one agent/);
  await expect(startGateway({ ...usual, endpoints, agents: endpoints })).rejects.toThrow(/both/);
  const gateway = own(await startGateway({ ...usual, endpoints }));
  expect(() => gateway.address('late')).toThrow(/Start the endpoint/);
  const late = own(await startEndpoint({ data: scratchDir(), port, agent: agent.url }));
  await eventually(() => expect(gateway.address('late')).toContain(`agent=late:${late.key}`));
  await gateway.reload({ ...usual, endpoints: { other: endpoint.url } });
  expect(gateway.address('other')).toContain(endpoint.key);
});

test('the commands print one key, and call with it', async () => {
  const data = scratchDir();
  const served = startTacet(['endpoint', '--data', data, '--port', '0', '--agent', agent.url]);
  const [, url, key] = await served.waitFor(/Listening on (\S+)\nkey: (\S+)/);
  await stack.restartGateway({ endpoints: { typed: url } });
  const [printed, owners] = await Promise.all([
    runTacet(['address', 'typed', '--data', stack.data]),
    runTacet(['endpoint', 'key', '--data', data]),
  ]);
  expect([printed.stdout.trim().split(':').at(-1), owners.stdout]).toEqual([key, `${key}\n`]);
  const sent = await runTacet(['send', printed.stdout.trim(), 'from a shell', '--data', scratchDir()]);
  expect(sent).toMatchObject({ code: 0, stdout: expect.stringContaining('from a shell') });
  expect((await served.stop('SIGTERM')).code).toBe(0);
});
