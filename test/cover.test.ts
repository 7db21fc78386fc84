import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { openLink } from '@tacet/client/link';
import { startTap } from '@tacet/loadtest/tap';
import { encodeRequest } from '@tacet/shared/bhttp';
import { encodeFrame, NO_BYTES } from '@tacet/shared/call';
import { afterAll, beforeAll, expect, it, onTestFinished, vi } from 'vitest';
import { rpc, send, sends, textOf } from './support/calls.ts';
import { cellClient, type Exchange, post, startRecorder } from './support/outer.ts';
import { INTERACTIVE, startStack } from './support/stack.ts';

const TICK = 100;
const POLL = { poll: 1, ack: 0, abort: false, offset: 0, data: NO_BYTES };
let stack: Awaited<ReturnType<typeof startStack>>;
beforeAll(async () => {
  stack = await startStack({ gateway: { minProfile: 'cover', tick: TICK, cellUp: 1024, cellDown: 2048 } });
});
afterAll(() => stack.close());

const outside = ({ request, response, requestHeaders, ...rest }: Exchange) =>
  JSON.stringify({
    ...rest,
    up: request.length,
    down: response.length,
    requestHeaders: requestHeaders.filter((text) => !text.includes('127.0.0.1')),
  });

async function covered(meddle?: Parameters<typeof startRecorder>[1], options = {}) {
  const recorder = await startRecorder(stack.relayUrl, meddle);
  const link = await openLink({ ...stack.link, relays: [recorder.url], profile: 'cover', ...options });
  onTestFinished(() => link.destroy().then(recorder.close));
  return { link, exchanges: recorder.exchanges };
}

function firstFrame(text: string, changes = {}) {
  const { body } = send(text);
  const data = encodeRequest({
    method: 'POST',
    scheme: 'https',
    authority: 'demo',
    path: '/',
    headers: [],
    content: body!,
  });
  const opening = {
    minute: Math.floor(Date.now() / 60_000),
    agent: 'demo',
    operation: 'SendMessage',
    credential: NO_BYTES,
    length: data.length,
    ...changes,
  } as const;
  return encodeFrame({
    callId: randomBytes(16),
    poll: 1,
    ack: 0,
    opening,
    abort: false,
    offset: 0,
    data,
  });
}

it('an idle client and a busy one put the same exchanges on the wire', async () => {
  const lifetime = { epochMs: 5000, stayForMs: 5000 };
  const [idle, busy] = await Promise.all([covered(undefined, lifetime), covered(undefined, lifetime)]);
  const answers = await Promise.all([
    textOf(busy.link.call(send('x'.repeat(3000)))),
    textOf(busy.link.call(send('stream 3 50', 'SendStreamingMessage'))),
    textOf(busy.link.call({ ...send('hello'), agent: 'nobody' })),
    textOf(busy.link.call({ ...rpc('GetTask', {}), body: Buffer.from('{"cut') })),
    textOf(busy.link.call({ agent: '', operation: 'ReadMailbox', method: 'GET', path: '/mailbox?from=0' })).catch(
      (error) => error.code,
    ),
  ]);
  expect(answers).toEqual(
    ['x'.repeat(3000), 'TASK_STATE_COMPLETED', 'UNKNOWN_AGENT', '-32700', 'MAILBOX_NOT_FOUND'].map((text) =>
      expect.stringContaining(text),
    ),
  );
  await Promise.all([idle.link.closed, busy.link.closed]);

  for (const { exchanges } of [idle, busy]) {
    expect(exchanges[0]?.method).toBe('GET');
    // The gaps are random, so the count of cells is 53 give or take 2.
    expect(exchanges.length).toSatisfy((count: number) => count > 35 && count < 70);
  }
  expect(new Set([...idle.exchanges.slice(1), ...busy.exchanges.slice(1)].map(outside)).size).toBe(1);
  expect(busy.exchanges[1]).toMatchObject({ status: 200, request: { length: 1024 }, response: { length: 2048 } });
});

