import { once } from 'node:events';
import { connect as connectHttp2 } from 'node:http2';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect as connectTls } from 'node:tls';
import { silentLogger } from '@tacet/runtime/log';
import fc from 'fast-check';
import { expect, it, onTestFinished } from 'vitest';
import { makeCertificate } from '../../test/support/certificates.ts';
import { describeWith } from '../../test/support/needs.ts';
import { checkRelay, startRelay } from '../src/index.ts';
import { parseProxyHeader } from '../src/proxy-protocol.ts';
import { mockGateway } from './support.ts';

const v1 = (source: string) => Buffer.from(`PROXY TCP4 ${source} 192.0.2.200 50000 443\r\n`);
const v2 = (command: number, family: number, body: number[]) =>
  Buffer.from([...Buffer.from('\r\n\r\n\0\r\nQUIT\n'), command, family, body.length >> 8, body.length & 255, ...body]);
const v2From = (last: number) => v2(0x21, 0x11, [192, 0, 2, last, 192, 0, 2, 200, 1, 1, 1, 187, 4, 0, 1, 0]);
const IPV6 = [0x20, 1, 0xd, 0xb8, ...Array(11).fill(0), 7];

it('reads each form whole, however it is cut and whatever follows', () => {
  const forms = [
    [v1('192.0.2.7'), '192.0.2.7'],
    [Buffer.from('PROXY TCP6 2001:db8::7 ::1 0 65535\r\n'), '2001:db8::7'],
    [Buffer.from('PROXY UNKNOWN\r\n'), undefined],
    [v2From(7), '192.0.2.7'],
    [v2(0x21, 0x21, [...IPV6, ...IPV6, 0, 1, 0, 2]), '2001:0db8:0000:0000:0000:0000:0000:0007'],
    [v2(0x20, 0x11, Array(12).fill(9)), undefined],
    [v2(0x21, 0x31, Array(216).fill(0)), undefined],
  ] as const;
  fc.assert(
    fc.property(fc.constantFrom(...forms), fc.nat(), fc.uint8Array(), ([header, source], cut, rest) => {
      expect(parseProxyHeader(header.subarray(0, cut % header.length))).toBe('short');
      expect(parseProxyHeader(Buffer.concat([header, rest]))).toEqual({ length: header.length, source });
      parseProxyHeader(Buffer.concat([header.subarray(0, cut % header.length), rest]));
    }),
  );
  const texts = ['GET / HTTP/1.1', 'PROXY TCP4 ::1 ::1 1 2', 'PROXY TCP4 1.1.1.1 1.1.1.1 1 65536', 'PROXY '.repeat(20)];
  const bad = [v1('010.0.0.1'), v2(0x22, 0, []), v2(0x21, 0x11, [1]), v2(0x21, 0x41, []), v2(0x21, 0, Array(5000))];
  for (const bytes of [...bad, ...texts.map((line) => Buffer.from(`${line}\r\n`))]) {
    expect(parseProxyHeader(bytes), `${bytes}`).toBe('bad');
  }
});

async function start(options: object = {}, warnings: string[] = []) {
  const logger = Object.assign(Object.create(silentLogger), {
    warn: (_: object, message: string) => void warnings.push(message),
  });
  const trust = { proxyProtocol: true, trustedProxies: ['127.0.0.1'], clientConnections: 1 };
  const relay = await startRelay({ gateway: (await mockGateway()).url, ...trust, ...options }, { logger });
  onTestFinished(() => relay.close());
  return (localAddress = '127.0.0.1') => {
    const socket = connect({ host: '127.0.0.1', port: Number(new URL(relay.url).port), localAddress, noDelay: true });
    onTestFinished(() => void socket.destroy());
    return socket.on('error', () => {});
  };
}

const GET = (headers = '') => Buffer.from(`GET /none HTTP/1.1\r\nhost: relay\r\n${headers}\r\n`);
const answerTo = (socket: any, ...parts: Buffer[]) =>
  new Promise<string>((resolve) => {
    socket.once('data', (data: Buffer) => resolve(`${data}`)).once('close', () => resolve('closed'));
    socket.write(Buffer.concat(parts));
  });

