import { hash } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { brotliCompressSync, gzipSync } from 'node:zlib';
import { claimHash, newClaim } from '@tacet/shared/a2a';
import { describe, expect, it, vi } from 'vitest';
import { scratchDir } from '../../test/support/scratch.ts';
import { checkAgent } from '../src/back/agents/check.ts';
import { agentSchema } from '../src/back/agents/config.ts';
import {
  demoAgent,
  message,
  mockAgent,
  plainCard,
  read,
  reason,
  recordingLogger,
  startService,
} from './support/agent-service.ts';

const said = { message: { messageId: 'm', role: 'ROLE_AGENT', parts: [{ text: 'hi' }] } };
const check = (config: unknown, options?: object) => checkAgent('mock', agentSchema.parse(config), options);

/** A JSON-RPC 1.0 agent at one path, with `pages` for GET and nothing else. `sends` has the params of each send. */
async function site(path: string, pages: (url: string) => Record<string, unknown>, before?: any) {
  const sends: any[] = [];
  const { url, seen } = await mockAgent((request, response, body) => {
    if (before?.(request, response)) return;
    const page = request.method === 'GET' && pages(url)[request.url];
    if (page) return response.end(typeof page === 'string' ? page : JSON.stringify(page));
    if (request.method !== 'POST' || request.url !== path) return response.writeHead(404).end('Not found');
    const { id, method, params } = JSON.parse(body);
    if (method === 'SendMessage') sends.push(params);
    const error = { code: method === 'GetTask' ? -32001 : -32601, message: 'No.' };
    response.end(JSON.stringify({ jsonrpc: '2.0', id, ...(method === 'SendMessage' ? { result: said } : { error }) }));
  }, null);
  return { url, seen, sends };
}
const WELL_KNOWN = '/.well-known/agent-card.json';

async function works(config: unknown) {
  const { rpc, card } = await startService({ mock: config });
  expect((await rpc('SendMessage', message('hi'))).result).toEqual(said);
  expect((await card()).name).toBe('Mock');
  expect((await check(config)).warnings).toEqual([]);
}

function saved(text: string) {
  const path = join(scratchDir(), 'card.json');
  writeFileSync(path, text);
  return path;
}

