import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { AgentCard } from '@a2a-js/sdk';
import { openLink } from '@tacet/client/link';
import { readBody } from '@tacet/runtime/net';
import { encodeFrame, NO_BYTES } from '@tacet/shared/call';
import { expect, it, onTestFinished, vi } from 'vitest';
import { demoCard } from '../loadtest/src/agent/card.ts';
import { send, sends, textOf } from './support/calls.ts';
import { describeWith } from './support/needs.ts';
import { cellClient, startMock } from './support/outer.ts';
import { startRedis } from './support/redis.ts';
import { shaped, startStack } from './support/stack.ts';

async function start(options?: Parameters<typeof startStack>[0]) {
  const stack = await startStack(options);
  onTestFinished(() => stack.close());
  const link = async (profile: 'cover' | 'interactive') => {
    const opened = await openLink({ ...stack.link, ...shaped(profile) });
    onTestFinished(() => opened.destroy());
    return opened;
  };
  return { stack, link };
}

/** An agent that answers with as many bytes as the message says: once, or in each of three events. */
async function sizedAgent(before: () => unknown = () => {}) {
  const agent = await startMock(async (request, response) => {
    if (request.method === 'GET')
      return response.end(JSON.stringify(AgentCard.toJSON(demoCard(agent.url, ['jsonrpc-1.0']))));
    const { id, method, params } = JSON.parse(String(await readBody(request, 2 ** 20)));
    await before();
    const parts = [{ text: 'x'.repeat(Number(params.message.parts[0].text)) }];
    const task = { id: crypto.randomUUID(), contextId: crypto.randomUUID(), artifacts: [{ artifactId: 'a', parts }] };
    const body = JSON.stringify({ jsonrpc: '2.0', id, result: { task } });
    if (method === 'SendMessage') return response.setHeader('content-type', 'application/json').end(body);
    response.setHeader('content-type', 'text/event-stream').end(`data: ${body}\n\n`.repeat(3));
  });
  onTestFinished(agent.close);
  return agent;
}

it('a draining gateway finishes a covered call through the relay, and new calls wait for its restart', async () => {
  const { stack, link } = await start();
  const covered = await link('cover');
  const open = textOf(await covered.call(send('stream 4 400', 'SendStreamingMessage')));
  const drained = stack.gateway.drain();
  const later = ['one', 'two', 'three'].map((text) => textOf(covered.call(send(text))));
  expect(await open).toContain('TASK_STATE_COMPLETED');
  await drained;
  expect(sends(stack.agent, 'one')).toBe(0);
  await stack.restartGateway();
  for (const text of await Promise.all(later)) expect(text).toContain('TASK_STATE_COMPLETED');
  expect(['one', 'two', 'three'].map((text) => sends(stack.agent, text))).toEqual([1, 1, 1]);
});

it('a call refused for want of a token is not run by a replay once tokens are off', async () => {
  const { stack } = await start({ gateway: { tokens: 'required' } });
  const minute = Math.floor(Date.now() / 60_000);
  const opening = { minute, agent: 'demo', operation: 'SendMessage', credential: NO_BYTES, length: 9 } as const;
  const frame = { callId: randomBytes(16), poll: 1, ack: 0, abort: false, offset: 0, data: NO_BYTES };
  const client = await cellClient(stack.relayUrl, stack.link.gatewayKey);
  const refused = async () =>
    expect(await client.exchange(client.seal(encodeFrame({ ...frame, opening })))).toMatchObject({
      code: 'TOKEN_MISSING',
    });
  await vi.waitFor(refused, 10_000);
  await stack.restartGateway({ tokens: 'off' });
  await vi.waitFor(refused, 10_000);
});

it('calls go on beside three 50 MB answers to a covered caller and four callers that have stopped reading', async () => {
  const agent = await sizedAgent();
  const { stack, link } = await start({ gateway: { agents: { demo: agent.url } } });
  const [slow, stopped, other] = [await link('cover'), await link('interactive'), await link('interactive')];
  await Promise.all([1, 2, 3].map(() => slow.call(send('50000000'))));
  const unread = await Promise.all([1, 2, 3, 4].map(() => stopped.call(send('2000000', 'SendStreamingMessage'))));
  for (const size of [10, 2_000_000]) expect((await textOf(other.call(send(`${size}`)))).length).toBeGreaterThan(size);
  expect(await stack.gateway.ready()).toBe(true);
  for (const reply of unread) expect((await textOf(reply)).length).toBeGreaterThan(6_000_000);
});

describeWith(['redis-server', 'redis-cli'], 'when the store dies while the agent works', () => {
  it.each(['SendMessage', 'SendStreamingMessage'] as const)('%s is told that it may have run', async (method) => {
    const redis = await startRedis();
    onTestFinished(() => redis.close());
    const agent = await sizedAgent(() => redis.kill().then(() => sleep(50)));
    const { link } = await start({ gateway: { redis: redis.url, agents: { demo: agent.url } } });
    const text = await textOf((await link('interactive')).call(send('1', method)));
    expect(text).toMatch(/\(STORE_UNAVAILABLE\).*"reason":"OUTCOME_UNKNOWN"/);
  });
});
