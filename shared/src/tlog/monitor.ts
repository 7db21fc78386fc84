/** What a monitor looks for in a log's leaves. Witnesses see only hashes, so they cannot. */
import { type Interval, parseInterval } from './intervals.ts';
import { type KeyLeaf, parseKeyEntry } from './keys.ts';
import type { LogKind } from './origin.ts';

export interface LogEvent {
  /** A retirement and a shorter retention are the operator's right. The others are faults. */
  readonly event: 'retirement' | 'shorter retention' | 'fork' | 'two leaves' | 'retired keys' | 'broken time';
  readonly leaf: number;
  readonly detail: string;
}

export const isFault = ({ event }: LogEvent): boolean => event !== 'retirement' && event !== 'shorter retention';

const date = (ms: number): string => new Date(ms).toISOString();

/** Returns a function that takes each entry in order. It keeps only the last few. */
export function watchLeaves(kind: LogKind): (entry: string, leaf: number) => LogEvent[] {
  return kind === 'keys' ? watchKeys() : watchIntervals();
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
