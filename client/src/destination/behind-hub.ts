import type { Directory } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import type { HubCells } from '../lane/hub.ts';
import type { Lane } from '../lane/lane.ts';
import { Destination, type DestinationEvents, linkClosed, needsCover } from './destination.ts';
import type { DirectoryOptions } from './directory-keeper.ts';
import { SlicedDirectory } from './slices.ts';

/** Each gateway's refresh costs a cell about every nine seconds. With this many, refreshes fill a lane that has no calls. */
const MAX_GATEWAYS = 128;

interface Attached {
  readonly destination: Destination;
  /** Settles once its directory is fresh, or one try has failed. Unset since the lane last slept. */
  resumed: Promise<void> | undefined;
  /** Whether a caller is waiting for `resumed`. */
  awaited: boolean;
}

/** The destinations that share a lane to a hub. They come and go inside the encryption, each under its link's id. */
export class BehindHub {
  readonly #attached = new Map<number, Attached>();
  readonly #lane: Lane;
  readonly #cells: HubCells;

  constructor(lane: Lane, cells: HubCells) {
    this.#lane = lane;
    this.#cells = cells;
    lane.staysAwake = () => [...this.#attached.values()].some(({ awaited }) => awaited);
    lane.closing.addEventListener('abort', () => {
      for (const id of this.#attached.keys()) this.detach(id);
      cells.failWaiting(linkClosed());
    });
  }

  async attach(id: number, options: DirectoryOptions, events: DestinationEvents): Promise<Directory> {
    if (this.#attached.size >= MAX_GATEWAYS) {
      throw new TacetError('TOO_MANY_CALLS', `One lane to a hub serves at most ${MAX_GATEWAYS} gateways.`);
    }
    const urgent = (): boolean => attached.awaited || destination.heldBack(Date.now());
    const slices = new SlicedDirectory(async (offset) => {
      if (this.#lane.closing.aborted || !this.#attached.has(id)) throw linkClosed();
      return this.#cells.askSlice(options.gatewayKey, offset, urgent);
    });
    const destination = new Destination(options, { first: (attempt) => attempt(slices) }, events);
    const attached: Attached = { destination, resumed: Promise.resolve(), awaited: true };
    this.#attached.set(id, attached);
    try {
      await this.#lane.wake();
      await destination.keys.start();
      if (this.#lane.closing.aborted) throw linkClosed();
      if (destination.keys.directory.minProfile === 'cover' && this.#lane.profile !== 'cover') throw needsCover();
      destination.useThroughHub(this.#lane);
      return destination.keys.directory;
    } catch (error) {
      this.detach(id);
      throw error;
    } finally {
      attached.awaited = false;
    }
  }

  find(id: number): Destination | undefined {
    return this.#attached.get(id)?.destination;
  }

  /** Wakes the lane, and renews this one directory. The others wait until they are needed. */
  async wake(id: number): Promise<void> {
    const attached = this.#attached.get(id);
    const woken = this.#lane.wake();
    if (attached && !attached.resumed) {
      attached.awaited = true;
      attached.resumed = woken
        .then(() => attached.destination.keys.resume())
        .finally(() => {
          attached.awaited = false;
        });
    }
    await Promise.all([woken, attached?.resumed]);
  }

  /** For a lane that has fallen asleep. */
  pause(): void {
    for (const attached of this.#attached.values()) {
      attached.destination.keys.pause();
      attached.resumed = undefined;
    }
    this.#cells.failWaiting(linkClosed());
  }

  /** For a hub whose own keys allow no calls. */
  stall(error: TacetError): void {
    for (const { destination } of this.#attached.values()) destination.failCalls(error);
    this.#cells.failWaiting(error);
  }

  detach(id: number): void {
    this.#attached.get(id)?.destination.close();
    this.#attached.delete(id);
  }
}
