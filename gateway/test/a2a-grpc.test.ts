import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { constants, createServer, type ServerHttp2Stream } from 'node:http2';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { StreamResponse, Task } from '@a2a-js/sdk';
import { ServerCredentials } from '@grpc/grpc-js';
import { silentLogger } from '@tacet/runtime/log';
import { encodeMessage } from '@tacet/shared/grpc';
import { expect, onTestFinished, test, vi } from 'vitest';
import { metadataOf, serveGrpc } from '../../test/support/grpc.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { freePort } from '../../test/support/stack.ts';
import { Agent } from '../src/back/agents/agent.ts';
import { checkAgent } from '../src/back/agents/check.ts';
import { agentSchema } from '../src/back/agents/config.ts';
import { findRoutes } from '../src/back/agents/route.ts';
import { message, mockAgent, plainCard, reason, startService } from './support/agent-service.ts';

const TASK = { id: 't', contextId: 'c', status: { state: 'TASK_STATE_WORKING' } };
const listing = (url: string) => ({ supportedInterfaces: [{ url, protocolBinding: 'GRPC', protocolVersion: '1.0' }] });

/** The settings of an agent whose card, served over HTTP, lists only this gRPC address. */
async function listed(address: string, more = {}) {
  const { url } = await mockAgent(
    (_, response) => response.writeHead(404).end(),
    (own: string) => plainCard(own, listing(address)),
  );
  return { url, taskAccess: 'agent', ...more };
}

async function official(handlers: object, secured?: ServerCredentials) {
  const server = await serveGrpc(secured);
  server.add(handlers);
  onTestFinished(server.close);
  return server;
}

