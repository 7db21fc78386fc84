import { execFileSync } from 'node:child_process';
import { request } from 'node:http';
import { connect } from 'node:net';
import { pipeline } from 'node:stream';
import { openLink } from '@tacet/client/link';
import { type Gateway, startGateway } from '@tacet/gateway';
import { encodeFrame, NO_BYTES } from '@tacet/shared/call';
import { afterAll, beforeAll, expect, it, onTestFinished, vi } from 'vitest';
import { send, sends, textOf } from './support/calls.ts';
import { describeWith } from './support/needs.ts';
import { cellClient, startMock } from './support/outer.ts';
import { startRedis } from './support/redis.ts';
import { shaped, startStack } from './support/stack.ts';

type Stack = Awaited<ReturnType<typeof startStack>>;

async function linkTo(stack: Stack, profile: 'cover' | 'interactive') {
  const link = await openLink({ ...stack.link, ...shaped(profile) });
  onTestFinished(() => link.destroy());
  return link;
}

async function carriesLongCalls(stack: Stack, profile: 'cover' | 'interactive') {
  const link = await linkTo(stack, profile);
  const text = `${profile} ${'x'.repeat(6000)}`;
  const { result } = JSON.parse(await textOf(link.call(send(text))));
  expect(result.task.artifacts[0].parts[0].text).toBe(text);
  expect(sends(stack.agent, text)).toBe(1);
  const events = (await textOf(link.call(send('stream 4 20', 'SendStreamingMessage')))).match(/artifactUpdate/g);
  expect(events).toHaveLength(4);
}

