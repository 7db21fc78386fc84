import { randomBytes } from 'node:crypto';
import { silentLogger } from '@tacet/runtime/log';
import { decodeReplyFrame, encodeFrame, NO_BYTES } from '@tacet/shared/call';
import { expect, it, onTestFinished } from 'vitest';
import { scratchDir } from '../../test/support/scratch.ts';
import { Exchange } from '../src/calls/exchange.ts';
import { Markers } from '../src/calls/markers.ts';
import { CallTable } from '../src/calls/table.ts';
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
