import type { KeptRecord } from '../verifier/verifier.ts';

/**
 * Turns kept records into an export, in which each stands alone with its chain. The parents that callers showed
 * come along, so that one operator's export can be audited without the others'.
 */
export async function* exportRecords(kept: AsyncIterable<object> | Iterable<object>): AsyncGenerator<KeptRecord> {
  const written = new Set<string>();
  for await (const entry of kept) {
    const { parents = [], ...own } = entry as KeptRecord;
    const earlier = parents.map((parent, at) => ({ ...parent, chain: own.chain?.slice(0, at - parents.length) }));
    for (const record of [...earlier, own]) {
      if (written.has(record.receipt.signature)) continue;
      written.add(record.receipt.signature);
      yield record;
    }
  }
}
