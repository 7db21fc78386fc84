import { randomBytes } from 'node:crypto';
import { openSession } from '@tacet/client';
import { parseAddress, verifyDirectory } from '@tacet/shared/directory';
import { decodeKeyConfig, KemId } from '@tacet/shared/ohttp';
import { expect, test } from 'vitest';
import { collect, say } from './support/a2a.ts';
import { startHubStack } from './support/hub.ts';
import { scratchDir } from './support/scratch.ts';
import { INTERACTIVE, startStack } from './support/stack.ts';

async function published(url: string, address: string) {
  const signed = await (await fetch(url, { headers: { accept: 'application/json' } })).text();
  return verifyDirectory(signed, parseAddress(address).gatewayKey).periods.map(({ keyConfig, cell }) => [
    decodeKeyConfig(Buffer.from(keyConfig, 'base64url')).kemId,
    cell.up,
  ]);
}

async function echoes(address: string, options: object, bytes: number) {
  const session = await openSession([address], { data: scratchDir(), onWarning: () => {}, ...options });
  try {
    const client = await session.clientFor(address);
    const text = randomBytes(bytes).toString('base64');
    expect(JSON.stringify(await client.sendMessage(say(text)))).toContain(text);
    expect(JSON.stringify(await collect(client.sendMessageStream(say('streamed'))))).toContain('streamed');
  } finally {
    await session.destroy();
  }
}

test.concurrent('cells and runs carry paid calls under X-Wing, also for a client that remembers the directory', async (t) => {
  const stack = await startStack({ gateway: { kem: 'x-wing', tokens: 'required' } });
  t.onTestFinished(stack.close);
  expect(await published(stack.gateway.url, stack.address)).toEqual(Array(2).fill([KemId.xWing, 2112]));
  const own = { account: await stack.addAccount('alice'), data: scratchDir() };
  await echoes(stack.address, { ...own, profile: 'cover' }, 3000);
  await echoes(stack.address, { ...own, ...INTERACTIVE }, 200_000);
});

test.concurrent('turning X-Wing on applies at once, and turning it off leaves the published keys working', async (t) => {
  const stack = await startStack();
  t.onTestFinished(stack.close);
  await stack.restartGateway({ kem: 'x-wing' });
  expect(await published(stack.gateway.url, stack.address)).toEqual(Array(2).fill([KemId.xWing, 2112]));
  await stack.restartGateway({ kem: 'x25519' });
  expect(await published(stack.gateway.url, stack.address)).toEqual(Array(2).fill([KemId.xWing, 2112]));
  await echoes(stack.address, { profile: 'cover' }, 10);
  await expect(stack.restartGateway({ kem: 'x-wing', cellUp: 1024 })).rejects.toThrow(/too small for x-wing.*1728/);
});

test.concurrent('an X-Wing hub carries gateways of either KEM with no cell size set', async (t) => {
  const stack = await startHubStack([{ kem: 'x-wing' }, {}], { kem: 'x-wing' });
  t.onTestFinished(stack.close);
  expect(await published(stack.hub.url, stack.via)).toEqual(Array(2).fill([KemId.xWing, 3328]));
  await Promise.all(stack.gateways.map(({ address }) => echoes(address, { via: stack.via }, 2000)));
});

test.concurrent("an X25519 hub refuses an X-Wing gateway's larger cells, and names the setting", async (t) => {
  const stack = await startHubStack([{ kem: 'x-wing' }]);
  t.onTestFinished(stack.close);
  await expect(echoes(stack.gateways[0].address, { via: stack.via }, 1)).rejects.toThrow(/--cell-up/);
});
