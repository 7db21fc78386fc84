import { setTimeout as sleep } from 'node:timers/promises';
import type { RootDatabase } from 'lmdb';
import { MOVED, unavailable } from './backend.ts';
import { SEAL_KEY } from './lmdb-layout.ts';

const MAX_WAITING_WRITES = 20_000;
const MAX_WAITING_BYTES = 64 * 1024 * 1024;
/** A commit costs as much as twenty writes, so a store that is in demand waits this long for more to share one. */
const GATHER_MS = 3;
const STALL_MS = 10_000;
/** lmdb-js prints every failed commit, so a full disk is not tried more often than this. */
const REST_MS = 500;
const WRITE_FAILED = 'a write failed. Check that the disk of the data folder has room.';

interface Write {
  readonly change: () => unknown;
  readonly resolve: (result: never) => void;
  readonly reject: (error: Error) => void;
}

/**
 * Group commit: the writes that arrive while one transaction is being synced share the next one.
 * LMDB's writer lock orders transactions across processes, so each change reads and writes atomically.
 */
export class Writer {
  readonly #db: RootDatabase<Buffer, string>;
  readonly #committed: () => void;
  #waiting: Write[] = [];
  #waitingBytes = 0;
  #running: Promise<void> | undefined;
  #stalled = false;
  #restUntil = 0;

  constructor(db: RootDatabase<Buffer, string>, committed: () => void) {
    this.#db = db;
    this.#committed = committed;
  }

  /** Runs `change` in a transaction, and resolves to its result once that is on disk. */
  write<T>(bytes: number, change: () => T): Promise<T> {
    if (this.#stalled) return Promise.reject(unavailable('its disk does not answer.'));
    if (performance.now() < this.#restUntil) return Promise.reject(unavailable(WRITE_FAILED));
    if (this.#waiting.length >= MAX_WAITING_WRITES || this.#waitingBytes > MAX_WAITING_BYTES) {
      return Promise.reject(unavailable('its disk cannot keep up.'));
    }
    return new Promise((resolve, reject) => {
      this.#waiting.push({ change, resolve, reject });
      this.#waitingBytes += bytes;
      this.#running ??= this.#run();
    });
  }

  writeEvenIfSealed<T>(change: () => T): Promise<T> {
    return this.#db.childTransaction(change).catch((error) => Promise.reject(commitFault(error)));
  }

  async drain(): Promise<void> {
    await this.#running;
  }

  #take(): Write[] {
    const batch = this.#waiting;
    this.#waiting = [];
    this.#waitingBytes = 0;
    return batch;
  }

  async #run(): Promise<void> {
    let inDemand = false;
    do {
      // Even the shorter wait lets the callers that the last commit woke add their next writes.
      await (inDemand ? sleep(GATHER_MS) : new Promise(setImmediate));
      inDemand = await this.#commit(this.#take());
    } while (this.#waiting.length > 0);
    this.#running = undefined;
  }

  /** Resolves to whether other writes came meanwhile. */
  async #commit(batch: Write[]): Promise<boolean> {
    const stall = setTimeout(() => {
      this.#stalled = true;
      for (const write of [...batch, ...this.#take()]) write.reject(unavailable('its disk does not answer.'));
    }, STALL_MS);
    try {
      // Unlike `transaction`, a child transaction is rolled back if a change throws.
      const results = await this.#db.childTransaction(() =>
        this.#db.doesExist(SEAL_KEY) ? undefined : batch.map((write) => write.change()),
      );
      this.#committed();
      for (const [index, write] of batch.entries()) {
        if (results) write.resolve(results[index] as never);
        else write.reject(unavailable(MOVED));
      }
    } catch (error) {
      const fault = commitFault(error);
      this.#restUntil = performance.now() + REST_MS;
      for (const write of batch) write.reject(fault);
    } finally {
      clearTimeout(stall);
      this.#stalled = false;
    }
    return this.#waiting.length > 0;
  }
}

function commitFault(error: unknown): Error {
  // lmdb-js rejects this second promise as well, which would end the process if nothing handled it.
  (error as { commitError?: Promise<never> }).commitError?.catch(() => {});
  const fault = unavailable(WRITE_FAILED);
  fault.cause = error;
  return fault;
}
