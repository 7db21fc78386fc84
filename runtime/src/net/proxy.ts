/** Connections that go through the proxy which the environment names, as curl's do. */
import { once } from 'node:events';
import { request } from 'node:http';
import { BlockList, connect, isIP, type Socket } from 'node:net';
import { connect as connectTls, type SecureContext } from 'node:tls';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { isLoopback } from './listen.ts';
import { trustFor, trusting } from './trust.ts';

const DEFAULT_PORTS: Record<string, number> = {
  'http:': 80,
  'https:': 443,
  'socks:': 1080,
  'socks5:': 1080,
  'socks5h:': 1080,
};
/** Long enough for Tor to build a circuit. */
const CONNECT_MS = 15_000;

interface ProxySetting {
  /** The variable that named it. */
  readonly name: string;
  readonly url: URL;
  readonly user: string;
  readonly password: string;
}

type ProxyEnvironment = Readonly<Record<string, string | undefined>>;

/**
 * The proxy for `target`, or nothing if it is to be reached directly. Whoever sets a proxy means to hide their address,
 * so one that cannot be used throws, and one set only for the other scheme serves too, except on loopback.
 * A proxy on another machine is never asked for loopback, which to it means that machine.
 */
export function proxyFor(target: URL, env: ProxyEnvironment = process.env): ProxySetting | undefined {
  const [own, other] = target.protocol === 'https:' ? ['https', 'http'] : ['http', 'https'];
  const schemes = isLoopback(target.hostname) ? [own, 'all'] : [own, 'all', other];
  const chosen = firstSet(env, schemes);
  if (!chosen || isExempt(target, firstSet(env, ['no'])?.value ?? '')) return undefined;
  const { name, value } = chosen;
  try {
    const url = new URL(value.includes('://') ? value : `http://${value}`);
    if (isLoopback(target.hostname) && url.hostname && !isLoopback(url.hostname)) return undefined;
    const [user, password] = [decodeURIComponent(url.username), decodeURIComponent(url.password)];
    if (url.protocol in DEFAULT_PORTS && url.hostname) return { name, url, user, password };
  } catch {
    // Reported below, without the value, which may hold a password.
  }
  throw new TacetError(
    'CONFIG_ERROR',
    `${name} is not a proxy that tacet can use, so it makes no connection. ` +
      'Write it as http://HOST:PORT, https://HOST:PORT or socks5://HOST:PORT, with any password percent-encoded.',
  );
}

function firstSet(
  env: ProxyEnvironment,
  schemes: readonly (string | undefined)[],
): { name: string; value: string } | undefined {
  return schemes
    .flatMap((scheme) => [`${scheme}_proxy`, `${scheme}_proxy`.toUpperCase()])
    .map((name) => ({ name, value: env[name]?.trim() ?? '' }))
    .find(({ value }) => value);
}

/** Entries are `*`, a domain with all under it, an address or a range, and all but a range may have a port. */
function isExempt(target: URL, list: string): boolean {
  const host = hostOf(target).replace(/\.$/, '');
  const family = isIP(host) === 6 ? 'ipv6' : 'ipv4';
  return list
    .toLowerCase()
    .split(/[\s,]+/)
    .some((entry) => {
      const [, named = entry, port] = /^(\[.*\]|[^:]*):(\d+)$/.exec(entry) ?? [];
      if (port && Number(port) !== portOf(target)) return false;
      const [name = '', bits] = named.replace(/^\[|\]$|^\*?\.|\.$/g, '').split('/');
      if (name === '*') return true;
      if (!isIP(host)) return name !== '' && (host === name || host.endsWith(`.${name}`));
      const most = family === 'ipv6' ? 128 : 32;
      if (isIP(name) !== isIP(host) || !/^\d+$/.test(bits ?? '0') || Number(bits) > most) return false;
      const range = new BlockList();
      range.addSubnet(name, Number(bits ?? most), family);
      return range.check(host, family);
    });
}

/**
 * A connection to `target` through the proxy, under TLS if the target is `https:`. The proxy resolves the target's
 * name, whatever its scheme says, since a look-up from here would show where the client is going.
 */
