import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { afterAll } from 'vitest';
import { scratchDir } from './scratch.ts';

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));

/** Node's arguments for the `tacet` command: the built one under `npm test`, else the sources. */
export const TACET = process.env.TEST_BUILT
  ? [here('../../dist/cli/src/main.js')]
  : ['--import', here('./register-ts.mjs'), here('../../cli/src/main.ts')];

const running = new Set<ChildProcess>();
afterAll(() => {
  for (const child of running) child.kill('SIGKILL');
});

/** Starts `tacet`, with a user data folder of its own. It is killed when the test file ends. */
export function startTacet(args: string[], env: Record<string, string> = {}) {
  const child = spawn(process.execPath, [...TACET, ...args], {
    env: { ...process.env, XDG_DATA_HOME: scratchDir(), ...env },
  });
  running.add(child);
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'] as const) {
    child[name].setEncoding('utf8').on('data', (text) => {
      output[name] += text;
      child.emit('output');
    });
  }
  const exited = once(child, 'close').then(([code]) => {
    running.delete(child);
    return { code: code as number | null, ...output };
  });
  return {
    child,
    output,
    exited,
    /** Resolves once either stream matches; rejects if the process exits first. */
    async waitFor(pattern: RegExp) {
      for (;;) {
        const match = pattern.exec(output.stdout + output.stderr);
        if (match) return match;
        if (!running.has(child)) throw new Error(`tacet exited before printing ${pattern}:\n${output.stderr}`);
        await Promise.race([once(child, 'output'), exited]);
      }
    },
    stop(signal: NodeJS.Signals = 'SIGKILL') {
      child.kill(signal);
      return exited;
    },
  };
}

/** Runs `tacet` to its end. */
export const runTacet = (args: string[], env: Record<string, string> = {}) => startTacet(args, env).exited;
