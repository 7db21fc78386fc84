import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { mailboxUrl, newClaim, newMailbox } from '@tacet/shared/a2a';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { makeCertificate } from '../../relay/test/support.ts';
import { describeWith } from '../../test/support/needs.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { InternalAddresses } from '../src/back/agents/addresses.ts';
import { checkAgent } from '../src/back/agents/check.ts';
import { agentSchema } from '../src/back/agents/config.ts';
import { findRoutes } from '../src/back/agents/route.ts';
import { demoAgent, eventsOf, message, mockAgent, plainCard, reason, startService } from './support/agent-service.ts';

describe('only configured agents are reached', () => {
  it('an unlisted name gets 403, and a redirect to another origin is not followed', async () => {
    const unlisted = await mockAgent((_, response) => response.end('{}'));
    const redirect = (_: any, response: any) => response.writeHead(307, { location: unlisted.url }).end(unlisted.url);
    const { rpc, card } = await startService({
      calls: (await mockAgent(redirect)).url,
      cards: (await mockAgent(redirect, null)).url,
    });
    for (const agent of [new URL(unlisted.url).host, 'constructor', '']) {
      const reply = await rpc('SendMessage', message('hi'), { agent });
      expect([reply.status, reply.id, reason(reply)]).toEqual([403, 'mine', 'UNKNOWN_AGENT']);
      expect((await card({ agent })).status).toBe(403);
    }
    for (const reply of [await rpc('SendMessage', message('hi')), await card({ agent: 'cards' })]) {
      expect([reply.status, reply.error.message]).toEqual([502, expect.stringContaining('redirect')]);
      expect(JSON.stringify(reply)).not.toContain('127.0.0.1');
    }
    expect(unlisted.seen).toEqual([]);
  });

  it('a card cannot point the gateway elsewhere, and an endpoint setting can', async () => {
    const answer = (_: any, response: any) => response.end('{"result":{"message":{}}}');
    const other = await mockAgent(answer);
    const agent = await mockAgent(answer, () => plainCard(`${other.url}/rpc`));
    const { rpc } = await startService({ plain: agent.url, moved: { url: agent.url, endpoint: `${other.url}/here` } });
    await rpc('SendMessage', message('hi'));
    expect([agent.seen.at(-1).url, other.seen]).toEqual(['/rpc', []]);
    await rpc('SendMessage', message('hi'), { agent: 'moved' });
    expect(other.seen.map(({ url }) => url)).toEqual(['/here']);
  });

  it.each([
    ['/a2a/tock/', 'http://agent.test/a2a/tock/rpc', '/a2a/tock/rpc'],
    ['/a2a/tock/', 'https://public.example/a2a/tick', '/a2a/tock'],
    ['/a2a/tock/', 'https://public.example/a2a/tick/rpc/', '/a2a/tock/rpc/'],
    ['/a2a/tock/', 'https://public.example/rpc', '/a2a/tock/rpc'],
    ['/', 'http://localhost:9999/', '/'],
    ['/', 'http://0.0.0.0:9999/rpc?v=1', '/rpc?v=1'],
    ['/', 'https://public.example//other.example/x', '/other.example/x'],
    ['/a/', 'rpc', '/a/rpc'],
  ])('mounted at %s and listed as %s, an agent is called at %s', (base, listed, path) => {
    const [route] = findRoutes(
      { fields: plainCard(listed), legacyForm: false },
      { base: new URL(`http://agent.test${base}`) },
    );
    expect(route!.endpoint.href).toBe(`http://agent.test${path}`);
  });
});

