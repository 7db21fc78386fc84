import { execFile } from 'node:child_process';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Ledger } from '@tacet/client/ledger';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { describeWith, RELEASE } from './support/needs.ts';
import { scratchDir } from './support/scratch.ts';
import { startStack } from './support/stack.ts';
import { startWitness } from './support/witnesses.ts';

const run = promisify(execFile);

describeWith(['release', 'tar'], "the released client, with today's gateway and relay", () => {
  const release = scratchDir();
  let accounts = 0;
  let stack: Awaited<ReturnType<typeof startStack>>;
  beforeAll(async () => {
    const archive = join(release, 'release.tar');
    await run('git', ['archive', '--output', archive, RELEASE], { cwd: join(import.meta.dirname, '..') });
    await run('tar', ['-xf', archive], { cwd: release });
    await run('npm', ['ci', '--omit=dev', '--ignore-scripts', '--prefer-offline', '--no-audit', '--no-fund'], {
      cwd: release,
      env: { ...process.env, NODE_EXTRA_CA_CERTS: process.env.TEST_NPM_CA_CERTS },
    });
    // So that the address and the directory hold what the release does not know.
    const witness = await startWitness();
    stack = await startStack({ gateway: { tokens: 'required', witnesses: [witness.setting] } });
    return witness.close;
  }, 300_000);
  afterAll(() => stack?.close());

  /** Runs a program against the release's sources. */
  const released = async (...args: string[]) => {
    const loader = join(import.meta.dirname, 'support/register-ts.mjs');
    const env = { ...process.env, TACET_ACCOUNT: await stack.addAccount(`account-${accounts++}`) };
    return (await run(process.execPath, ['--import', loader, ...args], { cwd: release, env })).stdout;
  };

  it('draws tokens and sends from the command line', async () => {
    expect(await released('cli/src/main.ts', 'send', stack.address, 'hello', '--data', scratchDir())).toBe('hello\n');
  });

  it("refuses today's stores rather than misread them", async () => {
    const data = scratchDir();
    await (await Ledger.open(data)).close();
    await expect(released('cli/src/main.ts', 'task', 'list', stack.address, '--data', data)).rejects.toThrow(
      'format 2',
    );
    await expect(released('cli/src/main.ts', 'account', 'list', '--data', stack.data)).rejects.toThrow('STORE_FORMAT');
  });

  it('streams, fetches its task and gets push events under cover', async () => {
    const program = join(release, 'program.mjs');
    await writeFile(
      program,
      `import { connect, INBOX } from './client/src/index.ts';
      const options = { data: ${JSON.stringify(scratchDir())}, onWarning() {} };
      const { client, notifications, destroy } = await connect(${JSON.stringify(stack.address)}, options);
      const say = (value) => ({ messageId: crypto.randomUUID(), role: 1, parts: [{ content: { $case: 'text', value } }] });
      const kinds = [];
      for await (const { payload } of client.sendMessageStream({ message: say('hi') })) kinds.push(payload.$case);
      const configuration = { returnImmediately: true, taskPushNotificationConfig: { url: INBOX } };
      const { id } = await client.sendMessage({ message: say('delay 100'), configuration });
      for await (const { event } of notifications()) if (event?.payload.value.status?.state === 3) break;
      const { status } = await client.getTask({ id, tenant: '' });
      console.log(JSON.stringify({ kinds, state: status.state }));
      await destroy();`,
    );
    expect(JSON.parse(await released(program))).toEqual({
      kinds: ['task', 'statusUpdate', 'artifactUpdate', 'statusUpdate'],
      state: 3,
    });
  });
});
