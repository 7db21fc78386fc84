import { randomBytes } from 'node:crypto';
import { ClientCall, NO_BYTES } from '@tacet/shared/call';
import { DEFAULT_CELL } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { DEFAULT_HUB_CELL, encodeHubReply } from '@tacet/shared/hub';
import { capacityOf, Pacer } from '@tacet/shared/pacing';
import { expect, test } from 'vitest';
import { HubCells } from '../src/lane/hub.ts';

const keysOf = (letter: string, cell = DEFAULT_CELL): any => ({
  gatewayKey: `${letter.repeat(42)}A`,
  at: () => ({ cell, key: { requestOverhead: 0, seal: (bytes) => ({ bytes }) } }),
  mayCall: () => true,
  isRedrawing: () => false,
  report() {},
});
const [hubKeys, good, bad] = [keysOf('H', DEFAULT_HUB_CELL), keysOf('G'), keysOf('B')];
const refusal = (code) => encodeHubReply({ kind: 'refusal', code, message: 'Refused.' }, 1000);
const newCall = (bytes = 10) =>
  new ClientCall({
    id: randomBytes(16),
    agent: 'a',
    operation: 'SendMessage',
    credential: NO_BYTES,
    request: new Uint8Array(bytes),
  });
const kept = ({ frames: [{ offset, data }] }: any): any => ({
  kind: 'data',
  received: offset + data.length,
  offset: 0,
  data: NO_BYTES,
  more: false,
  end: false,
});

function lane() {
  const time = { now: 0 };
  const cells = new HubCells(() => time.now);
  const answer = (flight, reply: Uint8Array) => {
    const content = cells.wrap(flight, bad, hubKeys, time.now);
    content.deliver(reply);
    content.end(undefined);
  };
  const next = (call: ClientCall) => {
    time.now += DEFAULT_CELL.tickMs;
    return call.cell(capacityOf(DEFAULT_CELL), time.now);
  };
  const confirmed = () => {
    const call = newCall();
    const flight = next(call);
    flight.deliver(kept(flight), time.now);
    flight.end(time.now);
    return call;
  };
  return { time, cells, answer, next, confirmed };
}

test.each(['new', 'confirmed'])('a %s call waits a minute while the hub says OVERLOADED, and not for ever', (kind) => {
  const { time, answer, next, confirmed } = lane();
  const call = kind === 'new' ? newCall() : confirmed();
  while (!call.outcome && time.now < 600_000) answer(next(call), refusal('OVERLOADED'));
  expect(call.outcome?.error).toMatchObject({ code: 'OUTCOME_UNKNOWN', message: expect.stringMatching(/OVERLOADED/) });
  expect(Math.round(time.now / 10_000)).toBe(6);
});

test('an abort for which the hub had no slot is sent again', () => {
  const { answer, next, confirmed } = lane();
  const call = confirmed();
  call.abort(new TacetError('CALL_ABORTED', 'Aborted.'));
  answer(next(call), refusal('OVERLOADED'));
  expect(call.need).toBe('send');
});

test.each([
  ['is dead', refusal('GATEWAY_UNREACHABLE')],
  ['hangs', NO_BYTES],
])("a gateway that %s is reported, and its twenty calls leave the lane to another's", (_, reply) => {
  const { time, cells, answer } = lane();
  const failing = ({ gatewayKey }, at) => cells.isFailing(gatewayKey, at);
  const pacer = new Pacer<any>({ now: 0, schedule: () => 0.5, shapeAt: () => DEFAULT_HUB_CELL, failing });
  const send = (count: number) => {
    const given = [];
    while (given.length < count) {
      time.now = pacer.nextAt(time.now);
      for (const { flight, keys } of pacer.fire(time.now) as any) {
        if (!flight) continue;
        given.push(keys);
        if (keys === bad) answer(flight, reply);
        else {
          flight.deliver(kept(flight), time.now);
          flight.end(time.now);
        }
      }
    }
    return given.filter((keys) => keys === bad).length;
  };
  for (let count = 0; count < 20; count++) pacer.add(newCall(), bad);
  expect(send(20)).toBe(20);
  expect(cells.faults).toEqual({ [bad.gatewayKey]: expect.stringContaining('No answer for') });
  pacer.add(newCall(200_000), good);
  expect(send(90)).toBe(10);
});
