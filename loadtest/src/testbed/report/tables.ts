/** The results as plain text in rows, for the page and for Markdown alike. */
import { PROFILE_NAMES } from '../model.ts';
import { CROWDS } from '../observe/linking.ts';
import { isScored, type Score, type Unscored } from '../observe/score.ts';
import { TARGET } from '../price.ts';
import { aboveChance, type Evaluation, type Results } from '../results.ts';
import { frontier } from '../simulate/sweep.ts';

export interface Table {
  readonly head: readonly string[];
  readonly rows: readonly (readonly string[])[];
}

const NONE = '–';
const share = (value: number | null | undefined): string => value?.toFixed(3) ?? NONE;
const times = (value: number): string => (value > 0 ? `${value.toFixed(2)}×` : NONE);
const kilobytes = (bytes: number): string => (bytes / 1000).toFixed(1);

function scoreText(score: Score | Unscored | undefined): string {
  if (!score) return NONE;
  return isScored(score) ? `${share(score.accuracy)} (${score.low.toFixed(2)}–${score.high.toFixed(2)})` : 'not scored';
}

/** Profiles, then shapers. */
export function evaluations({ profiles, shapers }: Results): (Evaluation & { name: string })[] {
  return [...PROFILE_NAMES.flatMap((name) => (profiles[name] ? [{ name, ...profiles[name] }] : [])), ...shapers];
}

export function scoreOf({ observers }: Pick<Evaluation, 'observers'>, name: string): Score | Unscored | undefined {
  return Object.hasOwn(observers, name) ? observers[name] : undefined;
}

export function describeRun({ settings, machine }: Results): string {
  const { mode, workload, seed, rttMs, loss, cell, epochMs } = settings;
  return (
    `Mode: ${mode}. Workload: ${workload}, seed ${seed}. Round trip ${rttMs} ms, loss ${loss}. ` +
    `Cells of ${cell.up} B up and ${cell.down} B down every ${cell.tickMs} ms; epoch ${epochMs / 1000} s. On ${machine}.`
  );
}

/** What the figures come to, a sentence each. */
export function findings(results: Results): string[] {
  const { complete, profiles, controls, notes } = results;
  const lines = complete ? [] : ['This run did not finish. These are the figures it had reached.'];
  const { cover } = profiles;
  if (cover) {
    const leaks = aboveChance(cover.observers);
    const scored = Object.values(cover.observers).filter(isScored).length;
    if (leaks.length > 0) {
      lines.push(
        `Under cover, above chance: ${leaks.join(', ')}. Luck does that in about one run in forty; ` +
          'if a larger run with another seed agrees, it is a leak.',
      );
    } else if (scored > 0)
      lines.push(`Under cover, none of ${scored} observers of link, relay and registry beats chance.`);
    if (cover.timeRatio > 0) {
      const within = cover.timeRatio <= TARGET.timeRatio && cover.bytesRatio <= TARGET.bytesRatio;
      lines.push(
        `Cover takes ${times(cover.timeRatio)} the time and ${times(cover.bytesRatio)} the bytes of direct calls, ` +
          `${within ? 'within' : 'outside'} the target of ${TARGET.timeRatio}× and ${TARGET.bytesRatio}×.`,
      );
    }
  }
  for (const { name, passed } of controls) {
    if (passed === false) lines.push(`A control failed (${name}), so do not rely on this run.`);
  }
  const outcomes = evaluations(results).flatMap(({ observers, linking }) => [...Object.values(observers), linking]);
  const reasons = outcomes.flatMap((result) =>
    result && 'unscored' in result ? [`Not scored. ${result.unscored}`] : [],
  );
  return [...lines, ...new Set(reasons), ...notes];
}

export function observerTable(results: Results): Table {
  const all = evaluations(results);
  const row = (name: string, scores: (Score | Unscored | undefined)[]): string[] => [
    name,
    share(scores.find(isScored)?.chance),
    ...scores.map(scoreText),
  ];
  const names = new Set(all.toReversed().flatMap(({ observers }) => Object.keys(observers)));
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
      ['workflows', '', ...all.map(({ observers: { link } }) => (isScored(link) ? String(link.workflows) : NONE))],
    ],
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
