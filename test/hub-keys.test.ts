import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { openLocalLink } from '@tacet/client/link';
import { startGateway } from '@tacet/gateway';
import { startHub } from '@tacet/gateway/hub';
import { retireKeys } from '@tacet/gateway/keys';
import { openState } from '@tacet/gateway/state';
import { silentLogger } from '@tacet/runtime/log';
import { parseAddress } from '@tacet/shared/directory';
import { MediaType } from '@tacet/shared/http';
import { expect, it, type TestContext } from 'vitest';
import { eventually } from './support/a2a.ts';
import { send, sends, textOf } from './support/calls.ts';
import { startHubStack } from './support/hub.ts';
import { describeWith } from './support/needs.ts';
import { startMock } from './support/outer.ts';
import { startRedis } from './support/redis.ts';
import { scratchDir } from './support/scratch.ts';

/** With this key period a lease is 2 s, and replacement keys wait 4 s. */
const keyPeriod = '16s';

async function hubFor({ onTestFinished }: TestContext, ...args: Parameters<typeof startHubStack>) {
  const stack = await startHubStack(...args);
  onTestFinished(() => stack.close());
  const warnings: string[] = [];
  /** A new client's lane. */
  const openLane = async () => {
    const { relay, gatewayKey } = parseAddress(stack.via);
    const options = { relays: [relay], gatewayKey, profile: 'cover', hub: true } as const;
    const lane = await openLocalLink({ ...options, onWarning: (text) => warnings.push(text) });
    onTestFinished(() => lane.destroy());
    return lane;
  };
  return { ...stack, warnings, openLane };
}

const generationOf = (link) => link.directory.periods[0].generation;

it.concurrent("after a retirement a gateway's calls wait, even a new client's, and run once, while another's go on", async (test) => {
  const { gateways, agent, warnings, openLane } = await hubFor(test, [{ keyPeriod }, {}]);
  const lane = await openLane();
  const [retiring, other] = await Promise.all(gateways.map(({ gatewayKey }) => lane.through(gatewayKey)));
  const generation = generationOf(retiring);
  const open = textOf(retiring.call(send('delay 1500')));
  await eventually(() => expect(sends(agent, 'delay 1500')).toBe(1));
  const state = await openState(gateways[0].options, silentLogger);
  await retireKeys(state).finally(() => state.close());
  await eventually(() => expect(warnings).toContainEqual(expect.stringMatching(/retired its keys, and calls wait/)));

  const newcomer = await (await openLane()).through(gateways[0].gatewayKey);
  const waiting = [textOf(retiring.call(send('reply known'))), textOf(newcomer.call(send('reply new')))];
  expect(await textOf(other.call(send('reply meanwhile')))).toContain('meanwhile');
  expect([sends(agent, 'reply known'), sends(agent, 'reply new')]).toEqual([0, 0]);
  await Promise.all(waiting);
  expect(await open).toContain('TASK_STATE_COMPLETED');
  expect(['delay 1500', 'reply known', 'reply new'].map((text) => sends(agent, text))).toEqual([1, 1, 1]);
  expect(generationOf(retiring)).toBeGreaterThan(generation);
  expect(generationOf(newcomer)).toBe(generationOf(retiring));
});

it.concurrent('a gateway that goes back to earlier keys cannot give them to a client that has just started', async (test) => {
  const { gateways, reload, openLane } = await hubFor(test, [{ keyPeriod }]);
  const [older] = gateways;
  const data = scratchDir();
  copyFileSync(join(older.options.data, 'identity.pem'), join(data, 'identity.pem'));
  // Generations count seconds.
  await sleep(1000);
  const newer = await startGateway({ ...older.options, data });
  test.onTestFinished(() => newer.close());
  const running = await (await openLane()).through(older.gatewayKey);
  const before = generationOf(running);
  reload({ gateways: [`${newer.url}#gateway=${older.gatewayKey}`] });
  await eventually(() => expect(generationOf(running)).toBeGreaterThan(before));

  reload({ gateways: [older.entry] });
  // The hub fetches the directory twice in this time.
  await sleep(2000);
  const started = await (await openLane()).through(older.gatewayKey);
  expect(generationOf(started)).toBe(generationOf(running));
});

describeWith(['redis-server'], 'two hub nodes on one Redis', () => {
  it.concurrent('serve any cell of any call, and lose and repeat nothing when one goes', async (test) => {
    const redis = await startRedis();
    test.onTestFinished(() => redis.close());
    const { hub, hubOptions, relay, agent, gateways, openLane } = await hubFor(test, [{}], { redis: redis.url });
    const data = scratchDir();
    copyFileSync(join(hubOptions.data, 'identity.pem'), join(data, 'identity.pem'));
    const second = await startHub({ ...hubOptions, data });
    test.onTestFinished(() => second.close());
    expect(second.address).toBe(hub.address);

    const served = [0, 0];
    let turn = 0;
    // It goes on sending every other cell to the node that has gone.
    const balancer = await startMock(async (request, response) => {
      const body = request.method === 'POST' ? Buffer.concat(await request.toArray()) : undefined;
      const node = body ? turn++ % 2 : 0;
      const init = { method: request.method, headers: { 'content-type': MediaType.request }, body };
      const reply = await fetch([hub, second][node].url, init).catch(() => undefined);
      const bytes = await reply?.arrayBuffer().catch(() => undefined);
      if (!bytes) return void response.destroy();
      if (body && reply.ok) served[node]++;
      response.writeHead(reply.status, { 'content-type': reply.headers.get('content-type') }).end(Buffer.from(bytes));
    });
    test.onTestFinished(balancer.close);
    relay.reload({ gateway: balancer.url, trunk: false, clientRate: 0, cacheFloor: 0 });

    const link = await (await openLane()).through(gateways[0].gatewayKey);
    const long = crypto.getRandomValues(Buffer.alloc(6000)).toString('base64');
    expect(await textOf(link.call(send(long)))).toContain(long);
    expect(Math.min(...served)).toBeGreaterThan(5);

    const stream = textOf(link.call(send('stream 6 150', 'SendStreamingMessage')));
    await eventually(() => expect(sends(agent, 'stream 6 150')).toBe(1));
    await second.close();
    expect((await stream).match(/artifactUpdate/g)).toHaveLength(6);
    expect([sends(agent, long), sends(agent, 'stream 6 150')]).toEqual([1, 1]);
  });
});
