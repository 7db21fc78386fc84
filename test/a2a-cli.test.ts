import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { DEFAULT_BINDING, formatAddress, parseAddress } from '@tacet/shared/directory';
import { MediaType } from '@tacet/shared/http';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { makeCertificate } from '../relay/test/support.ts';
import { rpc, saying } from './support/a2a.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { describeWith } from './support/needs.ts';
import { scratchDir } from './support/scratch.ts';
import { startStack } from './support/stack.ts';

const stack = await startStack({ gateway: { tokens: 'required' } });
afterAll(() => stack.close());
const { address } = stack;
const folder = scratchDir();
const env = {
  TACET_ACCOUNT: await stack.addAccount('caller'),
  TACET_DATA: join(folder, 'data'),
  XDG_RUNTIME_DIR: scratchDir(),
};
const tacet = (...args: string[]) => runTacet(args, env);

test('send streams an answer and its files, with nothing in it that could steer a terminal', async () => {
  const file = join(folder, 'notes.txt');
  writeFileSync(file, 'abc');
  const { code, stdout, stderr } = await tacet(
    'send',
    address,
    'red \x1b[31m',
    '--file',
    file,
    '--stream',
    '--save',
    folder,
  );
  expect(readFileSync(join(folder, 'notes-2.txt'), 'utf8')).toBe('abc');
  expect(stderr).toMatch(/^saved .*notes-2.txt, 3 bytes$/m);
  expect([code, stdout]).toEqual([0, 'red \\u001b[31m\n[file: notes.txt, text/plain, 3 bytes, which --save keeps]\n']);
  expect(stderr).toMatch(/^task \S+, context \S+, completed$/m);
  expect(JSON.stringify(stack.agent.received.at(-1)!.body)).not.toContain(folder);
});

test('send names the task that Ctrl-C leaves running, and sends no empty text', async () => {
  const send = startTacet(['send', address, 'stream 1000 50', '--stream'], env);
  await send.waitFor(/012/);
  const { stderr } = await send.stop('SIGINT');
  expect([send.child.signalCode, stderr]).toEqual([
    'SIGINT',
    expect.stringMatching(/^task \S+, context \S+, working$/m),
  ]);
  expect(await tacet('send', address, '')).toMatchObject({ code: 2, stderr: expect.stringContaining('is empty') });
});

test('agents lists the gateway’s agents by skill', async () => {
  const { stdout } = await tacet('agents', address, '--skill', 'echo', '--json');
  expect(JSON.parse(stdout)).toMatchObject([{ name: 'demo', address }]);
});

test('a sidecar and the commands share conversations, and the sidecar keeps up cover after one signal but not two', async () => {
  const config = join(folder, 'caller.yaml');
  writeFileSync(
    config,
    `\ufeffagents:\r\n  billing:\r\n    address: "${address}"\r\n    accountEnv: TACET_ACCOUNT\r\n`,
  );
  const proxy = startTacet(['proxy', '--config', config], env);
  const [, base] = await proxy.waitFor(/billing: (\S+)\n/);
  const { task } = (await rpc(base!, 'SendMessage', saying('ask'))).result;

  const listed = await tacet('task', 'list', 'billing', '--config', config, '--state', 'input-required');
  expect(listed.stdout).toMatch(new RegExp(`^TASK.*\\n${task.id} +input-required .*\\n$`));
  expect(await tacet('task', 'list', 'biling', '--config', config)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('no agent of that name. It has: billing.'),
  });
  const cancelled = await tacet('task', 'cancel', address, task.id, '--json');
  expect(JSON.parse(cancelled.stdout).status.state).toBe('TASK_STATE_CANCELED');
  const status = await tacet('status', '--sidecar', base!);
  expect(status.stdout).toMatch(/link +cover.*tokens +\d+ for all/s);

  proxy.child.kill('SIGTERM');
  await proxy.waitFor(/Keeping up cover until this epoch ends/);
  expect((await proxy.stop('SIGINT')).code).toBe(0);
});

test('card export prints a card with the address, beside a running gateway and without its settings', async () => {
  const [known, unknown] = await Promise.all(
    ['demo', 'other'].map((name) => runTacet(['card', 'export', name, '--data', stack.data])),
  );
  expect(JSON.parse(known!.stdout)).toMatchObject({
    name: 'Demo agent',
    supportedInterfaces: [{ url: address, protocolBinding: DEFAULT_BINDING, protocolVersion: '1.0' }],
  });
  expect(known!.stdout).not.toContain(stack.agent.url);
  expect([unknown!.code === 0, unknown!.stderr]).toEqual([false, expect.stringContaining('Its agents are: demo.')]);
});

describeWith(['openssl'], 'through a relay that has its own CA and only forwards whole POSTs', () => {
  async function plainRelay() {
    const { cert, key } = makeCertificate();
    const seen: (string | undefined)[] = [];
    const server = createServer({ cert: readFileSync(cert), key: readFileSync(key) }, async (request, response) => {
      const type = request.headers['content-type'];
      // A client tries once for a WebSocket, whatever its flags.
      if (!request.headers.upgrade) seen.push(type);
      if (type !== 'message/ohttp-req') return void response.writeHead(405).end();
      const forward = async () => {
        const answer = await fetch(stack.relayUrl, {
          method: 'POST',
          headers: { 'content-type': type },
          body: await buffer(request),
        });
        response.writeHead(answer.status, { 'content-type': answer.headers.get('content-type') ?? '' });
        response.end(Buffer.from(await answer.arrayBuffer()));
      };
      await forward().catch(() => response.destroy());
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => server.close().closeAllConnections());
    const directory = join(scratchDir(), 'directory');
    const served = await fetch(stack.relayUrl, { headers: { accept: MediaType.directory } });
    writeFileSync(directory, Buffer.from(await served.arrayBuffer()));
    const relay = `https://127.0.0.1:${(server.address() as AddressInfo).port}/ohttp`;
    return { seen, args: [formatAddress({ ...parseAddress(address), relay }), '--ca', cert, '--directory', directory] };
  }

  test('send streams with --ca, --directory and --no-runs', async () => {
    const { seen, args } = await plainRelay();
    const sent = await tacet('send', ...args, '--no-runs', '--stream', 'stream 3');
    expect([sent.code, sent.stdout]).toEqual([0, '012\n']);
    expect([...new Set(seen)]).toEqual(['message/ohttp-req']);
  });

  test('proxy sends at --rate for --stay-for, and then ends by itself', async () => {
    const { seen, args } = await plainRelay();
    const config = join(scratchDir(), 'caller.yaml');
    writeFileSync(config, 'epoch: 1s\n');
    expect((await tacet('proxy', ...args, '--config', config, '--rate', '4', '--stay-for', '2s')).code).toBe(0);
    // Two seconds are 50 ticks, and a busy machine may lose some.
    expect(seen.length).toBeGreaterThan(52);
    expect(seen.length).toBeLessThanOrEqual(4 * 52);
  });
});
