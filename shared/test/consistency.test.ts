import { ClientRule, keyTimes, periodFor, RETIREMENTS_PER_PERIOD, RelayRule } from '@tacet/shared/consistency';
import { DEFAULT_CELL, type Directory, signDirectory } from '@tacet/shared/directory';
import fc from 'fast-check';
import { expect, it } from 'vitest';

const [SECOND, HOUR] = [1000, 3_600_000];
const NOW = 1000 * HOUR + 600 * SECOND;

function directoryOf({ generation = 1, key = 'AA', from = 1000 * HOUR, length = HOUR, count = 2 } = {}): Directory {
  const periods = Array.from({ length: count }, (_, index) => ({
    start: from + index * length,
    end: from + (index + 1) * length,
    generation,
    keyConfig: key,
    cell: DEFAULT_CELL,
    tokenKeys: [],
  }));
  return { version: 1, minProfile: 'interactive', tokens: 'off', overlapMs: 0, periods };
}
const signed = (directory: Directory) => signDirectory(directory, () => new Uint8Array(64));
const show = (client: ClientRule, directory: Directory, at: number, waitMs?: number) =>
  client.observe({ directory, askedAt: at, waitMs }, at);
function clientUnder(directory: Directory) {
  const client = new ClientRule(NOW);
  show(client, directory, NOW);
  return client;
}

it('clients of one relay never call under different keys at one time, whatever the gateway sends', () => {
  const step = fc.record({
    afterMs: fc.oneof(fc.nat(3 * SECOND), fc.nat(25 * SECOND), fc.nat(70 * SECOND)),
    sends: fc.option(
      fc.record({
        generation: fc.nat(4),
        key: fc.constantFrom('AA', 'BB'),
        length: fc.constantFrom(20 * SECOND, 90 * SECOND, HOUR),
        ahead: fc.constantFrom(0, 0, 0, -1, 1, 48),
        count: fc.integer({ min: 1, max: 3 }),
      }),
      { freq: 2 },
    ),
    client: fc.nat(3),
    starts: fc.constantFrom('no', 'no', 'no', 'afresh', 'from its file'),
    answerMs: fc.constantFrom(0, 0, 300, 9 * SECOND, 40 * SECOND),
  });
  const reached = { together: 0, afterReplacement: 0 };
  fc.assert(
    fc.property(fc.array(step, { minLength: 10, maxLength: 40 }), (steps) => {
      const relay = new RelayRule();
      const clients = Array.from({ length: 4 }, () => new ClientRule(NOW));
      const answers = new Map<number, { at: number; served: Parameters<ClientRule['observe']>[0] }>();
      let [now, replaced] = [NOW, false];
      let served: Directory | undefined;
      for (const { afterMs, sends, client, starts, answerMs } of steps) {
        for (const end = now + afterMs; now < end; now = Math.min(end, now + SECOND)) {
          for (const [index, answer] of answers) {
            if (answer.at <= now && answers.delete(index)) clients[index]!.observe(answer.served, now);
          }
          const calling = clients.filter((each) => each.mayCall(now));
          const keys = new Set(calling.map((each) => JSON.stringify(periodFor(each.directory!, now))));
          if (keys.size > 1) return false;
          if (calling.length > 1) reached[replaced ? 'afterReplacement' : 'together']++;
        }
        if (sends) {
          const sent = directoryOf({ ...sends, from: (Math.floor(now / sends.length) + sends.ahead) * sends.length });
          const standing = relay.offer(signed(sent), now);
          if (standing === 'follows' || standing === 'replaces') served = sent;
          replaced ||= standing === 'replaces';
        }
        if (!served || answers.has(client)) continue;
        const { directory, waits } = clients[client]!;
        if (starts === 'afresh') clients[client] = new ClientRule(now);
        if (starts === 'from its file' && directory) clients[client] = new ClientRule(now, { directory, ...waits });
        const answer = { directory: served, askedAt: now, waitMs: relay.serve(now) };
        answers.set(client, { at: now + answerMs, served: answer });
      }
      return true;
    }),
    { numRuns: 1000 },
  );
  expect(Math.min(reached.together, reached.afterReplacement)).toBeGreaterThan(300);
});

