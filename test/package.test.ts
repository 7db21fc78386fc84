import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { startDemoAgent } from '@tacet/loadtest/agent';
import { beforeAll, expect, it, onTestFinished } from 'vitest';
import manifest from '../package.json' with { type: 'json' };
import { scratchDir } from './support/scratch.ts';

const root = fileURLToPath(new URL('..', import.meta.url));
const tool = (name: string) => join(root, 'node_modules', '.bin', name);
const cwd = scratchDir();
const tacet = join(cwd, 'node_modules', '.bin', 'tacet');
const run = (file: string, args: string[], options = {}) => promisify(execFile)(file, args, { cwd, ...options });
const node = (code: string) => run(process.execPath, ['--input-type=module', '--eval', code]);
const entries = Object.keys(manifest.exports).flatMap((path) =>
  path.endsWith('.json') ? [] : `tacet${path.slice(1)}`,
);
let packed: { filename: string; files: { path: string }[] };

// This packs the build that is there; `npm test` has just made it.
beforeAll(async () => {
  const { stdout } = await run('npm', ['pack', '--ignore-scripts', '--json', '--pack-destination', cwd], { cwd: root });
  [packed] = JSON.parse(stdout);
  writeFileSync(join(cwd, 'package.json'), '{"type": "module"}');
  await run('npm', ['install', '--ignore-scripts', '--prefer-offline', '--no-audit', '--no-fund', packed.filename], {
    env: { ...process.env, NODE_EXTRA_CA_CERTS: process.env.TEST_NPM_CA_CERTS },
  });
}, 240_000);

it('holds the build, the manual, the examples and the licence, and nothing else', () => {
  const top = new Set(packed.files.map(({ path }) => path.split('/')[0]));
  expect([...top].sort()).toEqual([
    'CHANGELOG.md',
    'LICENSE',
    'README.md',
    'SECURITY.md',
    'dist',
    'docs',
    'examples',
    'infra',
    'package.json',
    'specs',
  ]);
});

it('brings fewer than 150 packages', async () => {
  const { stdout } = await run('npm', ['ls', '--all', '--parseable']);
  expect(stdout.split('\n').filter((path) => path.includes('node_modules')).length).toBeLessThan(150);
});

it.concurrent('is clean by publint', async () => {
  const { stdout } = await run(tool('publint'), ['run', packed.filename, '--strict']);
  expect(stdout).toContain('All good!');
});

it.concurrent('runs the demo', async () => {
  const { stdout } = await run(tacet, ['demo']);
  expect(stdout).toMatch(/relay[\s\S]*gateway/i);
});

it.concurrent('loads every export', async () => {
  const { stdout } = await node(`for (const name of ${JSON.stringify(entries)})
    if (Object.keys(await import(name)).length > 0) console.log(name);`);
  expect(stdout.trim().split('\n')).toEqual(entries);
});

it.concurrent('has types for every export, which need no undeclared package', async () => {
  writeFileSync(
    join(cwd, 'consumer.ts'),
    `${entries.map((name) => `import * as ${name.split('/')[1]} from '${name}';`).join('\n')}
    export const url: string = (await gateway.startGateway({ agents: { a: 'u' }, relayUrl: 'u' })).address('a');
    // Each of these would pass if a type had decayed to any.
    // @ts-expect-error
    await client.connect('address', { profile: 'loud' });
    // @ts-expect-error
    await gateway.startGateway({ agents: {}, relayUrl: 'u', tokens: 'some' });
    // @ts-expect-error
    await relay.startRelay({ gatewey: 'u' });
    // @ts-expect-error
    await ca2a.createVerifier({ trustedRoots: 7 });
    // @ts-expect-error
    ohttp.decodeKeyList('text');
    // @ts-expect-error
    await testbed.runTestbed({ out: 'report', mode: 'imagined' });`,
  );
  const types = ['--types', 'node', '--typeRoots', join(root, 'node_modules', '@types')];
  const flags = [
    '--noEmit',
    '--strict',
    '--module',
    'nodenext',
    '--target',
    'es2023',
    '--skipDefaultLibCheck',
    ...types,
  ];
  const { stdout } = await run(tool('tsc'), [...flags, 'consumer.ts']).catch((failure) => failure);
  // Faults inside other packages' own declarations are not ours to mend.
  expect(stdout.split('\n').filter((line) => /^(consumer|node_modules\/tacet\/|error)/.test(line))).toEqual([]);
});

it('runs a relay without Cedar, LMDB or A2A code', async () => {
  for (const name of ['@cedar-policy', 'lmdb', '@a2a-js', 'bullmq', 'ioredis']) {
    renameSync(join(cwd, 'node_modules', name), join(cwd, name));
  }
  await expect(node("await import('lmdb')")).rejects.toThrow('ERR_MODULE_NOT_FOUND');

  const upstream = await startDemoAgent();
  onTestFinished(() => upstream.close());
  await node(`import { startRelay } from 'tacet/relay';
    await (await startRelay({ gateway: '${upstream.url}' })).close();`);
  const relay = spawn(tacet, ['relay', '--gateway', upstream.url], { cwd });
  onTestFinished(() => void relay.kill('SIGKILL'));
  const [line] = await Promise.race([once(relay.stdout, 'data'), once(relay, 'exit')]);
  await (await fetch(String(line).trim())).arrayBuffer();
  expect(upstream.received).toContainEqual(expect.objectContaining({ method: 'GET' }));
});
