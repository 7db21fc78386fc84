import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { buffer, text } from 'node:stream/consumers';
import { silentLogger } from '@tacet/runtime/log';
import { MediaType, ProblemType } from '@tacet/shared/http';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import {
  cellHead,
  echo,
  flood,
  makeCertificate,
  mockGateway,
  mockTrunkGateway,
  openRun,
  openStream,
  outcome,
  plateau,
  post,
  rawClient,
  relayFor,
  startChunked,
  until,
} from './support.ts';

const MiB = 1024 * 1024;

describe('a cell', () => {
  it('reaches the gateway of its path and no other', async () => {
    const [plain, acme] = [await mockGateway(), await mockGateway()];
    const relay = await relayFor({ gateway: plain.url, gateways: { acme: acme.url } });
    expect(await (await post(`${relay.ohttp}/acme`, 'one')).text()).toBe('one');
    expect([plain.seen.length, acme.seen.length]).toEqual([0, 1]);
    for (const path of ['/other', '/acme/more', '/constructor', '/']) {
      expect(await outcome(post(relay.ohttp + path))).toBe('404 destination_not_found');
    }
  });

  it("is posted afresh, with none of the client's fields or query", async () => {
    const gateway = await mockGateway();
    const relay = await relayFor({ gateway: gateway.url });
    const fields = { cookie: 'a', authorization: 'b', traceparent: 'c', 'x-forwarded-for': 'd', origin: 'e' };
    await outcome(post(`${relay.ohttp}?who=me`, 'cell', { ...fields, 'content-type': 'Message/OHTTP-Req; who=me' }));
    expect(gateway.seen[0]!.url).toBe('/any/path?x=1');
    expect(gateway.seen[0]!.headers).toEqual({
      host: `127.0.0.1:${gateway.port}`,
      connection: 'keep-alive',
      'content-type': MediaType.request,
      'content-length': '4',
    });
  });

  it.each(['post', 'trunk'])('gets the same two fields back every time, by %s', async (way) => {
    const trunk = await mockTrunkGateway();
    const chatty = await mockGateway((request, response) =>
      echo(request, response.setHeader('set-cookie', 'id=1').setHeader('proxy-status', 'forged')),
    );
    const relay = await relayFor({ gateway: way === 'trunk' ? trunk.url : chatty.url });
    if (way === 'trunk') await until(() => expect(trunk.sockets.size).toBe(4));
    const client = await rawClient(relay.url);
    const reply = 'HTTP/1.1 200 OK\r\ncontent-type: message/ohttp-res\r\ncontent-length: 4\r\n\r\ncell';
    client.socket.write(`${cellHead(4)}cell`);
    await until(() => expect(client.text).toBe(reply));
    client.socket.write(`${cellHead(4)}ce`, () => setTimeout(() => client.socket.write('ll'), 20));
    await until(() => expect(client.text).toBe(reply + reply));
    expect((way === 'trunk' ? trunk.cells : chatty.seen).length).toBe(2);
  });

  it('is not sent again when the connection breaks', async () => {
    const gateway = await mockGateway((request) => request.socket.destroy());
    const relay = await relayFor({ gateway: gateway.url });
    expect(await outcome(post(relay.ohttp))).toBe('502 connection_terminated');
    expect(gateway.seen).toHaveLength(1);
  });
});