export async function connectThrough(proxy: ProxySetting, target: URL, secureContext?: SecureContext): Promise<Socket> {
  const signal = AbortSignal.timeout(CONNECT_MS);
  const to = { host: hostOf(proxy.url), port: portOf(proxy.url) };
  const secure = proxy.url.protocol === 'https:';
  const socket = (secure ? connectTls({ ...to, ...nameOf(to.host), ...trustFor(proxy.url) }) : connect(to)).setNoDelay(
    true,
  );
  socket.on('error', () => {});
  try {
    await once(socket, secure ? 'secureConnect' : 'connect', { signal });
    await (proxy.url.protocol.startsWith('socks') ? askSocks : askHttp)(socket, proxy, target, signal);
  } catch (error) {
    socket.destroy();
    const cause = signal.aborted ? 'it did not answer in time' : messageOf(error) || Object(error).code;
    throw new Error(
      `the proxy ${proxy.url.host} in ${proxy.name} failed (${cause}). NO_PROXY lists hosts that need none`,
    );
  }
  if (target.protocol !== 'https:') return socket;
  const host = hostOf(target);
  const inner = connectTls({
    socket,
    host,
    ...nameOf(host),
    secureContext: secureContext ?? trusting(),
    ALPNProtocols: ['http/1.1'],
  });
  try {
    await once(inner, 'secureConnect', { signal });
    return inner;
  } catch (error) {
    inner.destroy();
    throw error;
  }
}

/** RFC 9110 §9.3.6. */
async function askHttp(socket: Socket, proxy: ProxySetting, target: URL, signal: AbortSignal): Promise<void> {
  const path = `${target.hostname}:${portOf(target)}`;
  const basic = Buffer.from(`${proxy.user}:${proxy.password}`).toString('base64');
  const headers = { host: path, ...((proxy.user || proxy.password) && { 'proxy-authorization': `Basic ${basic}` }) };
  const asked = request({ method: 'CONNECT', path, headers, createConnection: () => socket }).on('error', () => {});
  const [{ statusCode }] = await once(asked.end(), 'connect', { signal });
  if (statusCode === 407) throw new Error('it wants a user name and password that it knows');
  if (statusCode < 200 || statusCode > 299) throw new Error(`it answered ${statusCode}`);
}

/** RFC 1928, and RFC 1929 for the password. */
async function askSocks(socket: Socket, proxy: ProxySetting, target: URL, signal: AbortSignal): Promise<void> {
  const read = async (length: number): Promise<Buffer> => {
    for (;;) {
      const bytes: Buffer | null = socket.read(length);
      if (bytes?.length === length) return bytes;
      if (bytes || !socket.readable) throw new Error('it closed the connection');
      await new Promise<void>((resolve) => {
        const wake = (): void => {
          socket.off('readable', wake).off('close', wake);
          signal.removeEventListener('abort', wake);
          resolve();
        };
        socket.on('readable', wake).on('close', wake);
        signal.addEventListener('abort', wake);
      });
      signal.throwIfAborted();
    }
  };
  const counted = (text: string): number[] => [Buffer.byteLength(text), ...Buffer.from(text)];

  socket.write(Uint8Array.from(proxy.user ? [5, 2, 0, 2] : [5, 1, 0]));
  const [version, method] = await read(2);
  if (version !== 5) throw new Error('it does not speak SOCKS 5');
  if (method === 2) socket.write(Uint8Array.of(1, ...counted(proxy.user), ...counted(proxy.password)));
  if (method === 2 ? (await read(2))[1] !== 0 : method !== 0) {
    throw new Error('it wants a user name and password that it knows');
  }
  const [host, port] = [hostOf(target), portOf(target)];
  // An IPv6 address goes as text, which proxies read as a name that resolves to itself.
  const address = isIP(host) === 4 ? [1, ...host.split('.').map(Number)] : [3, ...counted(host)];
  socket.write(Uint8Array.of(5, 1, 0, ...address, port >> 8, port & 0xff));
  const [, status, , type, first = 0] = await read(5);
  if (status !== 0) throw new Error(`it could not connect, with SOCKS status ${status}`);
  await read((type === 1 ? 3 : type === 4 ? 15 : first) + 2);
}

const hostOf = (url: URL): string => url.hostname.replace(/^\[|\]$/g, '');
const portOf = (url: URL): number => Number(url.port || DEFAULT_PORTS[url.protocol]);
/** RFC 6066 §3 allows no address as a server's name. */
const nameOf = (host: string): { servername?: string } => (isIP(host) ? {} : { servername: host });

/** The `connect` option of an undici dispatcher for `target`: through the proxy, if one is set. */
export function connectOption(
  target: URL,
  direct: { readonly timeout?: number; readonly secureContext?: SecureContext } = {},
): typeof direct | ((_: unknown, done: (...result: [null, Socket] | [Error, null]) => void) => void) {
  const proxy = proxyFor(target);
  if (!proxy) return direct.secureContext ? direct : { ...direct, ...trustFor(target) };
  return (_, done) =>
    void connectThrough(proxy, target, direct.secureContext).then(
      (socket) => done(null, socket),
      (error: Error) => done(error, null),
    );
}
