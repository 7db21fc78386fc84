import type { Features, Recording, SeenCall } from '../model.ts';
import { pick, type Random } from '../random.ts';

type Queries = readonly SeenCall[];

export function queriesOf({ calls = [] }: Recording): Queries {
  return calls.filter(({ capability }) => capability !== undefined);
}

/**
 * The queries that an identifier ties to one client: a mark that recurs in one workflow and appears in no other.
 * Through tacet there should be none.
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

/** What the registry reads in one query of a workflow, picked at random: the capability asked for, and the size. */
export function queryFeatures(queries: Queries, random: Random): Features {
  const query = pick(random, queries);
  return query ? { [`asks for ${query.capability}`]: 1, size: query.size } : {};
}
