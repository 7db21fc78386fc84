/** Tells the user of transfers that take long: how far each has come, how long it still needs, and what would speed it. */
import { formatDuration } from '@tacet/runtime/settings';
import { RUN_THRESHOLD } from '@tacet/shared/call';
import type { OpenTransfer } from '../destination/destination.ts';

export const PROGRESS_EVERY_MS = 1000;
/** A transfer is reported once it is expected to need this much more time. */
const LONG_MS = 5000;
/** The speed is that of this many samples, so the expected time follows other calls' coming and going. */
const SAMPLES = 10;

/** How far a long request or answer has come. Bytes are counted as they travel, that is, compressed. */
export interface TransferProgress {
  readonly agent: string;
  readonly direction: 'up' | 'down';
  readonly bytes: number;
  /** For a stream, what its agent has written so far. */
  readonly total: number;
  readonly secondsLeft: number;
  /** The setting that would speed it, if any would. */
  readonly faster?: 'bulk: runs' | 'rate' | undefined;
}

export interface WatchedCall {
  readonly agent: string;
  /** Whether `bulk: runs` is off for this call, and could be used. */
  readonly couldUseRuns: boolean;
  readonly onProgress?: ((progress: TransferProgress) => void) | undefined;
}

interface TransferWatch extends WatchedCall {
  samples: { readonly at: number; readonly done: number; readonly direction: 'up' | 'down' }[];
  latest?: TransferProgress | undefined;
}

/** Turns samples of a link's transfers into reports. It has no clock of its own. */
export class ProgressMeter {
  readonly #calls = new Map<number, TransferWatch>();

  get idle(): boolean {
    return this.#calls.size === 0;
  }

  /** The long transfers that are under way. */
  get transfers(): TransferProgress[] {
    return [...this.#calls.values()].flatMap(({ latest }) => latest ?? []);
  }

  /** Returns what to call when the call has ended. */
  watch(handle: number, call: WatchedCall): (whole: boolean) => void {
    const watch: TransferWatch = { ...call, samples: [] };
    this.#calls.set(handle, watch);
    return (whole) => {
      if (this.#calls.delete(handle) && whole) finish(watch);
    };
  }

  /** Takes every transfer that is unfinished now. */
  sample(open: readonly OpenTransfer[], now: number): void {
    const byHandle = new Map(open.map((transfer) => [transfer.handle, transfer]));
    const sharing = { up: 0, down: 0 };
    for (const { direction, inRun } of open) if (!inRun) sharing[direction]++;
    for (const [handle, watch] of this.#calls) {
      const transfer = byHandle.get(handle);
      if (transfer?.direction !== watch.samples[0]?.direction) finish(watch);
      if (!transfer) continue;
      const { direction, done, total, inRun, bytesPerSecond } = transfer;
      watch.samples = [...watch.samples.slice(-SAMPLES), { at: now, done, direction }];
      const [first = { at: now, done }] = watch.samples;
      const measured = now > first.at ? (1000 * (done - first.done)) / (now - first.at) : 0;
      // Only the lane's speed is known before it is measured.
      const speed = measured || (inRun ? 0 : bytesPerSecond / sharing[direction]);
      if (speed === 0) continue;
      const secondsLeft = Math.ceil((total - done) / speed);
      // A stream that keeps up is always a little behind, and that is no long transfer.
      if (!watch.latest && 1000 * secondsLeft < LONG_MS) continue;
      const faster = inRun ? undefined : watch.couldUseRuns && total > RUN_THRESHOLD ? 'bulk: runs' : 'rate';
      watch.latest = { agent: watch.agent, direction, bytes: done, total, secondsLeft, faster };
      report(watch, watch.latest);
    }
  }
}

function finish(watch: TransferWatch): void {
  const { latest } = watch;
  watch.samples = [];
  watch.latest = undefined;
  if (latest) report(watch, { ...latest, bytes: latest.total, secondsLeft: 0, faster: undefined });
}

function report({ onProgress }: TransferWatch, progress: TransferProgress): void {
  try {
    onProgress?.(progress);
  } catch {
    // A fault in showing progress must not cost the caller its answer.
  }
}

const size = (bytes: number): string =>
  bytes < 1e6 ? `${Math.round(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;

/** Such as "receiving from billing: 310 kB of 1.5 MB, about 3.2m left". */
export function describeProgress({ agent, direction, bytes, total, secondsLeft }: TransferProgress): string {
  const what = `${direction === 'up' ? 'sending to' : 'receiving from'} ${agent || 'the gateway'}`;
  const left = secondsLeft > 0 ? `about ${formatDuration(1000 * secondsLeft)} left` : 'done';
  return `${what}: ${size(bytes)} of ${size(total)}, ${left}`;
}

/** How to speed a transfer, and what that shows. */
export const FASTER = {
  'bulk: runs': '--bulk runs is faster, and shows when a large transfer moves and roughly how large it is.',
  rate: 'A higher --rate is faster, costs more bytes all the time, and sets you apart from other clients.',
} as const;