it('an ordinary first start does not wait, nor does a replacement of keys that nobody has fetched lately', () => {
  const relay = new RelayRule();
  relay.offer(signed(directoryOf()), NOW);
  const client = new ClientRule(NOW);
  show(client, directoryOf(), NOW, relay.serve(NOW));
  expect(client.mayCall(NOW)).toBe(true);

  const [later, next] = [NOW + 61 * SECOND, directoryOf({ generation: 2 })];
  relay.offer(signed(next), later);
  expect(show(client, next, later, relay.serve(later))).toBe('replaced');
  expect(client.mayCall(later)).toBe(true);
});

it("without the relay's word, replacement keys wait for longer than its cache and a refresh, across a restart too", () => {
  const [client, next] = [clientUnder(directoryOf()), directoryOf({ generation: 2 })];
  const { delayMs, refreshMs } = keyTimes(next);
  expect(delayMs).toBeGreaterThan(30 * SECOND + refreshMs);
  show(client, next, NOW);
  for (const each of [client, new ClientRule(NOW + SECOND, { directory: next, ...client.waits })]) {
    show(each, next, NOW + delayMs - SECOND);
    expect([each.mayCall(NOW + delayMs - 1), each.mayCall(NOW + delayMs)]).toEqual([false, true]);
  }
});

it('a client stops calling when it cannot refresh, or its clock is set back', () => {
  const client = clientUnder(directoryOf());
  expect([29, 30, -5].map((seconds) => client.mayCall(NOW + seconds * SECOND))).toEqual([true, false, false]);
});

it('a client makes no calls while it is served other keys or another shape, and calls again once that ends', () => {
  const vouchers = (key: string) => [{ start: 0, end: 2000 * HOUR, generation: 2, keys: [[key]] }];
  const own = { ...directoryOf({ generation: 2 }), voucherPeriods: vouchers('AA') };
  const [first, second] = [own.periods[0]!, own.periods[1]!];
  const changes = [
    { keyConfig: 'BB' },
    { tokenKeys: ['AA'] },
    { cell: { ...DEFAULT_CELL, up: 641 } },
    { end: second.end + 1 },
  ];
  const others = [
    ...changes.map((change) => [{ ...own, periods: [first, { ...second, ...change }] }, 'contradicts'] as const),
    [{ ...own, voucherPeriods: vouchers('BB') }, 'contradicts'] as const,
    [directoryOf({ generation: 1 }), 'goes back'] as const,
  ];
  const client = clientUnder(own);
  for (const [other, refusal] of others) {
    expect([show(client, other, NOW, 0), client.mayCall(NOW)]).toEqual([refusal, false]);
    expect([show(client, own, NOW), client.mayCall(NOW)]).toEqual(['accepted', true]);
  }
  for (const older of [{ ...own, periods: [first] }, directoryOf({ generation: 2 })]) {
    expect([show(client, older, NOW), client.mayCall(NOW), client.directory]).toEqual(['accepted', true, own]);
  }
});

it('a client accepts only so many retirements in a key period', () => {
  const client = clientUnder(directoryOf());
  const retire = (count: number, at = NOW + count * 100 * SECOND) =>
    show(client, directoryOf({ generation: 1 + count }), at);
  for (let count = 1; count <= RETIREMENTS_PER_PERIOD; count++) expect(retire(count)).toBe('replaced');
  expect(retire(RETIREMENTS_PER_PERIOD + 1)).toBe('too many retirements');
  expect(client.mayCall(NOW + (RETIREMENTS_PER_PERIOD + 1) * 100 * SECOND)).toBe(false);
  expect(retire(RETIREMENTS_PER_PERIOD + 1, NOW + HOUR + 101 * SECOND)).toBe('replaced');
});

it('a directory from the future neither holds a relay back nor wipes what it knew', () => {
  const relay = new RelayRule();
  const offer = (options: Parameters<typeof directoryOf>[0]) => relay.offer(signed(directoryOf(options)), NOW);
  expect(offer({ generation: 2 })).toBe('follows');
  expect(offer({ generation: 9, from: 1048 * HOUR })).toBe('follows');
  expect([offer({ generation: 1 }), offer({ generation: 2, key: 'BB' })]).toEqual(['goes back', 'contradicts']);
  expect(offer({ generation: 3 })).toBe('replaces');
});
