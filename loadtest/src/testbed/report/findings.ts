/** The results in sentences, for the page and for Markdown alike. */
import { percent } from '../explain.ts';
import { groupBy } from '../numbers.ts';
import { isScored } from '../observe/score.ts';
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
  const { mode, workload, seed, seeds, rttMs, loss, cell, epochMs, callDelayMs } = settings;
  return (
    `Mode: ${mode}. Workload: ${workload}, ${seeds > 1 ? `seeds ${seed} to ${seed + seeds - 1}` : `seed ${seed}`}. Round trip ${rttMs} ms, loss ${loss}. ` +
    `Cells of ${cell.up} B up and ${cell.down} B down every ${cell.tickMs} ms; epoch ${epochMs / 1000} s` +
    `${callDelayMs ? `; calls wait ${callDelayMs / 1000} s on average` : ''}. On ${machine}.` +
    (load
      ? ` On average ${Math.round(load.clients)} clients ran at once, took ${Math.round(100 * load.cores)}% of the ` +
        `cores and were ${load.lateMs} ms late. ${load.ownThreads} lanes had a thread of their own.`
      : '')
  );
}

/** What the figures come to. */
export function findings(results: Results): string[] {
  const { complete, settings, profiles, workloads, insiders, controls, notes } = results;
  const lines = complete ? [] : ['This run did not finish. These are the figures it had reached.'];
  const { cover } = profiles;
  lines.push(...onLink(results));
  if (cover) lines.push(...onLeaks(cover.observers, 'observers'), ...onCauses(cover), ...onPower(cover));
  lines.push(...onBroken(results));
  if (cover) lines.push(...onLinking(cover), ...onRegistry(cover, settings.mode), ...onPrice(cover));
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
  for (const { name, expected, passed } of controls) {
    const remedy =
      expected === 'caught' ? 'The observers missed a planted leak: give them more workflows.' : 'Try another seed.';
    if (passed === false) lines.push(`A control failed (${name}), so do not rely on this run. ${remedy}`);
  }
  return [...lines, ...onUnscored(results), ...notes];
}

function onUnscored(results: Results): string[] {
  const outcomes = [
    ...evaluations(results).map(({ name, observers, linking }) => ({
      name,
      all: [...Object.values(observers), linking],
    })),
    ...results.frontier.map(({ link, linking }) => ({ name: 'the frontier', all: [link, linking] })),
    ...results.insiders.map(({ name, live }) => ({ name, all: [live] })),
  ];
  const reasons = outcomes.flatMap(({ name, all }) =>
    all.flatMap((result) => (result && 'unscored' in result ? [{ name, why: result.unscored }] : [])),
  );
  return [...groupBy(reasons, ({ why }) => why)].map(
    ([why, own]) => `Not scored (${[...new Set(own.map(({ name }) => name))].join(', ')}). ${why}`,
  );
}

function onLeaks(observers: Evaluation['observers'], kind: 'observers' | 'insiders'): string[] {
  const certain = farAboveChance(observers);
  const likely = aboveChance(observers).filter((name) => !certain.includes(name));
  const perverse = belowChance(observers);
  const working = Object.entries(observers).flatMap(([name, score]) =>
    isScored(score) && !score.broken ? [name] : [],
  );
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
  if (lines.length > 0 || working.length === 0) return lines;
  if (kind === 'observers' && !working.includes('link')) {
    return [
      `This run does not show that cover hides the class. Only these could be judged, and are at chance: ${working.join('; ')}.`,
    ];
  }
  return [`Under cover, none of the ${working.length} working ${kind} does better than chance.`];
}

function onCauses({ causes }: Evaluation): string[] {
  return causes.map(({ cause, remedy }) => `${cause} ${remedy}`);
}

/** The link observer under each profile and shaper. */
function onLink(results: Results): string[] {
  const scores = evaluations(results).flatMap(({ name, observers: { link } }) =>
    isScored(link) && !link.broken ? [`${percent(link.accuracy)} under ${name}`] : [],
  );
  if (scores.length === 0) return [];
  return [
    `An observer of the link names a workflow’s class ${scores.join(', ')}. Guessing scores ${(100 * results.chance).toPrecision(3)}%.`,
  ];
}

function onPower({ observers: { link }, detectable }: Evaluation): string[] {
  if (!isScored(link) || link.broken || link.low > link.chance || detectable === null) return [];
  return [
    `With ${link.workflows} workflows, a link observer of accuracy ${detectable.toFixed(3)} would have been caught four ` +
      `times in five, where guessing scores ${link.chance.toFixed(3)}. A smaller leak could go unseen.`,
  ];
}

function onBroken(results: Results): string[] {
  const frontier = results.frontier.map(({ link }) => ({ name: 'the frontier', observers: { link } }));
  const broken = [...evaluations(results), ...frontier].flatMap(({ name: profile, observers }) =>
    Object.entries(observers).flatMap(([name, score]) =>
      isScored(score) && score.broken ? [{ name, profile, why: score.broken }] : [],
    ),
  );
  return [...groupBy(broken, ({ why }) => why)].map(([why, own]) => {
    const names = [...groupBy(own, ({ name }) => name)].map(
      ([name, under]) => `“${name}” (${[...new Set(under.map(({ profile }) => profile))].join(', ')})`,
    );
    return `Broken, and so no evidence of privacy: ${names.join('; ')}. ${why}`;
  });
}

function onLinking({ linking }: Evaluation): string[] {
  const [, ten, hundred] = isScored(linking) ? linking : [];
  if (!ten || !hundred || ten.low <= ten.chance) return [];
  return [
    `The gateway can pick a client’s next call ${percent(ten.accuracy)} of the time among ${ten.clients} clients, and ` +
      `${percent(hundred.accuracy)} among ${hundred.clients}. It learns no address. The frontier shows what --call-delay does to that.`,
  ];
}

function onRegistry({ queries }: Evaluation, mode: Mode): string[] {
  // Among a few workflows, one of the gateway's pooled connections can pass for a client's own.
  if (!queries || !isScored(queries.lone) || mode === 'simulated') return [];
  return [`Under cover, an identifier tied ${queries.tied} of the registry’s ${queries.read} queries to a client.`];
}

function onWorkload({ workload, profile, link, outlasting }: WorkloadPrice): string[] {
  if (!link || aboveChance({ link }).length === 0) return [];
  const cause = outlasting > 0 ? ` ${percent(outlasting)} of its workflows outlast the epoch, which shows.` : '';
  return [`Under ${profile}, the link observer is above chance on “${workload}”.${cause}`];
}

function onPrice({ timeRatio, bytesRatio, sessionBytesRatio }: Evaluation): string[] {
  if (timeRatio === 0) return [];
  return [
    `Cover takes ${times(timeRatio)} the time and ${times(bytesRatio)} the bytes of direct calls, or ` +
      `${times(sessionBytesRatio)} the bytes if a client does one workflow and then runs on to the end of its epoch.`,
  ];
}
