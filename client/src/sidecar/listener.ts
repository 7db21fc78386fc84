import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { chmod, lstat, unlink } from 'node:fs/promises';
import { type AddressInfo, connect, type Server } from 'node:net';
import { isLoopback, listen } from '@tacet/runtime/net';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { SidecarSettings } from '../serving/index.ts';
import { warnOnce } from '../settings.ts';
import { tellsUsers } from './peer.ts';

export interface Listening {
  readonly url: string;
  /** What every caller must show. Without one, only the sidecar's own user is served. */
  readonly secret: string | undefined;
}

/** Listens on the port or the Unix socket. Where nothing else could keep other users out, it makes up a secret. */
export async function startListening(server: Server, settings: SidecarSettings): Promise<Listening> {
  const { secret, socket, host } = settings;
  if (socket !== undefined) {
    await listenOnSocket(server, socket, secret ? 0o666 : 0o600);
    return { url: `${settings.tlsCert ? 'https' : 'http'}://localhost`, secret };
  }
  const { url } = await listen(server, settings);
  if (secret) return { url, secret };
  const warn = warnOnce(settings.onWarning);
  if (await tellsUsers(server.address() as AddressInfo)) {
    if (!isLoopback(host)) warn('Callers on other machines are refused until you set --secret-file.');
    return { url, secret };
  }
  warn('This system cannot tell which user calls, so the URL holds a new secret. For a fixed one, set --secret-file.');
  const made = randomBytes(24).toString('base64url');
  return { url: `${url}/${made}`, secret: made };
}

async function listenOnSocket(server: Server, path: string, mode: number): Promise<void> {
  try {
    if (await isAbandoned(path)) await unlink(path);
    // The file is made within `listen`, so no other user can connect before it has its mode.
    const umask = process.umask(0o077);
    try {
      server.listen({ path, exclusive: true });
    } finally {
      process.umask(umask);
    }
    await once(server, 'listening');
    await chmod(path, mode);
  } catch (error) {
    server.close();
    throw (error as NodeJS.ErrnoException).code === 'EADDRINUSE'
      ? new TacetError('PORT_IN_USE', `${path} is in use, or is not a socket. Choose another --socket.`)
      : new TacetError('LISTEN_FAILED', `Cannot listen on ${path}: ${messageOf(error)}`);
  }
}

/** A process that was killed leaves its socket's file behind. */
async function isAbandoned(path: string): Promise<boolean> {
  if (!(await lstat(path).catch(() => undefined))?.isSocket()) return false;
  const probe = connect(path);
  const fault = await once(probe, 'connect').catch((error) => error.code);
  probe.destroy();
  return fault === 'ECONNREFUSED';
}
