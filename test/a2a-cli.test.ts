import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { rpc, saying } from './support/a2a.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { scratchDir } from './support/scratch.ts';
import { startStack } from './support/stack.ts';

const stack = await startStack({ gateway: { tokens: 'required' } });
afterAll(() => stack.close());
const { address } = stack;
const folder = scratchDir();
const env = { TACET_ACCOUNT: await stack.addAccount('caller'), TACET_DATA: join(folder, 'data') };
const tacet = (...args: string[]) => runTacet(args, env);

test('send streams an answer and its files, with nothing in it that could steer a terminal', async () => {
  const file = join(folder, 'notes.txt');
  writeFileSync(file, 'abc');
  const { code, stdout, stderr } = await tacet('send', address, 'red \x1b[31m', '--file', file, '--stream');
  expect([code, stdout]).toEqual([0, 'red \\u001b[31m\n[file: notes.txt, text/plain, 3 bytes, which --json gives]\n']);
  expect(stderr).toMatch(/^task \S+, context \S+, completed$/m);
  expect(JSON.stringify(stack.agent.received.at(-1)!.body)).not.toContain(folder);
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
  const cancelled = await tacet('task', 'cancel', address, task.id, '--json');
  expect(JSON.parse(cancelled.stdout).status.state).toBe('TASK_STATE_CANCELED');
  const status = await tacet('status', '--sidecar', new URL(base!).origin);
  expect(status.stdout).toMatch(/link +cover.*tokens +\d+ for all/s);

  proxy.child.kill('SIGTERM');
  await proxy.waitFor(/Keeping up cover until this epoch ends/);
  expect((await proxy.stop('SIGINT')).code).toBe(0);
});
