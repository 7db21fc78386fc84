import type { Directory } from '@tacet/shared/directory';
import { Destination, type DestinationEvents, needsCover } from '../destination/destination.ts';
import type { DirectoryOptions } from '../destination/directory-keeper.ts';
import { Lane, type LaneOptions } from '../lane/lane.ts';
import { type RelayOptions, Relays } from '../lane/relay.ts';

export interface HostOptions extends RelayOptions, DirectoryOptions, Omit<LaneOptions, 'profile'> {
  /** `auto` is `interactive` unless the directory requires `cover`. */
  readonly profile: LaneOptions['profile'] | 'auto';
}

export interface HostEvents extends DestinationEvents {
  asleep(asleep: boolean): void;
  stopped(): void;
}

type Async<T> = {
  [K in keyof T]: T[K] extends (...args: infer A) => infer R ? (...args: A) => Promise<Awaited<R>> : never;
};

/** A lane and a destination as a link reaches them. Only plain data passes, so they may be on another thread. */
export interface LinkHost
  extends Async<
    Pick<Destination, 'open' | 'read' | 'transfers' | 'abort'> & Pick<Lane, 'wake' | 'status' | 'close' | 'destroy'>
  > {
  /** Comes before all else. Fetches the directory, and starts a lane under its keys. */
  start(options: HostOptions): Promise<{ profile: Lane['profile']; directory: Directory }>;
}

export function hostLink(events: HostEvents, ownThread: boolean): LinkHost {
  let destination: Destination;
  let lane: Lane;
  return {
    async start(options): ReturnType<LinkHost['start']> {
      const relays = new Relays(options);
      destination = new Destination(options, relays, events);
      const { keys } = destination;
      try {
        await keys.start();
        const required = keys.directory.minProfile === 'cover';
        if (required && options.profile === 'interactive') throw needsCover();
        const profile = required || options.profile === 'cover' ? 'cover' : 'interactive';
        lane = new Lane(relays, keys, { ...options, profile }, ownThread);
        lane.onSleep = events.asleep;
        events.asleep(profile === 'interactive');
        destination.use(lane);
        void lane.closed.then(events.stopped);
        return { profile, directory: keys.directory };
      } catch (error) {
        keys.close();
        await relays.destroy();
        throw error;
      }
    },
    open: async (handle, call) => destination.open(handle, call),
    read: (handle) => destination.read(handle),
    transfers: async () => destination.transfers(),
    abort: async (handle) => destination.abort(handle),
    wake: () => lane.wake(),
    status: async () => lane.status(),
    close: () => lane.close(),
    destroy: () => lane.destroy(),
  };
}
