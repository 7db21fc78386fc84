import { once } from 'node:events';
import { createServer } from 'node:net';
import { TasksClientExtension } from '@modelcontextprotocol/client/ext/tasks';
import { startSidecar } from '@tacet/client';
import { backgroundLanes } from '@tacet/client/background';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { eventually, post, serve } from './support/a2a.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { startExpressAgent } from './support/express-agent.ts';
import { startHubStack } from './support/hub.ts';
import { connectHost, HOST_NAME, overHttp, overStdio, REVISIONS } from './support/mcp.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, startStack } from './support/stack.ts';

const plain = await startExpressAgent({
  card: (card) => ({ ...card, description: 'Keeps ledgers.', capabilities: { extensions: [] } }),
});
const nowhere = `http://127.0.0.1:${await freePort()}`;
const stack = await startStack({
  gateway: (url) => ({
    agents: { demo: url, plain: plain.url, dead: nowhere, other: url },
    tokens: 'required',
  }),
});
const account = await stack.addAccount('caller');
const addressOf = (name: string) => stack.gateway.address(name);
const secret = 'a-secret-of-the-sidecar';
const settings = {
  address: stack.address,
  agents: { demo: stack.address, plain: addressOf('plain'), dead: addressOf('dead') },
  data: scratchDir(),
  account,
  secret,
  rate: 2,
  onWarning() {},
};
const sidecar = await startSidecar(settings);
afterAll(async () => {
  await sidecar.destroy();
  await Promise.all([stack.close(), plain.close()]);
});

const mcpUrl = `${sidecar.url}/${secret}/mcp`;
const user = { TACET_DATA: scratchDir(), XDG_RUNTIME_DIR: scratchDir(), TACET_ACCOUNT: account };
const calls = (method: RegExp, agent = stack.agent) =>
  agent.received.map(({ body }): any => body).filter((body) => method.test(body?.method));
const lastSent = (agent = stack.agent) => calls(/^Send/, agent).at(-1).params.message;
const cancelled = (agent = stack.agent) => calls(/^CancelTask/, agent).map(({ params }) => params.id);
const OWN = ['tacet_get_task', 'tacet_cancel_task', 'tacet_search_agents'];

