import { afterAll, expect, it } from 'vitest';
import { startTacet } from '../../test/support/cli.ts';
import { startStack } from '../../test/support/stack.ts';

const stack = await startStack();
afterAll(() => stack.close());

it.concurrent.each([
  ['gateway', ['--agent', `demo=${stack.agent.url}`, '--relay-url', stack.relayUrl, '--tokens', 'off']],
  ['proxy', [stack.address, '--profile', 'interactive']],
])(
  'tacet %s outlives stray signals, says so, and drains on SIGQUIT',
  async (command, args) => {
    const server = startTacet([command, ...args]);
    await server.waitFor(/Listening on/);
    for (const signal of ['SIGHUP', 'SIGUSR1', 'SIGUSR2'] as const) {
      server.child.kill(signal);
      await server.waitFor(new RegExp(signal === 'SIGHUP' ? 'is reloaded' : `${signal} is ignored`));
    }
    expect(await server.stop('SIGQUIT')).toMatchObject({ code: 0, stderr: expect.not.stringContaining('Debugger') });
  },
  120_000,
);
