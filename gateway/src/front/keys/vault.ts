import { faultOf, type Logger } from '@tacet/runtime/log';
import { TacetError } from '@tacet/shared/errors';
import { askForSeal, offerSeals } from './handover.ts';
import { type KeyState, openSchedule, type Schedule, type StoredSchedule, writeSchedule } from './schedule.ts';
import { newSeal, reachSeal, type Seal, SealFolder, stepSeal } from './seals.ts';

/** One node's access to the stored private keys. It holds the seal that opens them, and erases every earlier one. */
export class Vault {
  readonly #state: KeyState;
  readonly #logger: Logger;
  readonly #folder: SealFolder;
  /** The stored schedule's seal, and after it that of a write under way. */
  #seals: Seal[] = [];
  #opened: { readonly bytes: Uint8Array; readonly schedule: Schedule } | undefined;
  #stopOffering: (() => void) | undefined;
  #warned = false;

  constructor(state: KeyState, logger: Logger) {
    this.#state = state;
    this.#logger = logger;
    this.#folder = new SealFolder(state.data);
  }

  /** The schedule with its private keys. Nothing, if neither this node nor any other has their seal. */
  async open(stored: StoredSchedule, signal: AbortSignal): Promise<Schedule | undefined> {
    const { bytes, seal: name } = stored;
    if (bytes && this.#opened && Buffer.compare(bytes, this.#opened.bytes) === 0) return this.#opened.schedule;
    const { fleet } = this.#state.store;
    if (fleet) this.#stopOffering ??= await offerSeals(this.#state, (asked) => reachSeal(this.#seals, asked));
    const sources = [
      () => name && reachSeal(this.#seals, name),
      async () => name && reachSeal((await this.#onDisk(() => this.#folder.read())) ?? [], name),
      () => (name && fleet ? askForSeal(this.#state, name, signal) : undefined),
    ];
    for (const source of sources) {
      const seal = await source();
      const schedule = openSchedule(stored, seal);
      if (!schedule) continue;
      this.#seals = seal ? [seal] : [];
      if (seal && fleet) await this.#onDisk(() => this.#folder.write(seal));
      await this.#onDisk(() => this.#folder.eraseAllBut(seal));
      this.#opened = bytes && { bytes, schedule };
      return schedule;
    }
    return undefined;
  }

  /** Replaces the schedule that was last opened. The next `open` shows whether this write won, and erases the other seal. */
  async write(stored: StoredSchedule, next: Schedule): Promise<void> {
    const current = stored.seal && reachSeal(this.#seals, stored.seal);
    // In a fleet the next seal follows from this one, so that a rotation needs no other node to be up.
    const seal = current && this.#state.store.fleet ? stepSeal(current, current.step + 1) : newSeal();
    this.#seals = current ? [current, seal] : [seal];
    this.#opened = undefined;
    await this.#onDisk(() => this.#folder.write(seal));
    await writeSchedule(this.#state, stored, next, seal);
  }

  close(): void {
    this.#stopOffering?.();
  }

  /** A node of a fleet can do without its disk, since the others hold the seal too. */
  async #onDisk<T>(work: () => Promise<T>): Promise<T | undefined> {
    try {
      return await work();
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      if (!this.#state.store.fleet) {
        throw new TacetError(
          'DATA_UNUSABLE',
          `Cannot keep the keys' seal in ${this.#folder.path} (${code}). Check that disk.`,
        );
      }
      if (!this.#warned) {
        const message = `Cannot keep the keys' seal in ${this.#folder.path}. If every node stops at once, the keys are retired.`;
        this.#logger.warn(faultOf(error), message);
      }
      this.#warned = true;
      return undefined;
    }
  }
}