describe.for(REVISIONS)('at revision %s', (revision) => {
  const TRACE = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01';
  const headers = { authorization: 'Bearer of-alice', traceparent: TRACE, 'a2a-extensions': 'urn:of-alice' };

  test.for(['stdio', '/mcp'])(
    'a host holds a conversation over %s, and nothing of it reaches the agent',
    async (way) => {
      const transport = way === 'stdio' ? overStdio(['mcp', stack.address], user) : overHttp(mcpUrl, headers);
      const { client, tools } = await connectHost(transport, revision);
      const faults: Error[] = [];
      client.onerror = (fault) => faults.push(fault);
      expect(client.getNegotiatedProtocolVersion()).toBe(revision);
      await eventually(async () =>
        expect((await tools())[0]).toMatchObject({
          name: 'demo',
          description: expect.stringMatching(/Echoes what it is sent\.[\s\S]*Echo: Repeats a message\./),
        }),
      );

      const before = stack.agent.received.length;
      const _meta = { traceparent: TRACE, baggage: 'user=of-alice' };
      const say = async (args: Record<string, unknown>): Promise<any> =>
        (await client.callTool({ name: 'demo', arguments: args, _meta })).structuredContent;
      const first = await say({ text: 'ask' });
      expect(first).toMatchObject({ state: 'input-required', text: 'What next?' });
      const second = await say({ text: 'the second turn', conversation: first.conversation, task: first.task });
      expect(second).toEqual({ ...first, state: 'completed', text: 'the second turn', note: undefined });

      const seen = stack.agent.received.slice(before).filter(({ method }) => method === 'POST');
      const message = { messageId: expect.stringMatching(/^[\da-f-]{36}$/), role: 'ROLE_USER' };
      const ids = { contextId: first.conversation, taskId: first.task };
      expect(seen.map(({ body }: any) => body.params)).toEqual([
        { message: { ...message, parts: [{ text: 'ask' }] } },
        { message: { ...message, ...ids, parts: [{ text: 'the second turn' }] } },
      ]);
      const marks = [
        HOST_NAME,
        'of-alice',
        '7.7.7',
        TRACE.slice(3, 35),
        revision,
        secret,
        'modelcontextprotocol',
        'mcp-',
      ];
      for (const mark of marks) expect(JSON.stringify(stack.agent.received)).not.toContain(mark);
      expect(faults).toEqual([]);
      if (way === 'stdio') expect((await backgroundLanes(undefined, user))[0].status.profile).toBe('cover');
      await client.close();
    },
  );

  test('a stream becomes progress, and then one answer', async () => {
    const { call } = await connectHost(overHttp(mcpUrl), revision);
    const told: any[] = [];
    const result = await call('demo', { text: 'stream 4 150' }, { onprogress: (progress) => told.push(progress) });
    expect(result.content[0]).toEqual({ type: 'text', text: '0123' });
    expect(told.length).toBeGreaterThan(0);
    expect(told.map(({ progress }) => progress)).toEqual(told.map((_, index) => index + 1));
    expect(told.map(({ message }) => message).join('')).toMatch(/^(submitted|working)+0?1?2?3?$/);
  });

  test("cancelling a request cancels the agent's task", async () => {
    const { call } = await connectHost(overHttp(mcpUrl), revision);
    const [before, host] = [cancelled().length, new AbortController()];
    await expect(
      call('demo', { text: 'hold' }, { signal: host.signal, onprogress: () => host.abort() }),
    ).rejects.toThrow();
    await eventually(() => expect(cancelled()).toHaveLength(before + 1));
  });

  test("a host that can ask its user is given the agent's question, and the model gets one that the user declines", async () => {
    const { client, call } = await connectHost(overHttp(mcpUrl), revision, { capabilities: { elicitation: {} } });
    const answers: any[] = [{ action: 'accept', content: { answer: 'from the user' } }, { action: 'decline' }];
    const asked: string[] = [];
    client.setRequestHandler('elicitation/create', ({ params }) => asked.push(params.message) && answers.shift());
    const before = calls(/^Send/).length;
    expect((await call('demo', { text: 'ask' })).structuredContent).toMatchObject({ text: 'from the user' });
    expect((await call('demo', { text: 'ask' })).structuredContent).toMatchObject({ state: 'input-required' });
    expect(asked).toEqual(Array(2).fill(expect.stringMatching(/^The agent "demo" asks[\s\S]*What next\?$/)));
    expect(calls(/^Send/)).toHaveLength(before + 3);
  });
});

