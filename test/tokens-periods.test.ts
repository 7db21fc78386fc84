import { setTimeout as sleep } from 'node:timers/promises';
import { startSidecar } from '@tacet/client';
import { generateTokenKey } from '@tacet/shared/tokens';
import { expect, it, onTestFinished, vi } from 'vitest';
import { send, sends } from './support/calls.ts';
import { scratchDir } from './support/scratch.ts';
import { INTERACTIVE, startStack } from './support/stack.ts';

const PERIOD_MS = 6000;

// A search for primes has no upper bound and can outlast a short period, so the keys are made beforehand.
// No more than 21 are live at once, and those must differ in the last byte of their ids.
vi.mock('@tacet/shared/tokens', async (original) => {
  const tokens = await original<typeof import('@tacet/shared/tokens')>();
  const pairs = new Map();
  while (pairs.size < 21) {
    const pair = await tokens.generateTokenKey();
    pairs.set(new tokens.TokenKey(pair.publicKey).truncatedId, pair);
  }
  let made = 0;
  return { ...tokens, generateTokenKey: vi.fn(async () => [...pairs.values()][made++ % 21]) };
});

it('a client that runs across several key and voucher periods never lacks a token', async () => {
  const stack = await startStack({
    gateway: { tokens: 'required', keyPeriod: `${PERIOD_MS / 2}ms`, voucherPeriod: `${PERIOD_MS}ms` },
  });
  onTestFinished(() => stack.close());
  const [data, account] = [scratchDir(), await stack.addAccount('alice')];
  const sidecar = await startSidecar({ address: stack.address, ...INTERACTIVE, data, account, onWarning() {} });
  onTestFinished(() => sidecar.destroy());

  const headers = { 'content-type': 'application/json', 'a2a-version': '1.0' };
  const periods = new Set<number>();
  let calls = 0;
  for (; periods.size < 3; calls++) {
    periods.add(Math.floor(Date.now() / PERIOD_MS));
    const response = await fetch(sidecar.url, { method: 'POST', headers, body: send('on and on').body });
    expect(await response.json()).toMatchObject({ result: { task: {} } });
    await sleep(20);
  }
  expect(sends(stack.agent, 'on and on')).toBe(calls);
  expect(vi.mocked(generateTokenKey).mock.calls.length).toBeGreaterThan(12);
});
