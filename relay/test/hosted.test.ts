import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import type { ServerResponse } from 'node:http';
import { connect, constants } from 'node:http2';
import { request as httpsRequest } from 'node:https';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { Budget } from '@tacet/runtime/limits';
import { MediaType, TUNNEL_PROTOCOL } from '@tacet/shared/http';
import { describe, expect, it, onTestFinished } from 'vitest';
import { WebSocket } from 'ws';
import { describeWith } from '../../test/support/needs.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { Deadlines } from '../src/counters.ts';
import { checkRelay, type RelayOptions } from '../src/index.ts';
import {
  cellHead,
  echo,
  makeCertificate,
  mockGateway,
  mockTrunkGateway,
  openRun,
  openStream,
  outcome,
  post,
  rawClient,
  relayFor,
  until,
} from './support.ts';

const burst = (count: number, send: () => Promise<Response>) =>
  until(async () => {
    const outcomes = await Promise.all(Array.from({ length: count }, () => outcome(send())));
    expect(outcomes).toContain('429 http_request_denied');
    expect(outcomes).toContain('200');
  });

describe('limits', () => {
  it('a stalled gateway uses up its own places and nobody else’s', async () => {
    const [slow, fine] = [await mockGateway(() => {}), await mockGateway()];
    const { ohttp } = await relayFor({ gateways: { slow: slow.url, fine: fine.url }, maxInFlight: 1, maxStreams: 1 });
    post(`${ohttp}/slow`).catch(() => {});
    void openRun(`${ohttp}/slow`);
    await until(() => expect(slow.seen).toHaveLength(2));
    expect(await outcome(post(`${ohttp}/slow`))).toBe('503 connection_limit_reached');
    expect((await openRun(`${ohttp}/slow`)).statusCode).toBe(429);
    for (const size of [1, 1, 20_000, 20_000])
      expect(await outcome(post(`${ohttp}/fine`, Buffer.alloc(size)))).toBe('200');
  });

  it("a gateway's rate binds that gateway alone", async () => {
    const { url } = await mockGateway();
    const { ohttp } = await relayFor({ gateways: { capped: { url, rate: 2 }, free: url } });
    await burst(10, () => post(`${ohttp}/capped`));
    expect(await outcome(post(`${ohttp}/free`))).toBe('200');
  });

  it('X-Forwarded-For counts only from a trusted proxy', async () => {
    const { url } = await mockGateway();
    let client = 0;
    const asNewClient = (to: string) => post(to, 'cell', { 'x-forwarded-for': `2001:db8:${++client}::1` });
    const direct = await relayFor({ gateway: url, clientRate: 2 });
    await burst(10, () => asNewClient(direct.ohttp));
    const proxied = await relayFor({ gateway: url, clientRate: 2, trustedProxies: ['127.0.0.0/8'] });
    await burst(10, () => post(proxied.ohttp, 'cell', { 'x-forwarded-for': '192.0.2.1' }));
    for (let n = 0; n < 10; n++) expect(await outcome(asNewClient(proxied.ohttp))).toBe('200');
    await until(async () => expect(await outcome(post(direct.ohttp))).toBe('200'));
  });

  it.each([{ clientConnections: 1 }, { maxConnections: 1 }])(
    '%o closes the next connection until one frees',
    async (limit) => {
      const relay = await relayFor({ gateway: (await mockGateway()).url, ...limit });
      const first = await rawClient(relay.url);
      await (await rawClient(relay.url)).closed;
      first.socket.destroy();
      await until(async () => expect(await outcome(post(relay.ohttp))).toBe('200'));
    },
  );

  it('an address gets its stream back when it leaves', async () => {
    const { ohttp } = await relayFor({ gateway: (await mockGateway(openStream)).url, clientStreams: 1 });
    const first = await openRun(ohttp);
    expect((await openRun(ohttp)).statusCode).toBe(429);
    first.destroy();
    await until(async () => expect((await openRun(ohttp)).statusCode).toBe(200));
  });

  it('a client that leaves gives back the places of its pipelined requests too', async () => {
    const gateway = await mockGateway(openStream);
    const relay = await relayFor({ gateway: gateway.url, maxStreams: 3 });
    const client = await rawClient(relay.url);
    client.socket.write(`${cellHead(3).replace(MediaType.request, MediaType.chunkedRequest)}run`.repeat(3));
    await until(() => expect(gateway.seen).toHaveLength(3));
    client.socket.resetAndDestroy();
    await until(() => expect(gateway.seen.map(({ socket }) => socket.destroyed)).toEqual([true, true, true]));
    for (let n = 0; n < 3; n++) expect((await openRun(relay.ohttp)).statusCode).toBe(200);
  });

  it('slow senders are dropped, and hold no place at the gateway', async () => {
    const gateway = await mockGateway();
    const relay = await relayFor({ gateway: gateway.url, readTimeout: 1, maxInFlight: 1 });
    const closings = [];
    for (const bytes of ['', 'POST /oh', `${cellHead(100)}part`, `${cellHead(2 ** 40)}part`]) {
      const client = await rawClient(relay.url);
      client.socket.write(bytes);
      closings.push(client.closed);
    }
    expect(await outcome(post(relay.ohttp))).toBe('200');
    await Promise.all(closings);
    expect(gateway.seen).toHaveLength(1);
  });

  it("one gateway's large replies leave room for another's", () => {
    const all = new Budget(3);
    const [greedy, other] = [all.share({}, 2), all.share({}, 2)];
    expect([greedy.take(2), greedy.take(1), other.take(2), other.take(1)]).toEqual([true, false, false, true]);
    greedy.release(2);
    expect([other.take(1), greedy.take(2), greedy.take(1)]).toEqual([true, false, true]);
  });

  it('when too many bodies are arriving, the oldest makes room', () => {
    const expired: number[] = [];
    const deadlines = new Deadlines(2);
    for (const n of [1, 2, 3, 4]) deadlines.add(() => expired.push(n));
    expect(expired).toEqual([1, 2]);
  });
});

