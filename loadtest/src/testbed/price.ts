import type { Recording, Sample, TraceEvent } from './model.ts';
import { mean, sum } from './numbers.ts';

export interface Price {
  /** The mean workflow, from its start to its last reply, and every byte that crossed the link in that time. */
  readonly seconds: number;
  readonly bytes: number;
  /** Against `direct` on the same workflows. */
  readonly timeRatio: number;
  readonly bytesRatio: number;
  /** With all that the client sent before and after its work: under `cover`, running on to the epoch. */
  readonly sessionBytesRatio: number;
  readonly runOnSeconds: number;
  /** Of a client with nothing to say, once it has connected. */
  readonly idleBytesPerSecond: number;
}

export const bytesOf = (events: readonly TraceEvent[]): number => sum(events.map(({ size }) => size));
const workMs = ({ workStart, workEnd }: Recording): number => workEnd - workStart;
const workBytes = ({ events, workStart, workEnd }: Recording): number =>
  bytesOf(events.filter(({ at }) => at >= workStart && at <= workEnd));
const sinceStart = ({ events, workStart }: Recording): TraceEvent[] => events.filter(({ at }) => at >= workStart);
const spanMs = ({ events, workStart }: Recording): number => Math.max(0, (events.at(-1)?.at ?? 0) - workStart);
const ratio = (a: number, b: number): number => (b > 0 ? a / b : 0);

export function priceOf({ busy, idle }: Pick<Sample, 'busy' | 'idle'>, direct: readonly Recording[]): Price {
  const baselines = new Map(direct.map((recording) => [recording.workflow.id, recording]));
  const own = busy.filter(({ workflow }) => baselines.has(workflow.id));
  const base = own.map(({ workflow }) => baselines.get(workflow.id) as Recording);
  const [ms, bytes, baseBytes] = [mean(own.map(workMs)), mean(own.map(workBytes)), mean(base.map(workBytes))];
  return {
    seconds: ms / 1000,
    bytes,
    timeRatio: ratio(ms, mean(base.map(workMs))),
    bytesRatio: ratio(bytes, baseBytes),
    sessionBytesRatio: ratio(mean(own.map(({ events }) => bytesOf(events))), baseBytes),
    runOnSeconds: mean(own.map(({ events, workEnd }) => Math.max(0, (events.at(-1)?.at ?? 0) - workEnd))) / 1000,
    idleBytesPerSecond: ratio(sum(idle.map(sinceStart).map(bytesOf)), sum(idle.map(spanMs)) / 1000),
  };
}
