import { setTimeout as sleep } from 'node:timers/promises';
import { RpcError, reasonOf } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { until } from '../rig/processes.ts';

/** Longer than calls wait while retired keys are replaced. */
const STALL_MS = 180_000;

/** Makes one call, and rejects if it fails. */
export type MakeCall = () => Promise<unknown>;

/** The calls that ended from one fault until the next. */
export interface Phase {
  readonly after: string;
  answered: number;
  /** By error code. */
  readonly failed: Record<string, number>;
}

/** The code with which a call failed. */
export function reasonFor(error: unknown): string {
  const { code, name } = error as NodeJS.ErrnoException;
  if (error instanceof RpcError) return reasonOf(error.error) ?? name;
  return typeof code === 'string' ? code : name;
}

/** Keeps every caller busy, and counts how its calls end. */
export class Load {
  readonly phases: Phase[];
  answered = 0;
  readonly #everyMs: number;
  readonly #signal: AbortSignal | undefined;
  /** For each caller, when the latest call that was answered began. */
  readonly #wellSince: number[];
  readonly #running: Promise<unknown>;
  #phase: Phase = { after: 'start', answered: 0, failed: {} };
  #stopped = false;

  /** A caller starts at most one call in `everyMs`, so the load is steady and leaves room for restarts. */
  constructor(repeated: readonly MakeCall[], everyMs: number, signal?: AbortSignal) {
    this.#everyMs = everyMs;
    this.phases = [this.#phase];
    this.#signal = signal;
    this.#wellSince = repeated.map(() => 0);
    this.#running = Promise.all(repeated.map((makeCall, index) => this.#drive(makeCall, index)));
  }

  begin(after: string): void {
    this.#phase = { after, answered: 0, failed: {} };
    this.phases.push(this.#phase);
  }

  /** Resolves once every caller has had a new call answered. */
  recovered(): Promise<void> {
    const now = performance.now();
    return this.#await(() => this.#wellSince.every((at) => at > now));
  }

  async reach(answered: number): Promise<void> {
    while (this.answered < answered) {
      const before = this.answered;
      await this.#await(() => this.answered > before);
    }
  }

  /** Starts no more calls, and resolves when the open ones have ended. */
  stop(): Promise<unknown> {
    this.#stopped = true;
    return this.#running;
  }

  async #await(condition: () => boolean): Promise<void> {
    const met = await until(() => this.#signal?.aborted || condition(), STALL_MS);
    this.#signal?.throwIfAborted();
    if (met) return;
    const { after, failed } = this.#phase;
    const slowest = this.#wellSince.indexOf(Math.min(...this.#wellSince)) + 1;
    const detail = `${JSON.stringify(failed)}. Caller ${slowest} of ${this.#wellSince.length} has waited longest`;
    throw new TacetError('DRILL_STALLED', `Calls did not recover after "${after}": ${detail}.`);
  }

  async #drive(makeCall: MakeCall, index: number): Promise<void> {
    while (!this.#stopped) {
      const began = performance.now();
      try {
        await makeCall();
        this.#wellSince[index] = began;
        this.#phase.answered++;
        this.answered++;
      } catch (error) {
        const reason = reasonFor(error);
        this.#phase.failed[reason] = (this.#phase.failed[reason] ?? 0) + 1;
      }
      await sleep(Math.max(0, began + this.#everyMs - performance.now()));
    }
  }
}