describe('a tenant', () => {
  const listing = (url: string, ...tenants: string[]) =>
    plainCard(url, {
      supportedInterfaces: tenants.map((tenant) => ({ ...plainCard(url).supportedInterfaces[0], tenant })),
    });
  const start = async (tenants: string[], agents: (url: string) => any) => {
    const { url, sends } = await site('/', (own) => ({ [WELL_KNOWN]: listing(`${own}/`, ...tenants) }));
    const check = vi.fn(() => Promise.reject(new Error('No delegation.')));
    const guards = new Map([['billing', { declare: (card: any) => card, check }]]);
    const { rpc, card } = await startService(agents(url), { guards });
    const send = async (tenant?: string, agent = 'help') => {
      const before = sends.length;
      const { error } = await rpc('SendMessage', { ...message('hi'), tenant }, { agent });
      return sends.length > before ? (sends.at(-1).tenant ?? '') : error.code;
    };
    return { send, card, url };
  };

  it('that nobody lists is refused, so it leads past no verifier and no token scope', async () => {
    const { send, card } = await start([''], (url) => ({ help: url, billing: { url, tenant: 'billing' } }));
    expect([await send('billing'), await send('BILLING'), await send()]).toEqual([-32602, -32602, '']);
    expect(await send(undefined, 'billing')).toBe(-32603);
    expect((await card({ agent: 'billing' })).supportedInterfaces[0].tenant).toBe('billing');
  });

  it('that the card or the operator lists is let through', async () => {
    const { send } = await start(['a', 'b'], (url) => ({ help: { url, tenants: ['c'] } }));
    expect([await send(), await send('b'), await send('c'), await send('d')]).toEqual(['a', 'b', 'c', -32602]);
  });

  it("of another agent of the gateway is refused, even if this one's card lists it", async () => {
    const both = (url: string) => ({ help: url, billing: { url, tenant: 'billing' } });
    const second = await start(['help', 'billing'], both);
    expect([await second.send('billing'), await second.send()]).toEqual([-32602, 'help']);
    const first = await start(['billing', 'help'], both);
    expect([await first.send('billing'), await first.send()]).toEqual([-32603, -32603]);
    const agents = { billing: agentSchema.parse(both(first.url).billing) };
    await expect(check(first.url, { agents })).rejects.toThrow(/tenant of another agent/);
  });

  it('keeps the claims that were stored under it in version 1, once the operator lists it', async () => {
    const { url } = await mockAgent((_, response, body) => {
      const { id, params } = JSON.parse(body);
      const result = { id: params.id, contextId: params.tenant, status: { state: 'TASK_STATE_COMPLETED' } };
      response.end(JSON.stringify({ jsonrpc: '2.0', id, result }));
    });
    const { rpc, store } = await startService({ help: { url, tenants: ['old', 'other'] } });
    const claim = newClaim();
    const entry = Buffer.from(`1 ${claimHash(claim)} ${Math.floor(Date.now() / 86_400_000)}`);
    await store.putIfAbsent(
      'claims',
      hash('sha256', '["task","help","old","t"]', 'base64url'),
      entry,
      Date.now() + 60_000,
    );
    const get = (tenant: string, shown = claim) => rpc('GetTask', { tenant, id: 't' }, { claim: shown });
    expect((await get('old')).result).toMatchObject({ id: 't', contextId: 'old' });
    for (const refused of [get('other'), get('old', newClaim())]) expect(reason(await refused)).toBe('TASK_NOT_FOUND');
  });

  it('that the operator sets replaces those of the card', async () => {
    const { send } = await start(['a', 'b'], (url) => ({ help: { url, tenant: 'c' } }));
    expect([await send(), await send('a'), await send('b')]).toEqual(['c', -32602, -32602]);
  });

  it('is not left out of the first calls to an agent that was down at the start', async () => {
    const card = (own: any) => ({ ...own, supportedInterfaces: [{ ...own.supportedInterfaces[0], tenant: 'acme' }] });
    const stopped = await demoAgent();
    await stopped.close();
    const { rpc } = await startService({
      demo: { url: stopped.url, endpoint: `${stopped.url}/jsonrpc`, dialect: 'jsonrpc-1.0' },
    });
    expect(reason(await rpc('SendMessage', message('hi')))).toBe('AGENT_UNREACHABLE');
    const agent = await demoAgent({ card, port: Number(new URL(stopped.url).port) });
    await rpc('SendMessage', message('hi'));
    expect(agent.calls().map(({ body }: any) => body.params.tenant)).toEqual(['acme']);
  });

  it('is never dropped on the way to an agent of 0.3', async () => {
    const agent = await demoAgent({ dialects: ['jsonrpc-0.3'] });
    const { rpc } = await startService({ demo: { url: agent.url, tenant: 'billing' } });
    expect([reason(await rpc('SendMessage', message('hi'))), agent.calls()]).toEqual(['AGENT_BAD_CARD', []]);
  });
});

