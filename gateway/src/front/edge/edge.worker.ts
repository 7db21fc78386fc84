import { constants, getPriority, setPriority } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { parentPort } from 'node:worker_threads';
import { Budget } from '@tacet/runtime/limits';
import { listen } from '@tacet/runtime/net';
import { type Channel, channelOf, connectRpc, type Remote } from '@tacet/runtime/threads';
import { FrameSender } from './crossing.ts';
import { Keys } from './keys.ts';
import { type Core, type Edge, emptyStats } from './protocol.ts';
import { EdgeServer } from './server.ts';

const READING_BYTES = 72 * 1024 * 1024;

// Real frames make the core work. Where the two must share a processor, that work would delay replies unless the edge
// goes first. Only Linux gives a thread a priority of its own.
try {
  if (!parentPort || process.platform === 'linux')
    setPriority(Math.min(getPriority(), constants.priority.PRIORITY_HIGH));
} catch {
  // It takes a privilege: see docs/performance.md.
}

const keys = new Keys();
const reading = new Budget(READING_BYTES);
const stats = emptyStats();
const frames = new FrameSender((batch) => channel.post(batch), setImmediate);
let server: EdgeServer | undefined;

const edge: Edge = {
  async start(settings, first, at): Promise<number> {
    await keys.set(first);
    const { minProfile, holdMs } = settings;
    server = new EdgeServer({ minProfile, holdMs, keys, core, stats, reading }, settings, frames);
    return at ? (await listen(server.http, at)).port : 0;
  },
  setKeys: (next) => keys.set(next),
  setAccess: (access) => server?.setAccess(access),
  stats: () => stats,
  drain: () => server?.drain(),
  async settle(): Promise<void> {
    // Cover cells may never stop coming, so this waits only for as many replies as are held now.
    const target = stats.replies + (server?.cells.held ?? 0);
    do await sleep(10);
    while (stats.replies < target);
  },
};

/** As a child process, the edge lives and dies with its parent, which also hands it the listening socket. */
function parentProcess(): Channel {
  process.on('disconnect', () => process.exit());
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT', 'SIGUSR1', 'SIGUSR2', 'SIGALRM'])
    process.on(signal, () => {});
  return {
    post: (message) => process.send?.(message),
    listen: (listener) =>
      process.on('message', (message, socket) => {
        if (message === 'listener') server?.http.listen(socket);
        else listener(message);
      }),
  };
}

const channel: Channel = parentPort ? channelOf(parentPort) : parentProcess();
const core: Remote<Core> = connectRpc<Core>(
  {
    post: channel.post,
    listen: (listener) =>
      channel.listen((message) => (message instanceof Uint8Array ? frames.hear(message) : listener(message))),
  },
  edge,
);
