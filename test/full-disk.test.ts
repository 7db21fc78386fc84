import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { eventually, rpc, saying } from './support/a2a.ts';
import { runTacet, startTacet, TACET } from './support/cli.ts';
import { describeWith } from './support/needs.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, startStack } from './support/stack.ts';

/** With a limit of one byte on the size of its files, a process can write to none. */
const limitFiles = ({ pid }, limit: string) => execFileSync('prlimit', [`--pid=${pid}`, `--fsize=${limit}:`]);

describeWith(['prlimit'], 'with no room on the disk', () => {
  it('a sidecar gives the answer or fails before the call, lives, and stores what it held once there is room', async () => {
    const stack = await startStack();
    onTestFinished(() => stack.close());
    const data = scratchDir();
    const proxy = startTacet(['proxy', stack.address, '--data', data, '--profile', 'interactive']);
    const [base] = await proxy.waitFor(/http:\/\/127\.0\.0\.1:\d+\/?(?=\s)/);
    await rpc(base, 'SendMessage', saying('first'));

    limitFiles(proxy.child, '1');
    const messageId = crypto.randomUUID();
    const { task } = (await rpc(base, 'SendMessage', saying('answered', { messageId }))).result;
    expect(task.status.state).toBe('TASK_STATE_COMPLETED');
    await proxy.waitFor(/conversations\.mdb: .*full/);
    expect((await rpc(base, 'GetTask', { id: task.id })).result.id).toBe(task.id);
    const { error } = await rpc(base, 'SendMessage', saying('never sent', { contextId: 'must be stored first' }));
    expect(error.message).toMatch(/conversations\.mdb: .*full/);
    expect(JSON.stringify(stack.agent.received)).not.toContain('never sent');

    limitFiles(proxy.child, 'unlimited');
    await rpc(base, 'SendMessage', saying('later'));
    await proxy.stop();
    expect(await runTacet(['task', 'get', stack.address, task.id, '--data', data])).toMatchObject({ code: 0 });
  });

  it('tacet send gives the answer, and succeeds', async () => {
    const stack = await startStack();
    onTestFinished(() => stack.close());
    const send = startTacet(['send', stack.address, 'delay 1500', '--data', scratchDir()]);
    await eventually(() => expect(JSON.stringify(stack.agent.received)).toContain('delay 1500'));
    limitFiles(send.child, '1');
    expect(await send.exited).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/\S/),
      stderr: expect.stringMatching(/full/),
    });
  });

  it('a gateway whose store and log are on it lives, says that it is not ready, and recovers', async () => {
    const [data, port] = [scratchDir(), await freePort()];
    const log = openSync(join(data, 'log'), 'a');
    const flags = `--agent demo=http://127.0.0.1:${await freePort()} --relay-url http://127.0.0.1:${port}/ohttp --tokens off`;
    const args = [...TACET, 'gateway', '--data', data, '--metrics-port', String(port), ...flags.split(' ')];
    const gateway = spawn(process.execPath, args, { stdio: ['ignore', log, log] });
    closeSync(log);
    onTestFinished(() => void gateway.kill('SIGKILL'));
    const ready = (status: number) =>
      eventually(async () => expect((await fetch(`http://127.0.0.1:${port}/readyz`)).status).toBe(status));
    await ready(200);
    limitFiles(gateway, '1');
    // It logs this signal.
    gateway.kill('SIGUSR2');
    await ready(503);
    limitFiles(gateway, 'unlimited');
    await ready(200);
    limitFiles(gateway, '1');
    gateway.kill('SIGTERM');
    expect(await once(gateway, 'exit')).toEqual([0, null]);
  });
});
