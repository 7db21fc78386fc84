import { once } from 'node:events';
import { request, type ServerResponse } from 'node:http';
import { text as textOf } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect, type SidecarOptions, startSidecar } from '@tacet/client';
import { HTTP_DIALECTS, RawData } from '@tacet/shared/a2a';
import { formatAddress, parseAddress } from '@tacet/shared/directory';
import { Limits } from '@tacet/shared/http';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { collect, eventually, post, rpc, say, saying, serve, stockClient } from './support/a2a.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, INTERACTIVE, startStack } from './support/stack.ts';

/** An agent whose every answer the test writes itself. Its card has addresses in all three places. */
let answer: (response: ServerResponse, id: unknown) => void;
let received = '';
const mock = await serve(async (incoming, response) => {
  if (incoming.method === 'POST') {
    received = await textOf(incoming);
    return answer(response, JSON.parse(received).id);
  }
  const { url } = mock;
  const card = {
    name: 'Mock',
    capabilities: { streaming: true },
    securitySchemes: { key: { httpAuthSecurityScheme: { scheme: 'Bearer' } } },
    url,
    additionalInterfaces: [{ url, transport: 'JSONRPC' }],
    supportedInterfaces: [{ url, protocolBinding: 'JSONRPC', protocolVersion: '1.0' }],
  };
  response.setHeader('content-type', 'application/json').end(JSON.stringify(card));
});
const event = (id: unknown, result: object) => `data: ${JSON.stringify({ jsonrpc: '2.0', id, result })}\n\n`;
const task = (id: string, state: string) => ({ task: { id, contextId: id, status: { state: `TASK_STATE_${state}` } } });
const SSE = { 'content-type': 'text/event-stream' };

const down = `http://127.0.0.1:${await freePort()}`;
const stack = await startStack({
  agent: { path: '/a2a/tock' },
  gateway: (demo) => ({ agents: { demo, down, mock: { url: mock.url, card: { unchanged: true } } } }),
});
const agents = { mock: stack.gateway.address('mock'), down: stack.gateway.address('down') };
const usual = () => ({ ...INTERACTIVE, data: scratchDir(), onWarning() {} }) as const;
const main = await startSidecar({
  address: stack.address,
  agents,
  ...usual(),
  keepAliveMs: 100,
  allowOrigins: ['https://app.example'],
});
const mocked = `${main.url}/agents/mock`;
afterAll(async () => {
  await main.destroy();
  await stack.close();
  mock.close();
});

async function sidecar(options: SidecarOptions) {
  const started = await startSidecar({ address: stack.address, ...usual(), ...options });
  onTestFinished(started.destroy);
  return started;
}

const cardAt = async (base: string, version?: string): Promise<any> =>
  (await fetch(`${base}/.well-known/agent-card.json`, { headers: version ? { 'a2a-version': version } : {} })).json();
