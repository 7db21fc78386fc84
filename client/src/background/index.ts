/**
 * Background lanes, as a command reaches them. A command must return when its work is done, and a lane must not stop
 * then, so the lane runs in a process of its own that later commands share. Only the link is there: conversations,
 * delegation keys and the spending of tokens stay with the command.
 */
import { spawn } from 'node:child_process';
import { createHmac, randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync, readlinkSync, realpathSync, statSync } from 'node:fs';
import type { Socket } from 'node:net';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { writePrivate } from '@tacet/runtime/files';
import { type Remote, workerArguments, workerUrl } from '@tacet/runtime/threads';
import { outcomeUnknown } from '@tacet/shared/call';
import type { Directory } from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { type CallReply, type CallRequest, type Link, type LinkOptions, openLink } from '../link/index.ts';
import {
  type BackgroundStatus,
  Disconnected,
  dial,
  type LaneEvents,
  type LaneRequests,
  type LaneSettings,
  NAME_LENGTH,
  rpcOver,
  socketFolder,
} from './socket.ts';

export type { BackgroundStatus };

const ENTRY = workerUrl('./process.worker', import.meta.url);
/** A lane may end just as a command reaches it. */
const TRIES = 4;
const ANSWER_MS = 20_000;
/** The variables that decide by which way a process connects, and whom it trusts. */
const SHAPING =
  /^((https?|all|no)_proxy|NODE_(OPTIONS|EXTRA_CA_CERTS)|LD_PRELOAD)$|^(NODE_TLS|NODE_USE|SSL|OPENSSL|DYLD|TORSOCKS|PROXYCHAINS)_/i;

const NO_BACKGROUND =
  'No background lane can run here, so this command stays until its epoch ends. Ending it sooner shows when you finished.';

/**
 * A link through the background lane for these settings, which is started if need be. Its `close` resolves at once.
 * Where no process can outlive this one, the link is an ordinary one, and `close` waits for the end of the epoch.
 */
