import { randomBytes } from 'node:crypto';
import { concat } from '@tacet/shared/bytes';
import { CALL_ID_BYTES, ClientCall, type ClientCallOptions, outcomeUnknown, type Transfer } from '@tacet/shared/call';
import type { Directory } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import type { Lane } from '../lane/lane.ts';
import { DirectoryKeeper, type DirectoryOptions, type DirectorySources } from './directory-keeper.ts';

/** Pieces of a reply, each from one frame, that one read hands over. Copying many more at once would delay a cell. */
const READ_PIECES = 64;

/** What has come of a call since the last read. After `done` the handle is gone. */
export interface ReplyPart {
  readonly bytes: Uint8Array;
  readonly done: boolean;
  readonly error?: { readonly code: TacetError['code']; readonly message: string } | undefined;
}

/** A call's transfer, with what the lane can carry in that direction for all its calls together. */
export type OpenTransfer = Transfer & { readonly handle: number; readonly bytesPerSecond: number };

export interface DestinationEvents {
  directory(directory: Directory): void;
  warning(message: string): void;
  /** Its calls have been failed, since its keys have long allowed none. */
  stalled?(error: TacetError): void;
}

/** One gateway's keys and open calls. It hands each call to a lane, and has no say in when a cell leaves. */
export class Destination {
  readonly keys: DirectoryKeeper;
  /** By the handle that the link gave each. */
  readonly #calls = new Map<number, ClientCall>();
  readonly #unread = new WeakMap<ClientCall, Uint8Array[]>();
  #lane: Lane | undefined;
  #refusal: TacetError | undefined;

  constructor(options: DirectoryOptions, sources: DirectorySources, events: DestinationEvents) {
    this.keys = new DirectoryKeeper(options, sources, {
      changed: (directory) => {
        if (!this.#lane) return;
        if (directory.minProfile === 'cover' && this.#lane.profile !== 'cover') this.#refuse(needsCover());
        events.directory(directory);
      },
      warn: events.warning,
      stalled: (error) => {
        this.failCalls(error);
        events.stalled?.(error);
      },
    });
  }

  /** Sends calls by this lane from now on, and ends with it. */
  use(lane: Lane): void {
    this.#lane = lane;
    lane.closing.addEventListener('abort', () => this.#refuse(linkClosed()));
    lane.stopping.addEventListener('abort', () => this.keys.close());
  }

  /** Sends calls by a lane to a hub from now on, until `close`. */
  useThroughHub(lane: Lane): void {
    this.#lane = lane;
  }

  close(): void {
    this.#refuse(linkClosed());
    this.keys.close();
  }

  /** Whether a call is waiting for the directory. */
  heldBack(now: number): boolean {
    return this.#calls.size > 0 && !this.keys.mayCall(now);
  }

  open(handle: number, options: Omit<ClientCallOptions, 'id'>): void {
    const lane = this.#lane;
    if (this.#refusal || !lane) throw this.#refusal ?? linkClosed();
    if (lane.hub && (options.bulk || options.expect === 'tunnel')) throw new TacetError('RUNS_REFUSED', NO_RUNS_AT_HUB);
    if (lane.profile === 'cover' && options.expect === 'tunnel') {
      throw new TacetError(
        'PROFILE_REFUSED',
        'A tunnel shows when events arrive, so it needs the interactive profile.',
      );
    }
    if (this.#calls.size >= lane.maxCalls) {
      throw new TacetError('TOO_MANY_CALLS', `A client keeps at most ${lane.maxCalls} calls open to one gateway.`);
    }
    // A gateway that requires `cover` takes no runs.
    const bulk = options.bulk && this.keys.directory.minProfile !== 'cover';
    const call = new ClientCall({ ...options, bulk, id: randomBytes(CALL_ID_BYTES) });
    this.#calls.set(handle, call);
    lane.add(call, lane.hub && this.keys);
  }

  /** Waits until the call has bytes or an outcome. */
  async read(handle: number): Promise<ReplyPart> {
    const call = this.#calls.get(handle);
    if (!call) throw aborted();
    for (;;) {
      const unread = this.#unread.get(call) ?? call.read();
      const parts = unread.splice(0, READ_PIECES);
      // More may have come while these were handed over, so the outcome waits for a read that leaves nothing behind.
      const outcome = this.#unread.delete(call) || unread.length > 0 ? undefined : call.outcome;
      if (unread.length > 0) this.#unread.set(call, unread);
      if (outcome) this.#calls.delete(handle);
      if (outcome || parts.length > 0) {
        const error = outcome?.error && { code: outcome.error.code, message: outcome.error.message };
        return { bytes: concat(parts), done: outcome !== undefined, error };
      }
      await new Promise<void>((resolve) => {
        call.onProgress = resolve;
      });
    }
  }

  /** The open calls that have bytes left to move. */
  transfers(): OpenTransfer[] {
    const speed = this.#lane?.bytesPerSecond;
    return [...this.#calls]
      .filter(([, { outcome, transfer }]) => !outcome && transfer.done < transfer.total)
      .map(([handle, { transfer }]) => ({ ...transfer, handle, bytesPerSecond: speed?.[transfer.direction] ?? 0 }));
  }

  abort(handle: number): void {
    this.#calls.get(handle)?.abort(aborted());
    this.#calls.delete(handle);
  }

  /** Fails the open calls, and any that follow. Cover goes on. */
  #refuse(error: TacetError): void {
    this.#refusal ??= error;
    this.failCalls(error);
  }

  failCalls(error: TacetError): void {
    for (const call of this.#calls.values()) call.abort(call.started ? outcomeUnknown(error.message) : error);
  }
}

export const NO_RUNS_AT_HUB = 'Runs and tunnels do not cross a hub. Drop --bulk runs and --tunnel, or else --via.';

const aborted = (): TacetError => new TacetError('CALL_ABORTED', 'The call was aborted.');
export const needsCover = (): TacetError =>
  new TacetError('PROFILE_REFUSED', 'This gateway requires the cover profile. Use --profile cover.');
export const linkClosed = (): TacetError =>
  new TacetError('LINK_CLOSED', 'The connection to the gateway has been closed.');
