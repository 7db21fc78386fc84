/**
 * Large work, done a step at a time so that small calls pass it. All the large work of one thread shares one queue:
 * a small call needs a dozen turns of the event loop, and waits for one step in each, however many large calls there are.
 * Nothing here depends on whether small calls are about, or a large caller could tell from its own speed.
 */

/** How much is read, copied or sealed at a stretch, which takes a millisecond or two. */
export const STEP_BYTES = 256 * 1024;

/**
 * Large work also rests, which leaves the processor to the other threads and hops that a small call must pass.
 * `share` is the part of the thread's time that it may take, and `creditMs` how far it may run ahead of that.
 */
const PACE = { alone: { share: 1 / 2, creditMs: 60 }, crowd: { share: 1 / 4, creditMs: 0 } };
/** A step that a stopped process or a busy machine stretched is charged no more than this. */
const LONGEST_STEP_MS = 20;

const waiting: (() => void)[] = [];
let running = false;
/** When the steps taken so far will have had their rest. */
let restedAt = 0;

/** Lets the thread's other work run, and resolves when it is this job's turn for a step. */
export function pause(): Promise<void> {
  return new Promise((resolve) => {
    waiting.push(resolve);
    if (!running) nextStep();
  });
}

const pace = (): typeof PACE.alone => (waiting.length > 1 ? PACE.crowd : PACE.alone);

function nextStep(): void {
  running = waiting.length > 0;
  if (!running) return;
  const restMs = restedAt - performance.now() - pace().creditMs;
  if (restMs >= 1) setTimeout(step, restMs);
  else step();
}

function step(): void {
  let began = 0;
  setImmediate(() => {
    began = performance.now();
    waiting.shift()?.();
  });
  // The job's continuation runs between these two.
  setImmediate(() => {
    restedAt = Math.max(restedAt, began) + Math.min(performance.now() - began, LONGEST_STEP_MS) / pace().share;
    nextStep();
  });
}

/** Passes a stream on, with a pause after each step's worth of it. */
export async function* inSteps(source: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array, void> {
  let bytes = 0;
  for await (const piece of source) {
    if (bytes >= STEP_BYTES) {
      bytes = 0;
      await pause();
    }
    bytes += piece.length;
    yield piece;
  }
}

/** Joins bytes that may be many. Copying into new memory is slow, since the system maps it page by page. */
export async function joinInSteps(parts: readonly Uint8Array[]): Promise<Buffer> {
  const joined = Buffer.allocUnsafe(parts.reduce((sum, part) => sum + part.length, 0));
  let [at, pausedAt] = [0, 0];
  for (const part of parts) {
    for (let from = 0; from < part.length; from += STEP_BYTES) {
      if (at - pausedAt >= 4 * STEP_BYTES) {
        pausedAt = at;
        await pause();
      }
      const piece = part.subarray(from, from + STEP_BYTES);
      joined.set(piece, at);
      at += piece.length;
    }
  }
  return joined;
}

/** Returns a function that runs each piece of work once the one before has ended, well or badly. It keeps no result. */
export function oneAtATime(): <T>(work: () => T | Promise<T>) => Promise<T> {
  const forget = (): void => {};
  let last = Promise.resolve();
  return (work) => {
    const result = last.then(work);
    last = result.then(forget, forget);
    return result;
  };
}