it('over a WebSocket too, an idle client and a busy one send whole cells and nothing else', async () => {
  const watch = async (busy: boolean) => {
    const tap = await startTap({ target: stack.relayUrl });
    onTestFinished(() => tap.close());
    const link = await openLink({ ...stack.link, relays: [tap.url], profile: 'cover' });
    onTestFinished(() => link.destroy());
    const socket = await vi.waitFor(
      () => tap.events.find(({ size, direction }) => direction === 'up' && size % 1036 === 0)!.connection,
      20_000,
    );
    const sizes = (way: string) =>
      tap.events
        .filter(({ connection, direction }) => connection === socket && direction === way)
        .map(({ size }) => size);
    if (busy)
      expect(await textOf(link.call(send(randomBytes(1500).toString('hex'))))).toContain('TASK_STATE_COMPLETED');
    await vi.waitFor(() => expect(sizes('down').length).toBeGreaterThan(10), 20_000);
    // After the handshake, a read may hold several messages.
    return [sizes('up').map((size) => size % 1036), sizes('down').map((size) => size % 2058)].map((all) => [
      ...new Set(all),
    ]);
  };
  const [idle, busy] = await Promise.all([watch(false), watch(true)]);
  expect(busy).toEqual(idle);
  expect(idle.map((sizes) => sizes.slice(1))).toEqual([[0], [0]]);
});

it('whatever a cell holds once it decrypts, the answer is an ordinary cell that was held', async () => {
  const client = await cellClient(stack.relayUrl, stack.link.gatewayKey);
  const early = {
    callId: randomBytes(16),
    poll: 2,
    ack: 0,
    abort: false,
    offset: 900,
    data: randomBytes(9),
  };
  const cases = [
    [() => client.seal(), undefined],
    [
      () => client.seal(firstFrame('flag 8 is ignored', { length: 9999 }).map((byte, at) => (at ? byte : byte | 8))),
      { kind: 'data' },
    ],
    [() => client.key.seal(Buffer.alloc(client.size, 9)), { code: 'PROFILE_REFUSED' }],
    [() => client.seal(Uint8Array.of(1, 2, 3)), { code: 'MALFORMED' }],
    [() => client.seal(firstFrame('old', { minute: 1000 })), { code: 'CLOCK_SKEW' }],
    [() => client.seal(firstFrame('long', { length: 2 ** 50 })), { code: 'TOO_LARGE' }],
    [() => client.seal(encodeFrame(early)), { kind: 'retry' }],
  ] as const;
  const recorder = await startRecorder(stack.relayUrl);
  onTestFinished(recorder.close);
  const heldFor: number[] = [];
  for (const [seal, expected] of cases) {
    // On a loaded machine an answer may miss its cell, and an empty reply stands in for it.
    await vi.waitFor(async () => {
      const sentAt = performance.now();
      const reply = await client.exchange(seal(), recorder.url);
      heldFor.push(performance.now() - sentAt);
      expect(reply).toEqual(expected && expect.objectContaining(expected));
    }, 10_000);
  }
  expect(Math.min(...heldFor)).toBeGreaterThan(TICK / 4 - 3);
  expect(new Set(recorder.exchanges.map(outside)).size).toBe(1);
});

it('a tap on the link sees replies to frames held no longer than replies to cover', async () => {
  const client = await cellClient(stack.relayUrl, stack.link.gatewayKey);
  const poll = () => encodeFrame({ ...POLL, callId: randomBytes(16) });
  const heldMs = async (frame?: Uint8Array) => {
    const sealed = client.seal(frame);
    const sentAt = performance.now();
    await client.exchange(sealed, stack.gateway.url);
    return performance.now() - sentAt;
  };
  // In pairs that start together, so that a busy machine delays both alike.
  const slower: boolean[] = [];
  const pair = async (index: number) => {
    const frames = [index % 5 ? poll() : firstFrame('timed'), undefined];
    const held = await Promise.all((index % 2 ? frames : frames.toReversed()).map(heldMs));
    slower.push(held[0]! > held[1]! === (index % 2 === 1));
  };
  for (let index = 0; index < 200; index += 4) await Promise.all([0, 1, 2, 3].map((more) => pair(index + more)));
  // By chance, 100 give or take 7. A delay of 20 ms makes it over 190, and one of 8 ms about 150.
  expect(Math.abs(slower.filter(Boolean).length - 100)).toBeLessThan(35);
});

