import { defineConfig } from 'vitest/config';

export default defineConfig(({ mode }) => ({
  test: {
    include: ['*/test/**/*.test.ts', 'test/**/*.test.ts'],
    exclude: ['**/node_modules/**'],
    setupFiles: ['test/support/seed.ts'],
    execArgv: ['--import', new URL('test/support/register-ts.mjs', import.meta.url).href],
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // `npm test` builds first, and then starts the command from the build and not from the sources.
    env: mode === 'built' ? { TEST_BUILT: '1' } : {},
  },
}));
