import { DEMO_EXTENSION } from '@tacet/loadtest/agent';
import { HTTP_DIALECTS, mailboxUrl, newClaim, newMailbox, RpcError, writeSecretOf } from '@tacet/shared/a2a';
import { describe, expect, it } from 'vitest';
import {
  addressOf,
  demoAgent,
  eventsOf,
  message,
  mockAgent,
  read,
  reason,
  startService,
} from './support/agent-service.ts';

describe.each(HTTP_DIALECTS)('an agent that speaks only %s', (dialect) => {
  const start = async () => {
    const agent = await demoAgent({ dialects: [dialect] });
    return { agent, ...(await startService({ demo: agent.url })), as: { claim: newClaim() } };
  };

  it('answers sends, with a task or a message, and its tasks can be got', async () => {
    const { rpc, as } = await start();
    const parts = [{ text: 'héllo' }, { raw: 'AAEC', mediaType: 'image/png' }, { data: { a: [1, null] } }];
    const { id, result } = await rpc('SendMessage', message('', { parts }), as);
    expect(id).toBe('mine');
    expect(result.task).toMatchObject({ status: { state: 'TASK_STATE_COMPLETED' }, artifacts: [{ parts }] });
    expect((await rpc('GetTask', { id: result.task.id }, as)).result.artifacts).toEqual(result.task.artifacts);
    expect((await rpc('SendMessage', message('reply hi'), as)).result.message.parts).toEqual([{ text: 'hi' }]);
  });

  it('streams in order, each event under the id of the request', async () => {
    const { rpc, as } = await start();
    const { events, headers } = await rpc('SendStreamingMessage', message('stream 3'), as);
    expect(headers['content-type']).toBe('text/event-stream');
    expect(events.every((event: any) => event.id === 'mine')).toBe(true);
    expect(events.flatMap((event: any) => event.result.artifactUpdate?.artifact.parts[0].text ?? [])).toEqual([
      '0',
      '1',
      '2',
    ]);
    expect(events.at(-1).result.statusUpdate.status.state).toBe('TASK_STATE_COMPLETED');
  });

  it('continues a task that asked for input', async () => {
    const { rpc, as } = await start();
    const { task } = (await rpc('SendMessage', message('ask'), as)).result;
    expect(task.status.state).toBe('TASK_STATE_INPUT_REQUIRED');
    const { result } = await rpc('SendMessage', message('more', { taskId: task.id, contextId: task.contextId }), as);
    expect(result.task).toMatchObject({ id: task.id, status: { state: 'TASK_STATE_COMPLETED' } });
  });

  it('lets a subscriber see a cancellation', async () => {
    const { rpc, request, as } = await start();
    const { task } = (await rpc('SendMessage', { ...message('hold'), configuration: { returnImmediately: true } }, as))
      .result;
    const events = eventsOf(await request('SubscribeToTask', { id: task.id }, as));
    expect((await events.next()).value.result.task.id).toBe(task.id);
    expect((await rpc('CancelTask', { id: task.id }, as)).result.status.state).toBe('TASK_STATE_CANCELED');
    expect((await events.next()).value.result.statusUpdate.status.state).toBe('TASK_STATE_CANCELED');
    expect((await events.next()).done).toBe(true);
  });

  it('keeps the codes and reasons of its errors, in streams too', async () => {
    const { rpc, as } = await start();
    const { id } = (await rpc('SendMessage', message('hi'), as)).result.task;
    const cancel = await rpc('CancelTask', { id }, as);
    expect([cancel.id, cancel.error.code, reason(cancel)]).toEqual(['mine', -32002, 'TASK_NOT_CANCELABLE']);
    expect((await rpc('SubscribeToTask', { id }, as)).error.code).toBe(-32004);
    expect((await rpc('SendStreamingMessage', message('again', { taskId: id }), as)).error.code).toBe(-32004);
  });

  it('creates, gets, lists and deletes webhooks, and never shows where the agent posts', async () => {
    const { rpc, as, agent, service } = await start();
    const taskId = (await rpc('SendMessage', message('ask'), as)).result.task.id;
    const config = { taskId, id: 'hook', url: mailboxUrl(writeSecretOf(newMailbox())) };
    expect((await rpc('CreateTaskPushNotificationConfig', config, as)).result).toEqual(config);
    expect(JSON.stringify(agent.calls().at(-1)!.body)).toContain(`${service.mailboxUrl}/`);
    expect((await rpc('GetTaskPushNotificationConfig', { taskId, id: 'hook' }, as)).result).toEqual(config);
    expect((await rpc('ListTaskPushNotificationConfigs', { taskId }, as)).result.configs).toEqual([config]);
    expect((await rpc('DeleteTaskPushNotificationConfig', { taskId, id: 'hook' }, as)).json).toHaveProperty('result');
    expect((await rpc('ListTaskPushNotificationConfigs', { taskId }, as)).result.configs ?? []).toEqual([]);
  });

  it('lists a context where its version can', async () => {
    const { rpc, as } = await start();
    const { id, contextId } = (await rpc('SendMessage', message('hi'), as)).result.task;
    const page = await rpc('ListTasks', { contextId }, as);
    if (dialect.endsWith('0.3')) expect(page.error.code).toBe(-32004);
    else expect(page.result).toMatchObject({ tasks: [{ id }], nextPageToken: '', totalSize: 1 });
  });

  it('serves both cards without its address, and carries extensions both ways', async () => {
    const { rpc, card, agent } = await start();
    const cards = [(await card()).json, (await rpc('GetExtendedAgentCard', {})).result];
    expect(cards.map(({ skills }) => skills.length)).toEqual([1, 2]);
    for (const each of cards) expect(each.supportedInterfaces).toMatchObject([{ url: addressOf('demo') }]);
    expect(JSON.stringify(cards)).not.toContain(new URL(agent.url).host);
    const { headers } = await rpc('SendMessage', message('hi'), { headers: { 'a2a-extensions': DEMO_EXTENSION } });
    expect(headers).toEqual({ 'content-type': 'application/json', 'a2a-extensions': DEMO_EXTENSION });
  });
});

