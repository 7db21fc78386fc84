import { join } from 'node:path';
import { type Observer, readWorkflows, runTestbed, type Shaper, toMarkdown } from '@tacet/loadtest/testbed';
import { loadPlugins } from '@tacet/loadtest/testbed/plugins';
import { duration, flag, integer } from '@tacet/runtime/settings';
import { CELL_LIMITS } from '@tacet/shared/directory';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { printable, printJson } from '../output.ts';
import { stopSignal } from '../signals.ts';

const INTERRUPTED = 130;
const BAR_WIDTH = 30;

const cellBytes = integer(CELL_LIMITS.bytes.min, CELL_LIMITS.bytes.max).optional();
const lossError = { error: 'must be a share from 0 to 0.2, as in 0.01' };

const epochTime = duration('s', 1000, 3_600_000);
const delayTime = duration('s', 0, 600_000);
/** Flags give `0,1s,4s`, and a file may give a list. */
const list = <S extends z.ZodType>(item: S): z.ZodType<z.output<S>[] | undefined> =>
  z
    .preprocess(
      (value) => (typeof value === 'string' ? value.split(',').map((one) => one.trim()) : [value].flat()),
      z.array(item).min(1),
    )
    .optional();

const schema = z.strictObject({
  out: z.string().min(1),
  quick: flag.optional(),
  mode: z.enum(['live', 'simulated']).optional(),
  only: z.array(z.enum(['traffic', 'workloads', 'frontier', 'gateway', 'relay', 'hub'])).optional(),
  traces: z.string().min(1).optional(),
  labelFrom: z.string().min(1).optional(),
  gap: duration('s', 1, 3_600_000).optional(),
  observer: z.array(z.string()).default([]),
  shaper: z.array(z.string()).default([]),
  seed: integer(0).optional(),
  seeds: integer(1, 20).optional(),
  population: integer(0).optional(),
  perClass: integer(1, 1000).optional(),
  sweep: flag.optional(),
  paper: flag.optional(),
  rtt: duration('ms', 0, 2000).optional(),
  loss: z.coerce.number(lossError).min(0, lossError).max(0.2, lossError).optional(),
  tick: duration('ms', CELL_LIMITS.tickMs.min, CELL_LIMITS.tickMs.max).optional(),
  cellUp: cellBytes,
  cellDown: cellBytes,
  epoch: epochTime.optional(),
  callDelay: delayTime.optional(),
  vary: z
    .strictObject({
      rate: list(integer(1, 16)),
      epoch: list(epochTime),
      hub: list(flag),
      'call-delay': list(delayTime),
    })
    .optional(),
  recordFor: duration('s', 1000).optional(),
  json: flag.optional(),
});

export const run: Run = async ({ settings }) => {
  const {
    traces,
    labelFrom,
    gap,
    observer,
    shaper,
    rtt,
    tick,
    cellUp,
    cellDown,
    epoch,
    callDelay,
    vary,
    recordFor,
    json,
    ...options
  } = await settings(schema);
  const notes: string[] = [];
  const reading = { labelFrom, gapMs: gap, onNote: (note: string): void => void notes.push(note) };
  const interruption = new AbortController();
  void stopSignal().then(() => {
    console.error('\nStopping, and keeping what has been measured.');
    interruption.abort();
  });
  const results = await runTestbed({
    ...options,
    workflows: traces === undefined ? undefined : readWorkflows(traces, reading),
    notes,
    observers: await loadPlugins<Observer>(observer),
    shapers: await loadPlugins<Shaper>(shaper),
    rttMs: rtt,
    epochMs: epoch,
    callDelayMs: callDelay,
    vary: vary && { rate: vary.rate, epochMs: vary.epoch, hub: vary.hub, callDelayMs: vary['call-delay'] },
    recordForMs: recordFor,
    cell: { tickMs: tick, up: cellUp, down: cellDown },
    signal: interruption.signal,
    onProgress: progressBar(),
  });
  if (json) printJson(results);
  else process.stdout.write(toMarkdown(results));
  console.error(`The report is ${printable(join(options.out, 'report.html'))}`);
  return results.complete ? 0 : INTERRUPTED;
};

/** Redraws one line on a terminal. Elsewhere it writes a line for each quarter of a step. */
function progressBar(): (step: string, done: number) => void {
  let last = '';
  return (step, done) => {
    const { isTTY } = process.stderr;
    const shown = isTTY ? done : Math.floor(done * 4) / 4;
    const bar = '#'.repeat(Math.round(shown * BAR_WIDTH)).padEnd(BAR_WIDTH, '.');
    const line = `[${bar}] ${String(Math.floor(shown * 100)).padStart(3)}% ${step}`;
    if (line !== last) process.stderr.write(isTTY ? `\r${line}${done === 1 ? '\n' : ''}` : `${line}\n`);
    last = line;
  };
}
