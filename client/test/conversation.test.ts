import { randomUUID } from 'node:crypto';
import { EXTENSION_URI } from '@tacet/ca2a/extension';
import { a2aError } from '@tacet/shared/a2a';
import fc from 'fast-check';
import { exportJWK, FlattenedSign, generateKeyPair } from 'jose';
import { afterAll, expect, test, vi } from 'vitest';
import { scratchDir } from '../../test/support/scratch.ts';
import { checkSignature } from '../src/calls/card.ts';
import { disguise, reveal } from '../src/calls/conversation.ts';
import { listOwnTasks } from '../src/calls/list-tasks.ts';
import { Names, RANDOM_UUID } from '../src/calls/names.ts';
import { checkUrlParts } from '../src/calls/reply.ts';
import { keyPart, Ledger } from '../src/ledger/index.ts';

const ledger = await Ledger.open(scratchDir());
afterAll(() => ledger.close());
const newAgent = () => new Names(ledger, keyPart(randomUUID()));

async function sent(names: Names, message: object) {
  const params: any = { message: { ...message } };
  const owner = disguise(names, 'SendMessage', params, false);
  await names.save();
  return { ...owner, message: params.message };
}

async function answered(names: Names, task: object, owner: { claim: string; tenant: string }) {
  const result: any = structuredClone({ task });
  reveal(names, 'SendMessage', result, owner);
  await names.save();
  return result.task;
}

test('any id of the caller’s leaves as a random-looking UUID and comes back as it was', async () => {
  const id = fc.string({ unit: 'grapheme', minLength: 1, maxLength: 3000 });
  await fc.assert(
    fc.asyncProperty(id, id, async (contextId, messageId) => {
      const names = newAgent();
      const { message, ...owner } = await sent(names, { contextId, messageId });
      expect(message).toEqual({
        contextId: expect.stringMatching(RANDOM_UUID),
        messageId: expect.stringMatching(RANDOM_UUID),
      });
      const task = await answered(names, { id: 't', contextId: message.contextId, history: [message] }, owner);
      expect(task).toEqual({ id: 't', contextId, history: [{ contextId, messageId }] });
    }),
    { numRuns: 25 },
  );
});

test('one name gives one context at one agent, and nothing in common elsewhere', async () => {
  const names = newAgent();
  const first = await sent(names, { contextId: '1', messageId: 'm' });
  expect(await sent(names, { contextId: '1', messageId: 'm' })).toEqual(first);
  for (const other of [
    await sent(names, { contextId: '2', messageId: 'm' }),
    await sent(newAgent(), { contextId: '1', messageId: 'm' }),
  ]) {
    expect(other.claim).not.toBe(first.claim);
    expect(other.message.contextId).not.toBe(first.message.contextId);
    expect(other.message.messageId).not.toBe(first.message.messageId);
  }
});

test('a request shows the claims of the ids that it names, and no others', async () => {
  const names = newAgent();
  const [a, b, c] = [await sent(names, {}), await sent(names, {}), await sent(names, {})];
  await answered(names, { id: 'a', contextId: 'ctx-a' }, a);
  await answered(names, { id: 'b', contextId: 'ctx-b' }, b);
  await answered(names, { id: 'c', contextId: 'ctx-c' }, c);
  const next = await sent(names, { contextId: 'ctx-a', referenceTaskIds: ['b'] });
  expect([next.claims, next.message.contextId]).toEqual([[a.claim, b.claim], 'ctx-a']);
});

test('an agent that answers with the name of another conversation is not shown that one’s claim', async () => {
  const names = newAgent();
  await sent(names, { contextId: 'work' });
  const other = await sent(names, {});
  await answered(names, { id: 't', contextId: 'work' }, other);
  const next = await sent(names, { taskId: 't', contextId: 'work' });
  expect([next.claims, next.message.contextId]).toEqual([[other.claim], 'work']);
});

