import { vi } from 'vitest';

// Under `npm test` threads and child processes start from the build, which spares each of them the TypeScript loader.
vi.mock('../../runtime/src/threads.ts', async (original) => {
  const real = await original<typeof import('../../runtime/src/threads.ts')>();
  const root = new URL('../../', import.meta.url).href;
  const workerUrl: typeof real.workerUrl = (name, from) =>
    new URL(real.workerUrl(name, from).href.replace(root, `${root}dist/`).replace(/\.ts$/, '.js'));
  return { ...real, workerUrl };
});
