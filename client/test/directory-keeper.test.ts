import { generateKeyPairSync, sign } from 'node:crypto';
import { DEFAULT_CELL, type Directory, signDirectory } from '@tacet/shared/directory';
import { encodeKeyConfig, GatewayKey, generateSecretKey } from '@tacet/shared/ohttp';
import { REDRAW_TICKS } from '@tacet/shared/pacing';
import { expect, it, onTestFinished, vi } from 'vitest';
import { DirectoryKeeper } from '../src/destination/directory-keeper.ts';

const HOUR = 3_600_000;

it.each([
  ['required', true],
  ['off', false],
] as const)('with tokens %s, whether a retirement gives the lane to draws for a time is %s', async (tokens, gives) => {
  vi.useFakeTimers({ now: 1000 * HOUR });
  onTestFinished(() => void vi.useRealTimers());
  const { publicKey, privateKey } = generateKeyPairSync('ed25519');
  const publish = (generation: number) => {
    const config = encodeKeyConfig(new GatewayKey(generation, generateSecretKey()).config);
    const keyConfig = Buffer.from(config).toString('base64url');
    const periods = [
      { start: 1000 * HOUR, end: 1001 * HOUR, generation, keyConfig, cell: DEFAULT_CELL, tokenKeys: [] },
    ];
    const directory: Directory = { version: 1, minProfile: 'cover', tokens, overlapMs: 0, periods };
    return signDirectory(directory, (text) => sign(null, text, privateKey));
  };
  let signed = publish(1);
  const relays: any = { first: (ask: any) => ask({ directory: async () => ({ signed, waitMs: undefined }) }) };
  let changedAt = 0;
  const keeper = new DirectoryKeeper({ gatewayKey: publicKey.export({ format: 'jwk' }).x! }, relays, {
    changed: () => (changedAt = Date.now()),
    warn: () => {},
    stalled: () => {},
  });
  await keeper.start();
  expect(keeper.isRedrawing(Date.now())).toBe(false);

  signed = publish(2);
  await vi.advanceTimersByTimeAsync(80_000);
  keeper.close();
  expect(keeper.directory.periods[0]!.generation).toBe(2);
  const end = changedAt + REDRAW_TICKS * DEFAULT_CELL.tickMs;
  expect([changedAt, end - 1, end].map((at) => keeper.isRedrawing(at))).toEqual([gives, gives, false]);
});