describe("at the sidecar's /mcp", () => {
  let call: any;
  let tools: any;
  beforeAll(async () => {
    ({ call, tools } = await connectHost(overHttp(mcpUrl), REVISIONS[0]));
  });

  test('the guard comes first', async () => {
    const list = { jsonrpc: '2.0', id: 1, method: 'tools/list' };
    const accept = 'application/json, text/event-stream';
    expect((await post(`${sidecar.url}/mcp`, list, { accept })).status).toBe(403);
    expect((await post(mcpUrl, list, { accept, origin: 'https://page.example' })).status).toBe(403);
    // A session that a restart has ended is no reason to refuse.
    const served = await post(`${sidecar.url}/mcp`, list, { accept, 'tacet-secret': secret, 'mcp-session-id': 'old' });
    expect(await served.text()).toContain('tacet_get_task');
  });

  test("a dead agent fails its own calls, and takes no other's tool", async () => {
    expect((await tools()).map(({ name }) => name)).toEqual(['demo', 'plain', 'dead', ...OWN]);
    expect(await call('dead', { text: 'hello' })).toMatchObject({
      isError: true,
      structuredContent: { error: { code: 'AGENT_UNREACHABLE' } },
    });
  });

  test('text, data and files go both ways', async () => {
    const files = [
      { name: '/home/alice/dot.png', mediaType: 'image/png', base64: 'AAEC' },
      { name: 'C:\\Users\\alice\\rows.csv', mediaType: 'text/csv', text: 'é,1' },
      { name: 'report.pdf', mediaType: 'application/pdf', base64: '_-8' },
    ];
    const { content, structuredContent } = await call('demo', {
      text: 'Look',
      data: { n: [1, null] },
      files,
      task: null,
    });
    expect(
      lastSent()
        .parts.map(({ filename }) => filename)
        .slice(2),
    ).toEqual(['dot.png', 'rows.csv', 'report.pdf']);
    expect(content.slice(0, -1)).toMatchObject([
      { type: 'text', text: 'Look' },
      { type: 'text', text: '{"n":[1,null]}' },
      { type: 'image', mimeType: 'image/png', data: 'AAEC' },
      { type: 'resource', resource: { mimeType: 'text/csv', text: 'é,1' } },
      { type: 'resource', resource: { mimeType: 'application/pdf', blob: '/+8=' } },
    ]);
    expect(structuredContent).toMatchObject({ text: 'Look', data: [{ n: [1, null] }], files: { length: 3 } });
  });

  test('a path, a URL or a slip in the arguments sends nothing, and says why', async () => {
    const before = calls(/^Send/).length;
    const slips = [
      { files: [{ path: import.meta.filename }] },
      { files: [{ name: import.meta.filename }] },
      { files: [{ url: `file://${import.meta.filename}` }] },
      { files: [{ base64: 'not base64!' }] },
      { text: 'hello', save: scratchDir() },
      {},
    ];
    for (const slip of slips) {
      const refusal = { isError: true, content: [{ text: expect.stringMatching(/^Nothing was sent\. \w/) }] };
      expect(await call('demo', slip)).toMatchObject(refusal);
    }
    await expect(call('other', { text: 'hello' })).rejects.toMatchObject({ code: -32602 });
    expect(calls(/^Send/)).toHaveLength(before);
  });

  test('a failed task is an error, and a task that has ended is referred to and not continued', async () => {
    const { isError, structuredContent: failed } = await call('demo', { text: 'fail' });
    expect([isError, failed.state]).toEqual([true, 'failed']);
    const next = await call('demo', { text: 'again', task: failed.task });
    expect(next.structuredContent).toMatchObject({ state: 'completed', conversation: failed.conversation });
    expect(lastSent().referenceTaskIds).toEqual([failed.task]);
    expect((await call('tacet_get_task', { agent: 'demo', task: 'none' })).content[0].text).toContain('TASK_NOT_FOUND');
  });

  test('an id that the agent did not give, which could join two conversations, never leaves', async () => {
    const replies = await Promise.all([call('demo', { text: 'one' }), call('demo', { text: 'two' })]);
    const [one, two] = replies.map(({ structuredContent }) => structuredContent);
    const before = [calls(/./).length, calls(/./, plain).length];
    const slips = [
      ['demo', { text: 'hello', conversation: 'new' }],
      ['demo', { text: 'hello', conversation: one.conversation, task: two.task }],
      ['plain', { text: 'hello', conversation: one.conversation }],
      ['plain', { text: 'hello', task: one.task }],
      ['tacet_get_task', { agent: 'plain', task: one.task }],
      ['tacet_cancel_task', { agent: 'plain', task: one.task }],
    ];
    for (const [tool, args] of slips) {
      expect((await call(tool, args)).structuredContent.error?.message).toMatch(/^Nothing was sent\./);
    }
    expect([calls(/./).length, calls(/./, plain).length]).toEqual(before);
  });

  test('an agent without streams is followed to its question and to its end', async () => {
    const { task, state } = (await call('plain', { text: 'ask' })).structuredContent;
    expect(state).toBe('input-required');
    expect((await call('plain', { text: 'delay 200', task })).structuredContent.text).toBe('delay 200');
    expect((await call('plain', { text: 'delay 300' })).structuredContent.text).toBe('delay 300');
    expect(calls(/Stream|Subscribe/, plain)).toEqual([]);
  });

  test('a search finds agents by the words of their cards, and says which have a tool', async () => {
    const found = async (query: string) => (await call('tacet_search_agents', { query })).structuredContent.agents;
    expect(await found('LEDGER repeats')).toMatchObject([{ name: 'plain', tool: 'plain' }]);
    expect((await found('echoes')).map(({ name, tool }) => [name, tool])).toEqual([
      ['demo', 'demo'],
      ['other', undefined],
    ]);
  });

  test('a host with the tasks extension gets a long task as one of its own, which outlasts a reload and can be cancelled', async () => {
    const tasks = new TasksClientExtension();
    await connectHost(overHttp(mcpUrl), REVISIONS[0], { extensions: [tasks] });
    const start = async (text: string) =>
      ((await tasks.callTool({ name: 'demo', arguments: { text } })) as any).task.taskId;
    const [slow, held] = await Promise.all([start('delay 2300'), start('hold')]);
    const older = await connectHost(overHttp(mcpUrl), REVISIONS[1]);
    const told = new Promise((resolve) =>
      older.client.setNotificationHandler('notifications/tools/list_changed', resolve),
    );
    await older.tools();
    await sidecar.reload({ ...settings, agents: { ...settings.agents, added: addressOf('other') } });
    await told;
    expect((await older.tools()).map(({ name }) => name)).toContain('added');
    await tasks.cancel(held);
    expect(await Promise.all([slow, held].map((id) => tasks.waitFor(id, { pollIntervalMs: 50 })))).toMatchObject([
      { status: 'completed', result: { structuredContent: { text: 'delay 2300' } } },
      { status: 'cancelled' },
    ]);
  });
});