it('counts each client by the header, which only a trusted peer may send, and must', async () => {
  const warnings: string[] = [];
  const open = await start({ readTimeout: '300ms' }, warnings);
  expect(await answerTo(open(), v1('192.0.2.1'), GET())).toMatch(/^HTTP\/1.1 404/);
  expect(await answerTo(open(), v2From(1), GET())).toBe('closed');
  const slow = open();
  slow.write(v2From(2).subarray(0, 14));
  await sleep(20);
  expect(await answerTo(slow, v2From(2).subarray(14), GET())).toMatch(/^HTTP\/1.1 404/);
  expect(await answerTo(open(), v2(0x20, 0, []), GET())).toMatch(/^HTTP\/1.1 404/);
  expect(warnings).toEqual([]);
  expect(await answerTo(open(), GET())).toBe('closed');
  expect(warnings).toEqual([expect.stringContaining('no valid PROXY header')]);
  expect(await answerTo(open(), Buffer.from('PROXY TCP4'))).toBe('closed');
  expect(await answerTo(open('127.0.0.2'), v1('192.0.2.3'), GET())).toMatch(/^HTTP\/1.1 400/);
  expect(await answerTo(open('127.0.0.3'), GET())).toMatch(/^HTTP\/1.1 404/);
  expect(() => checkRelay({ gateway: 'http://127.0.0.1:1', proxyProtocol: true })).toThrow('--trusted-proxy');
});

it.each([v1('192.0.2.1'), Buffer.from('PROXY UNKNOWN\r\n')])('believes no X-Forwarded-For after %s', async (header) => {
  const socket = (await start({ clientRate: 1 }))();
  const claims = [1, 2, 3, 4, 5, 6].map((n) => GET(`x-forwarded-for: 198.51.100.${n}\r\n`));
  socket.write(Buffer.concat([header, ...claims, GET('connection: close\r\n')]));
  expect((await text(socket)).match(/HTTP\/1.1 429/g)?.length).toBeGreaterThan(3);
});

it("says once that a balancer's clients count as one, and nothing of its health checks", async () => {
  const warnings: string[] = [];
  const open = await start({ proxyProtocol: false, clientConnections: 9 }, warnings);
  const POST = (headers = '') => Buffer.from(`POST /ohttp HTTP/1.1\r\nhost: relay\r\n${headers}\r\n`);
  const named = 'x-forwarded-for: 198.51.100.1\r\n';
  await answerTo(open(), GET());
  await answerTo(open(), POST(named));
  await answerTo(open('127.0.0.2'), POST());
  expect(warnings).toEqual([]);
  for (const _ of [1, 2]) {
    await answerTo(open(), POST());
    await answerTo(open('127.0.0.2'), POST(named));
  }
  expect(warnings).toEqual(['set X-Forwarded-For', 'in trustedProxies'].map((text) => expect.stringContaining(text)));
});

it("keeps an idle connection past a balancer's 600 s, or as long as it is told", async () => {
  const idleMs = (options: object) => checkRelay({ gateway: 'http://127.0.0.1:1', ...options }).idleTimeoutMs / 1000;
  expect([{}, { trustedProxies: ['127.0.0.1'] }, { idleTimeout: '2h' }].map(idleMs)).toEqual([75, 620, 7200]);
  const socket = (await start({ proxyProtocol: false, idleTimeout: '1s' }))();
  await answerTo(socket, GET());
  const since = performance.now();
  await once(socket, 'close');
  expect(performance.now() - since).toSatisfy((ms: number) => ms > 500 && ms < 4900);
});

describeWith(['openssl'], 'before TLS', () => {
  it.each([1, 2])('the header is read by %i workers, for HTTP/2 too', async (workers) => {
    const { files, cert } = makeCertificate('relay');
    const open = await start({ ...files, workers, clientRate: 1 });
    const statuses = async (last: number) => {
      const socket = open();
      await once(socket, 'connect');
      socket.write(v2From(last));
      const createConnection = () => connectTls({ socket, ca: cert, servername: 'localhost', ALPNProtocols: ['h2'] });
      const session = connectHttp2('https://localhost', { createConnection });
      onTestFinished(() => session.destroy());
      const replies = [1, 2, 3, 4].map(() => once(session.request({ ':path': '/none' }).resume(), 'response'));
      return (await Promise.all(replies)).map(([headers]) => headers[':status']);
    };
    for (const last of [1, 2, 3]) expect(new Set(await statuses(last))).toEqual(new Set([404, 429]));
  });
});
