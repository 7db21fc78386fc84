/** The process of a background lane. Its argument is its socket, and it tells its parent once a lane listens there. */
import { once } from 'node:events';
import { rmSync, statSync } from 'node:fs';
import { createServer } from 'node:net';
import { dirname } from 'node:path';
import { messageOf } from '@tacet/shared/errors';
import { LaneKeeper } from './keeper.ts';
import { countLanes, dial } from './socket.ts';

const path = process.argv[2] as string;
const identity = (): string | undefined => {
  const found = statSync(path, { throwIfNoEntry: false });
  return found && `${found.ino} ${found.mtimeMs}`;
};
let mine: string | undefined;
const keeper = new LaneKeeper({
  reachable: () => identity() === mine,
  lanes: () => countLanes(dirname(path)),
  end: () => process.exit(),
});
const server = createServer((socket) => keeper.serve(socket));

async function bind(): Promise<boolean> {
  try {
    await once(server.listen(path), 'listening');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EADDRINUSE') return false;
    throw error;
  }
  mine = identity();
  process.on('exit', () => identity() === mine && rmSync(path));
  return true;
}

/** False if another lane has the socket. */
async function listen(): Promise<boolean> {
  if (await bind()) return true;
  // A crash leaves its socket behind. Without the lock, two that found it dead could each remove the other's new one.
  const release = await (await import('@tacet/runtime/lmdb')).tryLock(dirname(path), 'sockets', 10_000);
  if (!release) throw new Error('another is stuck as it starts');
  try {
    const found = identity();
    const other = await dial(path);
    other?.destroy();
    if (!other && found && found === identity()) rmSync(path, { force: true });
    return !other && (await bind());
  } finally {
    await release();
  }
}

// Without a listener, SIGUSR1 opens Node's debugger, through which any local user could read the account's secret.
for (const signal of ['SIGHUP', 'SIGUSR1', 'SIGUSR2']) process.on(signal, () => {});
let signals = 0;
for (const signal of ['SIGINT', 'SIGTERM', 'SIGQUIT']) process.on(signal, () => void keeper.stop(signals++ > 0));

const fault = await listen().then(() => '', messageOf);
if (mine) keeper.watch();
// The command may have gone already.
process.send?.(fault, () => {});
