import type { Features, Observer, TraceEvent } from '../model.ts';
import { deviation, groupBy, mean, quantile, sum } from '../numbers.ts';

type Draft = Record<string, number>;

/** The ends of the stretches of time that are described one by one, in seconds. Work comes early, so they widen. */
export const WINDOWS = [1, 2, 4, 6, 9, 13, 18, 25, 40, Number.POSITIVE_INFINITY];

function add(features: Draft, name: string): void {
  features[name] = (features[name] ?? 0) + 1;
}

function describe(features: Draft, name: string, values: readonly number[]): void {
  const sorted = Float64Array.from(values).sort();
  features[`${name} mean`] = mean(values);
  features[`${name} deviation`] = deviation(values);
  for (const percent of [0, 10, 50, 90, 100]) features[`${name} p${percent}`] = quantile(sorted, percent / 100);
}

function gaps(events: readonly TraceEvent[]): number[] {
  return events.slice(1).map((event, i) => event.at - (events[i] as TraceEvent).at);
}

const sizes = (events: readonly TraceEvent[]): number[] => events.map(({ size }) => size);

/** The paper's: endpoints, direction pairs and triples, counts, duration, gaps, sizes and the longest burst. */
function coarse(features: Draft, events: readonly TraceEvent[]): void {
  let recent = '';
  let burst = 0;
  for (const { direction, endpoint } of events) {
    if (endpoint !== undefined) add(features, `endpoint ${endpoint}`);
    recent = (recent + direction[0]).slice(-3);
    for (let length = 1; length <= recent.length; length++) add(features, `directions ${recent.slice(-length)}`);
    burst = direction === 'down' ? burst + 1 : 0;
    features.burst = Math.max(features.burst ?? 0, burst);
  }
  const duration = events.at(-1)?.at ?? 0;
  const up = events.filter(({ direction }) => direction === 'up');
  const [bytes, bytesUp] = [sum(sizes(events)), sum(sizes(up))];
  Object.assign(features, {
    events: events.length,
    duration,
    rate: duration > 0 ? events.length / duration : 0,
    'share up': up.length / events.length || 0,
    bytes,
    'bytes up': bytesUp,
    'bytes down': bytes - bytesUp,
    'share of bytes up': bytesUp / bytes || 0,
    connections: new Set(events.map(({ connection }) => connection)).size,
  });
  describe(features, 'gap', gaps(events));
  describe(features, 'size', sizes(events));
}

/** For each request, when it left and how long the first bytes of its reply took. */
function replyDelays(events: readonly TraceEvent[]): { at: number; delay: number }[] {
  const waiting = new Map<number, number>();
  return events.flatMap(({ at, connection, direction }) => {
    const sentAt = waiting.get(connection);
    if (direction === 'up') waiting.set(connection, at);
    else if (waiting.delete(connection)) return [{ at: sentAt as number, delay: at - (sentAt as number) }];
    return [];
  });
}

/** What a shaper that gets sizes and counts right may still give away. */
function fine(features: Draft, events: readonly TraceEvent[]): void {
  const windowOf = ({ at }: { at: number }): number => WINDOWS.findIndex((end) => at < end * 1000);
  for (const [direction, own] of groupBy(events, (event) => event.direction)) {
    describe(features, `gap ${direction}`, gaps(own));
    describe(features, `size ${direction}`, sizes(own));
    for (const [window, inWindow] of groupBy(own, windowOf)) {
      features[`window ${window} bytes ${direction}`] = sum(sizes(inWindow));
      features[`window ${window} gap ${direction} deviation`] = deviation(gaps(inWindow));
    }
  }
  const replies = replyDelays(events);
  const delays = replies.map(({ delay }) => delay);
  describe(features, 'reply delay', delays);
  // Bins a quarter of an octave wide find a second mode, however small.
  for (const delay of delays) add(features, `reply delay bin ${Math.round(4 * Math.log2(1 + delay))}`);
  for (const [window, own] of groupBy(replies, windowOf)) {
    const inWindow = own.map(({ delay }) => delay);
    features[`window ${window} reply delay mean`] = mean(inWindow);
    features[`window ${window} reply delay least`] = inWindow.reduce((a, b) => Math.min(a, b));
    features[`window ${window} reply delay most`] = inWindow.reduce((a, b) => Math.max(a, b));
  }
}

/** The built-in observer of a link. A custom one can add to its features. */
export const trafficObserver: Observer = {
  name: 'link',
  features(events): Features {
    const features: Draft = {};
    coarse(features, events);
    fine(features, events);
    return features;
  },
};

/** The first `fraction` of the events, timed from the first. It takes nothing from the workflow, which is secret. */
export function opening(events: readonly TraceEvent[], fraction = 1): TraceEvent[] {
  const start = events[0]?.at ?? 0;
  return events.slice(0, Math.ceil(events.length * fraction)).map((event) => ({ ...event, at: event.at - start }));
}
