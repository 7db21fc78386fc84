import { randomBytes } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { silentLogger } from '@tacet/runtime/log';
import { decodeReplyFrame, encodeFrame, NO_BYTES } from '@tacet/shared/call';
import { expect, it, onTestFinished } from 'vitest';
import { scratchDir } from '../../test/support/scratch.ts';
import { Exchange } from '../src/calls/exchange.ts';
import { Markers } from '../src/calls/markers.ts';
import { CallTable } from '../src/calls/table.ts';
import { Backlog } from '../src/edge/backlog.ts';
import { openEmbeddedStore } from '../src/store/index.ts';

it('first frames past those being decided are told to retry, and are admitted when they do', async () => {
  const store = await openEmbeddedStore(scratchDir());
  const markers = new Markers(store);
  let decide = () => {};
  const decided = new Promise<void>((resolve) => {
    decide = resolve;
  });
  const routes = { SendMessage: { admit: () => decided, maxBytes: 100, maxOpen: 10_000 } };
  const table = new CallTable({ routes, markers, fleet: false, logger: silentLogger });
  onTestFinished(() => store.close().then(() => table.close()));
  const exchange = new Exchange(table, markers, undefined);
  const minute = Math.floor(Date.now() / 60_000);
  const opening = { minute, agent: 'a', operation: 'SendMessage', credential: NO_BYTES, length: 10 };
  const frames = Array.from({ length: 130 }, () =>
    encodeFrame({ callId: randomBytes(16), poll: 1, ack: 0, offset: 0, data: NO_BYTES, opening }),
  );
  const ask = async (frame) =>
    decodeReplyFrame(await exchange.answer({ frame, capacity: 1000, until: 0, mode: 'prompt' }))?.kind;

  const answers = frames.map(ask);
  expect(await Promise.all(answers.slice(128))).toEqual(['retry', 'retry']);
  decide();
  expect(new Set(await Promise.all(answers.slice(0, 128)))).toEqual(new Set(['data']));
  expect(await Promise.all(frames.slice(128).map(ask))).toEqual(['data', 'data']);
});

/** How many cells are served when each turn of the event loop reads the given number. */
async function served(turns: number[], backlog = new Backlog()) {
  let count = 0;
  for (const cells of turns) {
    for (let cell = 0; cell < cells; cell++) if (!backlog.sheds(1024)) count++;
    await nextTurn();
  }
  return count;
}

it.each([60, 126, 2000])('cells that never let up are shed, when the kernel hands over %i in a turn', async (cells) => {
  const backlog = new Backlog();
  expect(await served(Array(Math.ceil(2000 / cells)).fill(cells), backlog)).toBe(768);
  expect(await served([0, 100], backlog)).toBe(100);
});

it('nothing is shed while the edge keeps catching up', async () => {
  expect(await served(Array(200).fill(20))).toBe(4000);
  expect(await served(Array(10).fill([300, 0]).flat())).toBe(3000);
});

it('some cells are served even if shedding never catches up', async () => {
  expect(await served(Array(192).fill(128))).toBe(3 * 768);
});
