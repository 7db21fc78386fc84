import type { Features, Recording, SeenCall } from '../model.ts';
import { pick, type Random } from '../random.ts';

type Queries = readonly SeenCall[];

export function queriesOf({ calls = [] }: Recording): Queries {
  return calls.filter(({ capability }) => capability !== undefined);
}

/**
 * The registry reads every query, but learns about a client only from those that it can tell are that client's.
 * It is granted every query that bears a mark which recurs in one workflow and appears in no other.
 */
export function tiedQueries(logs: readonly Queries[]): Queries[] {
  const uses = new Map<string, number>();
  for (const mark of logs.flat().flatMap(({ marks }) => marks)) uses.set(mark, (uses.get(mark) ?? 0) + 1);

  return logs.map((queries) => {
    const identifies = (mark: string): boolean => {
      const own = queries.filter(({ marks }) => marks.includes(mark)).length;
      return own > 1 && own === uses.get(mark);
    };
    return queries.filter(({ marks }) => marks.some(identifies));
  });
}

/** One query of each workflow: what the registry has when it can tie none to another. */
export function loneQueries(logs: readonly Queries[], random: Random): Queries[] {
  return logs.map((queries) => (queries.length > 0 ? [pick(random, queries)] : []));
}

/** The capabilities asked for, singly and in ordered pairs. */
export function queryFeatures(queries: Queries): Features {
  const features: Record<string, number> = {};
  for (const [i, { capability }] of queries.entries()) {
    for (const name of [JSON.stringify([capability]), JSON.stringify([queries[i - 1]?.capability, capability])]) {
      features[name] = (features[name] ?? 0) + 1;
    }
  }
  return features;
}