/** A hand-written server, for what no library would send. */
async function byHand(handle: (stream: ServerHttp2Stream) => unknown) {
  const streams: ServerHttp2Stream[] = [];
  const server = createServer().on('stream', (stream) => {
    streams.push(stream.on('error', () => {}));
    stream.resume().once('end', () => handle(stream));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return { streams, address: `127.0.0.1:${(server.address() as any).port}` };
}

function framed(bytes: Uint8Array, flag = 0, length = bytes.length) {
  const prefix = Buffer.from([flag, 0, 0, 0, 0]);
  prefix.writeUInt32BE(length, 1);
  return Buffer.concat([prefix, bytes]);
}
const encoded = await encodeMessage('StreamResponse', { task: TASK }, 'result', 1000);
const EVENT = framed(encoded);
function begin(stream: ServerHttp2Stream, trailers: object = { 'grpc-status': '0' }) {
  stream.respond({ ':status': 200, 'content-type': 'application/grpc' }, { waitForTrailers: true });
  return stream.once('wantTrailers', () => stream.sendTrailers({ ...trailers }));
}

test.for([
  ['http://127.0.0.1:9000', 'localhost:50051', 'http://127.0.0.1:50051/'],
  ['http://127.0.0.1:9000/team/', '[::]:50051', 'http://127.0.0.1:50051/'],
  ['http://127.0.0.1:9000', 'dns:///other.example:50051', 'http://127.0.0.1:50051/'],
  ['http://127.0.0.1:9000', 'https://localhost:50051/a2a', 'https://127.0.0.1:50051/'],
  ['http://127.0.0.1:9000', 'public.example:443', 'http://127.0.0.1:9000/'],
  ['https://agent.example', 'http://10.0.0.7:50051', 'https://agent.example:50051/'],
  ['https://agent.example:8443', 'agent.example:443', 'https://agent.example/'],
  ['https://agent.example', 'https://other.example', 'https://agent.example/'],
])('under %s, a card that lists %s is called at %s', ([base, url, endpoint]) => {
  const routes = findRoutes({ fields: listing(url!), legacyForm: true }, { base: new URL(base!) });
  expect(routes.map((route) => [route.dialect, route.endpoint.href])).toEqual([['grpc-1.0', endpoint]]);
});

test("a card cannot lead to another agent's port, or to its tenant", async () => {
  const sendMessage = vi.fn((_, done) => done(null, StreamResponse.fromJSON({ task: TASK })));
  const { address } = await official({ sendMessage });
  const guarded = await listed(address, { endpoint: `http://${address}` });
  const service = await startService({ open: await listed(address), guarded });
  expect(reason(await service.rpc('SendMessage', message('hi')))).toBe('AGENT_BAD_CARD');

  const fields = { supportedInterfaces: [{ ...listing(address).supportedInterfaces[0], tenant: 'billing' }] };
  const { url } = await mockAgent(
    () => {},
    (own: string) => plainCard(own, fields),
  );
  const tenants = await startService({ open: url, billing: await listed(address, { tenant: 'billing' }) });
  expect(reason(await tenants.rpc('SendMessage', message('hi')))).toBe('AGENT_BAD_CARD');
  expect(sendMessage).not.toHaveBeenCalled();
});

test("over TLS the agent gets the operator's credential, and only if its certificate is trusted", async () => {
  const dir = scratchDir();
  const subject = '-subj /CN=agent -addext subjectAltName=IP:127.0.0.1';
  const args = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes ${subject} -keyout key.pem -out cert.pem`;
  execFileSync('openssl', args.split(' '), { cwd: dir, stdio: 'ignore' });
  const pair = { private_key: readFileSync(join(dir, 'key.pem')), cert_chain: readFileSync(join(dir, 'cert.pem')) };
  const seen: unknown[] = [];
  const getTask = (call: any, done: any) => {
    seen.push(call.metadata.getMap());
    done(null, Task.fromJSON(TASK), metadataOf({ 'a2a-extensions': 'urn:used', 'x-internal': 'no' }));
  };
  const { address } = await official({ getTask }, ServerCredentials.createSsl(null, [pair]));
  const settings = await listed(`https://${address}`, { headers: { 'X-Key': 'secret' } });
  const trusted = { ...settings, ca: join(dir, 'cert.pem') };
  const service = await startService({ trusted, untrusted: settings });

  const headers = { 'a2a-extensions': 'urn:asked', 'x-other': 'no' };
  const reply = await service.rpc('GetTask', { id: 't' }, { headers });
  expect(reply.result).toEqual(TASK);
  expect(reply.headers).toEqual({ 'content-type': 'application/json', 'a2a-extensions': 'urn:used' });
  expect(reason(await service.rpc('GetTask', { id: 't' }, { agent: 'untrusted' }))).toBe('AGENT_UNREACHABLE');
  expect(seen).toEqual([{ 'x-key': 'secret', 'a2a-extensions': 'urn:asked', 'a2a-version': '1.0' }]);
  expect(await checkAgent('trusted', agentSchema.parse(trusted))).toMatchObject({ dialect: 'grpc-1.0', warnings: [] });
});

test('an agent with no card is called by its settings, and its refusals keep their meaning without its address', async () => {
  const refuse = (_: unknown, done: any) =>
    done({ code: 16, details: 'Ask 10.0.0.7:80.', metadata: metadataOf({ 'www-authenticate': 'Bearer' }) });
  const url = `http://${(await official({ sendMessage: refuse })).address}`;
  const service = await startService({ agent: { url, endpoint: url, dialect: 'grpc-1.0', taskAccess: 'agent' } });
  expect(await service.rpc('SendMessage', message('hi'))).toMatchObject({
    status: 401,
    headers: { 'www-authenticate': 'Bearer' },
    error: { message: 'Ask [address withheld].' },
  });
  expect((await service.rpc('GetTask', { id: 't' })).error.code).toBe(-32601);
  const unsendable = await service.rpc('SendMessage', message('', { parts: [{ raw: '!' }] }));
  expect(unsendable.error).toMatchObject({ code: -32602, message: expect.stringContaining('raw must be base64') });
});

const FAULTS: Record<string, [(stream: ServerHttp2Stream) => unknown, string | undefined]> = {
  'compresses its answer': [(stream) => begin(stream).end(framed(gzipSync(encoded), 1)), undefined],
  'refuses the stream': [(stream) => stream.close(constants.NGHTTP2_REFUSED_STREAM), 'AGENT_UNREACHABLE'],
  'resets the stream': [(stream) => stream.close(constants.NGHTTP2_INTERNAL_ERROR), 'AGENT_DISCONNECTED'],
  'drops the connection': [(stream) => stream.session!.destroy(), 'AGENT_DISCONNECTED'],
  'gives no status': [(stream) => begin(stream, {}).end(EVENT), 'AGENT_DISCONNECTED'],
  'never answers': [() => {}, 'AGENT_TIMEOUT'],
  'answers with a page': [(stream) => stream.respond({ ':status': 404 }), 'AGENT_BAD_RESPONSE'],
  'answers with nothing': [(stream) => begin(stream).end(), 'AGENT_BAD_RESPONSE'],
  'answers twice': [(stream) => begin(stream).end(Buffer.concat([EVENT, EVENT])), 'AGENT_BAD_RESPONSE'],
  'cuts its message': [(stream) => begin(stream).end(EVENT.subarray(0, -1)), 'AGENT_BAD_RESPONSE'],
  'announces too much': [(stream) => begin(stream).write(framed(encoded, 0, 2 ** 26 + 1)), 'AGENT_BAD_RESPONSE'],
};

test.for(Object.entries(FAULTS))(
  'an agent that %s is called once, and its caller is told',
  async ([, [handle, code]]) => {
    const { streams, address } = await byHand(handle);
    const service = await startService({
      agent: await listed(address, { deadline: code === 'AGENT_TIMEOUT' ? '1s' : '1m' }),
    });
    const reply = await service.rpc('SendMessage', message('hi'));
    expect([reason(reply), reply.result]).toEqual([code, code ? undefined : { task: TASK }]);
    expect(streams).toHaveLength(1);
    await vi.waitFor(() => expect(streams[0]!.destroyed).toBe(true), 20_000);
  },
);

test('a port that is closed, or does not speak HTTP/2, gives a final error', async () => {
  const plain = new URL((await mockAgent(() => {})).url).host;
  const service = await startService({
    closed: await listed(`127.0.0.1:${await freePort()}`),
    plain: await listed(plain),
  });
  for (const agent of ['closed', 'plain']) {
    expect(reason(await service.rpc('SendMessage', message('hi'), { agent }))).toBe('AGENT_UNREACHABLE');
  }
});

test('a stream that fails gives its events first, and calls in turn share a connection', async () => {
  const sessions = new Set();
  const { address } = await byHand((stream) => {
    sessions.add(stream.session);
    begin(stream, { 'grpc-status': '10', 'grpc-message': 'no%20more' }).end(EVENT);
  });
  const service = await startService({ agent: await listed(address) });
  for (let turn = 0; turn < 3; turn++) {
    const { events } = await service.rpc('SendStreamingMessage', message('hi'));
    expect(events).toMatchObject([{ result: { task: TASK } }, { error: { code: -32603, message: 'no more' } }]);
    await sleep(20);
  }
  expect(sessions.size).toBe(1);
});

test('an answer waits at the agent until the byte budget has room, and a caller who leaves cancels it', async () => {
  let sent = 0;
  const { streams, address } = await byHand(async (stream) => {
    begin(stream).write(framed(new Uint8Array(), 0, 2 ** 25));
    for (; sent < 2 ** 25 && !stream.closed; sent += 2 ** 14) {
      await new Promise((resolve) => stream.write(Buffer.alloc(2 ** 14), resolve));
    }
  });
  const agent = new Agent('agent', agentSchema.parse(await listed(address)), { logger: silentLogger });
  onTestFinished(() => agent.close());
  const leaving = new AbortController();
  const reserve = vi.fn(() => once(leaving.signal, 'abort').then(() => Promise.reject(new Error('left'))));
  const call = { method: 'GetTask', params: { id: 't' }, headers: [], signal: leaving.signal, reserve } as const;
  const answer = agent.call((await agent.describe()).route, call);
  await vi.waitFor(() => expect(reserve).toHaveBeenCalledWith(expect.any(Number), 2 ** 25), 10_000);
  await sleep(300);
  expect(sent).toBeLessThan(2 ** 19);
  leaving.abort();
  await expect(answer).rejects.toThrow('left');
  await vi.waitFor(() => expect(streams[0]!.rstCode).toBe(constants.NGHTTP2_CANCEL), 20_000);
});

test('a slow caller gets every event that arrived before its stream broke', async () => {
  const event = framed(await encodeMessage('StreamResponse', { task: { ...TASK, id: 'x'.repeat(1000) } }, '', 2000));
  const { streams, address } = await byHand((stream) => {
    begin(stream).write(Buffer.concat(Array(100).fill(event)), () => stream.destroy(new Error()));
  });
  const agent = new Agent('agent', agentSchema.parse(await listed(address)), { logger: silentLogger });
  onTestFinished(() => agent.close());
  const { signal } = new AbortController();
  const call = {
    method: 'SubscribeToTask',
    params: { id: 't' },
    headers: [],
    signal,
    reserve: async () => {},
  } as const;
  const { events } = (await agent.call((await agent.describe()).route, call)) as any;
  await vi.waitFor(() => expect(streams[0]!.destroyed).toBe(true), 10_000);
  await sleep(100);
  let count = 0;
  const reading = async () => {
    for await (const _ of events) count++;
  };
  await expect(reading()).rejects.toMatchObject({ code: 'AGENT_DISCONNECTED' });
  expect(count).toBe(100);
});