describe('an agent is found', () => {
  it.each([
    ['at the old well-known path', '', '/.well-known/agent.json'],
    ['at /v1/card', '', '/v1/card'],
    ["by its card's own URL", '/cards/mock.json', '/cards/mock.json'],
    ["by its endpoint, with the card at the host's root", '/rpc', WELL_KNOWN],
  ])('%s', async (_, configured, path) => {
    const { url } = await site('/rpc', (own) => ({ [path]: plainCard(`${own}/rpc`) }));
    await works(url + configured);
  });

  it('behind a server that answers every path with a page', async () => {
    const pages = (own: string) => ({ [WELL_KNOWN]: '<html>', '/.well-known/agent.json': plainCard(`${own}/rpc`) });
    await works((await site('/rpc', pages)).url);
  });

  it('by a card file alone', async () => {
    const { url } = await site('/rpc', () => ({}));
    await works({ url, card: { file: saved(JSON.stringify(plainCard('https://public.example/rpc'))) } });
  });

  it.each([
    ['/team/rpc', 'http://localhost:9999/rpc'],
    ['/team/rpc', 'localhost/rpc'],
    ['/team/rpc', 'https://public.example/rpc'],
    ['/team/rpc', 'http://0.0.0.0:80/team/rpc'],
    ['/team/rpc', 'http://localhost:9999/inner/rpc'],
    ['/team', 'https://public.example/helpdesk'],
    ['/team/', 'http://localhost:9999/'],
  ])('at %s under the base /team when its card says %s', async (path, listed) => {
    await works(`${(await site(path, () => ({ [`/team${WELL_KNOWN}`]: plainCard(listed) }))).url}/team`);
  });

  it.each([
    ['rest-0.3', 'REST', '0.3.0'],
    ['rest-0.3', 'http_json', '0.3.0'],
    ['jsonrpc-0.3', 'JSON-RPC', '1.0.0'],
    ['jsonrpc-1.0', 'JSONRPC', '1.0.0'],
  ])('speaking %s when a card in the old form says %s %s', async (dialect, preferredTransport, protocolVersion) => {
    const agent = await demoAgent({ dialects: [dialect] });
    const { endpoint } = await check(agent.url);
    const card = plainCard('', { supportedInterfaces: undefined, url: endpoint, preferredTransport, protocolVersion });
    const config = {
      url: (
        await mockAgent(
          () => {},
          () => card,
        )
      ).url,
      endpoint,
    };
    const { rpc } = await startService({ mock: config });
    expect((await rpc('SendMessage', message('hi'))).result.task.status.state).toBe('TASK_STATE_COMPLETED');
    expect((await check(config)).dialect).toBe(dialect);
  });

  it("with each caller's own credentials, if it shows its card to nobody else", async () => {
    let user = '';
    const listing = (own: string) => plainCard('', { supportedInterfaces: [{ url: `${own}/rpc`, tenant: user }] });
    const { url, sends } = await site(
      '/rpc',
      (own) => ({ [WELL_KNOWN]: listing(own) }),
      (request: any, response: any) => {
        user = request.headers.authorization;
        return !user && response.writeHead(401, { 'www-authenticate': 'Bearer' }).end();
      },
    );
    const { rpc, card } = await startService({ mock: url });
    const as = (authorization: string) => ({ headers: { authorization } });
    for (const name of ['ann', 'bob', 'ann'])
      expect((await rpc('SendMessage', message('hi'), as(name))).result).toEqual(said);
    expect(sends.map(({ tenant }) => tenant)).toEqual(['ann', 'bob', 'ann']);
    expect((await card(as('bob'))).supportedInterfaces[0].tenant).toBe('bob');
    expect(await rpc('SendMessage', message('hi'))).toMatchObject({
      status: 401,
      headers: { 'www-authenticate': 'Bearer' },
    });
  });
});

it("a 0.2 agent's extended card is fetched from beside its endpoint", async () => {
  const card = (url: string, name: string) => plainCard('', { supportedInterfaces: undefined, url: `${url}/`, name });
  const { url } = await site('/', (own) => ({
    '/.well-known/agent.json': card(own, 'Public'),
    '/agent/authenticatedExtendedCard': card(own, 'Extended'),
  }));
  expect((await (await startService({ mock: url })).rpc('GetExtendedAgentCard', {})).result.name).toBe('Extended');
});