describeWith(['redis-server', 'redis-cli'], 'two nodes on one Redis, one with two workers', () => {
  let redis: Awaited<ReturnType<typeof startRedis>>;
  let stack: Stack;
  let balancer: Awaited<ReturnType<typeof startMock>>;
  let second: Gateway;
  /** The nodes that take requests, in turn. */
  let nodes: Gateway[];
  const settings = () => ({ redis: redis.url, tokens: 'off', tick: 100, drainTimeout: '4s' }) as const;
  const startNode = async (workers = 1) => {
    second = await startGateway({
      ...settings(),
      data: stack.data,
      agents: { demo: stack.agent.url },
      relayUrl: stack.relayUrl,
      workers,
    });
  };

  beforeAll(async () => {
    redis = await startRedis();
    stack = await startStack({ gateway: settings() });
    await startNode(2);
    let turn = 0;
    balancer = await startMock((incoming, outgoing) => {
      const { method, headers } = incoming;
      const onward = request(nodes[turn++ % nodes.length]!.url, { method, headers }, (reply) =>
        pipeline(reply, outgoing.writeHead(reply.statusCode!, reply.headers), () => {}),
      );
      incoming.pipe(onward.on('error', () => outgoing.destroy()));
    });
    nodes = [stack.gateway, second];
    stack.relay.reload({ gateway: balancer.url, trunk: false, clientRate: 0, cacheFloor: 0 });
  });
  afterAll(async () => {
    await second.close();
    await stack.close();
    balancer.close();
    await redis.close();
  });

  /** Opens a stream on the second node, and leaves only the first to take requests. */
  async function heldBySecond(link: Awaited<ReturnType<typeof openLink>>, text: string) {
    nodes = [second];
    const reply = await link.call(send(text, 'SendStreamingMessage'));
    nodes = [stack.gateway];
    return { text: textOf(reply).catch((error) => error) };
  }

  it.each(['cover', 'interactive'] as const)('any node serves any exchange under %s', (profile) =>
    carriesLongCalls(stack, profile),
  );

  it('a cover cell touches no store, where a frame does', async () => {
    const client = await cellClient(stack.relayUrl, stack.link.gatewayKey);
    let log = '';
    const monitor = connect(redis.port, '127.0.0.1').on('data', (text) => (log += text));
    onTestFinished(() => void monitor.destroy());
    monitor.write('MONITOR\r\n');
    await vi.waitFor(() => expect(log).toContain('+OK'), 10_000);
    const commandsDuring = async (frame: Uint8Array) => {
      log = '';
      await Promise.all(Array.from({ length: 20 }, () => client.exchange(client.seal(frame))));
      await redis.command('echo', 'fence');
      await vi.waitFor(() => expect(log).toContain('fence'), 10_000);
      // What a node does by the clock: its lease, the keys and the store's health.
      return log.split('\r\n').filter((line) => line && !/lease:|schedule|fence|ping/i.test(line));
    };
    await vi.waitFor(async () => expect(await commandsDuring(NO_BYTES)).toEqual([]), 10_000);
    const poll = {
      callId: new Uint8Array(16),
      poll: 1,
      ack: 0,
      abort: false,
      offset: 0,
      data: NO_BYTES,
    };
    await vi.waitFor(
      async () => expect((await commandsDuring(encodeFrame(poll))).length).toBeGreaterThanOrEqual(20),
      10_000,
    );
  });

  it('a draining node lets a call finish through another, and says that one it must cut may have run', async () => {
    const link = await linkTo(stack, 'cover');
    const endless = await heldBySecond(link, 'delay 50000');
    const short = await heldBySecond(link, 'stream 3 200');
    const drained = second.drain();
    expect(await second.ready()).toBe(false);
    expect(await short.text).toContain('TASK_STATE_COMPLETED');
    expect(await endless.text).toMatchObject({ code: 'OUTCOME_UNKNOWN' });
    await drained;
  });

  it('a call whose holder is gone ends as unknown, and is not run again', async () => {
    await startNode();
    const held = await heldBySecond(await linkTo(stack, 'interactive'), 'hold');
    await second.close();
    expect(await held.text).toMatchObject({ code: 'OUTCOME_UNKNOWN' });
    expect(sends(stack.agent, 'hold')).toBe(1);
  });

  it('while Redis is down no call runs and cover goes on, and a call that waited runs afterwards', async () => {
    const link = await linkTo(stack, 'cover');
    const client = await cellClient(stack.relayUrl, stack.link.gatewayKey);
    await redis.kill();
    const waiting = textOf(link.call(send('no store')));
    expect(await stack.gateway.ready()).toBe(false);
    expect(await client.exchange(client.seal())).toBeUndefined();

    // An earlier copy of this stale opening may have run, and only the store could say.
    const opening = { minute: 1, agent: 'demo', operation: 'GetTask', credential: NO_BYTES, length: 9 } as const;
    const stale = {
      callId: new Uint8Array(16),
      poll: 1,
      ack: 0,
      abort: false,
      offset: 0,
      data: NO_BYTES,
    };
    expect(await client.exchange(client.seal(encodeFrame({ ...stale, opening })))).toMatchObject({
      code: 'OUTCOME_UNKNOWN',
    });
    expect(sends(stack.agent, 'no store')).toBe(0);

    await redis.restart();
    await vi.waitFor(async () => expect(await stack.gateway.ready()).toBe(true), 20_000);
    expect(await waiting).toContain('TASK_STATE_COMPLETED');
    expect(sends(stack.agent, 'no store')).toBe(1);
  });
});

it('two workers serve one gateway on the embedded store, and accept while its main thread is busy', async () => {
  const stack = await startStack({ gateway: { workers: 2 } });
  onTestFinished(() => stack.close());
  await carriesLongCalls(stack, 'cover');
  await carriesLongCalls(stack, 'interactive');
  // This thread is the gateway's main thread, and it does nothing else until the other process has its answer.
  const get =
    'require("http").get(process.argv[1], { agent: false }, (reply) => console.log(reply.resume().statusCode))';
  const status = execFileSync(process.execPath, ['-e', get, stack.gateway.url], { timeout: 30_000 });
  expect(String(status)).toContain('200');
});
