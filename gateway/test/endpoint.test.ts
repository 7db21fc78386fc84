import { setTimeout as sleep } from 'node:timers/promises';
import { silentLogger } from '@tacet/runtime/log';
import { encodeRequest } from '@tacet/shared/bhttp';
import { GROUP_LIMITS } from '@tacet/shared/endpoint';
import { ClientGroup, loadSuite, readSealed } from '@tacet/shared/mls';
import { afterEach, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { newSigner } from '../../shared/src/mls/suite.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { inBatches } from '../src/endpoint/batches.ts';
import { SealedCalls } from '../src/endpoint/calls.ts';
import { Groups } from '../src/endpoint/groups.ts';
import { endpointSigner } from '../src/endpoint/signer.ts';
import { Passes } from '../src/forwarder/passes.ts';
import { Markers } from '../src/front/calls/markers.ts';
import { frontSchema, openRing } from '../src/front/settings.ts';
import { openState } from '../src/state/index.ts';
import { recoverFromLoss } from '../src/state/loss.ts';

beforeAll(loadSuite);
afterEach(() => vi.restoreAllMocks());
const signer = { ...newSigner(), storeId: Uint8Array.of(1) };
const { idleMs, ageMs, keyPackageMs, requestMs } = GROUP_LIMITS;
const REQUEST = encodeRequest({
  method: 'POST',
  scheme: 'https',
  authority: 'agent',
  path: '/',
  headers: [],
  content: new Uint8Array(),
});

function groupsOf(most?: number) {
  const groups = new Groups(signer, most);
  onTestFinished(() => groups.close());
  const now = Date.now();
  async function converse(bytes = 0) {
    const client = await ClientGroup.create(await groups.offer(bytes, now), signer.publicKey);
    const seal = async (at = now) => (await client.seal('SendMessage', REQUEST, at)).bytes;
    return {
      seal,
      opensAfter: async (ms: number) => (await groups.open(readSealed(await seal()), now + ms)) !== undefined,
    };
  }
  return { groups, now, converse };
}

test('a key package waits only so long, and longer for a large request', async () => {
  const { groups, now, converse } = groupsOf();
  const [small, large] = [await converse(), await converse(1_000_000)];
  groups.sweep(now + keyPackageMs);
  expect(groups.counts).toEqual({ keyPackages: 1, groups: 0 });
  expect([await small.opensAfter(0), await large.opensAfter(keyPackageMs)]).toEqual([false, true]);
  expect(groups.counts).toEqual({ keyPackages: 0, groups: 1 });
});

test('a group ends when idle or old, and its Welcome does not bring it back', async () => {
  const { converse } = groupsOf();
  const [idle, busy] = [await converse(), await converse()];
  expect([await idle.opensAfter(0), await idle.opensAfter(idleMs)]).toEqual([true, false]);
  for (let ms = 0; ms < ageMs; ms += idleMs - 1) expect(await busy.opensAfter(ms)).toBe(true);
  expect(await busy.opensAfter(ageMs)).toBe(false);
});

test('past the limit the group that was used longest ago goes', async () => {
  const { converse } = groupsOf(2);
  const [a, b] = [await converse(), await converse()];
  for (const each of [a, b, a]) await each.opensAfter(0);
  await (await converse()).opensAfter(0);
  expect([await a.opensAfter(0), await b.opensAfter(0)]).toEqual([true, false]);
});

test('no refusal is signed for a request whose marker may be gone', async () => {
  const { groups, now, converse } = groupsOf();
  const state = await openState({ data: scratchDir() }, silentLogger);
  onTestFinished(() => state.close());
  const calls = new SealedCalls({
    signer,
    groups,
    markers: new Markers(state.store),
    service: {} as never,
    logger: silentLogger,
  });
  const outcome = (body: Uint8Array) =>
    calls.serve({ operation: 'SendMessage', body, uploadedMs: 0 } as never).then(
      ({ status }) => status,
      ({ code }) => code,
    );
  const { seal } = await converse();
  const [lost, restored, old, early] = [
    await seal(),
    await seal(),
    await seal(now - requestMs - 120_000),
    await seal(now + requestMs),
  ];
  groups.close();
  expect([await outcome(lost), await outcome(old), await outcome(early)]).toEqual([409, 'CLOCK_SKEW', 'CLOCK_SKEW']);
  const ring = await openRing(frontSchema.parse({ relayUrl: '', tokens: 'off' }), state, silentLogger);
  await ring.close();
  const { storeId } = await endpointSigner(state);
  expect((await endpointSigner(state)).storeId).toEqual(storeId);
  await recoverFromLoss(state, silentLogger);
  expect((await endpointSigner(state)).storeId).not.toEqual(storeId);
  expect(await outcome(restored)).toBe('REPLAYED');
});

test('a pass admits to one agent, for a while', () => {
  const [passes, now] = [new Passes(new Uint8Array(32)), Date.now()];
  const pass = passes.issue('a', now);
  const tries = [
    ['a', pass, now + 2 * ageMs],
    ['b', pass, now],
    ['a', pass, now + 4 * ageMs],
    ['a', pass.with(0, 255), now],
    ['a', new Uint8Array(32), now],
  ] as const;
  expect(tries.map((each) => passes.admits(...each))).toEqual([true, false, false, false, false]);
});

test('events leave in batches, and all of them before a fault', async () => {
  const batches: string[] = [];
  async function* events() {
    yield Buffer.from('a');
    while (batches.length === 0) await sleep(5);
    for (const event of 'bcd') yield await sleep(15, Buffer.from(event));
    throw new Error('broken');
  }
  const read = async () => {
    for await (const batch of inBatches(events(), 60_000)) batches.push(`${batch}`);
  };
  await expect(read()).rejects.toThrow('broken');
  expect(batches).toEqual(['a', 'bcd']);
});
