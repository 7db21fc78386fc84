import { type Directory, periodAt } from '../directory/directory.ts';

const DELAY_MS = { min: 4000, max: 60_000 };
/** A gateway lists a few periods, so only one that makes up ever new ones gets here. */
const MAX_ENTRIES = 256;

/** The directory's lists of periods. */
const KINDS = ['periods', 'voucherPeriods'] as const;
type PeriodKind = (typeof KINDS)[number];

export interface KeyTimes {
  /** The longest time between a client's fetches. */
  readonly refreshMs: number;
  /** How long after asking for the directory a client may call under it. */
  readonly leaseMs: number;
  /** How long replacement keys wait. */
  readonly delayMs: number;
}

/** 12, 30 and 60 seconds, and less for key periods under four minutes. */
export function keyTimes({ periods }: Directory): KeyTimes {
  const quarter = Math.min(...periods.map(({ start, end }) => end - start)) / 4;
  const delayMs = Math.min(DELAY_MS.max, Math.max(DELAY_MS.min, quarter));
  return { refreshMs: Math.max(100, Math.min(delayMs / 5, quarter)), leaseMs: delayMs / 2, delayMs };
}

/** How a directory compares with those seen before it. */
export type Standing =
  /** It agrees wherever they cover the same time. */
  | 'follows'
  /** It agrees, but is an older copy than the last. */
  | 'behind'
  /** It has other keys for some time, and says so with a higher generation. */
  | 'replaces'
  /** It has keys that were replaced. */
  | 'goes back'
  /** It has other keys or another shape for some time, under the same generation. */
  | 'contradicts';

/** All that a directory says about one stretch of time. */
interface HistoryEntry {
  readonly kind: PeriodKind;
  readonly start: number;
  readonly end: number;
  readonly generation: number;
  readonly text: string;
  readonly listedAt: number;
}

/** The last directory that was accepted, and the periods of earlier ones that still matter. */
export class KeyHistory {
  #last: Directory | undefined;
  #entries: HistoryEntry[] = [];

  get last(): Directory | undefined {
    return this.#last;
  }

  judge(next: Directory, now: number): Standing {
    const known = this.#remembered(now);
    const clashes = entriesOf(next, now).flatMap((entry) =>
      known
        .filter(({ kind, start, end }) => kind === entry.kind && start < entry.end && entry.start < end)
        .filter(({ text }) => text !== entry.text)
        .map(({ generation }) => entry.generation - generation),
    );
    if (clashes.some((rise) => rise < 0)) return 'goes back';
    if (clashes.includes(0) || known.length > MAX_ENTRIES) return 'contradicts';
    if (clashes.length > 0) return 'replaces';
    const last = this.#last;
    // A directory with no key for now, as from a gateway whose clock was ahead, holds nothing back.
    const behind = (kind: PeriodKind): boolean =>
      periodAt<Pick<HistoryEntry, 'start' | 'end'>>(last?.[kind] ?? [], now) !== undefined &&
      endOf(next[kind]) < endOf(last?.[kind]);
    return KINDS.some(behind) ? 'behind' : 'follows';
  }

  /** After a replacement the earlier periods are forgotten: nobody may hold them once the delay is over. */
  accept(next: Directory, now: number, replaces: boolean): void {
    const listed = entriesOf(next, now);
    const earlier = replaces ? [] : this.#remembered(now);
    this.#entries = [...listed, ...earlier.filter(({ text }) => !listed.some((entry) => entry.text === text))];
    this.#last = next;
  }

  /** What is current, and what a client may still have a lease on. The last directory counts as listed until now. */
  #remembered(now: number): HistoryEntry[] {
    const listed = this.#last ? entriesOf(this.#last, now) : [];
    const earlier = this.#entries.slice(listed.length);
    return [
      ...listed,
      ...earlier.filter(({ start, end, listedAt }) => (start <= now && now < end) || now - listedAt < DELAY_MS.max),
    ];
  }
}

const endOf = (periods: Directory[PeriodKind]): number => periods?.at(-1)?.end ?? 0;

/** Directories have been through the schema, which fixes the order of their members. */
function entriesOf(directory: Directory, listedAt: number): HistoryEntry[] {
  return KINDS.flatMap((kind) =>
    (directory[kind] ?? []).map((period) => {
      const { start, end, generation } = period;
      return { kind, start, end, generation, text: JSON.stringify(period), listedAt };
    }),
  );
}