describe('changes', () => {
  it('a reload adds and removes gateways, and spares the streams of the rest', async () => {
    const held: ServerResponse[] = [];
    const { url } = await mockGateway((request, response) => held.push(response) && openStream(request, response));
    const relay = await relayFor({ gateways: { kept: url, removed: url } });
    const [kept, removed] = [await openRun(`${relay.ohttp}/kept`), await openRun(`${relay.ohttp}/removed`)];
    relay.reload({ gateways: { kept: url, added: (await mockGateway()).url }, drainTimeout: 0 });
    expect(() => relay.reload({ gateways: { kept: 'nonsense' } })).toThrow('gateways.kept');
    expect(() => relay.reload({ gateway: url, port: 1 })).toThrow('needs a restart');
    expect(await outcome(post(`${relay.ohttp}/added`))).toBe('200');
    expect(await outcome(post(`${relay.ohttp}/removed`))).toBe('404 destination_not_found');
    await expect(text(removed)).rejects.toThrow('aborted');
    held[0]!.end(' and last');
    expect(await text(kept)).toBe('first and last');
  });

  it('a drain finishes what is open and takes nothing new', async () => {
    let answer = () => {};
    const gateway = await mockGateway((request, response) => {
      answer = () => echo(request, response);
    });
    const relay = await relayFor({ gateway: gateway.url, drainTimeout: '1h' });
    const open = post(relay.ohttp, 'open');
    await until(() => expect(gateway.seen).toHaveLength(1));
    const drained = relay.drain();
    await expect(rawClient(relay.url)).rejects.toThrow('ECONNREFUSED');
    answer();
    expect(await (await open).text()).toBe('open');
    await drained;
  });

  it('a drain cuts what outlasts it', async () => {
    const relay = await relayFor({ gateway: (await mockGateway(openStream)).url, drainTimeout: '50ms' });
    const rest = expect(text(await openRun(relay.ohttp))).rejects.toThrow('aborted');
    await Promise.all([relay.drain(), rest]);
  });
});

describe('settings', () => {
  const url = 'https://gateway.example/';
  it.each<[unknown, RegExp]>([
    [{}, /no gateway/],
    [{ gateways: { acme: { url, maxStream: 1 } } }, /gateways.acme.maxStream: is not a known key/],
    [{ gateways: { '../x': url } }, /letters, digits/],
    [{ gateway: 'http://gateway.example/' }, /--insecure-http/],
    [{ gateway: url, host: '0.0.0.0' }, /--tls-cert/],
    [{ gateway: url, trustedProxies: ['proxy.example'] }, /trustedProxies.0: must be an IP/],
    [{ gateways: { a: url, b: url }, gatewaySecret: 's' }, /pose as the relay/],
    [{ gateway: { url, secret: 'a\r\nb: c' } }, /one word/],
    [{ gateway: url, clientCert: 'cert.pem' }, /together/],
    [{ gateway: url, ca: import.meta.filename }, /holds no PEM certificate/],
  ])('%j is refused with its cause', (options, cause) => {
    expect(() => checkRelay(options as RelayOptions)).toThrow(cause);
  });

  it('a secret file saved on Windows works', async () => {
    const secretFile = join(scratchDir(), 'secret');
    writeFileSync(secretFile, '\ufeffopen-sesame\r\n');
    const gateway = await mockGateway();
    const { ohttp } = await relayFor({ gateway: { url: gateway.url, secretFile } });
    await Promise.all([outcome(post(ohttp)), outcome(fetch(ohttp))]);
    expect(gateway.seen.map(({ headers }) => headers.authorization)).toEqual(Array(2).fill('Bearer open-sesame'));
  });
});

