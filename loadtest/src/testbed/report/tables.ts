/** The results as plain text in rows, for the page and for Markdown alike. */
import { PROFILE_NAMES } from '../model.ts';
import { CROWDS } from '../observe/linking.ts';
import { isScored, type Score, type Unscored } from '../observe/score.ts';
import type { Evaluation, Results } from '../results.ts';
import { frontier } from '../simulate/sweep.ts';

export interface Table {
  readonly head: readonly string[];
  readonly rows: readonly (readonly string[])[];
}

const NONE = '–';
const share = (value: number | null | undefined): string => value?.toFixed(3) ?? NONE;
export const times = (value: number): string => (value > 0 ? `${value.toFixed(2)}×` : NONE);
const kilobytes = (bytes: number): string => (bytes / 1000).toFixed(1);

function scoreText(score: Score | Unscored | undefined): string {
  if (!score) return NONE;
  return isScored(score) ? `${share(score.accuracy)} (${score.low.toFixed(2)}–${score.high.toFixed(2)})` : 'not scored';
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
      ...(lone.some(Boolean) ? [row('content of one query', lone)] : []),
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
      `${Math.round(100 * outlasting)}%`,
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

export function frontierTable({ sweep }: Results): Table {
  return {
    head: ['tick (ms)', 'up (B)', 'down (B)', 'time', 'bytes'],
    rows: frontier(sweep).map(({ tickMs, up, down, timeRatio, bytesRatio }) => [
      ...[tickMs, up, down].map(String),
      times(timeRatio),
      times(bytesRatio),
    ]),
  };
}
