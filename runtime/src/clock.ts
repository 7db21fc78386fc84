/**
 * Node's timers count whole milliseconds from the event loop's last wake-up. When a secret can wake the loop, as a
 * message from another thread does, it shows in the fraction. So a paced thread sets its timer early and blocks for
 * the rest.
 */
import type { Clock } from '@tacet/shared/pacing';

/** How early such a timer is set. */
export const TIMER_SLACK_MS = 1.5;

const NEVER_NOTIFIED = new Int32Array(new SharedArrayBuffer(4));

/** Blocks the thread, without using the processor, for a time that may be a fraction of a millisecond. */
export function block(ms: number): void {
  if (ms > 0) Atomics.wait(NEVER_NOTIFIED, 0, 0, ms);
}

/** A clock on Node's timers. With `earlyMs`, they are set that much ahead of their time. */
export function timerClock(now: () => number, earlyMs = 0): Clock {
  return {
    now,
    at(time, action): () => void {
      const timer = setTimeout(action, Math.max(0, time - now() - earlyMs));
      return () => clearTimeout(timer);
    },
  };
}

/** Unix milliseconds. */
export const systemClock: Clock = timerClock(() => Date.now());

/** Milliseconds that never jump, and that every thread and process of this machine counts alike. */
export function steadyNow(): number {
  const [seconds, nanoseconds] = process.hrtime();
  return seconds * 1000 + nanoseconds / 1e6;
}

/** Steady time for a thread that may block, to act at the very instant. */
export const preciseClock: Clock = {
  ...timerClock(steadyNow, TIMER_SLACK_MS),
  reach: (time) => block(time - steadyNow()),
};
