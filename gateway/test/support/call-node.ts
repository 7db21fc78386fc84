import { randomBytes } from 'node:crypto';
import { silentLogger } from '@tacet/runtime/log';
import { encodeRequest } from '@tacet/shared/bhttp';
import { decodeReplyFrame, encodeFrame, type Frame, NO_BYTES } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { onTestFinished } from 'vitest';
import { Admissions } from '../../src/front/calls/admissions.ts';
import { CallDispatcher } from '../../src/front/calls/dispatcher.ts';
import { Markers } from '../../src/front/calls/markers.ts';
import { CallTable } from '../../src/front/calls/table.ts';

/** A store in memory. When `unconfirmed`, its writes happen and are reported as failed. */
export function markerStore() {
  const entries = new Map<string, { value: Uint8Array; expiry: number }>();
  const live = (key: string) => ((entries.get(key)?.expiry ?? 0) > Date.now() ? entries.get(key)!.value : undefined);
  const failIf = (...states: string[]) => {
    if (states.includes(store.state)) throw new TacetError('STORE_UNAVAILABLE', 'The store is down.');
  };
  const store = {
    state: 'up' as 'up' | 'down' | 'full' | 'unconfirmed',
    size: () => [...entries.keys()].filter(live).length,
    async get(_: string, key: string) {
      failIf('down');
      return live(key);
    },
    async put() {},
    async putIfAbsent(_: string, key: string, value: Uint8Array, expiry: number) {
      failIf('down', 'full');
      const held = live(key);
      if (!held) entries.set(key, { value, expiry });
      failIf('unconfirmed');
      return held;
    },
  };
  return store;
}

export const requestOf = (path = '/', size = 0) =>
  encodeRequest({ method: 'POST', scheme: 'https', authority: 'a', path, headers: [], content: new Uint8Array(size) });

export const answer = (size = 2) => ({ status: 200, headers: [], body: new Uint8Array(size) });

/** A gateway node's call handling with no sockets. `SendMessage` pays, and the two other operations do not. */
export function startNode({ store = markerStore(), admit, handle, maxOpen = 10_000, ...options }: any = {}) {
  const rule = {
    admit: admit ?? (async () => {}),
    handle: handle ?? (async () => answer()),
    maxBytes: 2 ** 25,
    maxOpen,
  };
  const rules = {
    SendMessage: rule,
    GetChannelOffer: { ...rule, free: true },
    ReadMailbox: { ...rule, free: true },
  };
  const markers = new Markers(store);
  const table = new CallTable({ rules, markers, fleet: false, logger: silentLogger, ...options });
  onTestFinished(() => table.close());
  const admissions = new Admissions(table, markers);
  const calls = new CallDispatcher({ table, admissions, markers, fleet: undefined });
  const ask = async (frame: Frame, capacity = 1000): Promise<any> =>
    decodeReplyFrame(await calls.answer({ frame: encodeFrame(frame), capacity, until: 0, mode: 'held' }));

  /** A hand-made call. `send` takes what differs from a plain poll. */
  function call(request = requestOf(), changes = {}) {
    const callId = randomBytes(16);
    const minute = Math.floor(Date.now() / 60_000);
    const opening = { minute, agent: 'a', operation: 'SendMessage', credential: NO_BYTES, length: request.length };
    let poll = 0;
    const send = (frame = {}, capacity?: number) =>
      ask({ callId, poll: ++poll, ack: 0, abort: false, offset: 0, data: NO_BYTES, ...frame }, capacity);
    return { send, open: (data = request) => send({ opening: { ...opening, ...changes }, data }) };
  }
  return { store, table, admissions, ask, call };
}
