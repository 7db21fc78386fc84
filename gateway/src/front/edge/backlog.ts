/** A turn of the event loop that reads less than this has emptied its sockets: any TCP window holds more. */
const LIGHT_TURN_BYTES = 32 * 1024;
/** Cells that are opened without catching up: about 100 ms of work, so that a pause for garbage collection sheds none. */
const MAX_BEHIND = 768;
/** If even shedding never catches up, `MAX_BEHIND` in every this many are still served. */
const ROUND = 8192;

/**
 * Tells when cells are queueing in the kernel or at their sender, where they cannot be counted. One turn's worth is no
 * measure of that, since a turn reads only as much as the kernel's receive window holds.
 */
export class Backlog {
  #cells = 0;
  #turnBytes = 0;

  /** Counts a cell, and says whether to shed it. */
  sheds(bytes: number): boolean {
    if (this.#cells === 0) setImmediate(this.#endTurn);
    this.#turnBytes += bytes;
    return this.#cells++ % ROUND >= MAX_BEHIND;
  }

  readonly #endTurn = (): void => {
    if (this.#turnBytes < LIGHT_TURN_BYTES) this.#cells = 0;
    else setImmediate(this.#endTurn);
    this.#turnBytes = 0;
  };
}
