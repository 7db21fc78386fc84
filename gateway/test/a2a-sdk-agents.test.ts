import { mailboxUrl, newClaim, newMailbox, writeSecretOf } from '@tacet/shared/a2a';
import { describe, expect, it } from 'vitest';
import { checkAgent } from '../src/back/agents/check.ts';
import { agentSchema } from '../src/back/agents/config.ts';
import { message, startService } from './support/agent-service.ts';
import { draftGoAgent, SDK_AGENTS } from './support/sdk-agents.ts';

const ids = { taskId: 't1', contextId: 'c1' };
const artifact = { artifactId: 'a', parts: [{ text: 'héllo' }] };
const done = { id: 't1', contextId: 'c1', status: { state: 'TASK_STATE_COMPLETED' }, artifacts: [artifact] };
const newHook = (id: string) => ({ id, url: mailboxUrl(writeSecretOf(newMailbox())) });

async function start(agent: { url: string }) {
  const service = await startService({ mock: agent.url });
  const as = { claim: newClaim() };
  return { ...service, call: (method: string, params: object) => service.rpc(method, params, as) };
}

describe.each(Object.entries(SDK_AGENTS))('an agent built on %s', (_, create) => {
  it('passes the check, answers a waiting send, streams, and keeps the codes of its errors', async () => {
    const agent = await create();
    expect((await checkAgent('mock', agentSchema.parse(agent.url))).warnings).toEqual([]);
    const { call, card } = await start(agent);
    expect((await card()).name).toBe('Mock');
    expect((await call('SendMessage', message('héllo', { referenceTaskIds: ['elsewhere'] }))).result).toEqual({
      task: done,
    });
    expect((await call('GetTask', { id: 't1' })).result).toEqual(done);
    expect((await call('CancelTask', { id: 't1' })).error).toMatchObject({ code: -32002, message: 'No.' });
    for (const { events } of [
      await call('SendStreamingMessage', message('héllo')),
      await call('SubscribeToTask', { id: 't1' }),
    ]) {
      expect(events.map(({ result }: any) => result)).toEqual([
        { task: { id: 't1', contextId: 'c1', status: { state: 'TASK_STATE_SUBMITTED' } } },
        { artifactUpdate: { ...ids, artifact } },
        { statusUpdate: { ...ids, status: done.status } },
      ]);
    }
  });

  it('takes a webhook in a send and on its own, and never shows where it posts', async () => {
    const { call } = await start(await create());
    const listed = async () => (await call('ListTaskPushNotificationConfigs', { taskId: 't1' })).result.configs ?? [];
    await call('SendMessage', message('hi'));
    expect(await listed()).toEqual([]);
    const inline = newHook('inline');
    await call('SendMessage', { ...message('hi'), configuration: { taskPushNotificationConfig: inline } });
    expect(await listed()).toEqual([{ ...inline, taskId: 't1' }]);
    const later = { ...newHook('later'), taskId: 't1' };
    expect((await call('CreateTaskPushNotificationConfig', later)).result).toEqual(later);
    expect((await call('DeleteTaskPushNotificationConfig', { taskId: 't1', id: 'later' })).result).toBeNull();
  });
});

it('an agent built on Go before 2.3 takes a webhook in the form of the draft', async () => {
  const { call } = await start(await draftGoAgent());
  await call('SendMessage', message('hi'));
  const hook = { ...newHook('later'), taskId: 't1' };
  expect((await call('CreateTaskPushNotificationConfig', hook)).result).toEqual(hook);
});
