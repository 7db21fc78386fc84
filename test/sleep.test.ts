import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { openLink } from '@tacet/client/link';
import { JsonSession, sessionSchema } from '@tacet/client/session';
import { afterAll, expect, it, onTestFinished } from 'vitest';
import { send, textOf } from './support/calls.ts';
import { scratchDir } from './support/scratch.ts';
import { INTERACTIVE, startStack } from './support/stack.ts';

// Keys last 4 s, so a client that is awake fetches the directory every 0.8 s, for a lease of 2 s.
const stack = await startStack({ gateway: (url) => ({ keyPeriod: '4s', agents: { demo: url, other: url } }) });
afterAll(() => stack.close());

/** A way to the relay that keeps what the client sends. */
async function tap() {
  const seen = { sent: '', open: 0, relayUrl: '' };
  const server = createServer((client) => {
    const relay = connect(Number(new URL(stack.relayUrl).port), '127.0.0.1');
    seen.open++;
    client.on('data', (bytes) => (seen.sent += bytes.toString('latin1'))).on('close', () => seen.open--);
    client.on('error', () => relay.destroy()).pipe(relay);
    relay.on('error', () => client.destroy()).pipe(client);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close());
  seen.relayUrl = `http://127.0.0.1:${(server.address() as AddressInfo).port}/ohttp`;
  return seen;
}

async function open(agents: object[], settings: object) {
  const parsed = sessionSchema.parse({ data: scratchDir(), rate: 4, onWarning() {}, ...settings });
  const session = await JsonSession.open(agents as never, parsed);
  onTestFinished(() => session.destroy());
  return session;
}

it('a lane that sleeps holds no connection and sends nothing, and renews its keys before its first cell', async () => {
  const seen = await tap();
  const link = await openLink({ ...stack.link, ...INTERACTIVE, relays: [seen.relayUrl] });
  onTestFinished(() => link.destroy());
  expect(await link.status()).toMatchObject({ asleep: true, cellsSent: 0 });
  expect(await textOf(link.call(send('before')))).toContain('before');
  await expect.poll(async () => (await link.status()).asleep && seen.open === 0, { timeout: 30_000 }).toBe(true);
  seen.sent = '';
  await sleep(2500);
  expect(seen).toMatchObject({ sent: '', open: 0 });
  expect(await textOf(link.call(send('after')))).toContain('after');
  expect(seen.sent.split('\r\n\r\n')[0]).toMatch(/^GET .*accept: /is);
  expect(await link.status()).toMatchObject({ cellsLost: 0 });
});

it('closing waits for the epoch of a lane that is awake, and not for one that sleeps', async () => {
  const options = { ...stack.link, profile: 'interactive' } as const;
  await (await openLink({ ...options, epochMs: 3_600_000 })).close();
  const link = await openLink({ ...options, epochMs: 1500 });
  const began = performance.now();
  await textOf(link.call(send('hello')));
  await link.close();
  expect(performance.now() - began).toBeGreaterThan(1400);
});

it('under cover only the agent or the call that asks for runs gets them', async () => {
  const seen = await tap();
  const address = (agent: string) => stack.gateway.address(agent).replace(stack.relayUrl, seen.relayUrl);
  const session = await open([{ address: address('demo'), bulk: 'runs' }, { address: address('other') }], {});
  const usesRuns = async (agent: string, bytes: number, headers: [string, string][] = []) => {
    const text = randomBytes(bytes).toString('base64');
    const message = { messageId: crypto.randomUUID(), role: 'ROLE_USER', parts: [{ text }] };
    seen.sent = '';
    const result = await session.agent(address(agent)).call('SendMessage', { message }, { headers });
    expect(JSON.stringify(result).includes(text)).toBe(true);
    return seen.sent.includes('ohttp-chunked-req');
  };
  expect(await usesRuns('demo', 5000)).toBe(false);
  expect(await usesRuns('demo', 1_500_000)).toBe(true);
  expect(await usesRuns('other', 70_000)).toBe(false);
  expect(await usesRuns('other', 70_000, [['Tacet-Bulk', 'runs']])).toBe(true);
  await expect(usesRuns('other', 1, [['tacet-bulk', 'fast']])).rejects.toMatchObject({ code: 'CONFIG_ERROR' });
});

it("one agent's profile is refused where it would show another's calls", async () => {
  const [demo, other] = [stack.gateway.address('demo'), stack.gateway.address('other')];
  const sleeper = { address: demo, profile: 'interactive' };
  await expect(open([sleeper, { address: other }], {})).rejects.toThrow(/share one lane/);
  await expect(open([{ address: demo, bulk: 'runs' }], { runs: false })).rejects.toThrow(/--no-runs/);
  const alone = await open([sleeper], {});
  expect(await alone.status()).toMatchObject([{ profile: 'interactive', asleep: true }]);
  expect(() => alone.agent(other)).toThrow(/share one lane/);
  const stronger = await open([{ address: demo, profile: 'cover' }, { address: other }], { profile: 'interactive' });
  expect(await stronger.status()).toMatchObject([{ profile: 'cover' }]);
});
