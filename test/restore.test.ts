import { join } from 'node:path';
import { openLink } from '@tacet/client/link';
import { openWallet } from '@tacet/client/tokens';
import { startEndpoint } from '@tacet/gateway';
import { backUp, restore } from '@tacet/gateway/backup';
import { openState, readPublished } from '@tacet/gateway/state';
import { silentLogger } from '@tacet/runtime/log';
import { expect, it, onTestFinished, vi } from 'vitest';
import { send, sends, textOf } from './support/calls.ts';
import { startHubStack } from './support/hub.ts';
import { scratchDir } from './support/scratch.ts';
import { INTERACTIVE, startStack } from './support/stack.ts';
import { startWitness } from './support/witnesses.ts';

it('a token that was spent after the backup pays for no call at the restored gateway', async () => {
  const stack = await startStack({ gateway: { tokens: 'required' } });
  onTestFinished(() => stack.close());
  const [account, file, data] = [await stack.addAccount('alice', { quota: 1 }), join(scratchDir(), 'b'), scratchDir()];
  async function customer() {
    const link = await openLink({ ...stack.link, ...INTERACTIVE });
    const wallet = await openWallet(link, {
      data: scratchDir(),
      ...stack.link,
      account,
      oneShot: true,
      onWarning() {},
    });
    const call = (text: string, credential) =>
      textOf(link.call({ ...send(text), credential })).catch(({ code }) => code);
    const close = () => wallet.close().then(link.destroy);
    onTestFinished(close);
    return { call, close, token: await wallet.take('demo', 'SendMessage') };
  }

  const before = await customer();
  await backUp(file, { data: stack.data }, silentLogger);
  expect(await before.call('first', before.token)).toContain('first');
  await before.close();
  await restore(file, { data }, silentLogger);
  await stack.restartGateway({ data });
  await stack.restartRelay();

  expect(stack.gateway.address('demo')).toBe(stack.address);
  const after = await customer();
  expect(await after.call('again', before.token)).toContain('TOKEN_EXPIRED');
  expect(await after.call('later', after.token)).toContain('later');
  expect(sends(stack.agent, 'again')).toBe(0);
});

it('a restored key log goes on if its witness has seen no more of it, and otherwise begins anew', async () => {
  const witness = await startWitness();
  onTestFinished(() => witness.close());
  const stack = await startStack({ gateway: { witnesses: [witness.setting] } });
  onTestFinished(() => stack.close());
  const sizes = () => [...witness.heads].filter(([origin]) => origin.includes('/keys')).map(([, { size }]) => size);
  const cosigned = (expected: number[]) => vi.waitFor(() => expect(sizes()).toEqual(expected), 20_000);
  const file = join(scratchDir(), 'b');
  await cosigned([2]);
  await backUp(file, { data: stack.data }, silentLogger);
  async function addressAfterRestore(expected: number[]) {
    const data = scratchDir();
    await restore(file, { data }, silentLogger);
    await stack.restartGateway({ data });
    await cosigned(expected);
    return stack.gateway.address('demo');
  }
  expect(await addressAfterRestore([4])).toBe(stack.address);
  expect(await addressAfterRestore([4, 2])).not.toBe(stack.address);
});

it("a running hub's and endpoint's folders are backed up and restored too", async () => {
  const [hubData, endpointData] = [scratchDir(), scratchDir()];
  const stack = await startHubStack([{}], { data: hubData });
  onTestFinished(() => stack.close());
  const endpoint = await startEndpoint({ data: endpointData, agent: stack.agent.url });
  onTestFinished(() => endpoint.close());
  const factsOf = async (data: string) => {
    const { identity, store, close } = await openState({ data }, silentLogger);
    return [identity.publicKey, await readPublished(store).finally(close)];
  };
  for (const [role, data] of Object.entries({ hub: hubData, endpoint: endpointData })) {
    const [file, copy] = [join(scratchDir(), 'b'), scratchDir()];
    await backUp(file, { data }, silentLogger);
    for (const into of [copy, data]) await restore(file, { data: into }, silentLogger);
    expect(await factsOf(copy)).toEqual(await factsOf(data));
    expect((await factsOf(copy))[1]).toHaveProperty(role, true);
  }
  await vi.waitFor(async () => expect(await stack.hub.ready()).toBe(true), 10_000);
});
