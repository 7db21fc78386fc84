import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { afterAll } from 'vitest';
import { scratchDir } from './scratch.ts';

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));

/** Node's arguments for the `tacet` command: the built one under `npm test`, else the sources. */
export const TACET = process.env.TEST_BUILT
  ? [here('../../dist/cli/src/main.js')]
  : ['--import', here('./register-ts.mjs'), here('../../cli/src/main.ts')];

const running = new Set<ChildProcess>();
const runtimeDirs = new Set<string>();
afterAll(async () => {
  for (const child of running) child.kill('SIGKILL');
  running.clear();
  await Promise.all([...runtimeDirs].map(stopLanes));
});

/** Stops the background lanes of the commands that had this `XDG_RUNTIME_DIR`. */
export async function stopLanes(XDG_RUNTIME_DIR: string) {
  if (!readdirSync(XDG_RUNTIME_DIR, { recursive: true, withFileTypes: true }).some((entry) => entry.isSocket())) return;
  const { backgroundLanes } = await import('@tacet/client/background');
  await Promise.all((await backgroundLanes(undefined, { XDG_RUNTIME_DIR })).map((lane) => lane.stop(true)));
}

/**
 * Starts `tacet`, with a user data folder of its own. It is killed when the test file ends. Its background lane ends
 * with it, unless `env` has an `XDG_RUNTIME_DIR`: commands with the same one share lanes until the file ends.
 */
export function startTacet(args: string[], env: Record<string, string> = {}) {
  const { XDG_RUNTIME_DIR = scratchDir() } = env;
  runtimeDirs.add(XDG_RUNTIME_DIR);
  const child = spawn(process.execPath, [...TACET, ...args], {
    env: { ...process.env, XDG_DATA_HOME: scratchDir(), XDG_RUNTIME_DIR, ...env },
  });
  running.add(child);
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'] as const) {
    child[name].setEncoding('utf8').on('data', (text) => {
      output[name] += text;
      child.emit('output');
    });
  }
  const exited = once(child, 'close').then(async ([code]) => {
    if (!env.XDG_RUNTIME_DIR && running.has(child)) await stopLanes(XDG_RUNTIME_DIR);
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
