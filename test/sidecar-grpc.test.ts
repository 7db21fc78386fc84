import { execFile, execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:http2';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { StreamResponse } from '@a2a-js/sdk';
import { ClientFactory } from '@a2a-js/sdk/client';
import { GrpcTransportFactory } from '@a2a-js/sdk/client/grpc';
import { compressionAlgorithms, credentials, status } from '@grpc/grpc-js';
import { type SidecarOptions, startSidecar } from '@tacet/client';
import { encodeMessage } from '@tacet/shared/grpc';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { eventually, say } from './support/a2a.ts';
import { grpcClient, metadataOf, serveGrpc } from './support/grpc.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, INTERACTIVE, startStack } from './support/stack.ts';

const seen: any[] = [];
const agent = await serveGrpc();
agent.add({
  sendMessage(call: any, done: any) {
    seen.push(call);
    const { parts } = call.request.message;
    const code = Number(parts[0].content.value);
    call.sendMetadata(metadataOf({ 'a2a-extensions': 'urn:used', 'x-internal': 'no' }));
    if (code) return done({ code, details: 'Nö.' });
    done(null, { payload: { $case: 'message', value: { ...call.request.message, messageId: 'answer', role: 2 } } });
  },
  sendStreamingMessage(call: any) {
    seen.push(call);
    call.write(StreamResponse.fromJSON({ task: { id: `${seen.length}`, status: { state: 'TASK_STATE_WORKING' } } }));
  },
});
const url = `http://${agent.address}`;
const stack = await startStack({
  gateway: (demo) => ({ agents: { demo, echo: { url, endpoint: url, dialect: 'grpc-1.0' } } }),
});
afterAll(async () => {
  await stack.close();
  agent.close();
});

async function sidecar(options: SidecarOptions = {}) {
  const usual = { address: stack.gateway.address('echo'), grpcPort: 0, ...INTERACTIVE, data: scratchDir() } as const;
  const started = await startSidecar({ ...usual, onWarning() {}, ...options });
  onTestFinished(started.destroy);
  return started;
}

function client(...args: Parameters<typeof grpcClient>) {
  const opened = grpcClient(...args);
  onTestFinished(opened.close);
  return opened;
}
const at = ({ grpcPorts }: Awaited<ReturnType<typeof sidecar>>) => `127.0.0.1:${grpcPorts['']}`;

test('the official client finds each of several agents by its card, under cover', async () => {
  const { url, grpcPorts } = await sidecar({ profile: 'cover', agents: { demo: stack.address } });
  const found = await new ClientFactory({ transports: [new GrpcTransportFactory()] }).createFromUrl(
    `${url}/agents/demo/`,
  );
  const before = seen.length;
  expect(await found.sendMessage(say('hello'))).toMatchObject({ status: { state: 3 } });
  expect(seen).toHaveLength(before);
  const { supportedInterfaces } = await found.getAgentCard();
  expect(supportedInterfaces.map((entry) => entry.url)).toContain(`127.0.0.1:${grpcPorts.demo}`);
  expect((await client(`127.0.0.1:${grpcPorts['']}`).call('sendMessage', say('hello'))).error).toBeNull();
  expect(seen).toHaveLength(before + 1);
});

test("named agents take the ports after the root's, and a busy one is named", async () => {
  const busy = createServer().listen(0, '127.0.0.1');
  await once(busy, 'listening');
  onTestFinished(() => void busy.close());
  const { port } = busy.address() as any;
  await expect(sidecar({ grpcPort: port })).rejects.toThrow(
    `Port ${port} on 127.0.0.1 is already in use. Choose another with --grpc-port.`,
  );
  // Below the range from which the system picks ports.
  const grpcPort = 10_000 + ((await freePort()) % 10_000);
  const agents = { demo: stack.address };
  expect((await sidecar({ grpcPort, agents })).grpcPorts).toEqual({ '': grpcPort, demo: grpcPort + 1 });
});

test('allowed metadata crosses both ways, and an error keeps its status and text', async () => {
  const { call } = client(at(await sidecar({ forwardHeaders: ['x-key'] })));
  const allowed = { 'a2a-extensions': 'urn:asked', authorization: 'Bearer x' };
  const { head } = await call('sendMessage', say('hi'), {
    ...allowed,
    traceparent: '00-1',
    'grpc-trace-bin': Buffer.of(1),
  });
  expect(seen.at(-1).metadata.getMap()).toEqual({ ...allowed, 'a2a-version': '1.0' });
  expect(seen.at(-1).getDeadline()).toBe(Number.POSITIVE_INFINITY);
  expect([head['a2a-extensions'], head['x-internal']]).toEqual(['urn:used', undefined]);

  for (const code of [status.UNAUTHENTICATED, status.ALREADY_EXISTS, status.UNKNOWN, status.NOT_FOUND]) {
    expect((await call('sendMessage', say(`${code}`))).error).toMatchObject({ code, details: 'Nö.' });
  }
  const { error } = await call('sendMessage', say('hi'), { 'a2a-version': '9.9' });
  expect(`${error.metadata.get('grpc-status-details-bin')[0]}`).toContain('VERSION_NOT_SUPPORTED');
  expect((await call('getTask', { tenant: '', id: '' })).error).toMatchObject({
    code: status.INVALID_ARGUMENT,
    details: 'Invalid params: params.id is required.',
  });
});

test("a message may pass gRPC's 4 MiB both ways, but not tacet's limit, even compressed", async () => {
  const address = at(await sidecar());
  const compressing = client(address, { 'grpc.default_compression_algorithm': compressionAlgorithms.gzip });
  const text = 'x'.repeat(4 * 2 ** 20 + 1);
  const { response } = await compressing.call('sendMessage', say(text));
  expect(response.payload.value.parts[0].content.value === text).toBe(true);
  const before = seen.length;
  const { error } = await compressing.call('sendMessage', say('x'.repeat(2 ** 25)));
  expect(error).toMatchObject({ code: status.RESOURCE_EXHAUSTED, details: expect.stringContaining('33554432') });
  expect(seen).toHaveLength(before);
});

test('a caller who cancels a stream cancels it at the agent, and a sidecar that stops ends the others', async () => {
  const started = await sidecar();
  const { stream } = client(at(started));
  const first = stream('sendStreamingMessage', say('hold')).on('error', () => {});
  await once(first, 'data');
  first.cancel();
  await eventually(() => expect(seen.at(-1).cancelled).toBe(true));

  const second = stream('sendStreamingMessage', say('hold'));
  await once(second, 'data');
  const [[error]] = await Promise.all([once(second, 'error'), started.destroy()]);
  expect(`${error.metadata.get('grpc-status-details-bin')[0]}`).toContain('tacet');
});

test('the sidecar keeps a deadline that its caller does not, and frees a stream that a refused caller leaves open', async () => {
  const session = connect(`http://${at(await sidecar())}`);
  onTestFinished(() => session.destroy());
  const params = { message: { messageId: 'm', role: 'ROLE_USER', parts: [{ text: 'hold' }] } };
  const message = await encodeMessage('SendMessageRequest', params, 'params', 255);
  const statusOf = async (timeout: string, length?: number) => {
    const path = '/lf.a2a.v1.A2AService/SendStreamingMessage';
    const stream = session.request({
      ':method': 'POST',
      ':path': path,
      'content-type': 'application/grpc',
      'grpc-timeout': timeout,
    });
    const fields: any = {};
    for (const event of ['response', 'trailers']) stream.on(event, (each) => Object.assign(fields, each));
    const framed = Buffer.concat([Buffer.alloc(5), message]);
    framed.writeUInt32BE(length ?? 0, 1);
    if (length === message.length) stream.end(framed);
    else if (length) stream.write(framed);
    await once(stream.resume(), 'close');
    return Number(fields['grpc-status']);
  };
  const before = seen.length;
  expect(
    await Promise.all([
      statusOf('1000m', message.length),
      statusOf('1u'),
      statusOf('soon'),
      statusOf('1H', 2 ** 25 + 1),
    ]),
  ).toEqual([status.DEADLINE_EXCEEDED, status.DEADLINE_EXCEEDED, status.INVALID_ARGUMENT, status.RESOURCE_EXHAUSTED]);
  await eventually(() => expect(seen.slice(before).filter(({ cancelled }) => !cancelled)).toEqual([]));
});

test('over TLS and with a secret, only a caller who shows it under a known name is served', async () => {
  const dir = scratchDir();
  const subject = '-subj /CN=sidecar -addext subjectAltName=DNS:localhost,DNS:foreign.example';
  const args = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes ${subject} -keyout key.pem -out cert.pem`;
  execFileSync('openssl', args.split(' '), { cwd: dir, stdio: 'ignore' });
  const [secret, tlsCert, tlsKey] = ['0123456789abcdef', join(dir, 'cert.pem'), join(dir, 'key.pem')];
  const address = at(await sidecar({ secret, tlsCert, tlsKey }));
  const send = async (name: string, fields = {}) => {
    const named = { 'grpc.ssl_target_name_override': name, 'grpc.default_authority': name };
    const { call } = client(address, named, credentials.createSsl(readFileSync(tlsCert)));
    return (await call('sendMessage', say('hi'), fields)).error?.code;
  };
  expect(await send('localhost')).toBe(status.PERMISSION_DENIED);
  expect(await send('localhost', { 'tacet-secret': 'fedcba9876543210' })).toBe(status.PERMISSION_DENIED);
  expect(await send('foreign.example', { 'tacet-secret': secret })).toBe(status.PERMISSION_DENIED);
  expect(await send('localhost', { 'tacet-secret': secret })).toBeUndefined();
  expect(seen.at(-1).metadata.get('tacet-secret')).toEqual([]);
});

const AS_USER = `
  const { connect } = require('node:http2');
  process.setuid(Number(process.argv[1]));
  const headers = { ':method': 'POST', ':path': '/lf.a2a.v1.A2AService/GetTask', 'content-type': 'application/grpc' };
  connect('http://' + process.argv[2]).request(headers).end().on('response', (head) => process.exit(console.log(head['grpc-status'])));`;

test.skipIf(process.platform !== 'linux' || process.geteuid?.() !== 0)(
  'another user is refused, also where HTTP is on a Unix socket (needs root)',
  async () => {
    const address = at(await sidecar({ socket: join(scratchDir(), 'socket') }));
    const statusFor = async (uid: number) =>
      Number((await promisify(execFile)(process.execPath, ['-e', AS_USER, `${uid}`, address])).stdout);
    expect([await statusFor(4242), await statusFor(0)]).toEqual([status.PERMISSION_DENIED, status.INVALID_ARGUMENT]);
  },
);
