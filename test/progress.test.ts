import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startSidecar } from '@tacet/client';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { rpc, saying } from './support/a2a.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { scratchDir } from './support/scratch.ts';
import { startStack } from './support/stack.ts';

const stack = await startStack();
afterAll(() => stack.close());
const folder = scratchDir();
// Minutes of a lane's time, of which the tests wait for the first report alone.
const noise = randomBytes(2_000_000);

test("a long upload shows in the library's callback and the sidecar's status", async () => {
  const reports = [];
  const onProgress = (progress) => reports.push(progress);
  const sidecar = await startSidecar({ address: stack.address, port: 0, data: join(folder, 'sidecar'), onProgress });
  onTestFinished(() => sidecar.destroy());
  rpc(sidecar.url, 'SendMessage', saying(noise.toString('base64'))).catch(() => {});
  await vi.waitFor(() => expect(reports).not.toEqual([]), 30_000);
  expect(reports[0]).toMatchObject({ agent: 'demo', direction: 'up', faster: 'bulk: runs' });
  // Compressed, the base64 is as long as what it stands for.
  expect(reports[0].total / noise.length).toBeCloseTo(1, 1);
  const { stdout } = await runTacet(['status', '--sidecar', new URL(sidecar.url).origin]);
  expect(stdout).toMatch(/^transfer sending to demo: .* of 2.0 MB, about .* left. --bulk runs/m);
});

test('send prints the progress that its background lane reports', async () => {
  const file = join(folder, 'noise.bin');
  writeFileSync(file, noise);
  const send = startTacet(['send', stack.address, '--file', file, '--bulk', 'lane'], {
    TACET_DATA: join(folder, 'send'),
  });
  const [said] = await send.waitFor(/sending to demo.*\n.*\n/);
  expect(said).toMatch(/of 2.0 MB, about .* left\n--bulk runs is faster/);
  await send.stop('SIGKILL');
});
