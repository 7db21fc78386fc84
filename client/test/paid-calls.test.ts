import { TacetError } from '@tacet/shared/errors';
import { expect, it } from 'vitest';
import { GatewayClient } from '../src/calls/gateway.ts';

/** Makes one call. Each try is refused for its token, refused after the keys have changed, or answered. */
async function callThrough(outcomes: ('expired' | 'retired' | 'answered')[]) {
  let tokens = 0;
  const link: any = {
    directory: {},
    closed: new Promise(() => {}),
    wake: async () => {},
    async call() {
      const outcome = outcomes[tokens - 1];
      if (outcome === 'retired') link.directory = {};
      if (outcome !== 'answered') throw new TacetError('TOKEN_EXPIRED', 'So it says.');
    },
  };
  const wallet: any = { take: async () => Uint8Array.of(++tokens) };
  const gateway = new GatewayClient('key', {
    openLink: async () => link,
    openWallet: async () => wallet,
    restored: async () => {},
    warn() {},
  });
  await gateway.openLink();
  await gateway.openWallet();
  const end = await gateway
    .paid('agent', 'SendMessage', undefined, async () => ({ method: 'POST', path: '/' }))
    .then(
      () => 'answered',
      (error) => error.code,
    );
  return [end, tokens];
}

it('a call succeeds though a retirement ends two of its tokens', async () => {
  expect(await callThrough(['expired', 'retired', 'answered'])).toEqual(['answered', 3]);
});

it("the gateway's word that tokens have expired costs a call two of them, or three across new keys", async () => {
  expect(await callThrough(['expired', 'expired', 'answered'])).toEqual(['TOKEN_EXPIRED', 2]);
  expect(await callThrough(['retired', 'retired', 'retired', 'answered'])).toEqual(['TOKEN_EXPIRED', 3]);
});