describe('an agent that fails', () => {
  it('by being down does not stop the start, is blamed with a 502, and is used once it is back', async () => {
    const stopped = await demoAgent();
    await stopped.close();
    const { rpc, card } = await startService({ demo: stopped.url, up: (await demoAgent()).url });
    for (const reply of [await rpc('SendMessage', message('hi')), await card()]) {
      expect([reply.status, reason(reply)]).toEqual([502, 'AGENT_UNREACHABLE']);
      expect(reply.error.message).toMatch(/agent "demo".*ECONNREFUSED/);
    }
    expect((await rpc('SendMessage', message('hi'), { agent: 'up' })).result.task).toBeDefined();
    const back = await demoAgent({ port: Number(new URL(stopped.url).port) });
    expect((await rpc('SendMessage', message('hi'))).result.task).toBeDefined();
    await back.close();
    expect((await rpc('SendMessage', message('hi'))).status).toBe(502);
  });

  it('by being slow runs into its deadline', async () => {
    const { rpc } = await startService({ mock: { url: (await mockAgent(() => {})).url, deadline: '50ms' } });
    const reply = await rpc('SendMessage', message('hi'));
    expect([reply.status, reason(reply)]).toEqual([504, 'AGENT_TIMEOUT']);
  });

  it("keeps its error's details and challenge, less any address", async () => {
    const agent = await mockAgent((request, response, body) => {
      const hook = JSON.parse(body).params.configuration.taskPushNotificationConfig.url;
      const message = `${request.headers.host} lost 10.1.2.3:5432, refused ${hook}`;
      const data = [{ '@type': 'x', field: 'parts', help: `${agent.url}/docs`, public: 'https://docs.example/a' }];
      response.writeHead(401, {
        'www-authenticate': `Bearer realm="${agent.url}"`,
        'x-powered-by': 'x',
        'set-cookie': 'c',
      });
      response.end(JSON.stringify({ jsonrpc: '2.0', id: null, error: { code: -32099, message, data } }));
    });
    const { rpc } = await startService(
      { mock: agent.url },
      { mailbox: { host: '127.0.0.1', port: 0, url: 'https://push.example/in' } },
    );
    const configuration = { taskPushNotificationConfig: { url: mailboxUrl(newMailbox()) } };
    const { status, id, error, headers } = await rpc('SendMessage', { ...message('hi'), configuration });
    const gone = '[address withheld]';
    expect([status, id]).toEqual([401, 'mine']);
    expect(headers).toEqual({ 'content-type': 'application/json', 'www-authenticate': `Bearer realm="${gone}"` });
    expect(error).toEqual({
      code: -32099,
      message: `${gone} lost ${gone}, refused ${gone}`,
      data: [{ '@type': 'x', field: 'parts', help: gone, public: 'https://docs.example/a' }],
    });
  });

  it('with only a message and a status, as a 0.3 HTTP+JSON agent may, is understood', async () => {
    const { url } = await mockAgent((_, response) => response.writeHead(409).end('{"message":"Too late."}'));
    const { rpc } = await startService({ mock: { url, endpoint: url, dialect: 'rest-0.3', taskAccess: 'agent' } });
    expect((await rpc('CancelTask', { id: 't' })).error).toMatchObject({ code: -32002, message: 'Too late.' });
  });

  it('under a one-word host name does not lose that word from its errors', () => {
    const addresses = new InternalAddresses([new URL('http://agent:8080')]);
    expect(addresses.withholdAny('The agent at http://agent/x or agent:8080, v10.0.0.1')).toBe(
      'The agent at [address withheld] or [address withheld], v10.0.0.1',
    );
  });
});

