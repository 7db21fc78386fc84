import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { DEFAULT_CELL } from '@tacet/shared/directory';
import { expect, test } from 'vitest';
import { runTacet } from '../../test/support/cli.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { runTestbed } from '../src/testbed/index.ts';
import { AT_ONCE, fitted, timetable } from '../src/testbed/live/timetable.ts';
import { mean } from '../src/testbed/numbers.ts';
import { planOf } from '../src/testbed/plan.ts';
import { parseWorkflows } from '../src/testbed/workload/trace-file.ts';

const TRACES = `workflow,label,time,direction,size,peer,capability
a,short,0,up,120,registry,payments
a,short,0.05,down,200,registry,
b,long,0,up,3000,bank,
b,long,0.05,down,1500,bank,
b,long,0.1,down,4000,bank,
b,long,0.15,down,40,bank,
`;

test('a live run carries a trace file through every profile, and is too small to score', async () => {
  const out = scratchDir();
  writeFileSync(join(out, 'in.csv'), TRACES);
  writeFileSync(
    join(out, 'mine.mjs'),
    "export default { name: 'mine', features: (events) => ({ n: events.length }) };",
  );
  const files = ['--traces', join(out, 'in.csv'), '--observer', join(out, 'mine.mjs')];
  const { code, stdout, stderr } = await runTacet(['testbed', 'run', '--out', out, '--epoch', '3s', ...files]);
  expect(code, stderr).toBe(0);
  expect(stderr).toContain('100% Recording live traffic');
  expect(stdout).toMatch(/\| mine +\|.*not scored/);
  expect(stdout).toContain('Too few workflows');

  const { profiles, simulated, notes, load } = JSON.parse(readFileSync(join(out, 'results.json'), 'utf8'));
  expect(notes.join()).not.toContain('failed');
  expect(load.ownThreads).toBe(1);
  expect(profiles.cover).toMatchObject({ accuracy: null, kappa: null });
  // Only where bytes do not depend on the machine's speed.
  for (const name of ['direct', 'bare']) expect(simulated[name].bytes / profiles[name].bytes).toBeCloseTo(1, 1);

  const traces = readFileSync(join(out, 'traces.jsonl'), 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  expect(traces.map(({ profile, group }) => `${profile} ${group}`).sort()).toEqual(
    [
      'bare busy',
      'cover busy',
      'cover idle',
      'cover meddled',
      'direct busy',
      'interactive busy',
      'interactive idle',
    ].flatMap((one) => [one, one]),
  );
  // A posted cell is counted with its head, so those of the exact size came on a WebSocket, to either relay.
  const onSocket = traces.filter(({ relay }) => relay?.some(([, , , size]: number[]) => size === DEFAULT_CELL.up));
  expect(onSocket.map(({ group }) => group)).toEqual(expect.arrayContaining(['idle', 'meddled']));
  for (const { profile, group, link, relay } of traces) {
    if (profile === 'interactive' && group === 'idle') {
      expect(link).toEqual([]);
      continue;
    }
    expect(link.length).toBeGreaterThan(1);
    if (profile === 'direct' || profile === 'bare') continue;
    // The smaller requests fetch the directory, which a client does again every few seconds.
    const cells = relay.filter(([, , direction, size]: any[]) => direction === 'up' && size >= DEFAULT_CELL.up);
    const exchanges = new Set(cells.map(([, exchange]: number[]) => exchange));
    const replies = relay.filter(([, exchange, direction]: any[]) => direction === 'down' && exchanges.has(exchange));
    if (group === 'meddled') continue;
    expect(new Set(replies.map(([, , , size]: number[]) => size))).toEqual(new Set([DEFAULT_CELL.down]));
  }
});

test('a live run that is interrupted is not called complete, though no part follows it', async () => {
  const stop = new AbortController();
  const { complete } = await runTestbed({
    out: scratchDir(),
    only: ['traffic'],
    workflows: parseWorkflows(TRACES),
    epochMs: 3000,
    signal: stop.signal,
    onProgress: (step) => step === 'Recording live traffic' && stop.abort(),
  });
  expect(complete).toBe(false);
});

test('a client’s start says nothing of its class or of its being idle', () => {
  const starts = new Map<string, number[]>();
  for (let seed = 0; seed < 40; seed++) {
    const { crowd } = timetable(planOf({ out: '', perClass: 4, population: 1, seed }));
    for (const [place, { profile, group, workflow, priceOnly }] of crowd.entries()) {
      if (profile !== 'cover' || group === 'meddled' || priceOnly) continue;
      starts.set(workflow.label, [...(starts.get(workflow.label) ?? []), place / crowd.length]);
    }
  }
  expect(starts.size).toBe(9);
  const middle = mean([...starts.values()].flat());
  for (const own of starts.values()) expect(Math.abs(mean(own) - middle)).toBeLessThan(0.06);
});

test('a run that is cut short halfway has started every client of its small samples', () => {
  const { crowd } = timetable(planOf({ out: '', only: ['traffic'] }));
  const late = crowd.slice(crowd.length / 2).map(({ profile, group }) => `${profile} ${group}`);
  expect(new Set(late)).toEqual(new Set(['direct busy', 'cover busy', 'cover idle']));
});

test('the number of clients at once follows whichever is fuller, the cores or the clients’ thread', () => {
  expect(fitted({ clients: 100, cores: 1, thread: 0.3 })).toBe(60);
  expect(fitted({ clients: 100, cores: 0.3, thread: 1 })).toBe(55);
  expect(fitted({ clients: 100, cores: 0.3, thread: 0.1 })).toBe(200);
  expect(fitted({ clients: 0, cores: 0, thread: 0 })).toBe(AT_ONCE.least);
  expect(fitted({ clients: 100, cores: 0.01, thread: 0.01 })).toBe(AT_ONCE.most);
});
