import { TacetError } from '@tacet/shared/errors';
import { expect, test } from 'vitest';
import { GatewayClient } from '../src/calls/gateway.ts';
import { openAll } from '../src/session/start.ts';

const link = { wake: async () => {}, call: async () => 'answered' };
const wallet = { take: async () => undefined, close: async () => {} };
const clientOf = (openLink, openWallet = async (): Promise<any> => wallet) =>
  new GatewayClient('key', { openLink, openWallet, restored: async () => {}, warn() {} });
const call = (client: GatewayClient, signal?: AbortSignal) =>
  client.paid('agent', 'GetTask', signal, async () => ({ method: 'POST', path: '/' }));

test('a silent hub holds up only the calls that need it, and they go once it answers', async () => {
  let answer = (): void => {};
  const hub = clientOf(() => new Promise((resolve) => (answer = () => resolve(link))));
  const behind = clientOf(async () => hub.link);
  const direct = clientOf(async () => link);
  const sharing = clientOf(
    async () => link,
    async () => {
      if (!behind.open) throw new TacetError('GATEWAY_UNREACHABLE', 'The account may be meant for another gateway.');
      return wallet;
    },
  );
  const gateways = [
    [behind, hub],
    [direct, undefined],
    [sharing, undefined],
  ] as const;
  await openAll([hub], new Map(gateways), true);
  expect(await call(direct)).toBe('answered');

  const waiting = Promise.all([call(behind), call(sharing)]);
  await expect(call(behind, AbortSignal.timeout(1))).rejects.toMatchObject({ name: 'TimeoutError' });
  answer();
  expect(await waiting).toEqual(['answered', 'answered']);
});
