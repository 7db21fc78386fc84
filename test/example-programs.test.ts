/** Runs what is in examples/. */
import { execFile } from 'node:child_process';
import { cpSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { startSidecar } from '@tacet/client';
import { afterAll, expect, test } from 'vitest';
import { blocksOf, ROOT, read } from './support/manual.ts';
import { connectHost, overStdio, REVISIONS } from './support/mcp.ts';
import { describeWith } from './support/needs.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, INTERACTIVE, startStack } from './support/stack.ts';

const stack = await startStack({ gateway: { tokens: 'required', tick: 20 } });
const account = await stack.addAccount('reader');
const sidecar = await startSidecar({
  address: stack.address,
  data: scratchDir(),
  account,
  ...INTERACTIVE,
  onWarning() {},
});
afterAll(() => sidecar.destroy().then(stack.close));

const EXAMPLES = join(ROOT, 'examples');
const run = async (file: string, args: string[], { cwd = EXAMPLES, env = {} } = {}) =>
  (await promisify(execFile)(file, args, { cwd, env: { ...process.env, ...env } })).stdout;
const lastSent = (count: number) =>
  stack.agent.received.flatMap(({ body }: any) => body?.params?.message ?? []).slice(-count);

test('every example is run here, and listed in its README', () => {
  expect(readdirSync(EXAMPLES).sort()).toEqual(['README.md', 'adk', 'delegation', 'mcp', 'python']);
  const links = [...read('examples/README.md').matchAll(/^\| \[\w+\]\((.*?)\)/gm)].map(([, path]) => path);
  expect(links.map((path) => read(`examples/${path}`))).toHaveLength(4);
});

describeWith(['python3'], 'the Python caller', () => {
  test("answers an agent's question and goes on, past any proxy", async () => {
    const env = { http_proxy: `http://127.0.0.1:${await freePort()}`, no_proxy: '', NO_PROXY: '' };
    // With -S, nothing but the standard library can be imported.
    const printed = await run('python3', ['-S', 'python/call.py', sidecar.url, 'ask', 'This', 'reply That'], { env });
    expect(printed).toBe('What next?\nThis\nThat\n');
    const [, second, third] = lastSent(3);
    expect([second.taskId, third.taskId, third.contextId]).toEqual([expect.any(String), undefined, second.contextId]);
    await expect(run('python3', ['python/call.py', sidecar.url, 'fail'])).rejects.toThrow('TASK_STATE_FAILED');
  });
});

// Like the package's own test, this needs the npm registry. The kit is some 170 packages, so it is no dependency of ours.
test("Google's ADK holds a conversation, and keeps its ids from the agent", { timeout: 240_000 }, async () => {
  const cwd = scratchDir();
  cpSync(join(EXAMPLES, 'adk'), cwd, { recursive: true });
  const flags = ['--ignore-scripts', '--prefer-offline', '--no-audit', '--no-fund', '--no-package-lock'];
  await run('npm', ['install', ...flags], { cwd, env: { NODE_EXTRA_CA_CERTS: process.env.TEST_NPM_CA_CERTS } });
  const printed = await run(process.execPath, ['call.js', sidecar.url, 'ask', 'One', 'Two'], { cwd });
  expect(printed).toBe('What next?\nOne\nTwo\n');
  const [first, second, third] = lastSent(3);
  expect([second.taskId, third.taskId]).toEqual([expect.any(String), undefined]);
  expect([first.metadata, second.metadata, second.contextId]).toEqual([undefined, undefined, expect.any(String)]);
});

// It imports the package by its name, and so runs the build.
test('authority narrows over three hops, and the last refuses what the second withheld', async () => {
  expect((await run(process.execPath, ['delegation/run.js'])).trim().split('\n')).toEqual([
    'planner is asked "Plan a weekend in Lisbon." under plan',
    'broker is asked "Flights to Lisbon?" under search',
    'airline is asked "Seats to Lisbon?" under search',
    'assistant is told: Two flights on Friday. Booking was refused: SCOPE_NOT_PERMITTED.',
  ]);
});

// Last, since its lane sends cover until the file ends.
test("an MCP host's settings, which are the manual's too, start a server that answers", async () => {
  const settings = read('examples/mcp/settings.json');
  expect(blocksOf('docs/calling.md').find(({ language }) => language === 'json')!.code).toBe(settings);
  const filled = settings
    .replace(/https:[^"]+/, stack.address)
    .replace('/path/to/tacet-data', scratchDir())
    .replace('ACCOUNT_SECRET', account);
  const { command, args, env } = JSON.parse(filled).mcpServers['private-agents'];
  expect(command).toBe('tacet');
  const { call } = await connectHost(overStdio(args, env), REVISIONS[1]);
  expect((await call('demo', { text: 'hello' })).content[0].text).toBe('hello');
});