describe('what reaches the agent', () => {
  it('is the allowed headers on a card fetch, a unary call and a stream, and no others', async () => {
    const agent = await demoAgent();
    const { rpc, card } = await startService({ demo: { url: agent.url, forwardHeaders: ['X-Api-Key'] } });
    await rpc('SendMessage', message('warm'));
    agent.received.length = 0;
    const allowed = { authorization: 'Bearer t', 'a2a-extensions': 'urn:x', 'x-api-key': 'k' };
    const others = { cookie: 'c', traceparent: 't', 'user-agent': 'u', 'if-none-match': 'e', 'tacet-capability': 'x' };
    const call = { headers: { ...allowed, ...others }, claim: newClaim() };
    await card(call);
    await rpc('SendMessage', message('hi'), call);
    await rpc('SendStreamingMessage', message('hi'), call);
    expect(agent.received).toHaveLength(3);
    for (const { headers } of agent.received) {
      expect(headers).toMatchObject(allowed);
      for (const name of [...Object.keys(others), 'tacet-claim']) expect(headers).not.toHaveProperty(name);
    }
    expect(new Set(['mine', ...agent.calls().map(({ body }: any) => body.id)]).size).toBe(3);
  });

  it('is one spelling, with numbers unchanged both ways', async () => {
    let got = '';
    const data = '{"big":18446744073709551615,"one":1.0}';
    const agent = await mockAgent((_, response, body) => {
      got = body;
      response.end(`{"jsonrpc":"2.0","id":0,"result":{"message":{"parts":[{"data":${data}}]}}}`);
    });
    const { open } = await startService({ mock: agent.url });
    const params = `{"extra":1,"message":{"message_id":"m","role":1,"parts":[{"data":${data}}]}}`;
    const body = `{"jsonrpc":"2.0","id":9007199254740993,"method":"SendMessage","params":${params}}`;
    const { text } = await read(await open('SendMessage', { body }));
    expect(got).toContain(`"params":{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"data":${data}}]}}`);
    expect(text).toBe(`{"jsonrpc":"2.0","id":9007199254740993,"result":{"message":{"parts":[{"data":${data}}]}}}`);
  });

  it('may be 17 MiB and 100 levels deep', async () => {
    const { rpc } = await startService({ demo: (await demoAgent({ record: false })).url });
    const parts = [
      { text: 'reply ok' },
      { text: 'x'.repeat(17 * 2 ** 20) },
      { data: JSON.parse('['.repeat(100) + ']'.repeat(100)) },
    ];
    expect((await rpc('SendMessage', message('', { parts }))).result.message.parts).toEqual([{ text: 'ok' }]);
  });

  it("carries the card's tenant and no other", async () => {
    const agent = await demoAgent({
      card: (card: any) => ({ ...card, supportedInterfaces: [{ ...card.supportedInterfaces[0], tenant: 'acme' }] }),
    });
    const { rpc, card } = await startService({ demo: agent.url });
    expect((await card()).supportedInterfaces[0].tenant).toBe('acme');
    const as = { claim: newClaim() };
    const { id } = (await rpc('SendMessage', message('hi'), as)).result.task;
    expect((await rpc('GetTask', { id, tenant: 'acme' }, as)).result.id).toBe(id);
    expect((await rpc('SendMessage', { ...message('hi'), tenant: 'other' })).error.code).toBe(-32602);
    expect(agent.calls().map(({ body }: any) => body.params.tenant)).toEqual(['acme', 'acme']);
  });
});

