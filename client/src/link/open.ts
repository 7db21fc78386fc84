import { Worker } from 'node:worker_threads';
import { connectRpc, workerArguments, workerUrl } from '@tacet/runtime/threads';
import type { Directory } from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { makeCall } from './call.ts';
import { type Engine, type EngineEvents, linkClosed } from './engine.ts';
import type { Link, LinkOptions } from './link.ts';
import { PacedEngine } from './paced-engine.ts';

/**
 * Opens a link. Under `cover` the pacer gets a thread of its own: on the caller's, every large message that the
 * program parsed would delay a cell, and so show.
 */
export async function openLink(options: LinkOptions): Promise<Link> {
  if (options.profile === 'cover') return link(options, inThread);
  try {
    return await openLocalLink({ ...options, profile: 'interactive' });
  } catch (error) {
    if (options.profile !== 'auto' || (error as TacetError).code !== 'PROFILE_REFUSED') throw error;
    return link({ ...options, profile: 'cover' }, inThread);
  }
}

/** A link whose pacer runs on the calling thread. For `cover`, that suits only load that has nothing to hide. */
export function openLocalLink(options: LinkOptions): Promise<Link> {
  return link(options, (events) => {
    const engine = new PacedEngine(events, false);
    return { engine, open: (handle, call) => engine.open(handle, call), release: () => {} };
  });
}

interface Placed {
  readonly engine: Engine;
  readonly open: Engine['open'];
  release(): unknown;
}

function inThread(events: EngineEvents): Placed {
  const entry = workerUrl('./pacer.worker', import.meta.url);
  const worker = new Worker(entry, { execArgv: workerArguments(entry) });
  const handedOver: ArrayBuffer[] = [];
  const engine = connectRpc<Engine>(
    {
      post: (message) => worker.postMessage(message, handedOver.splice(0)),
      listen: (listener) => worker.on('message', listener),
    },
    events,
  );
  // Handed over whole: copying a large request on the pacer's thread would delay a cell.
  const open: Engine['open'] = (handle, call) => {
    const request = new Uint8Array(call.request);
    handedOver.push(request.buffer);
    return engine.open(handle, { ...call, request });
  };
  worker.on('error', (error) => events.warning(`The pacer failed: ${messageOf(error)}`));
  worker.on('exit', () => {
    engine.$close(linkClosed());
    events.stopped();
  });
  return { engine, open, release: () => worker.terminate() };
}

async function link({ onWarning, ...options }: LinkOptions, place: (events: EngineEvents) => Placed): Promise<Link> {
  if (options.relays.length === 0) throw new TacetError('CONFIG_ERROR', 'A link needs at least one relay.');
  const listeners = new Set<(directory: Directory) => void>();
  let directory: Directory;
  let stopped = false;
  let handles = 0;
  let onStopped: () => void = () => {};
  const { engine, open, release } = place({
    directory: (next) => {
      directory = next;
      for (const listener of listeners) listener(next);
    },
    warning: (message) => onWarning?.(message),
    stopped: () => {
      stopped = true;
      onStopped();
    },
  });
  const closed = new Promise<void>((resolve) => {
    onStopped = resolve;
  }).then(async () => void (await release()));
  const started = await engine.start(options).catch(async (error: unknown) => {
    await release();
    throw error;
  });
  directory = started.directory;
  let status = await engine.status();
  /** The thread may end before it answers, which is what was asked of it. */
  const stop = (asked: Promise<void>): Promise<void> => asked.catch(() => {}).then(() => closed);

  return {
    profile: started.profile,
    get directory(): Directory {
      return directory;
    },
    onDirectory: (listener) => {
      listeners.add(listener);
      return () => listeners.delete(listener);
    },
    call: (request) => (stopped ? Promise.reject(linkClosed()) : makeCall({ engine, open }, handles++, request)),
    status: async () => {
      status = await engine.status().catch(() => ({ ...status, openCalls: 0 }));
      return status;
    },
    close: () => stop(engine.close()),
    destroy: () => stop(engine.destroy()),
    closed,
  };
}