test('a message that carries a cA2A proof is left alone', async () => {
  const message = { contextId: 'c', messageId: 'm', metadata: { [`${EXTENSION_URI}/holder_proof`]: {} } };
  expect((await sent(newAgent(), message)).message).toEqual(message);
});

test('pages of any size list each task once, newest first, less those that the agent has dropped', async () => {
  const seconds = fc.array(fc.integer({ min: 0, max: 5 }), { maxLength: 12 });
  await fc.assert(
    fc.asyncProperty(seconds, fc.integer({ min: 1, max: 5 }), async (times, pageSize) => {
      const names = newAgent();
      const tasks = times.map((second, index) => ({
        id: `t${String(index).padStart(2, '0')}`,
        status: { state: 'TASK_STATE_COMPLETED', timestamp: `2026-01-01T00:00:0${second}Z` },
      }));
      for (const task of [...tasks, { id: 'dropped' }]) await answered(names, task, { claim: 'c', tenant: '' });
      const getTask = async (id: string) =>
        tasks.find((task) => task.id === id) ?? Promise.reject(a2aError('TASK_NOT_FOUND', ''));
      const listed = [];
      let page: any = {};
      do {
        page = await listOwnTasks(names, { pageSize, pageToken: page.nextPageToken }, getTask, async () => '');
        expect(page.totalSize).toBe(tasks.length);
        listed.push(...page.tasks);
      } while (page.nextPageToken);
      const order = (task: any) => task.status.timestamp + task.id;
      expect(listed).toEqual(tasks.toSorted((a, b) => order(b).localeCompare(order(a))));
    }),
    { numRuns: 15 },
  );
});

test('a page of thousands of tasks takes one pass over them', async () => {
  const names = newAgent();
  const task = (id: string) => ({
    id,
    status: { state: 'TASK_STATE_COMPLETED', timestamp: new Date(+id).toISOString() },
  });
  for (let id = 1; id <= 2500; id++) reveal(names, 'GetTask', task(`${id}`), { claim: 'c', tenant: '' });
  await names.save();
  const passes = vi.spyOn(names, 'tasks');
  const page = await listOwnTasks(
    names,
    { pageSize: 3 },
    async (id) => task(id),
    async () => '',
  );
  expect(page).toMatchObject({ tasks: [{ id: '2500' }, { id: '2499' }, { id: '2498' }], totalSize: 2500 });
  expect(
    await listOwnTasks(
      names,
      { contextId: 'unused' },
      async (id) => task(id),
      async () => '',
    ),
  ).toMatchObject({ totalSize: 0 });
  expect(passes).toHaveBeenCalledOnce();
});

test('a part by URL is refused under any role and in any form, except in the caller’s own history', () => {
  const check = (result: any) => () => checkUrlParts('SendMessage', result, 'refuse', () => {});
  const message = { role: 'ROLE_USER', parts: [{ url: 'https://files.example/a' }] };
  expect(check({ task: { history: [message] } })).not.toThrow();
  for (const result of [
    { message },
    { task: { status: { message } } },
    { task: { artifacts: [{ parts: [{ url: ['https://files.example/a'] }] }] } },
  ]) {
    expect(check(result)).toThrow(/given by URL/);
  }
});

test('a card that is signed as it is written verifies, though the SDK would drop its empty members', async () => {
  const { publicKey, privateKey } = await generateKeyPair('ES256', { extractable: true });
  const card = { description: '', name: 'Agent', skills: [] };
  const jws = await new FlattenedSign(Buffer.from(JSON.stringify(card)))
    .setProtectedHeader({ alg: 'ES256' })
    .sign(privateKey);
  const signed = { ...card, signatures: [{ protected: jws.protected, signature: jws.signature }] };
  const keys = [await exportJWK(publicKey)];
  await checkSignature(signed, keys);
  await expect(checkSignature({ ...signed, name: 'agent' }, keys)).rejects.toMatchObject({ code: 'CARD_SIGNATURE' });
});
