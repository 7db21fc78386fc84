/** The results as plain text in rows, for the page and for Markdown alike. */
import { formatDuration } from '@tacet/runtime/settings';
import { percent } from '../explain.ts';
import { PROFILE_NAMES } from '../model.ts';
import { CROWDS } from '../observe/linking.ts';
import { type Breakdown, isScored, type Score, type Unscored } from '../observe/score.ts';
import type { Evaluation, Results, Variant } from '../results.ts';
import { unbeaten } from '../simulate/sweep.ts';

export interface Table {
  readonly head: readonly string[];
  readonly rows: readonly (readonly string[])[];
}

const NONE = '–';
const share = (value: number | null | undefined): string => value?.toFixed(3) ?? NONE;
export const times = (value: number): string => (value > 0 ? `${value.toFixed(2)}×` : NONE);
const kilobytes = (bytes: number): string => (bytes / 1000).toFixed(1);

export function scoreText(score: Score | Unscored | undefined): string {
  if (!score) return NONE;
  if (!isScored(score)) return 'not scored';
  const digits = score.high < 0.25 && score.high - score.low < 0.1 ? 3 : 2;
  return score.broken
    ? 'broken'
    : `${share(score.accuracy)} (${score.low.toFixed(digits)}–${score.high.toFixed(digits)})`;
}

/** Profiles, then shapers. */
export function evaluations({ profiles, shapers }: Results): (Evaluation & { name: string })[] {
  return [...PROFILE_NAMES.flatMap((name) => (profiles[name] ? [{ name, ...profiles[name] }] : [])), ...shapers];
}

function scoreOf({ observers }: Pick<Evaluation, 'observers'>, name: string): Score | Unscored | undefined {
  return Object.hasOwn(observers, name) ? observers[name] : undefined;
}

export function observerTable(results: Results): Table {
  const all = evaluations(results);
  const row = (name: string, scores: (Score | Unscored | undefined)[]): string[] => [
    name,
    share(scores.find(isScored)?.chance),
    ...scores.map(scoreText),
  ];
  const names = new Set(all.toReversed().flatMap(({ observers }) => Object.keys(observers)));
  const lone = all.map(({ queries }) => queries?.lone);
  const linking = CROWDS.map((clients, i) =>
    row(
      `linking gateway, ${clients} clients`,
      all.map(({ linking }) => (isScored(linking) ? linking[i] : linking)),
    ),
  );
  return {
    head: ['observer', 'chance', ...all.map(({ name }) => name)],
    rows: [
      ...[...names].map((name) =>
        row(
          name,
          all.map((evaluation) => scoreOf(evaluation, name)),
        ),
      ),
      ['capture ratio κ', '0', ...all.map(({ kappa }) => kappa?.toFixed(2) ?? NONE)],
      ...linking,
      ...(lone.some(Boolean) ? [row('registry, from one query', lone)] : []),
      ['smallest leak detectable', '', ...all.map(({ detectable }) => share(detectable))],
      ['workflows', '', ...all.map(({ observers: { link } }) => (isScored(link) ? String(link.workflows) : NONE))],
    ],
  };
}

export function insiderTable({ insiders }: Results): Table {
  return {
    head: ['observer', 'chance', 'cover', 'trials', 'with a planted leak'],
    rows: insiders.map(({ name, live, control }) => [
      name,
      share([live, control].find(isScored)?.chance),
      scoreText(live),
      isScored(live) ? String(live.workflows) : NONE,
      scoreText(control),
    ]),
  };
}

export function priceTable(results: Results): Table {
  return {
    head: ['profile', 'seconds', 'kB', 'time', 'bytes', 'idle kB/s', 'runs on for (s)', 'bytes, whole session'],
    rows: evaluations(results).map((price) => [
      price.name,
      price.seconds.toFixed(1),
      kilobytes(price.bytes),
      times(price.timeRatio),
      times(price.bytesRatio),
      kilobytes(price.idleBytesPerSecond),
      price.runOnSeconds.toFixed(0),
      times(price.sessionBytesRatio),
    ]),
  };
}

export function workloadTable({ workloads }: Results): Table {
  const simulatedHead = ['time', 'bytes', 'whole session', 'over an epoch', 'link observer'];
  return {
    head: ['workload', 'profile', 'live: seconds', 'time', 'bytes', 'simulated: seconds', ...simulatedHead],
    rows: workloads.map(({ workload, profile, live, simulated, outlasting, link }) => [
      workload,
      profile,
      ...[live, simulated].flatMap((price) =>
        price ? [price.seconds.toFixed(1), times(price.timeRatio), times(price.bytesRatio)] : [NONE, NONE, NONE],
      ),
      times(simulated.sessionBytesRatio),
      percent(outlasting),
      scoreText(link),
    ]),
  };
}

