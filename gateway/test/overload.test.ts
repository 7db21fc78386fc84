import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { Backlog } from '../src/front/edge/cells.ts';

/** How many cells are served when each turn of the event loop reads the given number. */
async function served(turns: number[], backlog = new Backlog()) {
  let count = 0;
  for (const cells of turns) {
    for (let cell = 0; cell < cells; cell++) if (!backlog.sheds(1024)) count++;
    await nextTurn();
  }
  return count;
}

it.each([60, 126, 2000])('cells that never let up are shed, when the kernel hands over %i in a turn', async (cells) => {
  const backlog = new Backlog();
  expect(await served(Array(Math.ceil(2000 / cells)).fill(cells), backlog)).toBe(768);
  expect(await served([0, 100], backlog)).toBe(100);
});

it('nothing is shed while the edge keeps catching up', async () => {
  expect(await served(Array(200).fill(20))).toBe(4000);
  expect(await served(Array(10).fill([300, 0]).flat())).toBe(3000);
});

it('some cells are served even if shedding never catches up', async () => {
  expect(await served(Array(192).fill(128))).toBe(3 * 768);
});