describeWith(['openssl'], 'TLS', () => {
  const [server, client] = [makeCertificate(), makeCertificate()];
  const pem = { cert: readFileSync(server.cert), key: readFileSync(server.key) };
  const listener = { tlsCert: server.cert, tlsKey: server.key };

  function overHttp2(origin: string, type: string) {
    const session = connect(origin, { ca: pem.cert }).on('error', () => {});
    onTestFinished(() => session.destroy());
    return session.request({
      ':method': 'POST',
      ':path': '/ohttp',
      'content-type': type,
      ...(type === MediaType.request && { 'content-length': 4 }),
    });
  }

  it('the gateway is verified, and is shown the client certificate on posts and on the trunk', async () => {
    const gateway = await mockTrunkGateway(undefined, { ...pem, requestCert: true, ca: readFileSync(client.cert) });
    const { url } = gateway;
    const good = { url, ca: server.cert, clientCert: client.cert, clientKey: client.key };
    const { ohttp } = await relayFor({ gateways: { good, untrusted: url, anonymous: { url, ca: server.cert } } });
    await until(() => expect(gateway.sockets.size).toBe(4));
    for (const size of [1, 20_000]) expect(await outcome(post(`${ohttp}/good`, Buffer.alloc(size)))).toBe('200');
    expect(await outcome(post(`${ohttp}/untrusted`))).toBe('502 tls_certificate_error');
    expect(await outcome(post(`${ohttp}/anonymous`))).toMatch(/^502/);
    expect([gateway.cells.length, gateway.seen.length]).toEqual([1, 1]);
  });

  it('one port serves HTTP/2, HTTP/1.1 and tunnels', async () => {
    const relay = await relayFor({ gateway: (await mockGateway()).url, ...listener });
    const stream = overHttp2(relay.url, MediaType.request).end('cell');
    const [headers] = await once(stream, 'response');
    expect(Object.keys(headers)).toEqual([':status', 'content-type', 'content-length']);
    expect(await text(stream)).toBe('cell');
    const options = { method: 'POST', ca: pem.cert, headers: { 'content-type': MediaType.request } };
    const [reply] = await once(httpsRequest(relay.ohttp, options).end('cell'), 'response');
    expect(await text(reply)).toBe('cell');
    const ws = new WebSocket(relay.ohttp, TUNNEL_PROTOCOL, { ca: pem.cert });
    await once(ws, 'open');
    ws.terminate();
  });

  it('HTTP/2 serves documents and refusals', async () => {
    const gateway = await mockGateway((_, response) =>
      response.setHeader('content-type', MediaType.directory).end('{}'),
    );
    const relay = await relayFor({ gateway: gateway.url, ...listener });
    const session = connect(relay.url, { ca: pem.cert });
    expect(await text(session.request({ ':path': '/ohttp' }))).toBe('{}');
    expect(await text(session.request({ ':path': '/none' }))).toContain('destination_not_found');
    session.destroy();
  });

  it('over HTTP/2 a cut stays a cut, both ways', async () => {
    const ends: string[] = [];
    const gateway = await mockGateway((request, response) => {
      response.writeHead(200, { 'content-type': MediaType.chunkedResponse }).write('first');
      request.resume().socket.on('close', () => ends.push(request.complete ? 'whole' : 'cut'));
    });
    const relay = await relayFor({ gateway: gateway.url, ...listener });
    const leaver = overHttp2(relay.url, MediaType.chunkedRequest).on('error', () => {});
    leaver.write('part');
    await once(leaver, 'data');
    leaver.session!.destroy();
    await until(() => expect(ends).toEqual(['cut']));
    const reader = overHttp2(relay.url, MediaType.chunkedRequest).end('request');
    await once(reader, 'data');
    gateway.stop();
    await once(reader, 'error');
    expect(reader.rstCode).toBe(constants.NGHTTP2_INTERNAL_ERROR);
  });
});