export function agreementTable({ profiles, simulated }: Results): Table {
  const off = (model: number, live: number): string =>
    live > 0 ? `${model >= live ? '+' : '−'}${Math.abs(100 * (model / live - 1)).toFixed(1)}%` : NONE;
  return {
    head: ['profile', 'accuracy, live', 'accuracy, simulated', 'simulated seconds off by', 'simulated bytes off by'],
    rows: PROFILE_NAMES.flatMap((name) => {
      const [live, model] = [profiles[name], simulated[name]];
      if (!live || !model) return [];
      return [
        [
          name,
          share(live.accuracy),
          share(model.accuracy),
          off(model.seconds, live.seconds),
          off(model.bytes, live.bytes),
        ],
      ];
    }),
  };
}

export function controlTable({ controls }: Results): Table {
  return {
    head: ['control', 'should be', 'link', 'idle or busy', 'outcome'],
    rows: controls.map(({ name, expected, observers, passed }) => [
      name,
      expected === 'chance' ? 'at chance' : 'caught',
      scoreText(observers.link),
      scoreText(observers['idle or busy']),
      passed === null ? 'not scored' : passed ? 'passed' : 'FAILED',
    ]),
  };
}

export function paperTable({ paper }: Results): Table {
  return {
    head: ['protection', 'published accuracy', 'ours', 'published κ', 'our κ'],
    rows: paper.map((row) => [
      row.name,
      share(row.published.accuracy),
      scoreText(row),
      row.published.kappa.toFixed(2),
      row.kappa.toFixed(2),
    ]),
  };
}

/** The link observer's guesses, counted over some of the workflows. */
function partTable(results: Results, title: string, partsOf: (breakdown: Breakdown) => [string, Score][]): Table {
  const columns = evaluations(results).flatMap(({ name, breakdowns: { link }, observers }) =>
    link && isScored(observers.link) && !observers.link.broken ? [{ name, parts: new Map(partsOf(link)) }] : [],
  );
  const names = new Set(columns.flatMap(({ parts }) => [...parts.keys()]));
  return {
    head: [title, ...columns.map(({ name }) => name)],
    rows: [...names].map((name) => [name, ...columns.map(({ parts }) => scoreText(parts.get(name)))]),
  };
}

export const classTable = (results: Results): Table =>
  partTable(results, 'link observer, by class', ({ classes }) => classes.map((one) => [one.label, one]));

export const cohortTable = (results: Results): Table =>
  partTable(results, 'link observer, on clients', ({ cohorts }) => cohorts.map((one) => [one.name, one]));

/** What sets a point of the frontier apart from the run's own settings. */
export function variantName({ rate, epochMs, hub, callDelayMs }: Variant, { settings }: Results): string {
  const changes = [
    rate !== 1 && `rate ${rate}`,
    epochMs !== settings.epochMs && `epoch ${formatDuration(epochMs)}`,
    hub && 'through a hub',
    callDelayMs !== (settings.callDelayMs ?? 0) &&
      (callDelayMs ? `call delay ${formatDuration(callDelayMs)}` : 'no call delay'),
  ];
  return changes.filter(Boolean).join(', ') || 'as in this run';
}

export function frontierTable(results: Results): Table {
  const crowds = CROWDS.slice(1);
  return {
    head: [
      'cover',
      'time',
      'bytes',
      'whole session',
      'over an epoch',
      'link observer',
      ...crowds.map((n) => `linking among ${n}`),
    ],
    rows: results.frontier.map((point) => {
      const { timeRatio, bytesRatio, sessionBytesRatio, outlasting, link, linking } = point;
      return [
        variantName(point, results),
        ...[timeRatio, bytesRatio, sessionBytesRatio].map(times),
        percent(outlasting),
        scoreText(link),
        ...crowds.map((n) => scoreText(isScored(linking) ? linking.find(({ clients }) => clients === n) : linking)),
      ];
    }),
  };
}

export function sweepTable({ sweep }: Results): Table {
  return {
    head: ['tick (ms)', 'up (B)', 'down (B)', 'time', 'bytes'],
    rows: unbeaten(sweep).map(({ tickMs, up, down, timeRatio, bytesRatio }) => [
      ...[tickMs, up, down].map(String),
      times(timeRatio),
      times(bytesRatio),
    ]),
  };
}
