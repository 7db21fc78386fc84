import { expect, it } from 'vitest';
import { unbuffered } from '../src/probe/call.ts';

const answers =
  (...all: number[][]) =>
  async () => ({ arrivals: all.shift()! });

it('a stall that joins the parts of one answer is not blamed on a hop', async () => {
  expect(await unbuffered(answers([900], [1400, 1410], [2000, 2480]))).toContain('arrived 480 ms apart');
});

it('parts that always arrive together are', async () => {
  await expect(unbuffered(answers([1], [2], [3], [4, 200]))).rejects.toThrow('A hop buffers replies');
});

it('a failed call is not tried again', async () => {
  let calls = 0;
  await expect(unbuffered(() => Promise.reject(new Error(`failure ${++calls}`)))).rejects.toThrow('failure 1');
});
