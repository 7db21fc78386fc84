import type { Features, Recording, SeenCall } from '../model.ts';

/**
 * The registry reads every query, but learns about a client only from those that it can tell are that client's.
 * It is granted every query that bears a mark which recurs in one workflow and appears in no other.
 * Its features are the capabilities asked for in them, singly and in ordered pairs.
 */
export function registryFeatures(recordings: readonly Recording[]): Features[] {
  const logs = recordings.map(({ calls = [] }) => calls.filter(({ capability }) => capability !== undefined));
  const uses = new Map<string, number>();
  for (const mark of logs.flat().flatMap(({ marks }) => marks)) uses.set(mark, (uses.get(mark) ?? 0) + 1);

  return logs.map((queries) => {
    const identifies = (mark: string): boolean => {
      const own = queries.filter(({ marks }) => marks.includes(mark)).length;
      return own > 1 && own === uses.get(mark);
    };
    return count(queries.filter(({ marks }) => marks.some(identifies)));
  });
}

function count(queries: readonly SeenCall[]): Features {
  const features: Record<string, number> = {};
  for (const [i, { capability }] of queries.entries()) {
    for (const name of [JSON.stringify([capability]), JSON.stringify([queries[i - 1]?.capability, capability])]) {
      features[name] = (features[name] ?? 0) + 1;
    }
  }
  return features;
}
