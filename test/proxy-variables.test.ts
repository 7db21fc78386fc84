import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer as createHttpServer } from 'node:http';
import { type AddressInfo, connect, createServer, type Server, type Socket } from 'node:net';
import { openLink } from '@tacet/client/link';
import { probe } from '@tacet/client/probe';
import { proxyFor } from '@tacet/runtime/net';
import { afterAll, afterEach, beforeAll, expect, it, onTestFinished, vi } from 'vitest';
import { postToWebhook } from '../client/src/push/webhook.ts';
import { makeCertificate } from '../relay/test/support.ts';
import { send, textOf } from './support/calls.ts';
import { startMock } from './support/outer.ts';
import { freePort, INTERACTIVE, startStack } from './support/stack.ts';

let plain: Awaited<ReturnType<typeof startStack>>;
let secure: typeof plain;
let ca: string;
beforeAll(async () => {
  const { cert, key } = makeCertificate();
  ca = readFileSync(cert, 'utf8');
  [plain, secure] = await Promise.all([startStack(), startStack({ relay: { tlsCert: cert, tlsKey: key } })]);
});
afterAll(() => Promise.all([plain.close(), secure.close()]));
afterEach(() => vi.unstubAllEnvs());

/** Proxies that lead to `to` whatever is asked for, and note what was. */
const proxies = {
  http: (join: (socket: Socket, asked: string) => void) =>
    createHttpServer().on('connect', (request, socket: Socket) => {
      if (request.headers['proxy-authorization'] !== `Basic ${btoa('me:p@ss')}`)
        return socket.end('HTTP/1.1 407 No\r\n\r\n');
      socket.write('HTTP/1.1 200 OK\r\n\r\n');
      return join(socket, request.url!);
    }),
  socks5: (join: (socket: Socket, asked: string) => void) =>
    createServer(async (socket) => {
      const next = () => new Promise<Buffer>((resolve) => socket.once('data', resolve));
      await next();
      socket.write(Uint8Array.of(5, 2));
      if ((await next()).toString() !== '\x01\x02me\x04p@ss') return void socket.end(Uint8Array.of(1, 1));
      socket.write(Uint8Array.of(1, 0));
      const asked = await next();
      const host = asked[3] === 1 ? asked.subarray(4, 8).join('.') : asked.subarray(5, -2).toString();
      socket.write(Uint8Array.of(5, 0, 0, 1, 0));
      socket.write(new Uint8Array(5));
      join(socket, `${host}:${asked.readUInt16BE(asked.length - 2)}`);
    }),
};

async function startProxy(kind: keyof typeof proxies, to: string, password = 'p%40ss') {
  const asked = new Set<string>();
  const server: Server = proxies[kind]((socket, target) => {
    asked.add(target);
    const onward = connect(Number(new URL(to).port), '127.0.0.1').on('error', () => {});
    socket.pipe(onward).pipe(socket);
  });
  server.on('connection', (socket) => socket.on('error', () => {}));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return { asked, url: `${kind}://me:${password}@127.0.0.1:${(server.address() as AddressInfo).port}` };
}

it.for([
  ['HTTPS_PROXY', 'http', 'https'],
  ['http_proxy', 'http', 'http'],
  ['ALL_PROXY', 'socks5', 'https'],
  ['all_proxy', 'socks5', 'http'],
] as const)('%s carries the directory, cells, runs and tunnels (%s proxy, %s relay)', async ([name, kind, scheme]) => {
  const stack = scheme === 'https' ? secure : plain;
  const proxy = await startProxy(kind, stack.relayUrl);
  vi.stubEnv(name, proxy.url);
  // Nothing listens there, so only what goes through the proxy arrives.
  const target = `${scheme === 'https' ? '127.0.0.1' : 'localhost'}:${await freePort()}`;
  const options = { ...stack.link, relays: [`${scheme}://${target}/ohttp`], ca };
  expect((await probe(options)).filter(({ result }) => result !== 'ok')).toEqual([]);
  expect([...proxy.asked]).toEqual([target]);
  if (name !== 'HTTPS_PROXY') return;
  const link = await openLink({ ...options, profile: 'cover' });
  onTestFinished(() => link.destroy());
  expect(await textOf(link.call(send('reply hidden')))).toContain('hidden');
});

it('a proxy that cannot be used is never gone around, and its password is never shown', async () => {
  const open = (value: string, stack = plain) => {
    vi.stubEnv('ALL_PROXY', value);
    return openLink({ ...stack.link, ...INTERACTIVE }).then((link) => link.destroy().then(() => 'opened'), String);
  };
  const outcomes = [
    [await open('socks4://me:wrong@127.0.0.1:1080'), /ALL_PROXY is not a proxy/],
    [await open('http://me:wrong%@127.0.0.1'), /ALL_PROXY is not a proxy/],
    [await open(`127.0.0.1:${await freePort()}`), /in ALL_PROXY failed .*ECONNREFUSED/],
    [await open((await startProxy('http', plain.relayUrl, 'wrong')).url), /password/],
    [await open((await startProxy('socks5', plain.relayUrl, 'wrong')).url), /password/],
    [await open((await startProxy('socks5', secure.relayUrl)).url, secure), /self.signed/],
  ] as const;
  for (const [outcome, cause] of outcomes) {
    expect(outcome).toMatch(cause);
    expect(outcome).not.toContain('wrong');
  }
});

it('NO_PROXY exempts what it names and no more', () => {
  const direct = (url: string, list: string) =>
    !proxyFor(new URL(url), { https_proxy: 'proxy.test:3128', NO_PROXY: list });
  for (const list of ['*', 'x, relay.example', '.example', '*.EXAMPLE', 'example:443']) {
    expect(direct('https://relay.example', list), list).toBe(true);
  }
  for (const list of ['', ',', '.', 'ample', 'a.relay.example', 'relay.example:80']) {
    expect(direct('https://relay.example', list), list).toBe(false);
  }
  const ranges = ['10.0.0.0/8', '10.1.2.3', '10.1.2.0/31', '2.3', '10.0.0.0/', '::/0'];
  expect(ranges.map((list) => direct('https://10.1.2.3', list))).toEqual([true, true, false, false, false, false]);
  expect(['::3', '[::3]:8443', '::2'].map((list) => direct('https://[::3]:8443', list))).toEqual([true, true, false]);
  expect([direct('http://relay.example', ''), direct('http://127.0.0.1', '')]).toEqual([false, true]);
});

it('a proxy on another machine is not asked for a relay on this one', () => {
  for (const relay of ['http://127.0.0.1:8080', 'https://localhost', 'http://[::1]']) {
    const through = (proxy: string) => proxyFor(new URL(relay), { ALL_PROXY: proxy })?.url.hostname;
    expect([through('proxy.test:3128'), through('socks5://127.0.0.1:9050')]).toEqual([undefined, '127.0.0.1']);
  }
});

it('a webhook on loopback gets its events past any proxy', async () => {
  const sink = await startMock((_, response) => response.end());
  onTestFinished(() => sink.close());
  const proxy = await startProxy('http', sink.url);
  vi.stubEnv('HTTP_PROXY', proxy.url);
  const event = { body: '{}', contentType: 'application/json' };
  await postToWebhook({ url: sink.url }, event, AbortSignal.timeout(10_000), vi.fn(), async () => true);
  expect([...proxy.asked]).toEqual([]);
});