it("cells and their replies go on while the caller's and the gateway's main threads are stuck", async () => {
  const counts = new Int32Array(new SharedArrayBuffer(12));
  const workerData = { port: new URL(stack.gateway.url).port, counts };
  const tap = new Worker(new URL('support/arrivals.worker.mjs', import.meta.url), { workerData });
  onTestFinished(async () => void (await tap.terminate()));
  const url = Object.assign(new URL(stack.gateway.url), { port: (await once(tap, 'message'))[0] });
  const link = await openLink({ ...stack.link, relays: [url.href], profile: 'cover' });
  onTestFinished(() => link.destroy());
  const before = [...counts];
  const passed = () => Math.min(...[0, 1].map((way) => Atomics.load(counts, way) - before[way]!));
  // This thread is the main thread of both.
  for (let waited = 0; waited < 20_000 && passed() < 10; waited += 50) Atomics.wait(counts, 2, 0, 50);
  expect(passed()).toBeGreaterThanOrEqual(10);
});

it('a repeated first frame reaches the agent once, even across a restart', async () => {
  const client = await cellClient(stack.relayUrl, stack.link.gatewayKey);
  const frame = firstFrame('only once');
  await Promise.all(Array.from({ length: 20 }, () => client.exchange(client.seal(frame))));
  await vi.waitFor(() => expect(sends(stack.agent, 'only once')).toBe(1), 10_000);
  await stack.restartGateway();
  await vi.waitFor(
    async () => expect(await client.exchange(client.seal(frame))).toMatchObject({ code: 'OUTCOME_UNKNOWN' }),
    10_000,
  );
  expect(sends(stack.agent, 'only once')).toBe(1);
});

it('a call survives a relay that drops, garbles and replays cells', async () => {
  let count = 0;
  const { link } = await covered(
    async (exchange) => {
      if (exchange.method === 'GET') return;
      await post(stack.relayUrl, exchange.request).then((response) => response.arrayBuffer());
      if (++count % 4 === 0) throw new Error('dropped');
      if (count % 5 === 0) exchange.response = randomBytes(2048);
    },
    { rate: 3 },
  );
  const text = randomBytes(4000).toString('hex');
  expect(JSON.parse(await textOf(link.call(send(text)))).result.task.artifacts[0].parts[0].text).toBe(text);
  expect(sends(stack.agent, text)).toBe(1);
});

it('a gateway that requires cover refuses runs, and a client does not change profile unless it may', async () => {
  expect((await post(stack.relayUrl, randomBytes(100), 'message/ohttp-chunked-req')).status).toBe(403);
  await expect(openLink({ ...stack.link, ...INTERACTIVE })).rejects.toMatchObject({ code: 'PROFILE_REFUSED' });
  const link = await openLink({ ...stack.link, profile: 'auto' });
  onTestFinished(() => link.destroy());
  expect(link.profile).toBe('cover');
  await expect(link.call({ ...send('hello'), expect: 'tunnel' })).rejects.toMatchObject({ code: 'PROFILE_REFUSED' });
});

it('closing fails the open calls at once and runs on to the end of the epoch', async () => {
  const { link } = await covered(undefined, { epochMs: 3000 });
  const { startedAt } = await link.status();
  const reply = await link.call(send('hold', 'SendStreamingMessage'));
  const closing = link.close();
  await expect(textOf(reply)).rejects.toMatchObject({ code: 'OUTCOME_UNKNOWN' });
  const askedAt = Date.now();
  await closing;
  const epochEnd = startedAt + Math.ceil((askedAt - startedAt - 1000) / 3000) * 3000;
  expect(Date.now()).toBeGreaterThan(Math.max(epochEnd, startedAt + 3000) - 2 * TICK);
});

it('an idle client moves to its second relay when the first fails', async () => {
  const first = await startRecorder(stack.relayUrl);
  const link = await openLink({ ...stack.link, relays: [first.url, stack.relayUrl], profile: 'cover' });
  onTestFinished(() => link.destroy());
  first.close();
  await vi.waitFor(async () => expect((await link.status()).relay).toBe(stack.relayUrl), 10_000);
  expect(await textOf(link.call(send('after the move')))).toContain('after the move');
});
