import { setImmediate as nextTurn } from 'node:timers/promises';
import { Limits } from '@tacet/shared/http';
import { expect, it, onTestFinished, vi } from 'vitest';
import { ROOM_BYTES, Room, SMALL_BYTES } from '../src/agents/room.ts';
import { message, mockAgent, read, startService } from './support/agent-service.ts';

const LARGE = SMALL_BYTES + 1;

it('a large answer waits for room in turn, a small one never does, and one that is given up leaves its place', async () => {
  const room = new Room(Limits.replyBytes);
  const leave = new AbortController();
  const [first, small, impatient, last] = [0, 1, 2, 3].map((n) =>
    room.seat(n === 2 ? leave.signal : new AbortController().signal),
  );
  await first!.reading(LARGE);
  await small!.reading(SMALL_BYTES);
  const entered = vi.fn();
  const givenUp = impatient!.reading(LARGE);
  const waiting = last!.reading(LARGE).then(entered);
  leave.abort();
  await expect(givenUp).rejects.toMatchObject({ code: 'ABORTED' });
  await nextTurn();
  expect(entered).not.toHaveBeenCalled();
  first!.holding(LARGE);
  await waiting;
});

it.each(['SendMessage', 'SendStreamingMessage'])(
  'only a few large answers to %s are read at once, and all arrive',
  async (method) => {
    const text = 'x'.repeat(2 * SMALL_BYTES);
    const streaming = method !== 'SendMessage';
    const held: any[] = [];
    const agent = await mockAgent((_, response) => {
      response.setHeader('content-type', streaming ? 'text/event-stream' : 'application/json');
      held.push(response);
      response.write(`${streaming ? 'data: ' : ''}{"result":{"message":{"parts":[{"text":"${text}`);
    });
    const { request } = await startService({ mock: agent.url });
    const { seat } = Room.prototype;
    const [asked, entered] = [new Set(), new Set()];
    const spy = vi.spyOn(Room.prototype, 'seat').mockImplementation(function (this: Room, signal) {
      const real = seat.call(this, signal);
      const reading = async (bytes: number) => {
        if (bytes > SMALL_BYTES) asked.add(real);
        await real.reading(bytes);
        if (bytes > SMALL_BYTES) entered.add(real);
      };
      return { ...real, reading };
    });
    onTestFinished(() => spy.mockRestore());

    const replies = Promise.all(Array.from({ length: 10 }, async () => read(await request(method, message('x')))));
    await vi.waitUntil(() => asked.size === 10, 40_000);
    expect(entered.size).toBe(ROOM_BYTES / Limits.replyBytes);
    for (const response of held) response.end('"}]}}}\n\n');
    for (const { result } of await replies) expect(result.message.parts[0].text).toHaveLength(text.length);
  },
);
