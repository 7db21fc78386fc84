import type { KeptRecord } from '../verifier/verifier.ts';
import { withParents } from './forest.ts';

/** A parent that is shown again later than this is written again, which an audit allows. */
const REMEMBERED = 20_000;

/** Unix seconds. */
export interface Period {
  readonly since?: number | undefined;
  readonly before?: number | undefined;
}

/** Which of the export's logs holds a record, and in which leaf. */
export type LogPlace = readonly [log: number, leaf: number];

/** `shown` marks a parent, which its caller showed and its own operator logs. */
export type ExportedRecord = KeptRecord & { readonly log?: LogPlace; readonly shown?: true };

/** Turns kept records into an export's. With their parents in it, however old, it can be audited without any other. */
export class RecordExporter {
  readonly #period: Period;
  #written = new Set<string>();
  #writtenBefore = new Set<string>();

  constructor(period: Period = {}) {
    this.#period = period;
  }

  /** A record with a `place` is always written, since its interval is verified whole. */
  take(kept: object, place?: LogPlace): ExportedRecord[] {
    const { since = 0, before = Infinity } = this.#period;
    const { iat } = (kept as KeptRecord).receipt;
    if (!place && (iat < since || iat >= before)) return [];
    const parents = withParents(kept as KeptRecord);
    const own = parents.pop() as KeptRecord;
    const shown = parents
      .filter((parent) => this.#isNew(parent))
      .map((parent) => ({ ...parent, shown: true as const }));
    return this.#isNew(own) || place ? [...shown, place ? { ...own, log: place } : own] : shown;
  }

  #isNew({ receipt: { signature } }: KeptRecord): boolean {
    if (this.#written.has(signature) || this.#writtenBefore.has(signature)) return false;
    if (this.#written.size === REMEMBERED) [this.#writtenBefore, this.#written] = [this.#written, new Set()];
    this.#written.add(signature);
    return true;
  }
}

/** The kept records of a period as an export with no proofs, for a verifier that has no record log. */
export async function* exportRecords(
  kept: AsyncIterable<object> | Iterable<object>,
  period?: Period,
): AsyncGenerator<ExportedRecord> {
  const exporter = new RecordExporter(period);
  for await (const entry of kept) yield* exporter.take(entry);
}
