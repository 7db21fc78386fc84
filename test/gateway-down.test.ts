import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { openLocalLink } from '@tacet/client/link';
import { JsonSession, sessionSchema } from '@tacet/client/session';
import { startSidecar } from '@tacet/client/sidecar';
import { afterAll, beforeAll, expect, it, onTestFinished, vi } from 'vitest';
import { scratchDir } from './support/scratch.ts';
import { INTERACTIVE, startStack } from './support/stack.ts';

let stacks: Awaited<ReturnType<typeof startStack>>[];
beforeAll(async () => {
  stacks = await Promise.all([startStack(), startStack()]);
});
afterAll(() => Promise.all(stacks.map((stack) => stack.close())));

/** The stack's address by way of a port that resets the connections which `state.resets` says. */
async function flaky(stack: (typeof stacks)[0], resets: number) {
  const state = { resets, connections: 0, address: '' };
  const server = createServer((socket) => {
    state.connections++;
    socket.on('error', () => {});
    if (state.resets-- > 0) return void socket.once('data', () => socket.resetAndDestroy());
    socket.pipe(connect(Number(new URL(stack.relayUrl).port), '127.0.0.1').on('error', () => {})).pipe(socket);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  state.address = stack.address.replace(stack.relay.url, `http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  return state;
}

async function open(addresses: string[], options = {}, mode = {}) {
  const settings = sessionSchema.parse({ ...INTERACTIVE, data: scratchDir(), onWarning: () => {}, ...options });
  const agents = addresses.map((address) => ({ address }));
  const caller = await JsonSession.open(agents, settings, mode);
  onTestFinished(() => caller.destroy());
  return caller;
}
const soon = <T>(check: () => Promise<T>) => vi.waitFor(check, { timeout: 30_000 });

it('a session starts though its first request is reset', async () => {
  const { address } = await flaky(stacks[0]!, 1);
  expect(await (await open([address])).agent(address).card()).toHaveProperty('name');
});

it('a sidecar starts while its only gateway is down, names the cause, and serves once it is back', async () => {
  const down = await flaky(stacks[0]!, Infinity);
  const options = { address: down.address, ...INTERACTIVE, data: scratchDir(), onWarning() {} } as const;
  const sidecar = await startSidecar(options);
  onTestFinished(() => sidecar.destroy());
  const card = async () => (await fetch(`${sidecar.url}/.well-known/agent-card.json`)).text();
  expect(await card()).toContain('RELAY_UNREACHABLE');
  down.resets = 0;
  await soon(async () => expect(JSON.parse(await card())).toHaveProperty('name'));
});

it('a session serves its other gateways while one is down, and no call to that one sets off a try', async () => {
  const down = await flaky(stacks[1]!, Infinity);
  const caller = await open([stacks[0]!.address, down.address]);
  const tries = down.connections;
  const calls = Array.from({ length: 50 }, () => caller.agent(down.address).card());
  for (const call of calls) await expect(call).rejects.toMatchObject({ code: 'RELAY_UNREACHABLE' });
  expect(down.connections).toBe(tries);
  expect(await caller.agent(stacks[0]!.address).card()).toHaveProperty('name');
  expect((await caller.status()).map(({ fault }) => fault)).toEqual([undefined, expect.stringMatching(/Cannot reach/)]);

  down.resets = 0;
  await soon(async () => expect((await caller.status())[1]!.fault).toBeUndefined());
  expect(await caller.agent(down.address).card()).toHaveProperty('name');
});

it('a link that closes is opened again, and the others go on', async () => {
  const links: Awaited<ReturnType<typeof openLocalLink>>[] = [];
  const openLink = async (options: Parameters<typeof openLocalLink>[0]) => {
    const link = await openLocalLink(options);
    if (options.gatewayKey === stacks[1]!.link.gatewayKey) links.push(link);
    return link;
  };
  const caller = await open([stacks[0]!.address, stacks[1]!.address], {}, { openLink });
  await links[0]!.destroy();
  expect(await caller.agent(stacks[0]!.address).card()).toHaveProperty('name');
  expect(await soon(() => caller.agent(stacks[1]!.address).card())).toHaveProperty('name');
  expect(links).toHaveLength(2);
});

it('a fixed lifetime still ends a session with a gateway down', async () => {
  const down = await flaky(stacks[1]!, Infinity);
  const lifetime = { profile: 'cover', stayForMs: 800, epochMs: 200 };
  const startedAt = Date.now();
  await (await open([stacks[0]!.address, down.address], lifetime, { openLink: openLocalLink })).closed;
  expect(Date.now() - startedAt).toBeGreaterThanOrEqual(800);
});
