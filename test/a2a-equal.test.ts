import { setTimeout as sleep } from 'node:timers/promises';
import { ListTasksRequest, type Task, TaskPushNotificationConfig, TaskState } from '@a2a-js/sdk';
import type { Client } from '@a2a-js/sdk/client';
import { connect, startSidecar } from '@tacet/client';
import { type Dialect, HTTP_DIALECTS } from '@tacet/shared/a2a';
import { afterAll, describe, test } from 'vitest';
import { collect, say, startWebhook, stockClient } from './support/a2a.ts';
import { startExpressAgent } from './support/express-agent.ts';
import { scratchDir } from './support/scratch.ts';
import { shaped, startStack } from './support/stack.ts';

const stack = await startStack({ gateway: { tick: 20 } });
const webhook = await startWebhook();
afterAll(() => Promise.all([stack.close(), webhook.close()]));

const tenant = '';
const outcome = (promise: Promise<unknown>) => promise.catch((error) => ({ threw: (error.cause ?? error).name }));

/** All 11 operations, and the errors that a caller can bring about. */
async function exercise(client: Client) {
  const seen: Record<string, unknown> = {};
  const send = async (...args: Parameters<typeof say>) => {
    const result = (await client.sendMessage(say(...args))) as Task;
    // Tasks are listed by their timestamps, which count in milliseconds.
    await sleep(2);
    return result;
  };
  const parts = [
    { text: 'naïve 🙂' },
    { data: { list: [1, 2.5, null], empty: {} }, metadata: { of: 'part' } },
    { raw: Buffer.alloc(1500, 7).toString('base64'), filename: 'a.bin', mediaType: 'application/octet-stream' },
  ];
  const done = await send('', { parts, messageId: 'message-1', contextId: 'chosen', metadata: { of: 'message' } });
  seen.send = done;
  seen.message = await send('reply hello');
  seen.stream = await collect(client.sendMessageStream(say('stream 3')));
  await sleep(2);
  seen.failed = await send('fail');
  const asked = await send('ask', { messageId: 'message-1' });
  seen.continued = await send('more', { taskId: asked.id, contextId: asked.contextId, referenceTaskIds: [done.id] });
  seen.get = await client.getTask({ tenant, id: done.id });
  seen.shortHistory = await client.getTask({ tenant, id: asked.id, historyLength: 1 });

  const running = client.sendMessageStream(say('hold'));
  const held = (await running.next()).value!.payload!.value as Task;
  await running.next();
  const subscription = client.resubscribeTask({ tenant, id: held.id });
  seen.snapshot = (await subscription.next()).value;
  const hook = { tenant, taskId: held.id, id: 'hook' };
  const secrets = { token: 'token', authentication: { scheme: 'Bearer', credentials: 'secret' } };
  const config = TaskPushNotificationConfig.fromJSON({ ...hook, ...secrets, url: webhook.url });
  seen.createHook = await client.createTaskPushNotificationConfig(config);
  seen.getHook = await client.getTaskPushNotificationConfig(hook);
  const hooks = () => outcome(client.listTaskPushNotificationConfig({ ...hook, pageSize: 0, pageToken: '' }));
  seen.listHooks = await hooks();
  seen.deleteHook = await outcome(client.deleteTaskPushNotificationConfig(hook));
  seen.hooksLeft = await hooks();

  const list = (query: object) => outcome((async () => client.listTasks(ListTasksRequest.fromJSON(query)))()) as any;
  const first = await list({ pageSize: 2, includeArtifacts: true });
  seen.pages = [first, await list({ pageSize: 100, pageToken: first.nextPageToken, historyLength: 0 })].map((page) => ({
    ...page,
    nextPageToken: Boolean(page.nextPageToken),
  }));
  seen.byContext = await list({ contextId: 'chosen' });
  seen.byUnusedContext = await list({ contextId: 'unused' });
  seen.byState = await list({ status: TaskState.TASK_STATE_WORKING });
  seen.badPage = await list({ pageSize: 101 });

  seen.cancel = await client.cancelTask({ tenant, id: held.id, metadata: undefined });
  seen.rest = [await collect(running), await collect(subscription)];
  seen.skills = (await client.getAgentCard()).skills;

  seen.notFound = await outcome(client.getTask({ tenant, id: 'no-such-task' }));
  seen.notCancelable = await outcome(client.cancelTask({ tenant, id: done.id, metadata: undefined }));
  seen.finished = await outcome(send('more', { taskId: done.id }));
  seen.subscribeLate = await outcome(collect(client.resubscribeTask({ tenant, id: done.id })));
  return comparable(seen);
}

/** Random ids become their order of appearance, so that it still shows which are the same. */
function comparable(seen: unknown) {
  const ids = new Map<string, string>();
  const text = JSON.stringify(seen)
    .replace(/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/g, (id) => ids.set(id, ids.get(id) ?? `id${ids.size}`).get(id)!)
    .replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, 'time');
  return JSON.parse(text);
}

const directly = new Map<Dialect, unknown>();
for (const dialect of HTTP_DIALECTS) {
  const agent = await startExpressAgent();
  directly.set(dialect, await exercise(await stockClient(agent.url, dialect)));
  await agent.close();
}

describe.each(['interactive', 'cover'] as const)('under %s, results equal those of a direct call', (profile) => {
  const options = () => ({ ...shaped(profile), data: scratchDir(), onWarning() {} });

  test.concurrent('through the library', async ({ expect, onTestFinished }) => {
    const { client, destroy } = await connect(stack.address, options());
    onTestFinished(destroy);
    expect(await exercise(client)).toEqual(directly.get('jsonrpc-1.0'));
  });

  test.concurrent.for(HTTP_DIALECTS)('through the sidecar in %s', async (dialect, { expect, onTestFinished }) => {
    const sidecar = await startSidecar({ address: stack.address, ...options() });
    onTestFinished(sidecar.destroy);
    expect(await exercise(await stockClient(sidecar.url, dialect))).toEqual(directly.get(dialect));
  });
});