describe('ordinary HTTP works:', () => {
  const card = (own: string) => ({ [WELL_KNOWN]: plainCard(`${own}/a2a`) });
  const moved = (from: string, status: number, location: string) => (request: any, response: any) =>
    request.url === from && response.writeHead(status, { location }).end();

  it.each([307, 308])('a %i within the origin, which the message follows once', async (status) => {
    const { url, sends } = await site('/a2a/', card, moved('/a2a', status, '/a2a/'));
    await works(url);
    expect(sends).toHaveLength(1);
  });

  it('a card that has moved', async () => {
    await works(
      (await site('/a2a', (own) => ({ '/card': plainCard(`${own}/a2a`) }), moved(WELL_KNOWN, 301, '/card'))).url,
    );
  });

  it.each([
    [303, '/a2a/'],
    [302, '/a2a/'],
    [307, '/a2a'],
  ])('but a message is not sent again after a %i to %s, and the check says so', async (status, location) => {
    const { url, sends } = await site('/a2a/', card, moved('/a2a', status, location));
    const { rpc } = await startService({ mock: url });
    expect([reason(await rpc('SendMessage', message('hi'))), sends]).toEqual(['AGENT_BAD_RESPONSE', []]);
    await expect(check(url)).rejects.toThrow(/redirect/);
  });

  const compressed = (coding: string, bytes: Buffer) =>
    mockAgent((_, response) => response.writeHead(200, { 'content-encoding': coding }).end(bytes));

  it.each([
    ['gzip', gzipSync],
    ['br', brotliCompressSync],
  ])('an answer in %s, unless it is cut short', async (coding, compress) => {
    const bytes = compress(JSON.stringify({ jsonrpc: '2.0', id: 1, result: said }));
    const { rpc } = await startService({
      whole: (await compressed(coding, bytes)).url,
      cut: (await compressed(coding, bytes.subarray(0, 30))).url,
    });
    expect((await rpc('SendMessage', message('hi'))).result).toEqual(said);
    expect(reason(await rpc('SendMessage', message('hi'), { agent: 'cut' }))).toBe('AGENT_BAD_RESPONSE');
  });

  it('but the limit counts inflated bytes', async () => {
    const megabyte = gzipSync(Buffer.alloc(2 ** 20, ' '));
    const { rpc } = await startService({
      mock: (await compressed('gzip', Buffer.concat(Array(200).fill(megabyte)))).url,
    });
    expect((await rpc('SendMessage', message('hi'))).error.message).toMatch(/more in one piece/);
  });
});

describe('a stream', () => {
  const ids = { taskId: 't', contextId: 'c' };
  const results = [
    { task: { id: 't', contextId: 'c', status: { state: 'TASK_STATE_WORKING' } } },
    { artifactUpdate: { ...ids, artifact: { artifactId: 'a', parts: [{ text: 'x' }] } } },
    { statusUpdate: { ...ids, status: { state: 'TASK_STATE_COMPLETED' } } },
  ];
  const [task, artifact, status] = results.map(
    (result) => `data: ${JSON.stringify({ jsonrpc: '2.0', id: 1, result })}`,
  );
  const eventsOf = async (text: string) => {
    const { url } = await mockAgent((_, response) =>
      response.writeHead(200, { 'content-type': 'text/event-stream' }).end(text),
    );
    return (await (await startService({ mock: url })).rpc('SendStreamingMessage', message('hi'))).events;
  };

  it.each([
    ['names its events', `${task}\n\nevent: task_artifact_update\n${artifact}\n\nevent: done\n${status}\n\n`],
    [
      'has signs of life and an end mark',
      `event: ping\ndata: {}\n\n${task}\n\n${artifact}\n\n${status}\n\ndata: [DONE]\n\n`,
    ],
    ['has no blank line after its last event', `${task}\n\n${artifact}\n\n${status}`],
  ])('that %s arrives whole', async (_, text) => {
    expect((await eventsOf(text)).map(({ result }: any) => result)).toEqual(results);
  });

  it('fails at a named event that is not A2A, and does not complete without it', async () => {
    const events = await eventsOf(`${task}\n\nevent: artifact\ndata: hello\n\n${status}\n\n`);
    expect(events.map(reason)).toEqual([undefined, 'AGENT_BAD_RESPONSE']);
  });
});

