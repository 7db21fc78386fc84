import { connect, openSession } from '@tacet/client';
import { startGateway } from '@tacet/gateway';
import { openState, readPublished } from '@tacet/gateway/state';
import { silentLogger } from '@tacet/runtime/log';
import { afterAll, expect, it, onTestFinished } from 'vitest';
import { scratchDir } from './support/scratch.ts';
import { startStack } from './support/stack.ts';

const stack = await startStack();
afterAll(() => stack.close());

it('a second gateway on one data folder says why it cannot start, and leaves the addresses alone', async () => {
  const second = { data: stack.data, agents: { other: stack.agent.url }, relayUrl: stack.agent.url, tokens: 'off' };
  await expect(startGateway({ ...second, tick: 40 })).rejects.toThrow('already running on this data folder');
  const state = await openState(second, silentLogger);
  onTestFinished(() => state.close());
  expect(await readPublished(state.store)).toMatchObject({ relayUrl: stack.relayUrl, agents: ['demo'] });
});

it('what is not an address is refused by name', async () => {
  for (const target of [undefined, null, new URL(stack.address)]) {
    await expect(connect(target)).rejects.toMatchObject({ code: 'BAD_ADDRESS' });
  }
  await expect(openSession(stack.address)).rejects.toThrow('takes an array');
  await expect(connect([stack.address])).rejects.toThrow('Give one address');
});

it('https to a relay that speaks plain HTTP is named as that', async () => {
  const connecting = connect(stack.address.replace('http:', 'https:'), { data: scratchDir() });
  await expect(connecting).rejects.toThrow('does not answer with TLS');
});
