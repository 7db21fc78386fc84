/** The payload of a full TCP segment on an Ethernet path. */
const SEGMENT_BYTES = 1448;

/** Linux waits at least this long, beyond the round trip, before it sends a lost segment again. */
const MIN_RETRANSMIT_MS = 200;

export interface PathOptions {
  /** Added each way, so half the round trip. */
  readonly delayMs: number;
  /** The chance that a segment is lost, from 0 up to but not including 1. */
  readonly loss: number;
  readonly random: () => number;
}

/** How long `size` bytes take to cross the path. TCP hides a loss from its users, who see only the wait. */
export function transitMs(size: number, { delayMs, loss, random }: PathOptions): number {
  if (loss === 0) return delayMs;
  let worst = 0;
  for (let sent = 0; sent < size; sent += SEGMENT_BYTES) {
    let losses = 0;
    while (random() < loss) losses++;
    worst = Math.max(worst, losses);
  }
  return delayMs + worst * (2 * delayMs + MIN_RETRANSMIT_MS);
}
