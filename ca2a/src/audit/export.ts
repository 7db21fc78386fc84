import type { KeptRecord } from '../verifier/index.ts';

/** A kept record after the parents that its caller showed, each standing alone with its own part of the chain. */
export function withParents({ parents = [], ...own }: KeptRecord): KeptRecord[] {
  const earlier = parents.map((parent, at) => ({ ...parent, chain: own.chain?.slice(0, at - parents.length) }));
  return [...earlier, own];
}

/** Turns kept records into an export. With the parents in it, it can be audited without other operators' exports. */
export async function* exportRecords(kept: AsyncIterable<object> | Iterable<object>): AsyncGenerator<KeptRecord> {
  const written = new Set<string>();
  for await (const entry of kept) {
    for (const record of withParents(entry as KeptRecord)) {
      if (written.has(record.receipt.signature)) continue;
      written.add(record.receipt.signature);
      yield record;
    }
  }
}
