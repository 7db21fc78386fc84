import { defineConfig } from 'tsdown';

// One output file for each source file, so a worker's entry lies beside its caller in both trees and a command loads
// only what it uses. The workspaces are folded in; everything else stays a dependency.
export default defineConfig({
  entry: [
    'cli/src/main.ts',
    '{client,gateway,relay,ca2a}/src/index.ts',
    'shared/src/ohttp/web.ts',
    'loadtest/src/testbed/index.ts',
    '*/src/**/*.worker.ts',
  ],
  root: '.',
  unbundle: true,
  platform: 'node',
  target: 'node20.19',
  fixedExtension: false,
  // Eager, or the compiler takes a workspace for an installed library and emits no types for it.
  dts: { eager: true },
  logLevel: 'warn',
  deps: { onlyBundle: [] },
});
