import { SMALL_BYTES } from '@tacet/runtime/limits';
import { joinInSteps } from '@tacet/shared/steps';

/** About a tick, so a lane could seldom have fetched an event sooner. */
export const BATCH_MS = 200;
/** Events that an agent sends together still come one by one, each after its ids are bound. */
const GATHER_MS = 10;

/**
 * Joins a stream's events into batches, at most one in each `everyMs` unless they are large. A record for each event
 * would fill the lane with padding, and show the gateway each token that a model writes. The end is never held back.
 */
export async function* inBatches(events: AsyncIterable<Uint8Array>, everyMs = BATCH_MS): AsyncGenerator<Uint8Array> {
  const source = events[Symbol.asyncIterator]();
  let next: Promise<IteratorResult<Uint8Array>> | undefined;
  let timer: NodeJS.Timeout | undefined;
  let sentAt = Number.NEGATIVE_INFINITY;
  try {
    for (let ended = false; !ended; ) {
      const batch: Uint8Array[] = [];
      let due: Promise<undefined> | undefined;
      try {
        for (let bytes = 0; bytes < 4 * SMALL_BYTES; ) {
          next ??= source.next();
          const step = await (due ? Promise.race([next, due]) : next);
          if (!step) break;
          next = undefined;
          ended = step.done === true;
          if (step.done) break;
          batch.push(step.value);
          bytes += step.value.length;
          due ??= new Promise((resolve) => {
            timer = setTimeout(resolve, Math.max(GATHER_MS, sentAt + everyMs - performance.now()), undefined);
          });
        }
      } finally {
        clearTimeout(timer);
        sentAt = performance.now();
        // Also before a fault, which must follow all that the agent did send.
        if (batch.length > 0) yield await joinInSteps(batch);
      }
    }
  } finally {
    // Not awaited: a source that waits for its agent ends only when the call's signal fires.
    source.return?.().catch(() => {});
  }
}
