/** What a monitor looks for in a log's leaves. Witnesses see only hashes, so they cannot. */
import { type Interval, MAX_INTERVAL_MS, parseInterval } from './intervals.ts';
import { cosignatureLifeMs, type KeyLeaf, parseKeyEntry } from './keys.ts';
import type { LogKind } from './origin.ts';

export interface LogEvent {
  /** A retirement and a shorter retention are the operator's right. The others are faults. */
  readonly event: 'retirement' | 'shorter retention' | 'fork' | 'two leaves' | 'retired keys' | 'broken time' | 'stale';
  readonly leaf: number;
  readonly detail: string;
}

export const isFault = ({ event }: LogEvent): boolean => event !== 'retirement' && event !== 'shorter retention';

const date = (ms: number): string => new Date(ms).toISOString();

/** Returns a function that takes each entry in order. It keeps only the last few. */
export function watchLeaves(kind: LogKind): (entry: string, leaf: number) => LogEvent[] {
  return kind === 'keys' ? watchKeys() : watchIntervals();
}

/**
 * An operator could show a monitor an old copy for ever, and clients the leaves that came after it.
 * `entry` is the last of a record log, or the last key period of a key log. `witnessed` is when a majority cosigned.
 */
export function staleness(kind: LogKind, entry: string, now: number, witnessed = Infinity): string | undefined {
  const { start, end } = kind === 'keys' ? parseKeyEntry(entry) : parseInterval(entry);
  // Keys are logged ahead of their time, and records after theirs.
  const [graceMs, lifeMs] =
    kind === 'keys'
      ? [cosignatureLifeMs(0), cosignatureLifeMs(end - start)]
      : [2 * MAX_INTERVAL_MS, 2 * MAX_INTERVAL_MS];
  const why = 'The log has stopped, or others are shown leaves that this copy lacks.';
  if (now > end + graceMs) return `The log reaches only ${date(end)}. ${why}`;
  return now > witnessed + lifeMs ? `The witnesses last cosigned it at ${date(witnessed)}. ${why}` : undefined;
}

function watchKeys(): ReturnType<typeof watchLeaves> {
  let generation: number | undefined;
  const latest = new Map<KeyLeaf['kind'], KeyLeaf & { leaf: number }>();
  return (entry, leaf) => {
    const period = parseKeyEntry(entry);
    const what = `${period.kind} from ${date(period.start)}, generation ${period.generation}`;
    if (period.generation < (generation ?? 0)) {
      return [{ event: 'retired keys', leaf, detail: `The ${what}, were logged after that generation was retired.` }];
    }
    const retired = generation !== undefined && period.generation > generation;
    generation = period.generation;
    const last = latest.get(period.kind);
    if (last?.generation === generation && period.start < last.end) {
      const detail = `The ${what}, are for a time that the log had covered by leaf ${last.leaf}. Clients may hold different keys.`;
      return [{ event: 'two leaves', leaf, detail }];
    }
    latest.set(period.kind, { ...period, leaf });
    return retired ? [{ event: 'retirement', leaf, detail: `All keys were replaced, starting with the ${what}.` }] : [];
  };
}

function watchIntervals(): ReturnType<typeof watchLeaves> {
  let previous: Interval | undefined;
  return (entry, leaf) => {
    const [last, interval] = [previous, parseInterval(entry)];
    previous = interval;
    if (last && interval.start !== last.end) {
      const detail = `The interval from ${date(interval.start)} follows one that ended at ${date(last.end)}.`;
      return [{ event: interval.start < last.end ? 'two leaves' : 'broken time', leaf, detail }];
    }
    if (!last || interval.expires >= last.expires) return [];
    const detail = `Records from ${date(interval.start)} are kept only until ${date(interval.expires)}.`;
    return [{ event: 'shorter retention', leaf, detail }];
  };
}