describe('an error', () => {
  it("keeps the gateway's ohttp-key problem, and never its Proxy-Status", async () => {
    const problem = JSON.stringify({ type: ProblemType.key });
    const gateway = await mockGateway((_, response) =>
      response.writeHead(400, { 'content-type': MediaType.problem, 'proxy-status': 'tacet; error=x' }).end(problem),
    );
    const response = await post((await relayFor({ gateway: gateway.url })).ohttp);
    expect(await outcome(response.clone())).toBe('400');
    expect([response.headers.get('content-type'), await response.text()]).toEqual([MediaType.problem, problem]);
  });

  it.each([
    [200, '502 http_protocol_error'],
    [307, '502 http_protocol_error'],
    [500, '500'],
  ])("passes on no page and no redirect from a gateway's %i", async (status, expected) => {
    const gateway = await mockGateway((_, response) =>
      response.writeHead(status, { 'content-type': 'text/html', location: '/elsewhere' }).end('<script>'),
    );
    const response = await post((await relayFor({ gateway: gateway.url })).ohttp);
    expect(await response.clone().text()).not.toContain('<script>');
    expect([await outcome(response), gateway.seen.length]).toEqual([expected, 1]);
  });

  it('says that the gateway is down, or silent', async () => {
    const [down, silent] = [await mockGateway(), await mockGateway(() => {})];
    const relay = await relayFor({ gateways: { down: down.url, silent: { url: silent.url, timeout: '100ms' } } });
    down.stop();
    expect(await outcome(post(`${relay.ohttp}/down`))).toBe('502 connection_refused');
    expect(await outcome(post(`${relay.ohttp}/silent`))).toBe('504 http_response_timeout');
  });

  it('refuses bad requests by itself, and the next request works', async () => {
    const gateway = await mockGateway();
    const relay = await relayFor({ gateway: gateway.url, chunked: false, maxBodyBytes: MiB });
    expect(await outcome(post(relay.ohttp, ''))).toBe('400 http_request_error');
    expect(await outcome(post(relay.ohttp, 'x', { 'content-type': 'text/plain' }))).toBe('415 http_request_error');
    expect(await outcome(fetch(relay.ohttp, { method: 'PUT' }))).toBe('405 http_request_error');
    expect(await outcome(post(relay.ohttp, Buffer.alloc(4 * MiB)))).toBe('413 http_request_error');
    const chunked = { 'content-type': MediaType.chunkedRequest };
    expect(await outcome(post(relay.ohttp, Buffer.alloc(MiB), chunked))).toBe('501 incremental_refused');
    for (const [bytes, status] of [
      [cellHead(2 ** 40), 413],
      ['\0garbage\r\n\r\n', 400],
    ] as const) {
      const client = await rawClient(relay.url);
      client.socket.write(bytes);
      await until(() => expect(client.text).toContain(`HTTP/1.1 ${status}`));
    }
    expect(gateway.seen).toHaveLength(0);
    expect(await outcome(post(relay.ohttp))).toBe('200');
  });
});

describe('a browser', () => {
  it('may post, fetch keys and read errors from any origin', async () => {
    const gateway = await mockGateway((request, response) =>
      request.method === 'GET' ? response.setHeader('content-type', MediaType.keys).end('k') : echo(request, response),
    );
    const { ohttp } = await relayFor({ gateway: gateway.url });
    const origin = { origin: 'https://app.example' };
    const preflight = await fetch(ohttp, {
      method: 'OPTIONS',
      headers: { ...origin, 'access-control-request-method': 'POST' },
    });
    expect(preflight.headers.get('access-control-allow-methods')).toContain('POST');
    expect(preflight.headers.get('access-control-allow-headers')).toMatch(/content-type.*incremental/);
    const responses = await Promise.all([
      post(ohttp, 'cell', origin),
      post(ohttp, '', origin),
      post(`${ohttp}/none`, 'cell', origin),
      fetch(ohttp, { headers: { ...origin, accept: MediaType.keys } }),
      fetch(ohttp, { headers: origin }),
    ]);
    expect(responses.map(({ status }) => status)).toEqual([200, 400, 404, 200, 502]);
    for (const { headers } of [preflight, ...responses]) {
      expect(headers.get('access-control-allow-origin')).toBe('*');
      expect(headers.get('access-control-expose-headers')).toBe('proxy-status');
    }
  });
});