const urlsIn = (card: unknown) => [...new Set(JSON.stringify(card).match(/https?:[^"]+/g))].sort();
const streaming = (text = 'hi') => ({ jsonrpc: '2.0', id: 7, method: 'SendStreamingMessage', params: saying(text) });

test('agents of one gateway share one link, and every address in their cards points at the sidecar', async () => {
  expect(await main.status()).toHaveLength(1);
  for (const version of [undefined, '0.3', '1.0'])
    expect(urlsIn(await cardAt(mocked, version))).toEqual([mocked, `${mocked}/`]);
  expect(urlsIn((await rpc(main.url, 'GetExtendedAgentCard', {})).result)).toEqual([main.url, `${main.url}/`]);
  expect(await cardAt(mocked)).toMatchObject({
    url: `${mocked}/`,
    preferredTransport: 'JSONRPC',
    securitySchemes: { key: { type: 'http', httpAuthSecurityScheme: { scheme: 'Bearer' } } },
  });
  expect(await cardAt(mocked, '1.0')).not.toHaveProperty('url');
});

test('the conformance kit finds a strict 1.0 card with cache headers, and its message ids reach the agent', async () => {
  const { url } = await sidecar({ keepMessageIds: true });
  const response = await fetch(`${url}/.well-known/agent-card.json`);
  expect(await response.json()).not.toHaveProperty('url');
  expect(response.headers.get('cache-control')).toMatch(/max-age=\d+/);
  const again = await fetch(response.url, { headers: { 'if-none-match': response.headers.get('etag')! } });
  expect(again.status).toBe(304);
  await rpc(url, 'SendMessage', { message: { message_id: 'tck-1', role: 1, parts: [{ text: 'hi' }] } });
  expect(stack.agent.received.at(-1)!.body).toMatchObject({ params: { message: { messageId: 'tck-1' } } });
});

test('a public base URL appears once in the card, and calls work with or without its path', async () => {
  const { url } = await sidecar({ publicUrl: 'https://agent.example/a2a/tick/' });
  for (const base of [url, `${url}/a2a/tick`]) {
    expect(urlsIn(await cardAt(base))).toEqual(['https://agent.example/a2a/tick', 'https://agent.example/a2a/tick/']);
    expect(await rpc(`${base}/`, 'SendMessage', saying('hi'))).toHaveProperty('result.task');
  }
});

test.each([
  [{ host: 'rebound.example' }, 403],
  [{ host: '127.0.0.1.rebound.example' }, 403],
  [{ origin: 'https://other.example' }, 403],
  [{ origin: 'http://localhost:3000' }, 403],
  [{ origin: 'null' }, 403],
  [{ 'sec-fetch-site': 'cross-site' }, 403],
  [{ host: 'localhost:1234' }, 200],
  [{ origin: 'https://app.example', 'sec-fetch-site': 'cross-site' }, 200],
])('a request with %j gets status %i', async (headers, status) => {
  const got = await new Promise((resolve) => {
    request(`${main.url}/tacet/status`, { headers }, (response) => resolve(response.resume().statusCode)).end();
  });
  expect(got).toBe(status);
});

const call = (members: string) => `{"jsonrpc":"2.0",${members},"id":"mine"}`;
const withMetadata = (value: string) =>
  call(`"method":"SendMessage","params":{"message":${JSON.stringify(saying('hi').message)},"metadata":{"a":${value}}}`);

test.each([
  ['cut JSON', () => '{"id":"mine","method":', -32700, 'mine'],
  ['a batch', () => `[${call('"method":"GetTask"')}]`, -32600, null],
  ['an unknown method', () => call('"method":"Nope"'), -32601, 'mine'],
  ['a duplicate member', () => call('"method":"GetTask","params":{"id":"a","id":"b"}'), -32600, 'mine'],
  ['params of the wrong type', () => call('"method":"GetTask","params":{"id":["a"]}'), -32602, 'mine'],
  ['deep nesting', () => withMetadata('['.repeat(100_000) + ']'.repeat(100_000)), -32600, 'mine'],
  ['a request past the limit', () => withMetadata(`"${'x'.repeat(Limits.requestBytes + 200_000)}"`), -32600, 'mine'],
])('%s gets its JSON-RPC error with the caller’s id, and reaches no agent', async (_, body, code, id) => {
  const calls = stack.agent.received.length;
  expect(await (await post(main.url, body())).json()).toMatchObject({ id, error: { code } });
  expect(stack.agent.received).toHaveLength(calls);
});

test('a wrong version, media type or route is refused in the form of its binding', async () => {
  expect((await rpc(main.url, 'GetTask', { id: 'a' }, { 'a2a-version': '99.0' })).error.code).toBe(-32009);
  expect((await rpc(main.url, 'GetTask', { id: 'a' }, { 'content-type': 'text/plain' })).error.code).toBe(-32005);
  const refusals = [
    await post(`${main.url}/message:send`, saying('hi'), { 'a2a-version': '99.0' }),
    await post(`${main.url}/message:send`, '{"message":'),
    await post(`${main.url}/tasks/none:cancel`, {}),
    await post(`${main.url}/nothing`, {}),
    await post(`${main.url}/tasks/%zz:cancel`, {}),
  ];
  expect(
    await Promise.all(
      refusals.map(async (each) => [each.status, ((await each.json()) as any).error.details[0].reason]),
    ),
  ).toEqual([
    [400, 'VERSION_NOT_SUPPORTED'],
    [400, 'INVALID_JSON'],
    [404, 'TASK_NOT_FOUND'],
    [404, 'METHOD_NOT_FOUND'],
    [400, 'INVALID_REQUEST'],
  ]);
});

test('a byte-order mark, 64 levels and a request of 500 kB all pass', async () => {
  const deep = await post(main.url, `\ufeff${withMetadata('['.repeat(64) + ']'.repeat(64))}\r\n`);
  expect(await deep.json()).toHaveProperty('result.task');
  const large = await post(`${main.url}/message:send`, saying(`reply ${'x'.repeat(500_000)}`));
  expect(((await large.json()) as any).message.parts[0].text).toHaveLength(500_000);
  const { result } = await rpc(main.url, 'SendMessage', saying('bytes 3000000'));
  expect(result.task.artifacts[0].parts[0].text).toHaveLength(3_000_000);
});

test('an agent’s error keeps its details, and its challenge keeps its status', async () => {
  // Without the short keep-alive, which could fix a stream's status before the error has come.
  const started = await startSidecar({ address: agents.mock, ...usual() });
  onTestFinished(started.destroy);
  const mocked = started.url;
  const data = [{ '@type': 'type.googleapis.com/google.rpc.BadRequest', fieldViolations: [{ field: 'parts' }] }];
  const error = { code: -32005, message: 'Text only.', data };
  answer = (response, id) =>
    response.setHeader('content-type', 'application/json').end(JSON.stringify({ jsonrpc: '2.0', id, error }));
  expect((await rpc(mocked, 'SendMessage', saying('hi'))).error).toEqual(error);
  for (const route of ['send', 'stream']) {
    expect(await (await post(`${mocked}/message:${route}`, saying('hi'))).json()).toMatchObject({
      error: { code: 400, details: [{ reason: 'CONTENT_TYPE_NOT_SUPPORTED' }, ...data] },
    });
  }
  answer = (response) => response.writeHead(401, { 'www-authenticate': 'Bearer' }).end();
  const challenged = await post(`${mocked}/message:send`, saying('hi'));
  expect([challenged.status, challenged.headers.get('www-authenticate')]).toEqual([401, 'Bearer']);
});

test('an agent that is down or answers with a web page is blamed, with neither its address nor its page', async () => {
  answer = (response) => response.writeHead(500, { 'content-type': 'text/html' }).end(`<h1>at ${mock.url}</h1>`);
  const answers = [
    await rpc(mocked, 'SendMessage', saying('hi')),
    await rpc(`${main.url}/agents/down/`, 'SendMessage', saying('hi')),
  ];
  expect(answers.map(({ error }) => error.data[0].reason)).toEqual(['AGENT_BAD_RESPONSE', 'AGENT_UNREACHABLE']);
  expect(JSON.stringify(answers)).not.toMatch(/127\.0\.0\.1|<h1>/);
});

test('keep-alives fill each silence, and never land inside an event or end an empty one', async () => {
  const called = new Promise<[ServerResponse, unknown]>((resolve) => {
    answer = (...args) => resolve(args);
  });
  const response = await post(mocked, streaming());
  expect(response.headers.get('x-accel-buffering')).toBe('no');
  let text = '';
  const reading = (async () => {
    for await (const piece of response.body!) text += Buffer.from(piece);
  })();
  const [agent, id] = await called;
  const last = event(id, task('slow', 'COMPLETED'));
  agent.writeHead(200, SSE).write(`id: 1\n${event(id, task('slow', 'WORKING'))}${last.slice(0, 20)}`);
  await eventually(() => expect(text).toMatch(/WORKING.*\n\n(: keep-alive\n){2}/));
  agent.end(last.slice(20));
  await reading;
  expect(text).toMatch(/^((: keep-alive\n)+data: \{.*\}\n\n){2}(: keep-alive\n)*$/);
});

/** Resolves, once the mock agent has a call, to a function that answers it. */
const nextCall = () =>
  new Promise<(result: object, headers?: Record<string, string>) => void>((resolve) => {
    answer = (response, id) =>
      resolve((result, headers) =>
        response.writeHead(200, headers).end(JSON.stringify({ jsonrpc: '2.0', id, result })),
      );
  });

test.each(['jsonrpc-1.0', 'jsonrpc-0.3'] as const)(
  'a blocking send in %s is kept alive by white space',
  async (dialect) => {
    const called = nextCall();
    const fetches = vi.spyOn(globalThis, 'fetch');
    onTestFinished(() => fetches.mockRestore());
    const sending = (await stockClient(mocked, dialect)).sendMessage(say('hi'));
    const reply = await called;
    // The head comes with the first white space, while the agent is still silent.
    expect((await fetches.mock.results.at(-1)!.value).headers.get('content-type')).toBe('application/json');
    reply(task(`slow ${dialect}`, 'COMPLETED'));
    expect(await sending).toMatchObject({ id: `slow ${dialect}` });
  },
);

test('a slow answer keeps its status for Python’s client, whose timer an interim response resets', async () => {
  const called = new Promise<ServerResponse>((resolve) => {
    answer = resolve;
  });
  const sending = request(`${mocked}/message:send`, {
    method: 'POST',
    headers: { 'user-agent': 'python-httpx/0.28.1' },
  });
  sending.end(JSON.stringify(saying('hi')));
  const agent = await called;
  expect(await once(sending, 'information')).toMatchObject([{ statusCode: 102 }]);
  agent.writeHead(401, { 'www-authenticate': 'Bearer' }).end();
  const [response] = await once(sending, 'response');
  expect(response.resume().statusCode).toBe(401);
});

const LARGE = '{"id":1234567890123456789,"price":1.10}';

test.each([
  [
    '/',
    `{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"message":{"messageId":"m","role":"user","parts":[{"kind":"data","data":${LARGE}}]}}}`,
  ],
  ['/v1/message:stream', `{"message":{"messageId":"m","role":"ROLE_USER","content":[{"data":{"data":${LARGE}}}]}}`],
  ['/message:send', `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"data":${LARGE}}]}}`],
])('numbers keep their digits, both ways, through %s', async (path, body) => {
  const message = `{"messageId":"a","role":"ROLE_AGENT","parts":[{"data":${LARGE}}]}`;
  answer = (response, id) =>
    response.end(`{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":{"message":${message}}}`);
  expect(await (await post(mocked + path, body, { 'a2a-version': '' })).text()).toContain(LARGE);
  expect(received).toContain(LARGE);
});

const BULK = `[${'1.0,'.repeat(100_000)}0]`;

test.each([
  ['/', `{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"message":{"role":"user",PARTS}}}`],
  ['/message:stream', '{"message":{"role":"ROLE_USER",PARTS}}'],
])('bulk data crosses sidecar and gateway both ways without being built, through %s', async (path, body) => {
  const built = vi.spyOn(RawData.prototype, 'toJSON');
  onTestFinished(() => built.mockRestore());
  const parts = `"messageId":"1","parts":[{"data":{"rows":${BULK}}}]`;
  const result = `{"message":{"role":"ROLE_AGENT",${parts}}}`;
  answer = (response, id) => response.end(`{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":${result}}`);
  const text = await (await post(mocked + path, body.replace('PARTS', parts), { 'a2a-version': '' })).text();
  expect([text.includes(BULK), received.includes(BULK)]).toEqual([true, true]);
  expect(built).not.toHaveBeenCalled();
});

test('a 0.3 message is read as the Python SDK reads it, and a fault in one is named by its field', async () => {
  const send = (message: object) =>
    rpc(main.url, 'message/send', { message: { message_id: 'm', role: 'user', ...message } }, { 'a2a-version': '' });
  const file = { uri: 'https://files.example/a' };
  const { result } = await send({ context_id: 'snake', taskId: null, parts: [{ file: { ...file, bytes: null } }] });
  expect(result).toMatchObject({ contextId: 'snake', artifacts: [{ parts: [{ kind: 'file', file }] }] });
  const { error } = await send({ parts: [{ kind: 'file', file: {} }] });
  expect(error).toMatchObject({ code: -32602, message: expect.stringContaining('params.message.parts[0].file') });
});

test('a card has the members that the .NET and Python SDKs require, though its agent left them out', async () => {
  const required = { description: '', version: '', defaultInputModes: [], defaultOutputModes: [], skills: [] };
  for (const version of [undefined, '0.3', '1.0']) expect(await cardAt(mocked, version)).toMatchObject(required);
});

test('a slow answer still names the extensions that the agent used', async () => {
  const called = nextCall();
  const extensions = { 'a2a-extensions': 'https://extension.example/v1' };
  const sending = post(mocked, { ...streaming(), method: 'SendMessage' }, extensions);
  const reply = await called;
  await sleep(250);
  reply(task('extended', 'COMPLETED'), extensions);
  expect((await sending).headers.get('a2a-extensions')).toBe(extensions['a2a-extensions']);
});

test.each([...HTTP_DIALECTS, 'library'] as const)(
  'a stream that breaks is an error to a caller in %s',
  async (dialect) => {
    let agent: ServerResponse;
    answer = (response, id) => {
      agent = response.writeHead(200, SSE);
      agent.write(event(id, task(dialect, 'WORKING')));
    };
    const connection = dialect === 'library' ? await connect(agents.mock, usual()) : undefined;
    onTestFinished(() => connection?.destroy());
    const events = (connection?.client ?? (await stockClient(mocked, dialect as any))).sendMessageStream(say('hi'));
    expect((await events.next()).value).toMatchObject({ payload: { $case: 'task' } });
    agent!.destroy();
    await expect(collect(events)).rejects.toThrow();
  },
);

test('a caller that leaves a stream frees the call, and can still fetch the task', async () => {
  const client = await stockClient(main.url);
  let id = '';
  for await (const { payload } of client.sendMessageStream(say('hold'))) {
    id = (payload!.value as any).id;
    break;
  }
  await eventually(async () => expect((await main.status())[0]!.openCalls).toBe(0));
  expect((await rpc(main.url, 'GetTask', { id })).result.status.state).toBe('TASK_STATE_WORKING');
});

test('a sidecar that stops fails its open streams, and one with a fixed lifetime stops by itself', async () => {
  const { url, close } = await sidecar({});
  const events = (await stockClient(url)).sendMessageStream(say('hold'));
  await events.next();
  await close();
  await expect(collect(events)).rejects.toThrow();

  const brief = await sidecar({ profile: 'cover', stayForMs: 200, epochMs: 200 });
  await brief.closed;
  await expect(fetch(brief.url)).rejects.toThrow();
});

test('the second relay serves when the first is down', async () => {
  const dead = formatAddress({ ...parseAddress(stack.address), relay: `${down}/ohttp` });
  const { url } = await sidecar({ address: [dead, stack.address] });
  expect(await rpc(url, 'SendMessage', saying('hi'))).toHaveProperty('result.task');
  await expect(sidecar({ port: new URL(url).port })).rejects.toMatchObject({ code: 'PORT_IN_USE' });
});
