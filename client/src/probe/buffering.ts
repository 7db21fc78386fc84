import type { Answer } from './call.ts';

/** Half of the gateway's pause between the two lines of its answer. */
const MIN_SPREAD_MS = 250;
/** A hop that buffers does so every time. A lost packet or a busy machine joins the two parts only now and then. */
const TRIES = 4;

/** Passes once the parts of an answer arrive apart. */
export async function unbuffered(ask: () => Promise<Pick<Answer, 'arrivals'>>): Promise<string> {
  for (let tries = 0; tries < TRIES; tries++) {
    const { arrivals } = await ask();
    const spreadMs = (arrivals.at(-1) ?? 0) - (arrivals[0] ?? 0);
    if (spreadMs >= MIN_SPREAD_MS) return `Two parts sent 500 ms apart arrived ${spreadMs} ms apart.`;
  }
  throw new Error(
    `Two parts sent 500 ms apart arrived together, ${TRIES} times. A hop buffers replies: turn that off, or use --no-runs.`,
  );
}
