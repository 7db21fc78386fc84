import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

// `npm test` builds first and runs in the mode `built`: the command and every worker then start from the build.
// Plain `npx vitest` needs no build, and starts them from the sources.
const BUILT = {
  env: { TEST_BUILT: '1' },
  setupFiles: ['test/support/seed.ts', 'test/support/built-workers.ts'],
};
const SOURCES = {
  execArgv: ['--import', new URL('test/support/register-ts.mjs', import.meta.url).href],
  setupFiles: ['test/support/seed.ts'],
};

// Tests stay on loopback, and Node would parse these authorities in each of the hundreds of processes that they start.
// Only npm needs them.
if (process.env.NODE_EXTRA_CA_CERTS) process.env.TEST_NPM_CA_CERTS = process.env.NODE_EXTRA_CA_CERTS;
delete process.env.NODE_EXTRA_CA_CERTS;

/** Without earlier timings vitest starts the largest files first. These are small and slow, and would run alone at the end. */
const SLOW = /\/(drill|package|examples|example-programs|testbed-live|tokens-periods)\.test\.ts$/;

class SlowFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const sorted = await super.sort(files);
    return sorted.sort((a, b) => Number(SLOW.test(b.moduleId)) - Number(SLOW.test(a.moduleId)));
  }
}

/** The drill nearly fills two cores, so it runs last, beside tests that wait for no clock. */
const LAST = ['loadtest/test/drill.test.ts', '{shared,ca2a}/test/**/*.test.ts'];

export default defineConfig(({ mode }) => {
  // On a busy machine replies miss their cells, and a call can take ten times as long. This only has to end a hang.
  const common = { testTimeout: 180_000, hookTimeout: 180_000, ...(mode === 'built' ? BUILT : SOURCES) };
  return {
    test: {
      // Tests spend much of their time waiting for ticks and processes, so there is one worker more than cores.
      maxWorkers: availableParallelism() + 1,
      sequence: { sequencer: SlowFirst },
      globalSetup: mode === 'built' ? 'test/support/primes.ts' : [],
      projects: [
        {
          test: {
            ...common,
            name: 'first',
            include: ['*/test/**/*.test.ts', 'test/**/*.test.ts'],
            exclude: ['**/node_modules/**', ...LAST],
          },
        },
        { test: { ...common, name: 'last', include: LAST, sequence: { groupOrder: 1 } } },
      ],
    },
  };
});