describe.each([
  ['JSONRPC', (result: object) => `data: ${JSON.stringify({ jsonrpc: '2.0', id: 1, result })}\n\n`],
  ['HTTP+JSON', (result: object) => `data: ${JSON.stringify(result)}\n\n`],
])('over %s', (protocolBinding, event) => {
  const start = async (handle: any) => {
    const card = (url: string) =>
      plainCard(url, { supportedInterfaces: [{ url, protocolBinding, protocolVersion: '1.0' }] });
    return startService({ mock: (await mockAgent(handle, card)).url });
  };
  const open = (response: any) => response.writeHead(200, { 'content-type': 'text/event-stream' });
  const task = (state = 'TASK_STATE_WORKING') => event({ task: { id: 't', contextId: 'c', status: { state } } });
  const unframed = 'HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n';

  it.each([200, 404, 413, 500])('an HTML page with status %i never reaches the caller', async (status) => {
    const { rpc } = await start((_: any, response: any) =>
      response.writeHead(status).end('<html>at /srv/app.js</html>'),
    );
    for (const method of ['SendMessage', 'SendStreamingMessage']) {
      const reply = await rpc(method, message('hi'));
      expect([reply.id, reply.status]).toEqual(['mine', status === 413 ? 413 : 502]);
      expect(reply.text).not.toMatch(/html|srv/);
    }
  });

  it.each<[string, (response: any) => unknown]>([
    ['a cut connection', (response) => open(response).write(task(), () => response.socket.destroy())],
    ['half an event', (response) => open(response).end(`${task()}data: {"task"`)],
    ['an event that is not JSON', (response) => open(response).end(`${task()}data: <html>\n\n`)],
    ['an unframed end before the task settles', (response) => response.socket.end(unframed + task())],
  ])('%s ends the stream with an error, after the events before it', async (_, handle) => {
    const { rpc } = await start((_: any, response: any) => handle(response));
    const { events } = await rpc('SendStreamingMessage', message('hi'));
    expect(events).toMatchObject([{ result: { task: { id: 't' } } }, { id: 'mine', error: {} }]);
    expect(reason(events[1])).toMatch(/^AGENT_/);
  });

  it('a stream without any event is an error', async () => {
    const { rpc } = await start((_: any, response: any) => open(response).end(': hello\n\n'));
    expect(reason(await rpc('SendStreamingMessage', message('hi')))).toBe('AGENT_DISCONNECTED');
  });

  it('a long unframed stream that settles is whole, even for a slow reader', async () => {
    const chunk = event({ artifactUpdate: { taskId: 't', artifact: { parts: [{ text: 'x'.repeat(20_000) }] } } });
    const { request } = await start((_: any, { socket }: any) =>
      socket.end(unframed + task() + chunk.repeat(20) + task('TASK_STATE_COMPLETED')),
    );
    const events = [];
    for await (const each of eventsOf(await request('SendStreamingMessage', message('hi'))))
      events.push(await sleep(2, each));
    expect(events.filter(({ result }) => result)).toHaveLength(22);
    expect(events.at(-1).error).toBeUndefined();
  });

  it('each event arrives whole before the next is sent, and the stream is read to its end', async () => {
    let stream: any;
    const { request } = await start((_: any, response: any) => {
      stream = open(response);
      stream.flushHeaders();
    });
    const events = eventsOf(await request('SendStreamingMessage', message('hi')));
    for (const state of ['TASK_STATE_SUBMITTED', 'TASK_STATE_WORKING', 'TASK_STATE_COMPLETED']) {
      const next = events.next();
      await new Promise((resolve) => stream.write(`: ping\r\n${task(state).slice(0, 20)}`, resolve));
      stream.write(task(state).slice(20));
      expect((await next).value.result.task.status.state).toBe(state);
    }
    const end = events.next();
    expect(await Promise.race([end, sleep(50, 'open')])).toBe('open');
    stream.end();
    expect((await end).done).toBe(true);
  });

  it.each(['returns', 'aborts'])('a caller that %s after one event frees the connection', async (how) => {
    let closed: any;
    const { request } = await start((_: any, response: any) => {
      closed = once(response, 'close');
      open(response).write(task());
    });
    const leave = new AbortController();
    const events = eventsOf(
      await request('SendStreamingMessage', message('hi'), { signal: leave.signal, claim: newClaim() }),
    );
    await events.next();
    if (how === 'aborts') leave.abort();
    else await events.return();
    await expect(closed).resolves.toEqual([]);
  });

  it('a reader that stops stops the agent, and loses nothing', async () => {
    const chunk = event({ artifactUpdate: { taskId: 't', artifact: { parts: [{ text: 'x'.repeat(2 ** 17) }] } } });
    const total = 400;
    let written = 0;
    const { request } = await start(async (_: any, response: any) => {
      open(response).write(task());
      for (; written < total; written++) if (!response.write(chunk)) await once(response, 'drain');
      response.end();
    });
    const events = eventsOf(await request('SendStreamingMessage', message('hi')));
    await events.next();
    for (let before = -1; before !== written; await sleep(100)) before = written;
    expect(written).toBeLessThan(total / 2);
    let received = 0;
    for await (const { result } of events) received += result.artifactUpdate ? 1 : 0;
    expect(received).toBe(total);
  });
});