describe('a stream', () => {
  it('passes each piece on as it comes, both ways', async () => {
    const gateway = await mockGateway((request, response) =>
      request.pipe(response.writeHead(200, { 'content-type': MediaType.chunkedResponse })),
    );
    const { upload, response } = startChunked((await relayFor({ gateway: gateway.url })).ohttp);
    upload.write('one');
    const reply = await response;
    expect(String(await once(reply, 'data'))).toBe('one');
    upload.end('two');
    expect(await text(reply)).toBe('two');
    expect([gateway.seen[0]!.headers.incremental, reply.headers.incremental]).toEqual(['?1', '?1']);
  });

  it('carries a large unchunked exchange intact', async () => {
    const relay = await relayFor({ gateway: (await mockGateway()).url });
    const body = randomBytes(3 * MiB);
    expect(body.equals(Buffer.from(await (await post(relay.ohttp, body)).arrayBuffer()))).toBe(true);
  });

  it('is cut for the client when the gateway is cut', async () => {
    const gateway = await mockGateway(openStream);
    const reply = await openRun((await relayFor({ gateway: gateway.url })).ohttp);
    gateway.stop();
    await expect(text(reply)).rejects.toThrow('aborted');
  });

  it('is cut for the gateway when the client leaves, or sends too much', async () => {
    const ends: string[] = [];
    const gateway = await mockGateway((request) =>
      text(request)
        .catch(() => 'cut')
        .then((end) => ends.push(end)),
    );
    const relay = await relayFor({ gateway: gateway.url, maxBodyBytes: 10 });
    const [leaver, talker] = [startChunked(relay.ohttp), startChunked(relay.ohttp)];
    for (const { upload } of [leaver, talker]) upload.write('part');
    await until(() => expect(gateway.seen).toHaveLength(2));
    leaver.upload.destroy();
    talker.upload.end('and far too much');
    expect((await talker.response).statusCode).toBe(413);
    await until(() => expect(ends).toEqual(['cut', 'cut']));
  });

  it('outlives the timeout for as long as pieces keep coming, and no longer', async () => {
    const gateway = await mockGateway(async (request, response) => {
      openStream(request, response);
      for (let beat = 0; beat < 25; beat++)
        await new Promise((next) => setTimeout(() => response.write('.', next), 100));
    });
    const reply = await openRun((await relayFor({ gateway: gateway.url, timeout: 1, readTimeout: 1 })).ohttp);
    let received = '';
    reply.on('data', (piece) => {
      received += piece;
    });
    await once(reply, 'error');
    expect(received).toBe(`first${'.'.repeat(25)}`);
  });

  it('slows the gateway to the pace of its reader', async () => {
    let progress = { sent: 0 };
    const gateway = await mockGateway((_, response) => {
      progress = flood(response, 64 * MiB);
    });
    const reply = await openRun((await relayFor({ gateway: gateway.url })).ohttp);
    expect(await plateau(() => progress.sent)).toBeLessThan(48 * MiB);
    expect((await buffer(reply)).length).toBe(64 * MiB);
  });

  it('slows the client to the pace of the gateway', async () => {
    const gateway = await mockGateway(() => {});
    const { upload } = startChunked((await relayFor({ gateway: gateway.url, maxBodyBytes: 128 * MiB })).ohttp);
    let sent = 0;
    const piece = Buffer.alloc(64 * 1024);
    const pump = () => {
      sent += piece.length;
      if (sent < 64 * MiB) upload.write(piece, pump);
      else upload.end(piece);
    };
    pump();
    expect(await plateau(() => sent)).toBeLessThan(48 * MiB);
    await until(() => expect(gateway.seen).toHaveLength(1));
    expect((await buffer(gateway.seen[0]!)).length).toBe(64 * MiB);
  });
});

it.for(['http', 'https'])(
  'over %s an offer to upgrade to h2c is ignored, and the connection goes on',
  async (scheme) => {
    const { cert, key } = makeCertificate();
    const tls = scheme === 'https' ? { tlsCert: cert, tlsKey: key } : {};
    const { ohttp } = await relayFor({ gateway: (await mockGateway()).url, ...tls });
    const client = scheme === 'https' ? https : http;
    const agent = new client.Agent({ keepAlive: true, maxSockets: 1, ca: readFileSync(cert) });
    onTestFinished(() => agent.destroy());
    const headers = {
      connection: 'Upgrade, HTTP2-Settings',
      upgrade: 'h2c',
      'http2-settings': '',
      'content-type': MediaType.request,
    };
    for (const body of ['cell', 'x'.repeat(100_000), 'last']) {
      const [response] = await once(client.request(ohttp, { method: 'POST', headers, agent }).end(body), 'response');
      expect([response.statusCode, (await buffer(response)).toString()]).toEqual([200, body]);
    }
  },
);

it.for([
  [undefined, /Either a client sealed its request to a key id .* has no credentials for it/],
  ['word', /Either it refuses the relay's secret, or .* key id/],
] as const)('a 401 is blamed on a secret only if the relay has one (%s)', async ([secret, cause]) => {
  const gateway = await mockGateway((_, response) => response.writeHead(401).end());
  const warn = vi.fn();
  const logger = Object.assign(Object.create(silentLogger), { warn });
  const { ohttp } = await relayFor({ gateway: { url: gateway.url, secret } }, { logger });
  expect(await outcome(post(ohttp))).toBe('401');
  expect(warn.mock.calls).toEqual([[expect.anything(), expect.stringMatching(cause)]]);
});
