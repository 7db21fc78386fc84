import type { KeptRecord } from '../verifier/verifier.ts';

/** A kept record after the parents that its caller showed, each standing alone with its own part of the chain. */
export function withParents({ parents = [], ...own }: KeptRecord): KeptRecord[] {
  const earlier = parents.map((parent, at) => ({ ...parent, chain: own.chain?.slice(0, at - parents.length) }));
  return [...earlier, own];
}

/**
 * Turns the kept records of a period, in Unix seconds, into an export. With their parents in it, however old, it can
 * be audited without any other export.
 */
export async function* exportRecords(
  kept: AsyncIterable<object> | Iterable<object>,
  { since = 0, before = Infinity }: { readonly since?: number; readonly before?: number } = {},
): AsyncGenerator<KeptRecord> {
  const written = new Set<string>();
  for await (const entry of kept) {
    const { iat } = (entry as KeptRecord).receipt;
    if (iat < since || iat >= before) continue;
    for (const record of withParents(entry as KeptRecord)) {
      if (written.has(record.receipt.signature)) continue;
      written.add(record.receipt.signature);
      yield record;
    }
  }
}
