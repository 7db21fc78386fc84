/**
 * Node's timers count whole milliseconds from the event loop's last wake-up. When a secret can wake the loop, as a
 * message from another thread does, it shows in the fraction. So a paced thread sets its timer early and blocks for
 * the rest.
 */

/** How early such a timer is set. */
export const TIMER_SLACK_MS = 1.5;

const NEVER_NOTIFIED = new Int32Array(new SharedArrayBuffer(4));

/** Blocks the thread, without using the processor, for a time that may be a fraction of a millisecond. */
export function block(ms: number): void {
  if (ms > 0) Atomics.wait(NEVER_NOTIFIED, 0, 0, ms);
}
