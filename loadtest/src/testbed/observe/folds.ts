import type { Workflow } from '../model.ts';
import { groupBy, range, sum } from '../numbers.ts';
import { type Random, shuffled } from '../random.ts';

type FoldSubject = Pick<Workflow, 'label' | 'client' | 'run'>;

export const FOLDS = 5;

/** Indices of subjects, joined wherever two share a client or a run. */
function independentGroups(subjects: readonly FoldSubject[]): number[][] {
  const parents = new Map<string, string>();
  const root = (key: string): string => {
    let top = key;
    while (parents.has(top)) top = parents.get(top) as string;
    if (top !== key) parents.set(key, top);
    return top;
  };
  for (const { client, run } of subjects) {
    if (run === undefined) continue;
    const [a, b] = [root(`client ${client}`), root(`run ${run}`)];
    if (a !== b) parents.set(b, a);
  }
  return [...groupBy(subjects.keys(), (i) => root(`client ${subjects[i]?.client}`)).values()];
}

/** The fold of each subject. No client or run is in two folds, and classes are spread as evenly as that allows. */
export function assignFolds(subjects: readonly FoldSubject[], random: Random, count = FOLDS): number[] {
  const groups = shuffled(random, independentGroups(subjects)).sort((a, b) => b.length - a.length);
  const held = range(count).map(() => new Map<string, number>());
  const folds = subjects.map(() => 0);
  for (const group of groups) {
    const labels = group.map((i) => subjects[i]?.label as string);
    const crowding = held.map((own) => sum(labels.map((label) => own.get(label) ?? 0)));
    const fold = crowding.indexOf(Math.min(...crowding));
    for (const i of group) folds[i] = fold;
    for (const label of labels) held[fold]?.set(label, (held[fold].get(label) ?? 0) + 1);
  }
  return folds;
}
