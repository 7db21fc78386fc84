import { randomBytes } from 'node:crypto';
import { openLink } from '@tacet/client/link';
import { readBody } from '@tacet/runtime/net';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { rpc, send, sends, textOf } from './support/calls.ts';
import { post, startMock } from './support/outer.ts';
import { INTERACTIVE, startStack } from './support/stack.ts';

let stack: Awaited<ReturnType<typeof startStack>>;
beforeAll(async () => {
  stack = await startStack({ gateway: { cellDown: 8192, tick: 20 } });
});
afterAll(() => stack.close());

describe.each([
  ['cover', { profile: 'cover' }],
  ['interactive', { ...INTERACTIVE }],
  ['interactive without runs', { ...INTERACTIVE, runs: false }],
] as const)('under %s', (_, options) => {
  let link: Awaited<ReturnType<typeof openLink>>;
  beforeAll(async () => {
    link = await openLink({ ...stack.link, ...options });
  });
  afterAll(() => link.destroy());

  it('a request and a reply of many cells arrive whole, and the agent is called once', async () => {
    const text = `${crypto.randomUUID()} ${'é☃'.repeat(4000)}`;
    const { result } = JSON.parse(await textOf(link.call(send(text))));
    expect(result.task.artifacts[0].parts[0].text).toBe(text);
    expect(sends(stack.agent, text)).toBe(1);
  });

  it('a stream resumes after the relay restarts, with no event lost or repeated', async () => {
    const reply = await link.call(send('stream 8 40', 'SendStreamingMessage'));
    await stack.restartRelay();
    const events = (await textOf(reply)).matchAll(/"artifactUpdate".*?"text":"(\d+)"/g);
    expect([...events].map((match) => Number(match[1]))).toEqual([0, 1, 2, 3, 4, 5, 6, 7]);
  });

  it('an aborted call rejects, and the next one works', async () => {
    const stop = new AbortController();
    const reply = await link.call({ ...send('hold', 'SendStreamingMessage'), signal: stop.signal });
    stop.abort();
    await expect(textOf(reply)).rejects.toMatchObject({ name: 'AbortError' });
    await vi.waitFor(async () => expect((await link.status()).openCalls).toBe(0), 20_000);
    expect(await textOf(link.call(rpc('GetTask', { id: 'none' })))).toContain('-32001');
  });

  it('a call that a gateway restart cuts is an error, and is not run again', async () => {
    const before = sends(stack.agent, 'hold');
    const reply = textOf(await link.call(send('hold', 'SendStreamingMessage')));
    const broken = expect(reply).rejects.toMatchObject({ code: 'OUTCOME_UNKNOWN' });
    await stack.restartGateway();
    await broken;
    expect(sends(stack.agent, 'hold')).toBe(before + 1);
  });
});

it('a request and a reply larger than a run and the window arrive whole', async () => {
  const link = await openLink({ ...stack.link, ...INTERACTIVE });
  onTestFinished(() => link.destroy());
  const text = randomBytes(2_500_000).toString('base64');
  const { result } = JSON.parse(await textOf(link.call(send(text))));
  expect(result.task.artifacts[0].parts[0].text === text).toBe(true);
});

it('a run whose end the relay garbles is resumed, and not reported as refused', async () => {
  let runs = 0;
  const relay = await startMock(async (request, response) => {
    const type = request.headers['content-type'];
    const body = await readBody(request, Infinity);
    if (type?.includes('chunked') && runs++ === 0) body[body.length - 1]! ^= 1;
    try {
      const reply = await (type ? post(stack.relayUrl, body, type) : fetch(stack.relayUrl));
      const content = Buffer.from(await reply.arrayBuffer());
      response.writeHead(reply.status, { 'content-type': reply.headers.get('content-type')! }).end(content);
    } catch {
      // Cells may still be under way when the stack closes.
      response.destroy();
    }
  });
  onTestFinished(relay.close);
  const link = await openLink({ ...stack.link, relays: [relay.url], ...INTERACTIVE });
  onTestFinished(() => link.destroy());
  const text = randomBytes(100_000).toString('hex');
  expect(await textOf(link.call(send(text, 'SendStreamingMessage')))).toContain('TASK_STATE_COMPLETED');
  expect(runs).toBeGreaterThan(1);
  expect(sends(stack.agent, text)).toBe(1);
  await link.close();
});
