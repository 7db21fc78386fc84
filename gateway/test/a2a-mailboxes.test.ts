import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { mailboxUrl, newClaim, newMailbox, writeSecretOf } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { expect, it } from 'vitest';
import { demoAgent, message, mockAgent, reason, startService } from './support/agent-service.ts';

const update = (n: number, taskId = 't') =>
  JSON.stringify({
    statusUpdate: { taskId, contextId: 'c', metadata: { n }, status: { state: 'TASK_STATE_WORKING' } },
  });
const post = async (url: string, body: string) => (await fetch(url, { method: 'POST', body })).status;
const withHook = (text: string, url: string) => ({
  ...message(text),
  configuration: { taskPushNotificationConfig: { url } },
});
const replacing = (name: string, replacement: any) => (store: any) =>
  new Proxy(store, { get: (_, key) => (key === name ? replacement : (store[key].bind?.(store) ?? store[key])) });

async function reader(gateway: any, credential: Uint8Array, from = 0) {
  const reply = await gateway.open('ReadMailbox', {
    agent: '',
    credential,
    method: 'GET',
    path: `/mailbox?from=${from}`,
  });
  const input = Readable.from(reply.body).on('error', () => {});
  const lines = createInterface({ input })
    .on('error', () => {})
    [Symbol.asyncIterator]();
  return async () => {
    const { done, value } = await lines.next();
    return done ? undefined : JSON.parse(value);
  };
}

/** A mailbox, with the test in the agent's place. */
async function start(options = {}) {
  const hooks: string[] = [];
  const agent = await mockAgent((_, response, body) => {
    hooks.push(JSON.parse(body).params.configuration?.taskPushNotificationConfig.url);
    response.end(body.includes('"GetTask"') ? '{"result":{"id":"pushed"}}' : '{"result":{"message":{"parts":[]}}}');
  });
  const gateway = await startService({ mock: agent.url }, options);
  const credential = newMailbox();
  const as = { claim: newClaim() };
  await gateway.rpc('SendMessage', withHook('hi', mailboxUrl(writeSecretOf(credential))), as);
  const ack = (query: string) => gateway.open('AckMailbox', { agent: '', credential, path: `/mailbox?${query}` });
  return { agent, hooks, gateway, credential, hook: hooks[0]!, as, ack };
}

it.each(['jsonrpc-1.0', 'jsonrpc-0.3'])('the events of a %s agent arrive as 1.0 events', async (dialect) => {
  const gateway = await startService({ demo: (await demoAgent({ dialects: [dialect] })).url });
  const credential = newMailbox();
  const { task } = (await gateway.rpc('SendMessage', withHook('hi', mailboxUrl(writeSecretOf(credential))))).result;
  const next = await reader(gateway, credential);
  const entries = [await next(), await next(), await next(), await next()];
  expect(entries).toMatchObject([0, 1, 2, 3].map((offset) => ({ offset, contentType: 'application/a2a+json' })));
  const [first, , , last] = entries.map(({ body }) => JSON.parse(body));
  expect(first.task.id).toBe(task.id);
  expect((last.statusUpdate ?? last.task).status.state).toBe('TASK_STATE_COMPLETED');
});

it('no other webhook gets through, inline or by its own method', async () => {
  const [agent, webhook] = [await demoAgent(), await mockAgent((_, response) => response.end())];
  const { rpc } = await startService({ demo: agent.url });
  const as = { claim: newClaim() };
  const taskId = (await rpc('SendMessage', message('ask'), as)).result.task.id;
  for (const url of [webhook.url, `${webhook.url}/${'A'.repeat(43)}`, 'tacet-mailbox:short', '']) {
    const inline = { ...message('hi'), configuration: { task_push_notification_config: { url } } };
    expect(reason(await rpc('SendMessage', inline, as))).toBe('WEBHOOK_REFUSED');
    expect(reason(await rpc('CreateTaskPushNotificationConfig', { taskId, url }, as))).toBe('WEBHOOK_REFUSED');
  }
  expect([agent.calls().length, webhook.seen]).toEqual([1, []]);
});

