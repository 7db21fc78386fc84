/** The results in sentences, for the page and for Markdown alike. */
import { isScored } from '../observe/score.ts';
import { TARGET } from '../price.ts';
import {
  aboveChance,
  belowChance,
  type Evaluation,
  farAboveChance,
  type Mode,
  type Results,
  type WorkloadPrice,
} from '../results.ts';
import { evaluations, times } from './tables.ts';

export function describeRun({ settings, machine, load }: Results): string {
  const { mode, workload, seed, rttMs, loss, cell, epochMs } = settings;
  return (
    `Mode: ${mode}. Workload: ${workload}, seed ${seed}. Round trip ${rttMs} ms, loss ${loss}. ` +
    `Cells of ${cell.up} B up and ${cell.down} B down every ${cell.tickMs} ms; epoch ${epochMs / 1000} s. On ${machine}.` +
    (load
      ? ` On average ${Math.round(load.clients)} clients ran at once, took ${Math.round(100 * load.cores)}% of the ` +
        `cores and were ${load.lateMs} ms late.`
      : '')
  );
}

/** What the figures come to. */
export function findings(results: Results): string[] {
  const { complete, settings, profiles, workloads, insiders, controls, notes } = results;
  const lines = complete ? [] : ['This run did not finish. These are the figures it had reached.'];
  const { cover } = profiles;
  if (cover)
    lines.push(...onLeaks(cover.observers, 'observers'), ...onRegistry(cover, settings.mode), ...onPrice(cover));
  lines.push(...workloads.flatMap(onWorkload));
  const scoresOf = (conceded: boolean): Evaluation['observers'] =>
    Object.fromEntries(insiders.flatMap((each) => (!!each.conceded === conceded ? [[each.name, each.live]] : [])));
  lines.push(...onLeaks(scoresOf(false), 'insiders'));
  const learnt = aboveChance(scoresOf(true));
  if (learnt.length > 0)
    lines.push(`A hub sees when cells go to each gateway, and beats chance at: ${learnt.join('; ')}.`);
  for (const { name, control } of insiders) {
    if (isScored(control) && control.low <= control.chance) {
      lines.push(`“${name}” missed its planted leak, so do not rely on its score. Run again on a quiet machine.`);
    }
  }
  for (const { name, passed } of controls) {
    if (passed === false) lines.push(`A control failed (${name}), so do not rely on this run.`);
  }
  const outcomes = evaluations(results).flatMap(({ observers, linking }) => [...Object.values(observers), linking]);
  const reasons = [...outcomes, ...insiders.map(({ live }) => live)].flatMap((result) =>
    result && 'unscored' in result ? [`Not scored. ${result.unscored}`] : [],
  );
  return [...lines, ...new Set(reasons), ...notes];
}

function onLeaks(observers: Evaluation['observers'], kind: 'observers' | 'insiders'): string[] {
  const certain = farAboveChance(observers);
  const likely = aboveChance(observers).filter((name) => !certain.includes(name));
  const perverse = belowChance(observers);
  const scored = Object.values(observers).filter(isScored).length;
  const lines: string[] = [];
  if (certain.length > 0) lines.push(`Cover leaks. Too far above chance to be luck: ${certain.join('; ')}.`);
  if (likely.length > 0) {
    lines.push(
      `Under cover, above chance: ${likely.join('; ')}. Treat it as a leak until a larger run with another seed ` +
        'disagrees; luck does this in at most about one run in forty.',
    );
  }
  if (perverse.length > 0) {
    const meaning =
      kind === 'insiders'
        ? 'A guess that is reliably wrong can be turned round, so treat it as a leak until another run disagrees.'
        : 'That is luck, or folds that hold the classes unevenly, and can hide a leak. Run again with more workflows or clients.';
    lines.push(`Under cover, below chance: ${perverse.join('; ')}. ${meaning}`);
  }
  if (lines.length > 0 || scored === 0) return lines;
  return [`Under cover, the intervals of all ${scored} scored ${kind} include chance.`];
}

function onRegistry({ queries }: Evaluation, mode: Mode): string[] {
  if (!queries) return [];
  if (mode === 'simulated') {
    return ['Simulated calls through tacet bear no identifiers, so only a live run tests the registry observer.'];
  }
  return [`Under cover, an identifier tied ${queries.tied} of the registry’s ${queries.read} queries to a client.`];
}

function onWorkload({ workload, profile, target, live, simulated, link, outlasting }: WorkloadPrice): string[] {
  const lines = (['seconds', 'timeRatio', 'bytesRatio'] as const).flatMap((key) => {
    const [aim, value] = [target?.[key], (live ?? simulated)[key]];
    if (aim === undefined) return [];
    const unit = { seconds: ' s', timeRatio: '× the time', bytesRatio: '× the bytes' }[key];
    const verdict = `${value <= aim ? 'within' : 'outside'} the target of ${aim}`;
    return [`Under cover, “${workload}” takes ${value.toFixed(2)}${unit}${live ? '' : ' in simulation'}, ${verdict}.`];
  });
  if (link && aboveChance({ link }).length > 0) {
    const cause =
      outlasting > 0 ? ` ${Math.round(100 * outlasting)}% of its workflows outlast an epoch, which shows.` : '';
    lines.push(`Under ${profile}, the link observer is above chance on “${workload}”.${cause}`);
  }
  return lines;
}

function onPrice({ timeRatio, bytesRatio }: Evaluation): string[] {
  if (timeRatio === 0) return [];
  const within = timeRatio <= TARGET.timeRatio && bytesRatio <= TARGET.bytesRatio;
  return [
    `Cover takes ${times(timeRatio)} the time and ${times(bytesRatio)} the bytes of direct calls, ` +
      `${within ? 'within' : 'outside'} the target of ${TARGET.timeRatio}× and ${TARGET.bytesRatio}×.`,
  ];
}
