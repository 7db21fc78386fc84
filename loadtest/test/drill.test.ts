import { expect, it, onTestFinished } from 'vitest';
import { startTacet } from '../../test/support/cli.ts';
import { describeWith } from '../../test/support/needs.ts';
import { passes, STREAM_CHUNKS, tally } from '../src/drills/tally.ts';

const journal = [{ ran: 'a', token: 't' }, { ran: 'b', delegated: true, record: 'r' }, { acknowledged: 'e' }];
const sound = {
  journal,
  reusedTokens: new Set(['t']),
  failures: new Map([
    ['a', 'OUTCOME_UNKNOWN'],
    ['never', 'TOKEN_SPENT'],
  ]),
  stoppedByOthers: { count: 0, of: 1 },
  streams: [
    { chunks: STREAM_CHUNKS, completed: true, threw: false },
    { chunks: ['0'], completed: false, threw: true },
  ],
  eventsReceived: new Set(['e']),
  recordsStored: new Set(['r']),
  recordsDelivered: new Set(['r']),
};

it.each([
  ['callsRunTwice', { journal: [...journal, journal[0]] }],
  ['tokensSpentTwice', { journal: [...journal, { ran: 'c', token: 't' }] }],
  ['callsRunThoughRefused', { failures: new Map([['a', 'STORE_UNAVAILABLE']]) }],
  ['stoppedByOthers', { stoppedByOthers: { count: 1, of: 1 } }],
  ['eventsLost', { eventsReceived: new Set() }],
  ['recordsLost', { recordsStored: new Set() }],
  ['recordsLost', { recordsDelivered: new Set() }],
  ['recordsLost', { journal: [...journal, { ran: 'c', delegated: true }] }],
  ['streamsFalselyWhole', { streams: [{ chunks: STREAM_CHUNKS, completed: false, threw: false }] }],
  ['streamsFalselyWhole', { streams: [{ chunks: STREAM_CHUNKS.slice(1), completed: true, threw: false }] }],
])('the drill counts %s, and nothing else, when it happens (%#)', (name, damage) => {
  const figures = tally({ ...sound, ...damage });
  const counted = Object.entries(figures).flatMap(([each, { count }]) => (count ? [[each, count]] : []));
  expect(counted).toEqual([[name, 1]]);
  expect(passes(figures)).toBe(false);
});

it('a drill in which no stream broke does not pass', () => {
  expect(passes(tally(sound))).toBe(true);
  expect(passes(tally({ ...sound, streams: sound.streams.slice(0, 1) }))).toBe(false);
});

describeWith(['redis-server'], 'tacet drill', () => {
  it('loses nothing and repeats nothing beside a heavy caller, and while each part is killed in turn', {
    timeout: 480_000,
  }, async () => {
    const drill = startTacet(['drill', '--calls', '100', '--json']);
    onTestFinished(() => drill.stop('SIGTERM'));
    const { stdout, stderr } = await drill.exited;
    expect(stdout && JSON.parse(stdout), stderr + stdout).toMatchObject({
      passed: true,
      phases: { length: 7 },
      slowdowns: { length: 5 },
    });
  });
});
