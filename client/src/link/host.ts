import type { Directory } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { KemId, loadKem } from '@tacet/shared/ohttp';
import { BehindHub } from '../destination/behind-hub.ts';
import { Destination, linkClosed, needsCover, type OpenTransfer, type ReplyPart } from '../destination/destination.ts';
import type { DirectoryOptions } from '../destination/directory-keeper.ts';
import { Lane, type LaneOptions } from '../lane/lane.ts';
import { type RelayClientOptions, Relays } from '../lane/relay.ts';

export interface HostOptions extends RelayClientOptions, DirectoryOptions, Omit<LaneOptions, 'profile'> {
  /** `auto` is `interactive`, unless the directory requires `cover` or is a hub's. */
  readonly profile: LaneOptions['profile'] | 'auto';
}

export interface HostEvents {
  directory(directory: Directory, id?: number): void;
  warning(message: string): void;
  asleep(asleep: boolean): void;
  stopped(): void;
}

/**
 * A lane and its destinations as links reach them. Only plain data passes, so they may be on another thread.
 * An `id` names a gateway behind the lane's hub. Without one, the lane's own far end is meant.
 */
export interface LinkHost {
  /** Comes before all else. Fetches the directory, and starts a lane under its keys. */
  start(options: HostOptions): Promise<{ profile: Lane['profile']; directory: Directory }>;
  /** Fetches a gateway's directory through the hub. */
  attach(id: number, gatewayKey: string, witnessing?: DirectoryOptions['witnessing']): Promise<Directory>;
  detach(id: number): Promise<void>;
  open(handle: number, call: Parameters<Destination['open']>[1], id?: number): Promise<void>;
  read(handle: number, id?: number): Promise<ReplyPart>;
  transfers(id?: number): Promise<OpenTransfer[]>;
  abort(handle: number, id?: number): Promise<void>;
  wake(id?: number): Promise<void>;
  status(): Promise<ReturnType<Lane['status']>>;
  close(): Promise<void>;
  destroy(): Promise<void>;
}

export function hostLink(events: HostEvents, ownThread: boolean): LinkHost {
  let own: Destination;
  let lane: Lane;
  let behind: BehindHub | undefined;
  let data: string | undefined;
  const destination = (id: number | undefined): Destination => {
    const found = id === undefined ? own : behind?.find(id);
    if (!found) throw linkClosed();
    return found;
  };
  return {
    async start(options): ReturnType<LinkHost['start']> {
      const relays = new Relays(options);
      data = options.data;
      own = new Destination(options, relays, { ...events, stalled: (error) => behind?.stall(error) });
      const { keys } = own;
      try {
        await keys.start();
        // Now, or meeting a gateway that uses it would hold up the lane, which the relay could see.
        if (options.hub) await loadKem(KemId.xWing);
        if (!keys.directory.hub !== !options.hub) throw wrongKind(options.hub);
        const required = keys.directory.minProfile === 'cover';
        if (required && options.profile === 'interactive') throw needsCover();
        // Which gateway will be called through a hub must not show in the profile, and one of them may require cover.
        const covers = required || options.profile === 'cover' || (options.hub && options.profile === 'auto');
        const profile = covers ? 'cover' : 'interactive';
        lane = new Lane(relays, keys, { ...options, profile }, ownThread);
        behind = lane.hub && new BehindHub(lane, lane.hub);
        lane.onSleep = (asleep) => {
          if (asleep) behind?.pause();
          events.asleep(asleep);
        };
        events.asleep(profile === 'interactive');
        own.use(lane);
        void lane.closed.then(events.stopped);
        return { profile, directory: keys.directory };
      } catch (error) {
        keys.close();
        await relays.destroy();
        throw error;
      }
    },
    async attach(id, gatewayKey, witnessing): Promise<Directory> {
      if (!behind) throw wrongKind(true);
      const directory = (next: Directory): void => events.directory(next, id);
      return behind.attach(id, { gatewayKey, witnessing, data }, { directory, warning: events.warning });
    },
    detach: async (id) => behind?.detach(id),
    async open(handle, call, id): Promise<void> {
      destination(id).open(handle, call);
      if (id !== undefined) void behind?.wake(id);
    },
    read: async (handle, id) => destination(id).read(handle),
    transfers: async (id) => destination(id).transfers(),
    abort: async (handle, id) => destination(id).abort(handle),
    wake: async (id) => (id === undefined ? lane.wake() : behind?.wake(id)),
    status: async () => lane.status(),
    close: () => lane.close(),
    destroy: () => lane.destroy(),
  };
}

const wrongKind = (hubWanted: boolean | undefined): TacetError =>
  new TacetError(
    'BAD_ADDRESS',
    hubWanted
      ? "The address given as via is a gateway's. Give a hub's, as `tacet address` prints it in the hub's folder."
      : "The address is a hub's, which has no agents. Give it as --via, beside the agent's own address.",
  );
