/** Where background lanes listen, and what passes between one and a command. */
import { once } from 'node:events';
import { lstatSync, mkdirSync, readdirSync, type Stats, statSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { deserialize, serialize } from 'node:v8';
import { connectRpc, type Remote } from '@tacet/runtime/threads';
import type { Directory } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';
import type { CallReply, CallRequest, Link, LinkOptions, LinkStatus } from '../link/index.ts';
import type { TransferProgress } from '../link/progress.ts';
import type { WalletOptions } from '../tokens/wallet.ts';

/** macOS allows a socket's path 103 bytes, and Node cuts a longer one short without a word. */
const MAX_PATH_BYTES = 103;
/** In hex digits. */
export const NAME_LENGTH = 24;
const MAX_MESSAGE_BYTES = 4 * Limits.requestBytes;

/** All that shapes a lane. Commands share one only if they agree on every member. */
export interface LaneSettings {
  readonly link: Omit<LinkOptions, 'onWarning'> & { readonly data: string };
  readonly wallet: Pick<WalletOptions, 'account' | 'quotaShare' | 'dataKeyFile'>;
  /** The gateway that a command calls through a lane to a hub. Commands need not agree on this one. */
  readonly behind?: Pick<LinkOptions, 'gatewayKey' | 'witnessing'>;
}

export interface BackgroundStatus {
  readonly pid: number;
  readonly data: string;
  readonly gatewayKey: string;
  readonly relay: string;
  readonly profile: string;
  /** How many are using it now. */
  readonly commands: number;
  readonly openCalls: number;
  readonly transfers?: readonly TransferProgress[] | undefined;
  /** When its epoch ends, unless it is silent. Times are Unix milliseconds. */
  readonly epochEndsAt?: number | undefined;
  /** When it will draw, if it is staying on for that. */
  readonly drawAt?: number | undefined;
  /** Warnings that came while no command was connected. */
  readonly warnings: readonly string[];
}

/** What a command asks of a lane. `describe` and `stop` also reach the lanes of other versions, so they must not change. */
export interface LaneRequests {
  describe(): Promise<BackgroundStatus | undefined>;
  /** Resolves once the last cell has left. */
  stop(now: boolean): Promise<void>;
  /** Comes before any call. The lane runs at least until this connection closes. */
  join(settings: LaneSettings): Promise<Pick<Link, 'profile' | 'directory'>>;
  wake(): Promise<void>;
  call(handle: number, request: Omit<CallRequest, 'signal'>): Promise<Omit<CallReply, 'body'>>;
  /** The next piece of the reply's body, or nothing at its end. */
  read(handle: number): Promise<Uint8Array | undefined>;
  abort(handle: number): Promise<void>;
  status(): Promise<LinkStatus>;
}

/** What a lane tells a command. */
export interface LaneEvents {
  directory(directory: Directory): void;
  warning(message: string): void;
  progress(handle: number, progress: TransferProgress): void;
}

/**
 * The folder of this user's sockets, which nobody else can enter, or nothing if there can be none. It is not in the
 * data folder: that may have too long a path, and a socket in it would break a copy or a backup.
 */
export function socketFolder(env: NodeJS.ProcessEnv = process.env): string | undefined {
  const uid = process.geteuid?.();
  if (uid === undefined) return undefined;
  for (const parent of [env.XDG_RUNTIME_DIR, tmpdir(), '/tmp']) {
    const folder: string | undefined = parent && resolve(parent, `tacet-${uid}`);
    if (!parent || !folder || Buffer.byteLength(join(folder, '0'.repeat(NAME_LENGTH))) > MAX_PATH_BYTES) continue;
    try {
      // Whoever may rename what is in the parent could put a folder of their own in its place.
      const above = statSync(parent);
      if (![0, uid].includes(above.uid) || (above.mode & 0o022 && !(above.mode & 0o1000))) continue;
      if (!lstatSync(folder, { throwIfNoEntry: false })) mkdirSync(folder, { recursive: true, mode: 0o700 });
      const found: Stats = lstatSync(folder);
      if (found.isDirectory() && found.uid === uid && (found.mode & 0o777) === 0o700) return folder;
    } catch {
      // The next place may serve.
    }
  }
  return undefined;
}

/** Nothing if no process listens there. */
export async function dial(path: string): Promise<Socket | undefined> {
  const socket = connect(path);
  try {
    await once(socket, 'connect');
    return socket;
  } catch (error) {
    const { code = '' } = error as NodeJS.ErrnoException;
    if (['ENOENT', 'ECONNREFUSED', 'ECONNRESET', 'ENOTSOCK'].includes(code)) return undefined;
    throw new TacetError('LANE_UNAVAILABLE', `Cannot reach the background lane at ${path} (${code}).`);
  }
}

/** How many lanes listen in a folder of sockets. Those that crashed do not count. */
export async function countLanes(folder: string): Promise<number> {
  let count = 0;
  for (const entry of readdirSync(folder, { withFileTypes: true })) {
    const socket = entry.isSocket() ? await dial(join(folder, entry.name)) : undefined;
    if (socket) count++;
    socket?.destroy();
  }
  return count;
}

/** What a request rejects with when the other end has gone. */
export class Disconnected extends Error {}

/** Each message is four bytes of length, and then V8's serialization, which keeps bytes as bytes. */
export function rpcOver<Theirs extends object>(socket: Socket, ours: object): Remote<Theirs> {
  const post = (message: unknown): void => {
    if (!socket.writable) return;
    const bytes = serialize(message);
    const length = Buffer.alloc(4);
    length.writeUInt32BE(bytes.length);
    socket.write(length);
    socket.write(bytes);
  };
  const listen = (listener: (message: unknown) => void): void => {
    let length: number | undefined;
    socket.on('readable', () => {
      try {
        for (;;) {
          length ??= (socket.read(4) as Buffer | null)?.readUInt32BE();
          if (length === undefined) return;
          if (length === 0 || length > MAX_MESSAGE_BYTES) return void socket.destroy();
          const bytes: Buffer | null = socket.read(length);
          if (!bytes) return;
          length = undefined;
          listener(deserialize(bytes));
        }
      } catch {
        socket.destroy();
      }
    });
  };
  const remote = connectRpc<Theirs>({ post, listen }, ours);
  socket.on('error', () => {}).on('close', () => remote.$close(new Disconnected()));
  return remote;
}