it('an acknowledged post survives a restart, and so does the URL that the agent was given', async () => {
  const { agent, gateway, credential, hook } = await start();
  expect(await post(hook, update(0))).toBe(204);
  await gateway.close();
  const restarted = await startService({ mock: agent.url }, { data: gateway.data });
  const next = await reader(restarted, credential);
  expect((await next()).body).toBe(update(0));
  expect(await next()).toEqual({ offset: 1, gap: true, outage: true });
  // The first try may go to the connection that the old listener closed.
  expect(await post(hook, update(1)).catch(() => post(hook, update(1)))).toBe(204);
  expect(await next()).toMatchObject({ offset: 2, body: update(1) });
});

it('reading acknowledges nothing, and acknowledging drops only what is before the offset', async () => {
  const { gateway, credential, hook, ack } = await start();
  for (const n of [0, 1, 2]) await post(hook, update(n));
  for (const _ of [1, 2]) expect((await (await reader(gateway, credential))()).offset).toBe(0);
  await ack('before=2');
  expect((await (await reader(gateway, credential))()).offset).toBe(2);
  await ack('before=999');
  await post(hook, update(3));
  expect((await (await reader(gateway, credential, 3))()).body).toBe(update(3));
});

it.each([
  ['entries', { entries: 2, bytes: 1e6 }],
  ['bytes', { entries: 100, bytes: 2.5 * (update(0).length + 41) }],
])(
  'a mailbox full of %s is an error to the agent and one gap to the client, and loses nothing it took',
  async (_, mailboxLimits) => {
    const { gateway, credential, hook, ack } = await start({ mailboxLimits });
    const statuses = [];
    for (const n of [0, 1, 2, 3, 4]) statuses.push(await post(hook, update(n)));
    expect(statuses).toEqual([204, 204, 429, 429, 429]);
    const next = await reader(gateway, credential);
    const entries = [await next(), await next(), await next()];
    expect(entries).toMatchObject([{ body: update(0) }, { body: update(1) }, { gap: true }]);
    await ack(`before=${entries[2].offset + 1}`);
    expect(await post(hook, update(5))).toBe(204);
    expect((await next()).body).toBe(update(5));
  },
);

it('an event that is unreadable or too large is an error and a gap', async () => {
  const { gateway, credential, hook } = await start();
  const next = await reader(gateway, credential);
  for (const [body, status] of [
    ['<html>', 400],
    ['x'.repeat(33 * 2 ** 20), 413],
  ] as const) {
    expect(await post(hook, body)).toBe(status);
    expect(await next()).toMatchObject({ gap: true });
  }
});

it("an id in an event is the caller's once the event can be read", async () => {
  const { gateway, hook, as } = await start();
  expect(reason(await gateway.rpc('GetTask', { id: 'pushed' }, as))).toBe('TASK_NOT_FOUND');
  await post(hook, update(0, 'pushed'));
  expect((await gateway.rpc('GetTask', { id: 'pushed' }, as)).result).toBeDefined();
  expect(reason(await gateway.rpc('GetTask', { id: 'pushed' }, { claim: newClaim() }))).toBe('TASK_NOT_FOUND');
});

it('the caller cannot post to its own mailbox, and the agent cannot read it', async () => {
  const { gateway, credential } = await start();
  const write = writeSecretOf(credential);
  for (const path of ['', `/${'A'.repeat(22)}`]) {
    expect(
      await post(`${gateway.service.mailboxUrl}${path}/${Buffer.from(write).toString('base64url')}`, update(0)),
    ).toBe(404);
  }
  const admit = (secret: Uint8Array) =>
    gateway.service.admitMailbox(
      { minute: 0, agent: '', operation: 'ReadMailbox', credential: secret, length: 50 },
      new Uint8Array(),
    );
  await expect(admit(credential)).resolves.toBeUndefined();
  for (const secret of [write, new Uint8Array()])
    await expect(admit(secret)).rejects.toMatchObject({ code: 'MAILBOX_NOT_FOUND' });
});

it('closing a mailbox ends its readers and refuses the agent', async () => {
  const { gateway, credential, hook, ack } = await start();
  const waiting = (await reader(gateway, credential))();
  await ack('before=0&close=1');
  expect(await waiting).toBeUndefined();
  expect(await post(hook, update(0))).toBe(404);
  await expect(reader(gateway, credential)).rejects.toMatchObject({ code: 'MAILBOX_NOT_FOUND' });
});

it('a mailbox with entries still to read is not closed', async () => {
  const { gateway, credential, hook, ack } = await start();
  for (const n of [0, 1]) await post(hook, update(n));
  expect((await ack('before=1&close=1')).status).toBe(202);
  expect(await (await reader(gateway, credential))()).toMatchObject({ offset: 1, body: update(1) });
  expect((await ack('before=2&close=1')).status).toBe(204);
  expect(await post(hook, update(2))).toBe(404);
});

