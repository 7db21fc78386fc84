import { execFile } from 'node:child_process';
import { chmodSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { type SidecarOptions, startSidecar } from '@tacet/client';
import { afterAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { ownerIn } from '../client/src/sidecar/peer.ts';
import { rpc, say, saying, stockClient } from './support/a2a.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { scratchDir } from './support/scratch.ts';
import { INTERACTIVE, startStack } from './support/stack.ts';

vi.mock('node:fs/promises', { spy: true });

const stack = await startStack();
/** A folder that other users may enter. */
const open = mkdtempSync(join(tmpdir(), 'tacet-'));
chmodSync(open, 0o755);
afterAll(async () => {
  await stack.close();
  rmSync(open, { recursive: true });
});
const secret = 'c2VjcmV0+of/the=sidecar';

async function sidecar(options: SidecarOptions = {}) {
  const usual = { address: stack.address, ...INTERACTIVE, data: scratchDir(), onWarning() {} } as const;
  const started = await startSidecar({ ...usual, ...options });
  onTestFinished(started.destroy);
  return started;
}

const PROGRAM = `
  const [uid, url, options, body] = JSON.parse(process.argv[1]);
  const { request } = require('node:http');
  if (uid !== null) process.setuid(uid);
  request(url, { ...options, method: body ? 'POST' : 'GET' }, (response) => console.log(response.resume().statusCode))
    .on('error', (error) => console.log(error.code))
    .end(body ?? undefined);`;

/** The status that a program of this user gets, or why it could not connect. */
async function statusFor(uid: number | null, url: string, options = {}, body?: string) {
  const input = JSON.stringify([uid, url, options, body]);
  return (await promisify(execFile)(process.execPath, ['-e', PROGRAM, input])).stdout.trim();
}

const send = JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'SendMessage', params: saying('hi') });
const OTHER = 4242;
const canSwitch = process.platform === 'linux' && process.geteuid?.() === 0;

describe.skipIf(!canSwitch)('with a second user, which takes root on Linux', () => {
  test.for([
    ['127.0.0.1', '127.0.0.1'],
    ['::1', '[::1]'],
    // Java reaches an IPv4 address from an IPv6 socket.
    ['127.0.0.1', '[::ffff:127.0.0.1]'],
  ])('a default sidecar on %s serves its own user at %s, and no other', async ([host, to], { skip }) => {
    if (to!.startsWith('[') && !readFileSync('/proc/net/if_inet6', 'utf8').includes('lo')) skip('needs IPv6');
    const url = `http://${to}:${new URL((await sidecar({ host })).url).port}`;
    const options = { headers: { host: 'localhost' } };
    const before = stack.agent.received.length;
    const refused = await Promise.all([
      statusFor(OTHER, url, options, send),
      statusFor(OTHER, `${url}/tasks`, options),
      statusFor(OTHER, `${url}/tacet/status`, options),
    ]);
    expect([refused, stack.agent.received.length]).toEqual([['403', '403', '403'], before]);
    expect(await statusFor(null, url, options, send)).toBe('200');
  });

  test('another user gets in with the secret, and on a Unix socket only with one', async () => {
    const [own, shared] = [join(open, 'own'), join(open, 'shared')];
    const { url } = await sidecar({ secret });
    await sidecar({ socket: own });
    await sidecar({ socket: shared, secret });
    const statuses = await Promise.all([
      statusFor(OTHER, `${url}/${secret}/tasks`),
      statusFor(OTHER, 'http://localhost/tasks', { socketPath: own }),
      statusFor(OTHER, 'http://localhost/tasks', { socketPath: shared }),
      statusFor(OTHER, `http://localhost/${secret}/tasks`, { socketPath: shared }),
    ]);
    expect(statuses).toEqual(['200', 'EACCES', '403', '200']);
  });
});

test('a socket that its program has closed belongs to nobody, though the table shows root', () => {
  const row = (uid: number, inode: number) =>
    `   7: 0100007F:9C40 0100007F:1F90 05 00000000:00000000 03:00001770 00000000  ${uid}        0 ${inode} 3 0\n`;
  const [peer, sidecar] = [40000, 8080].map((port) => ({ address: '127.0.0.1', port }));
  expect(ownerIn(row(1000, 77), peer!, sidecar)).toBe(1000);
  expect(ownerIn(row(0, 0), peer!, sidecar)).toBeUndefined();
  expect(ownerIn(row(1000, 77), sidecar!, peer)).toBeUndefined();
});

test('a secret works in the base URL of an unchanged client or in a header, and reaches no agent', async () => {
  const { url } = await sidecar({ secret });
  const client = await stockClient(`${url}/${secret}`, 'rest-1.0');
  expect(await client.sendMessage(say('hi'))).toHaveProperty('artifacts');
  expect(await rpc(url, 'SendMessage', saying('hi'), { 'tacet-secret': secret })).toHaveProperty('result.task');
  expect(JSON.stringify(stack.agent.received)).not.toContain(secret);
  for (const refused of [
    await rpc(url, 'SendMessage', saying('hi')),
    await rpc(url, 'SendMessage', saying('hi'), { 'tacet-secret': `${secret}x` }),
    await rpc(`${url}/${secret.slice(1)}/`, 'SendMessage', saying('hi')),
  ])
    expect(refused.error).toMatchObject({ code: 403, details: [{ reason: 'FOREIGN_USER' }] });
  for (const weak of ['', 'short']) await expect(sidecar({ secret: weak })).rejects.toThrow(/16 to 256/);
});

test('where the system cannot tell users apart, only the URL that the sidecar gives gets in', async () => {
  const real = await vi.importActual<typeof import('node:fs/promises')>('node:fs/promises');
  vi.mocked(readFile).mockImplementation((path, options) =>
    real.readFile(String(path).startsWith('/proc/net/') ? join(open, 'missing') : path, options),
  );
  onTestFinished(() => vi.mocked(readFile).mockRestore());
  const { url } = await sidecar();
  expect(await (await stockClient(url)).sendMessage(say('hi'))).toHaveProperty('artifacts');
  expect((await fetch(`${new URL(url).origin}/tasks`)).status).toBe(403);
});

test('a socket that a killed sidecar left is taken over, and a live one or a plain file is not', async () => {
  const [socket, file] = [join(open, 'left'), join(open, 'file')];
  const secretFile = join(scratchDir(), 'secret');
  writeFileSync(secretFile, `\ufeff${secret}\r\n`);
  const flags = ['--socket', socket, '--secret-file', secretFile, '--profile', 'interactive'];
  const proxy = startTacet(['proxy', stack.address, ...flags]);
  await proxy.waitFor(/Listening/);
  const [known, unknown] = await Promise.all([
    runTacet(['status', '--sidecar', socket, '--secret-file', secretFile]),
    runTacet(['status', '--sidecar', socket]),
  ]);
  expect([known.stdout, unknown.stderr]).toEqual([
    expect.stringMatching(/link +interactive/),
    expect.stringContaining('--secret-file'),
  ]);
  await expect(sidecar({ socket })).rejects.toMatchObject({ code: 'PORT_IN_USE' });
  await proxy.stop('SIGKILL');

  await sidecar({ socket });
  expect(statSync(socket).mode & 0o777).toBe(0o600);
  expect(await statusFor(null, 'http://localhost/', { socketPath: socket }, send)).toBe('200');
  writeFileSync(file, 'kept');
  await expect(sidecar({ socket: file })).rejects.toMatchObject({ code: 'PORT_IN_USE' });
  expect(readFileSync(file, 'utf8')).toBe('kept');
});