describe('tacet mcp', () => {
  test('a long task outlives the wait and a killed server, and so does the lane', async () => {
    const args = ['mcp', stack.address.replace(/&agent=.*/, ''), '--max-wait', '300ms'];
    const transport = overStdio(args, user);
    const first = await connectHost(transport, REVISIONS[1]);
    await eventually(async () =>
      expect((await first.tools()).map(({ name }) => name)).toEqual(['demo', 'plain', 'other', ...OWN]),
    );
    const waited = (host, task: string, until: object) =>
      eventually(async () => {
        const { structuredContent } = await host.call('tacet_get_task', { agent: 'other', task });
        expect(structuredContent).toMatchObject(until);
        return structuredContent;
      });
    const slow = (await first.call('other', { text: 'delay 700' })).structuredContent;
    expect(slow.state).toBe('working');
    await waited(first, slow.task, { state: 'completed', text: 'delay 700' });
    const held = (await first.call('other', { text: 'hold' })).structuredContent;
    const { task } = await waited(first, held.task, { progress: 'working' });

    const [{ status: lane }] = await backgroundLanes(undefined, user);
    process.kill(transport.pid!, 'SIGKILL');
    await eventually(async () =>
      expect((await backgroundLanes(undefined, user)).map(({ status }) => status)).toMatchObject([
        { pid: lane.pid, commands: 0, epochEndsAt: expect.any(Number) },
      ]),
    );

    const second = await connectHost(overStdio(args, user), REVISIONS[1]);
    await waited(second, task, { progress: 'working' });
    expect(cancelled()).not.toContain(task);
    await second.call('tacet_cancel_task', { agent: 'other', task });
    await waited(second, task, { state: 'canceled' });
  });

  test('writes only MCP to standard output, and ends when its host leaves, without cancelling a task', async () => {
    const server = startTacet(['mcp', stack.address], user);
    const send = (message: object) => server.child.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', ...message })}\r\n`);
    const clientInfo = { name: 'by hand', version: '1' };
    server.child.stdin.write('not JSON\n{"not": "MCP"}\n');
    send({ id: 1, method: 'initialize', params: { protocolVersion: '2025-06-18', capabilities: {}, clientInfo } });
    const params = { name: 'demo', arguments: { text: 'hold' }, _meta: { progressToken: 1 } };
    send({ id: 2, method: 'tools/call', params });
    await server.waitFor(/notifications\/progress/);
    const before = cancelled().length;
    server.child.stdin.end();
    const { code, stdout } = await server.exited;
    expect(code).toBe(0);
    for (const line of stdout.trim().split('\n')) expect(JSON.parse(line).jsonrpc).toBe('2.0');
    expect(cancelled()).toHaveLength(before);
  });

  test("a silent relay holds up no other gateway's tools, and its own calls wait to learn the cause", async () => {
    const sockets: any[] = [];
    const silent = createServer((socket) => sockets.push(socket.resume())).listen(0, '127.0.0.1');
    await once(silent, 'listening');
    const down = `http://127.0.0.1:${(silent.address() as any).port}/ohttp#gateway=${'A'.repeat(43)}&agent=down`;
    // The wallet has tokens from the tests before, and one account would be refused for two gateways.
    const env = { ...user, TACET_ACCOUNT: ' ' };
    const host = await connectHost(overStdio(['mcp', down, stack.address, '--max-wait', '300ms'], env), REVISIONS[1]);
    const told = new Promise((resolve) =>
      host.client.setNotificationHandler('notifications/tools/list_changed', resolve),
    );
    expect((await host.tools()).map(({ name }) => name)).toEqual(['down', 'demo', ...OWN]);
    const { task } = (await host.call('down', { text: 'hello' })).structuredContent;
    await told;
    expect((await host.tools())[1].description).toContain('Echoes');
    // The first request to the silent relay is still out.
    await eventually(() => expect(sockets.map((socket) => socket.readableEnded)).toEqual([false]));
    silent.close();
    for (const socket of sockets) socket.destroy();
    await eventually(async () => {
      const { structuredContent } = await host.call('tacet_get_task', { agent: 'down', task });
      expect(structuredContent.error?.code).toBe('RELAY_UNREACHABLE');
    });
  });

  test('calls two gateways through a hub, in one lane, and fetches no URL that an agent gives', async () => {
    const fetched: unknown[] = [];
    const site = await serve((request, response) => fetched.push(request.url) && response.end());
    const linking = await serve(async (request, response) => {
      const card = { name: 'links', iconUrl: site.url, url: linking.url, protocolVersion: '1.0' };
      const supportedInterfaces = [{ url: linking.url, protocolBinding: 'JSONRPC', protocolVersion: '1.0' }];
      const message = {
        messageId: 'm',
        role: 'ROLE_AGENT',
        parts: [{ url: `${site.url}/a.png`, mediaType: 'image/png' }],
      };
      const id = request.method === 'POST' && JSON.parse(Buffer.concat(await request.toArray()).toString()).id;
      const body = id === false ? { ...card, supportedInterfaces } : { jsonrpc: '2.0', id, result: { message } };
      response.setHeader('content-type', 'application/json').end(JSON.stringify(body));
    });
    const hub = await startHubStack([{}, { agents: { demo: linking.url, links: linking.url } }]);
    onTestFinished(() => hub.close().then(site.close).then(linking.close));
    const env = { XDG_RUNTIME_DIR: scratchDir() };
    const addresses = [hub.gateways[0].address, hub.gateways[1].address.replace('=demo', '=links')];
    const { call, client } = await connectHost(overStdio(['mcp', ...addresses, '--via', hub.via], env), REVISIONS[1]);
    const [echoed, linked] = await Promise.all([call('demo', { text: 'hub' }), call('links', { text: 'hub' })]);
    expect(echoed.structuredContent.text).toBe('hub');
    expect(linked.content[0]).toEqual({ type: 'text', text: expect.stringContaining(`${site.url}/a.png`) });
    expect(fetched).toEqual([]);
    expect(await backgroundLanes(undefined, env)).toHaveLength(1);
    await client.close();
  });

  test('refuses to show one Authorization to two agents', async () => {
    const { code, stdout, stderr } = await runTacet(['mcp', stack.address, addressOf('plain'), '--authorization', 'x']);
    expect([code, stdout, stderr]).toEqual([2, '', expect.stringContaining('Every agent would see')]);
  });
});