describe('what an agent answers', () => {
  it.each(['jsonrpc-0.3', 'rest-0.3', 'rest-1.0'])(
    'in %s keeps its numbers, in small and large messages',
    async (dialect) => {
      const { url } = await mockAgent((_, response, body) => {
        response.end(dialect === 'jsonrpc-0.3' ? `{"result":${echo(body)}}` : `{"message":${echo(body)}}`);
      });
      const echo = (body: string) => body.slice(body.indexOf('"message":') + 10, body.search(/,"configuration"|\}$/));
      const { open } = await startService({ mock: { url, endpoint: url, dialect } });
      for (const count of [1, 100_000]) {
        const parts = `[{"data":{"id":1234567890123456789,"all":[${Array(count).fill('1.0')}]}},{"data":[${Array(count).fill('1e2')}]}]`;
        const params = `{"message":{"messageId":"m${count}","role":"ROLE_USER","parts":${parts}}}`;
        const reply = await read(
          await open('SendMessage', { body: `{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":${params}}` }),
        );
        expect(reply.text === `{"jsonrpc":"2.0","id":1,"result":${params}}`, reply.text.slice(0, 300)).toBe(true);
      }
    },
  );

  it.each([
    ['', 'not A2A'],
    ['{"result":{"secret":1,"secret":2}}', 'same member twice'],
    ['{"jsonrpc":"2.0","id":1}', 'result must be an object'],
    ['{"result":{"answer":"secret"}}', 'result must be a task'],
    ['{"result":{"id":"t","status":{"state":"secret"}}}', 'result.status.state'],
  ])('as %j is no empty success, and the log names the field and quotes nothing', async (answer, named) => {
    const { logger, lines } = recordingLogger();
    const { rpc } = await startService(
      { mock: (await mockAgent((_, response) => response.end(answer))).url },
      { logger },
    );
    const replies = [await rpc('SendMessage', message('hi')), await rpc('SendMessage', message('hi'))];
    expect(replies[0].error).toMatchObject({ code: -32006, message: expect.stringContaining(named) });
    if (named.startsWith('result')) expect(lines).toEqual([expect.stringContaining(named)]);
    expect(JSON.stringify([lines, replies])).not.toContain('secret');
  });
});

it("a message may refer to another agent's task, but not to one that this agent has for someone else", async () => {
  const [one, two] = [await demoAgent(), await demoAgent()];
  const { rpc } = await startService({ one: one.url, two: two.url, direct: { url: two.url, taskAccess: 'agent' } });
  const as = { claim: newClaim() };
  const idFrom = async (agent: string) => (await rpc('SendMessage', message('hi'), { ...as, agent })).result.task.id;
  const refer = (id: string) => rpc('SendMessage', message('hi', { referenceTaskIds: [id] }), { ...as, agent: 'two' });
  const elsewhere = await idFrom('one');
  expect((await refer(elsewhere)).result.task.history[0].referenceTaskIds).toEqual([elsewhere]);
  expect(reason(await refer(await idFrom('direct')))).toBe('TASK_NOT_FOUND');
});

describe('the check fails', () => {
  it('when the card leads to no endpoint', async () => {
    const { url } = await site('/rpc', (own) => ({ [WELL_KNOWN]: plainCard(`${own}/wrong`) }));
    await expect(check(url)).rejects.toThrow(/\/wrong would fail.*HTTP 404/);
  });

  it('when the agent speaks another version than is set', async () => {
    const { url } = await demoAgent({ dialects: ['jsonrpc-0.3'] });
    await expect(check({ url, dialect: 'jsonrpc-1.0' })).rejects.toThrow(/Set its dialect to jsonrpc-0.3/);
  });

  it("when the operator's credential is refused, and only warns if callers bring their own", async () => {
    const { url } = await mockAgent((_, response) => response.writeHead(401).end());
    await expect(check({ url, headers: { authorization: 'Bearer old' } })).rejects.toThrow(/HTTP 401/);
    expect((await check(url)).warnings).toEqual([expect.stringContaining('each caller must bring its own')]);
  });

  it.each([
    ['{\n "name": "A",\n "skills": [],\n}', /card\.json.*line/i],
    ['{"title": "A"}', /card\.json is not an A2A Agent Card: card\.name is required/],
  ])('on the card file %j, and names its fault', async (text, cause) => {
    await expect(check({ url: (await mockAgent(() => {})).url, card: { file: saved(text) } })).rejects.toThrow(cause);
  });
});