it("an event about another caller's task never enters a mailbox", async () => {
  const { hooks, gateway, hook } = await start();
  await post(hook, update(0, 'first'));
  const credential = newMailbox();
  await gateway.rpc('SendMessage', withHook('hi', mailboxUrl(writeSecretOf(credential))), { claim: newClaim() });
  expect(await post(hooks[1]!, update(1, 'first'))).toBe(403);
  expect(await post(hooks[1]!, update(2, 'second'))).toBe(204);
  expect(await (await reader(gateway, credential))()).toMatchObject({ offset: 0, body: update(2, 'second') });
});

it('a fifth reader ends the first with an error', async () => {
  const { gateway, credential } = await start();
  const waiting = [];
  for (let n = 0; n < 5; n++) {
    const { body } = await gateway.open('ReadMailbox', { agent: '', credential, method: 'GET', path: '/mailbox' });
    waiting.push(body.next().catch((error: any) => error.code));
  }
  expect(await waiting[0]).toBe('MAILBOX_READ_ENDED');
});

it('a reader gets an event even when the hint of it is lost', async () => {
  const { gateway, credential, hook } = await start({
    wrap: replacing('publish', () => Promise.reject(new Error('lost'))),
  });
  const waiting = (await reader(gateway, credential))();
  expect(await post(hook, update(0))).toBe(204);
  expect((await waiting).body).toBe(update(0));
});

it('the agent gets no 2xx for an event that was not stored', async () => {
  const { hook } = await start({
    wrap: replacing('append', () => Promise.reject(new TacetError('STORE_UNAVAILABLE', 'Down.'))),
  });
  expect(await post(hook, update(0))).toBe(503);
});

it('a mailbox port in use names its flag', async () => {
  const { agent } = await start();
  const mailbox = { host: '127.0.0.1', port: Number(new URL(agent.url).port) };
  await expect(startService({ mock: agent.url }, { mailbox })).rejects.toThrow(/already in use.*--mailbox-port/);
});

it('a post that could not be stored is a gap to the reader once the store works again', async () => {
  let down = true;
  const wrap = (store: any) =>
    replacing('append', (...args: unknown[]) =>
      down ? Promise.reject(new TacetError('STORE_UNAVAILABLE', 'Down.')) : store.append(...args),
    )(store);
  const { gateway, credential, hook } = await start({ wrap });
  expect(await post(hook, update(0))).toBe(503);
  down = false;
  expect(await (await reader(gateway, credential))()).toEqual({ offset: 0, gap: true, outage: true });
});

it('a fleet takes a webhook only once it has a mailbox URL, and says so before the agent is called', async () => {
  const agent = await demoAgent();
  const send = async (more = {}) => {
    const mailbox = { host: '127.0.0.1', port: 0, ...more };
    const { rpc } = await startService({ demo: agent.url }, { wrap: replacing('fleet', true), mailbox });
    return rpc('SendMessage', withHook('hi', mailboxUrl(writeSecretOf(newMailbox()))));
  };
  const refused = await send();
  expect([reason(refused), agent.calls()]).toEqual(['WEBHOOK_REFUSED', []]);
  expect(refused.error.message).toContain('--mailbox-url');
  const balancer = await mockAgent((_, response) => response.end());
  expect((await send({ url: balancer.url })).result.task).toBeDefined();
});

it('an event that lands while its mailbox is being closed is either read or refused', async () => {
  let before: { delete?: () => Promise<unknown>; append?: () => Promise<unknown> } = {};
  const delayed = (store: any, name: 'delete' | 'append') =>
    replacing(name, async (...args: unknown[]) => {
      const first = before[name];
      if (first) before = {};
      await first?.();
      return store[name](...args);
    })(store);
  const { gateway, credential, hook, ack } = await start({
    wrap: (store: any) => delayed(delayed(store, 'delete'), 'append'),
  });
  before = { delete: async () => expect(await post(hook, update(0))).toBe(204) };
  expect((await ack('before=0&close=1')).status).toBe(202);
  expect((await (await reader(gateway, credential))()).body).toBe(update(0));
  before = { append: async () => expect((await ack('before=1&close=1')).status).toBe(204) };
  expect(await post(hook, update(1))).toBe(404);
});
