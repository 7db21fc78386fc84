import { JsonSession, sessionSchema } from '@tacet/client/session';
import { CALL_DELAY_CUT, callDelay } from '@tacet/shared/pacing';
import { afterAll, expect, it, onTestFinished } from 'vitest';
import { runTacet } from './support/cli.ts';
import { scratchDir } from './support/scratch.ts';
import { startStack } from './support/stack.ts';

const stack = await startStack();
afterAll(() => stack.close());

async function open(callDelayMs: number) {
  const settings = sessionSchema.parse({ data: scratchDir(), rate: 4, onWarning() {} });
  const session = await JsonSession.open([{ address: stack.address, callDelayMs }], settings);
  onTestFinished(() => session.destroy());
  const send = (text: string, signal?: AbortSignal) => {
    const message = { messageId: crypto.randomUUID(), role: 'ROLE_USER', parts: [{ text: `reply ${text}` }] };
    return session.agent(stack.address).call('SendMessage', { message }, { signal });
  };
  return { session, send };
}

it('the wait has its mean and its limit, and having lasted says nothing of what is left', () => {
  const waits = Array.from({ length: 10_000 }, (_, i) => callDelay(100, () => i / 10_000));
  const meanLeft = (after: number) => {
    const left = waits.filter((wait) => wait >= after).map((wait) => wait - after);
    return left.reduce((a, b) => a + b) / left.length;
  };
  for (const after of [0, 100, 200]) expect(Math.abs(meanLeft(after) - 100)).toBeLessThan(3);
  expect(Math.max(...waits)).toBe(100 * CALL_DELAY_CUT);
});

it('each call waits for a time of its own, and then runs', async () => {
  const { send } = await open(300);
  const texts = Array.from({ length: 12 }, (_, i) => `delayed-${i}`);
  const answered: string[] = [];
  await Promise.all(texts.map((text) => send(text).then(() => answered.push(text))));
  expect(answered.toSorted()).toEqual(texts.toSorted());
  expect(answered).not.toEqual(texts);
});

it('a call that is given up while it waits never reaches the agent', async () => {
  const { session, send } = await open(600_000);
  await expect(send('never', AbortSignal.timeout(500))).rejects.toMatchObject({ name: 'TimeoutError' });
  const waiting = send('never').catch((error) => error.code);
  await expect(send('never', AbortSignal.timeout(100))).rejects.toThrow();
  await session.destroy();
  expect(await waiting).toBe('LINK_CLOSED');
  expect(JSON.stringify(stack.agent.received)).not.toContain('never');
});

it('the commands take it as --call-delay', async () => {
  const { code, stderr } = await runTacet(['send', stack.address, 'hello', '--call-delay', '11m']);
  expect([code, stderr]).toEqual([2, expect.stringMatching(/--call-delay.* 10m/)]);
});