describe("an agent's settings", () => {
  it('add headers from a file as people save it, or from the environment, over those of the caller', async () => {
    const file = join(scratchDir(), 'key');
    writeFileSync(file, '\ufeffsecret\r\n');
    vi.stubEnv('DEMO_API_KEY', 'from-env');
    const agent = await demoAgent();
    const headers = { Authorization: { file, prefix: 'Bearer ' }, 'X-Api-Key': { env: 'DEMO_API_KEY' } };
    const { rpc } = await startService({ demo: { url: agent.url, headers } });
    await rpc('SendMessage', message('hi'), { headers: { authorization: 'Bearer caller' } });
    expect(agent.received).toHaveLength(2);
    for (const request of agent.received) {
      expect(request.headers).toMatchObject({ authorization: 'Bearer secret', 'x-api-key': 'from-env' });
    }
  });

  it('with an endpoint and a dialect need no card', async () => {
    const agent = await demoAgent();
    const { rpc } = await startService({
      demo: { url: `${agent.url}/none`, endpoint: `${agent.url}/rest`, dialect: 'rest-0.3' },
    });
    expect((await rpc('SendMessage', message('hi'))).result.task).toBeDefined();
  });

  it.each([
    [{ url: 'http://agent.example' }, /plain HTTP/],
    [{ headers: { 'X-Key': { env: 'TACET_TEST_UNSET' } } }, /TACET_TEST_UNSET, which is not set/],
    [{ headers: { 'X-Key': 'a\r\nb: c' } }, /one line/],
    [{ headers: { Authorization: 'x' }, taskAccess: 'agent' }, /cannot tell callers apart/],
    [{ forwardHeaders: ['Tacet-Capability'] }, /only the gateway sets/],
    [{ ca: import.meta.filename }, /no PEM certificate/],
    [{ card: { signingKey: import.meta.filename } }, /must hold a private/],
  ])('%j stop the start', async (settings, cause) => {
    const agent = await mockAgent(() => {});
    await expect(startService({ demo: { url: agent.url, ...settings } })).rejects.toThrow(cause);
  });

  it('can be checked without a gateway', async () => {
    const { url } = await demoAgent({ dialects: ['rest-0.3'], path: '/a2a/tock' });
    expect(await checkAgent('demo', agentSchema.parse(`${url}/.well-known/agent-card.json`))).toMatchObject({
      dialect: 'rest-0.3',
      endpoint: `${url}/rest`,
      card: { name: 'Demo agent' },
    });
    await expect(checkAgent('demo', agentSchema.parse(`${url}/x`))).rejects.toThrow(/has no card/);
  });
});

describeWith(['openssl'], 'an agent behind TLS', () => {
  it('is trusted only with its CA', async () => {
    const { cert, key } = makeCertificate();
    const server = createServer({ cert: readFileSync(cert), key: readFileSync(key) }, (_, response) =>
      response.end(JSON.stringify(plainCard('/'))),
    );
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void server.close());
    const url = `https://127.0.0.1:${(server.address() as any).port}`;
    const { card } = await startService({ trusted: { url, ca: cert }, untrusted: url });
    expect((await card()).name).toBe('Mock');
    expect((await card({ agent: 'untrusted' })).error.message).toMatch(/SELF_SIGNED/);
  });
});