it('bad requests get the JSON-RPC error with the id of the caller, and never reach the agent', async () => {
  const agent = await demoAgent();
  const { open, rpc } = await startService({ demo: agent.url });
  const head = '{"jsonrpc":"2.0","id":7,"method"';
  const cases: [string, number, unknown, object?][] = [
    [`${head}:"GetTask","params":{`, -32700, 7],
    ['', -32700, null],
    [`[${head}:"GetTask","params":{"id":"t"}}]`, -32600, null],
    [`${head}:"tasks/get","params":{"id":"t"}}`, -32601, 7],
    [`${head}:"constructor"}`, -32601, 7],
    [`${head}:"GetTask","params":{"id":"a","id":"b"}}`, -32600, 7],
    [`${head}:"GetTask","method":"ListTasks"}`, -32600, 7],
    [`${head}:"GetTask","params":{"id":${'['.repeat(5000)}${']'.repeat(5000)}}}`, -32600, 7],
    [`${head}:"GetTask","params":{"id":"${'x'.repeat(32 * 2 ** 20)}"}}`, -32600, 7],
    [`${head}:"GetTask","params":["t"]}`, -32602, 7],
    [`${head}:"GetTask","params":{}}`, -32602, 7],
    ['{"jsonrpc":"1.0","id":7,"method":"GetTask"}', -32600, 7],
    [`${head}:"SendMessage","params":{"message":{}}}`, -32600, 7],
    [`${head}:"GetTask","params":{"id":"t"}}`, -32600, 7, { claim: 'short' }],
    [`${head}:"GetTask","params":{"id":"t"}}`, -32009, 7, { headers: { 'a2a-version': '0.3' } }],
  ];
  for (const [body, code, id, call] of cases) {
    const reply = await read(await open('GetTask', { body, ...call }));
    expect([reply.error.code, reply.id], body.slice(0, 80)).toEqual([code, id]);
  }
  expect(agent.calls()).toEqual([]);
  expect((await rpc('SendMessage', message('hi'))).result.task).toBeDefined();
});

describe('a guard', () => {
  const start = async (check: (send: any) => any) => {
    const agent = await demoAgent();
    const guard = {
      declare: (card: any) => ({ ...card, version: 'guarded' }),
      check: async (send: any) => check(send),
    };
    return { agent, ...(await startService({ demo: agent.url }, { guards: new Map([['demo', guard]]) })) };
  };

  it('sees the webhook as the caller wrote it, and has its say toward agent and caller', async () => {
    const seen: any[] = [];
    const { agent, rpc, card } = await start(({ params }) => {
      seen.push(params);
      return {
        params: { ...params, message: { ...params.message, parts: [{ text: 'opened' }] } },
        headers: [['tacet-capability', 'read']],
        replyHeaders: [['a2a-extensions', 'urn:guard']],
        annotate: (result: any) => ({ ...result, noted: true }),
      };
    });
    const params = {
      ...message('sealed'),
      configuration: { taskPushNotificationConfig: { url: mailboxUrl(newMailbox()) } },
    };
    const call = { headers: { 'a2a-extensions': DEMO_EXTENSION, 'tacet-capability': 'admin' }, claim: newClaim() };
    const { result, headers } = await rpc('SendMessage', params, call);
    expect(seen).toEqual([params]);
    expect(result).toMatchObject({ noted: true, task: { artifacts: [{ parts: [{ text: 'opened' }] }] } });
    expect(headers['a2a-extensions']).toBe(`${DEMO_EXTENSION}, urn:guard`);
    expect(agent.calls()[0]!.headers['tacet-capability']).toBe('read');
    const { events } = await rpc('SendStreamingMessage', message('sealed'));
    expect(events.map((event: any) => event.result.noted)).toEqual([true, undefined, undefined, undefined]);
    await rpc('GetTask', { id: result.task.id }, call);
    await rpc('SendMessage', message('x', { taskId: result.task.id }));
    expect(seen).toHaveLength(2);
    expect((await card()).version).toBe('guarded');
  });

  it('refuses with its own error, and tells nothing when it breaks', async () => {
    const error = { code: -32050, message: 'Denied.', data: [{ record: { signed: 'spiffe://acme.internal/a' } }] };
    const { agent, rpc } = await start(({ params }) => {
      throw params.message.parts[0].text === 'deny' ? new RpcError(error) : new Error('secret');
    });
    expect((await rpc('SendMessage', message('deny'))).error).toEqual(error);
    const broken = await rpc('SendMessage', message('break'));
    expect([broken.error.code, broken.text.includes('secret')]).toEqual([-32603, false]);
    expect(agent.calls()).toEqual([]);
  });
});
