import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { openLink } from '@tacet/client/link';
import { KeyRing } from '@tacet/gateway/keys';
import { openState } from '@tacet/gateway/state';
import { silentLogger } from '@tacet/runtime/log';
import { DEFAULT_CELL, signDirectory } from '@tacet/shared/directory';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { send, textOf } from './support/calls.ts';
import { cellClient, post } from './support/outer.ts';
import { scratchDir } from './support/scratch.ts';
import { INTERACTIVE, shaped, startStack } from './support/stack.ts';

const HOUR = 3_600_000;

async function stateIn(data: string) {
  const state = await openState({ data }, silentLogger);
  onTestFinished(() => state.close());
  return state;
}

describe('with a short key period', () => {
  let stack: Awaited<ReturnType<typeof startStack>>;
  beforeAll(async () => {
    stack = await startStack({ gateway: { keyPeriod: '3s' } });
  });
  afterAll(() => stack.close());

  it.concurrent.for(['cover', 'interactive'] as const)('no call fails across rotations under %s', async (profile) => {
    const link = await openLink({ ...stack.link, ...shaped(profile) });
    try {
      const known = link.directory.periods.at(-1)!;
      while (Date.now() < known.end + link.directory.overlapMs) {
        expect(await textOf(link.call(send('reply steady')))).toContain('steady');
        await sleep(50);
      }
      expect(link.directory.periods.at(-1)!.start).toBeGreaterThanOrEqual(known.end);
    } finally {
      await link.destroy();
    }
  });

  it.concurrent('a key works inside its overlap, and gets the key problem after it', async () => {
    const old = await vi.waitFor(async () => {
      const client = await cellClient(stack.relayUrl, stack.link.gatewayKey);
      await sleep(client.period.end + 5 - Date.now());
      // A loaded machine may miss the overlap, and then tries the next.
      expect(await client.exchange(client.seal())).toBeUndefined();
      return client;
    }, 40_000);
    await sleep(old.period.end + old.directory.overlapMs + 5 - Date.now());
    const refused = await post(stack.relayUrl, old.seal().bytes);
    expect(refused.status).toBe(400);
    expect(await refused.text()).toContain('#ohttp-key');
  });

  it('a client that starts again refuses a directory that contradicts the one it saw', async () => {
    const { identity } = await stateIn(stack.data);
    const { directory, period } = await cellClient(stack.relayUrl, stack.link.gatewayKey);
    const file = join(scratchDir(), 'directory.json');
    const data = scratchDir();
    const start = async (changes: object) => {
      const periods = [{ ...period, end: period.end + HOUR, ...changes }];
      writeFileSync(
        file,
        signDirectory({ ...directory, periods }, (text) => identity.sign(text)),
      );
      const warnings: string[] = [];
      const onWarning = (message: string) => void warnings.push(message);
      await (await openLink({ ...stack.link, ...INTERACTIVE, directory: file, data, onWarning })).destroy();
      return warnings;
    };
    const marked = { cell: { ...period.cell, up: period.cell.up + 1 } };
    expect(await start({})).toEqual([]);
    await expect(start(marked)).rejects.toMatchObject({ code: 'DIRECTORY_CONTRADICTION' });
    expect(await start({ ...marked, generation: period.generation + 1 })).toEqual([expect.stringMatching(/retired/)]);
  });
});

describe('a gateway that starts again with other settings', () => {
  const DAY = Date.UTC(2100, 0, 1);
  async function restarts() {
    const state = await stateIn(scratchDir());
    const clock = vi.spyOn(Date, 'now');
    onTestFinished(() => clock.mockRestore());
    return async (hour: number, { tickMs = 100, hours = 1 } = {}) => {
      clock.mockReturnValue(DAY + hour * HOUR);
      const cell = { ...DEFAULT_CELL, tickMs };
      const ring = new KeyRing(state, { periodMs: hours * HOUR, cell, makeTokenKeys: async () => [] });
      await ring.sync();
      return ring.periods;
    };
  }

  it('keeps what it has published, and changes its tick from the next period after that', async () => {
    const startAt = await restarts();
    const published = await startAt(0.5);
    expect(await startAt(0.6, { tickMs: 200 })).toEqual(published);
    expect(await startAt(1.5, { tickMs: 200 })).toMatchObject([published[1]!, { cell: { tickMs: 200 } }]);
  });

  it('publishes no second key for a time that has passed, even after a long stop', async () => {
    const startAt = await restarts();
    await startAt(10.5);
    expect((await startAt(13, { hours: 24 }))[0]).toMatchObject({ start: DAY + 12 * HOUR, end: DAY + 36 * HOUR });
  });
});