export async function openBackgroundLink(
  options: LinkOptions & { data: string },
  wallet: LaneSettings['wallet'],
): Promise<Link> {
  // `bulk` goes with each call. In the settings it would start a second lane, which shows.
  const { onWarning = () => {}, bulk, ...link } = options;
  // A container ends with its first process.
  const folder = process.pid === 1 ? undefined : socketFolder();
  const salt = folder && (await saltIn(folder).catch(() => undefined));
  if (!folder || !salt) {
    onWarning(NO_BACKGROUND);
    return openLink(options);
  }
  // The lane has another working folder.
  const directory = link.directory && (/^https?:\/\//i.test(link.directory) ? link.directory : resolve(link.directory));
  const settings: LaneSettings = {
    link: { ...link, data: madeFolder(link.data), directory },
    wallet: {
      ...wallet,
      account: typeof wallet.account === 'string' ? wallet.account.trim() || undefined : wallet.account,
      dataKeyFile: wallet.dataKeyFile && resolve(wallet.dataKeyFile),
    },
  };
  const path = join(folder, nameOf(settings, salt));
  for (let tries = 0; tries < TRIES; tries++) {
    const socket = (await dial(path)) ?? (await startLane(path, settings).then(() => dial(path)));
    try {
      if (socket) return await joinLane(socket, path, settings, { onWarning, bulk });
    } catch (error) {
      socket?.destroy();
      if (!(error instanceof Disconnected)) throw error;
    }
  }
  throw new TacetError('LANE_UNAVAILABLE', 'The background lane keeps ending as it starts. No call was made.');
}

interface BackgroundLane {
  readonly status: BackgroundStatus;
  /** Fails its open calls and drops its draw. Resolves when its epoch is over, or with `now` when its cells have been cut off. */
  stop(now: boolean): Promise<void>;
}

/** This user's running lanes: all, or those of one data folder. One that does not answer is passed over. */
export async function backgroundLanes(data?: string, env?: NodeJS.ProcessEnv): Promise<BackgroundLane[]> {
  const folder = socketFolder(env);
  if (!folder) return [];
  const wanted = data && (existsSync(data) ? realpathSync(data) : resolve(data));
  const lanes = readdirSync(folder, { withFileTypes: true })
    .filter((entry) => entry.isSocket())
    .map(async ({ name }): Promise<BackgroundLane[]> => {
      const path = join(folder, name);
      const status = await ask(path, describe).catch(() => undefined);
      if (!status || (wanted && status.data !== wanted)) return [];
      return [{ status, stop: (now) => ask(path, (lane) => lane.stop(now)) }];
    });
  return (await Promise.all(lanes)).flat();
}

/** One request on a connection of its own. Nothing if the lane has ended. */
async function ask<T>(path: string, request: (lane: Remote<LaneRequests>) => Promise<T>): Promise<T | undefined> {
  const socket = await dial(path);
  try {
    return socket && (await request(rpcOver(socket, {})));
  } catch (error) {
    if (error instanceof Disconnected) return undefined;
    throw error;
  } finally {
    socket?.destroy();
  }
}

/** Asks for a lane's status. A running lane answers at once, so silence means that its process is suspended. */
function describe(lane: Remote<LaneRequests>): Promise<BackgroundStatus | undefined> {
  const cure = 'No call was made. End its process, whose command line holds "process.worker".';
  const silent = new TacetError('LANE_UNAVAILABLE', `The background lane does not answer. ${cure}`);
  const timer = setTimeout(() => lane.$close(silent), ANSWER_MS);
  return lane.describe().finally(() => clearTimeout(timer));
}

/** Every user can list the names of sockets, and without a salt could test a guess at the gateway. */
async function saltIn(folder: string): Promise<Buffer> {
  const path = join(folder, 'salt');
  // Of two that write it at once one fails, and both read the other's.
  if (!existsSync(path)) await writePrivate(path, randomBytes(32), { exclusive: true }).catch(() => {});
  return readFileSync(path);
}

/** A lane ends when its folder has gone, so it must be there at the start. Whatever needs to write there reports why it cannot. */
function madeFolder(data: string): string {
  try {
    mkdirSync(data, { recursive: true, mode: 0o700 });
    return realpathSync(data);
  } catch {
    return resolve(data);
  }
}

/** Differs wherever sharing a lane would be wrong: in a setting, the way to the network, the data folder or the program. */
function nameOf({ link, wallet }: LaneSettings, salt: Buffer): string {
  const sorted = (values: object): [string, unknown][] =>
    Object.entries(values)
      .filter(([, value]) => value !== undefined)
      .sort(([a], [b]) => (a < b ? -1 : 1));
  const version = (path: string | URL): unknown => {
    const { ino, ctimeMs } = statSync(path);
    return [String(path), ino, ctimeMs];
  };
  const facts = [
    sorted(link),
    sorted(wallet),
    sorted(process.env).filter(([name]) => SHAPING.test(name)),
    existsSync('/proc/self/ns/net') && readlinkSync('/proc/self/ns/net'),
    existsSync(link.data) && statSync(link.data).ino,
    [version(ENTRY), process.version],
  ];
  return createHmac('sha256', salt).update(JSON.stringify(facts)).digest('hex').slice(0, NAME_LENGTH);
}

/** Resolves once a lane listens at `path`: the new one, or one that another command started first. */
function startLane(path: string, { wallet: { account } }: LaneSettings): Promise<void> {
  // Settings and secrets go over the socket.
  const kept = Object.entries(process.env).filter(
    ([name, value]) => !name.startsWith('TACET_') && value?.trim() !== account,
  );
  // It holds none of the command's streams, or a pipe would stay open, and has its own session, out of reach of Ctrl-C.
  const child = spawn(process.execPath, [...workerArguments(ENTRY), fileURLToPath(ENTRY), path], {
    cwd: '/',
    env: Object.fromEntries(kept),
    detached: true,
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
  });
  return new Promise<void>((listening, reject) => {
    const fail = (why: unknown): void =>
      reject(
        new TacetError(
          'LANE_UNAVAILABLE',
          `The background lane could not start (${messageOf(why)}). No call was made.`,
        ),
      );
    child.on('message', (fault) => (fault ? fail(fault) : listening()));
    child.on('error', fail).on('close', (code, signal) => fail(`it ended with ${signal ?? `code ${code}`}`));
  }).finally(() => {
    if (child.connected) child.disconnect();
    child.unref();
  });
}

async function joinLane(
  socket: Socket,
  path: string,
  settings: LaneSettings,
  { onWarning, bulk }: Pick<LinkOptions, 'onWarning' | 'bulk'>,
): Promise<Link> {
  const listeners = new Set<(directory: Directory) => void>();
  const watchers = new Map<number, CallRequest['onProgress']>();
  let latest: Directory | undefined;
  let handles = 0;
  const events: LaneEvents = {
    warning: (message) => onWarning?.(message),
    directory(next): void {
      latest = next;
      for (const listener of listeners) listener(next);
    },
    progress: (handle, progress) => watchers.get(handle)?.(progress),
  };
  const lane = rpcOver<LaneRequests>(socket, events);
  const closed = new Promise<void>((done) => socket.on('close', () => done()));
  await describe(lane);
  const { profile, directory } = await lane.join(settings);

  /** The head, and then the content. */
  async function* reply({
    signal,
    onProgress,
    ...request
  }: CallRequest): AsyncGenerator<Omit<CallReply, 'body'> | Uint8Array> {
    signal?.throwIfAborted();
    if (!socket.writable)
      throw new TacetError('LINK_CLOSED', 'The background lane has ended, so this call was not made.');
    const handle = handles++;
    watchers.set(handle, onProgress);
    const abort = (): void => void lane.abort(handle).catch(() => {});
    signal?.addEventListener('abort', abort);
    try {
      yield await lane.call(handle, { ...request, bulk: request.bulk ?? bulk });
      for (let bytes = await lane.read(handle); bytes; bytes = await lane.read(handle)) yield bytes;
    } catch (error) {
      signal?.throwIfAborted();
      throw error instanceof TacetError ? error : outcomeUnknown('The background lane ended during the call.');
    } finally {
      signal?.removeEventListener('abort', abort);
      watchers.delete(handle);
      abort();
    }
  }
  const leave = (): Promise<void> => {
    socket.destroy();
    return closed;
  };
  return {
    profile,
    closed,
    close: leave,
    destroy: leave,
    get directory(): Directory {
      return latest ?? directory;
    },
    onDirectory(listener): () => void {
      listeners.add(listener);
      return () => listeners.delete(listener);
    },
    async call(request): Promise<CallReply> {
      const parts = reply(request);
      const head = (await parts.next()).value as Omit<CallReply, 'body'>;
      return { ...head, body: parts as AsyncIterable<Uint8Array> };
    },
    // A lane that has ended says so at the call.
    wake: () => lane.wake().catch(() => {}),
    status: () => lane.status(),
    async through(gatewayKey, witnessing): Promise<Link> {
      const behind = { gatewayKey, witnessing };
      const next = await dial(path);
      const ended = new TacetError('LANE_UNAVAILABLE', 'The background lane has ended. No call was made.');
      if (!next) throw ended;
      return joinLane(next, path, { ...settings, behind }, { onWarning, bulk }).catch((error: unknown) => {
        next.destroy();
        throw error instanceof Disconnected ? ended : error;
      });
    },
  };
}
