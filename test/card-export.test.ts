import { DEFAULT_BINDING } from '@tacet/shared/directory';
import { expect, it, onTestFinished } from 'vitest';
import { runTacet } from './support/cli.ts';
import { startStack } from './support/stack.ts';

it('tacet card export prints a card with the address, beside a running gateway and without its settings', async () => {
  const stack = await startStack();
  onTestFinished(() => stack.close());
  const [known, unknown] = await Promise.all(
    ['demo', 'other'].map((name) => runTacet(['card', 'export', name, '--data', stack.data])),
  );
  expect(JSON.parse(known!.stdout)).toMatchObject({
    name: 'Demo agent',
    supportedInterfaces: [{ url: stack.address, protocolBinding: DEFAULT_BINDING, protocolVersion: '1.0' }],
  });
  expect(known!.stdout).not.toContain(stack.agent.url);
  expect([unknown!.code === 0, unknown!.stderr]).toEqual([false, expect.stringContaining('Its agents are: demo.')]);
});
