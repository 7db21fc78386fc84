import type { KeyObject } from 'node:crypto';
import { availableParallelism } from 'node:os';
import { workerUrl } from '@tacet/runtime/threads';
import { Piscina } from 'piscina';
import { refusal } from './refusals.ts';
import type { SigningTask } from './sign.worker.ts';

/** Batches that may wait or be in hand. One account cannot fill the queue for the others. */
const MAX_BATCHES = 512;
const MAX_BATCHES_PER_ACCOUNT = 64;
/** Changes name no account, so they share one part, and leave the rest to draws. */
const MAX_CHANGES = 384;

/** Signs on worker threads. */
export class SigningPool {
  readonly #waiting = new Map<string | undefined, number>();
  readonly #onError: (error: unknown) => void;
  #total = 0;
  #closed = false;
  readonly #pool = new Piscina<SigningTask, Uint8Array[]>({
    filename: String(workerUrl('./sign.worker', import.meta.url)),
    minThreads: 1,
    maxThreads: Math.max(1, Math.min(4, availableParallelism() - 1)),
    idleTimeout: 60_000,
  });

  constructor(onError: (error: unknown) => void) {
    this.#onError = onError;
    this.#pool.on('error', onError);
  }

  async sign(
    accountId: string | undefined,
    privateKey: KeyObject,
    messages: readonly Uint8Array[],
  ): Promise<Uint8Array[]> {
    const most = accountId === undefined ? MAX_CHANGES : MAX_BATCHES_PER_ACCOUNT;
    if (this.#total >= MAX_BATCHES || (this.#waiting.get(accountId) ?? 0) >= most) {
      throw refusal('TOKEN_ISSUER_BUSY');
    }
    this.#count(accountId, 1);
    try {
      return await this.#pool.run({ privateKey, messages });
    } catch (error) {
      if (this.#closed) throw refusal('TOKEN_ISSUER_BUSY');
      // An error loses its code on the way out of a thread.
      this.#onError(error);
      throw refusal('TOKEN_SIGNING_FAILED');
    } finally {
      this.#count(accountId, -1);
    }
  }

  close(): Promise<void> {
    this.#closed = true;
    return this.#pool.destroy();
  }

  #count(accountId: string | undefined, change: number): void {
    const waiting = (this.#waiting.get(accountId) ?? 0) + change;
    this.#total += change;
    if (waiting === 0) this.#waiting.delete(accountId);
    else this.#waiting.set(accountId, waiting);
  }
}
