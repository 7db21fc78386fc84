/** Runs a page's examples as a reader would: in order, in one shell, in an empty folder. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stopLanes, TACET } from './cli.ts';
import { ROOT } from './manual.ts';
import { scratchDir } from './scratch.ts';

export type Swap = [from: string | RegExp, to: string];

export interface Setting {
  /** What the page takes for granted. */
  files?: Record<string, string>;
  env?: Record<string, string>;
  /** Shell to run before the block that starts with each key: what the page says to do in words. */
  before?: Record<string, string>;
  /** Declarations that the page's TypeScript takes for granted. */
  declared?: string;
  swaps?: Swap[];
}

const quoted = (words: string[]) => words.map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(' ');

// A server goes to the background once it listens, as if it had a terminal of its own.
const PRELUDE = `set -euo pipefail
tacet() {
  local command=(${quoted([process.execPath, ...TACET])} "$@") out
  [ "$1 \${2-}" = 'endpoint key' ] && { "\${command[@]}"; return; }
  case $1 in endpoint | gateway | hub | relay | proxy) ;; *) "\${command[@]}"; return ;; esac
  out=$(mktemp server.XXXX)
  "\${command[@]}" >"$out" &
  until [ -s "$out" ]; do kill -0 $! && sleep 0.1 || return 1; done
}
curl() { command curl --fail-with-body --silent --show-error --noproxy '*' "$@"; }
run_program() { ${quoted([process.execPath, '--import', join(ROOT, 'test/support/register-ts.mjs')])} "$@"; }
`;

/** `# tacet gateway --config FILE` and `// FILE: COMMAND` name a block's file. A nameless one is `example.LANGUAGE`. */
function fileOf({ language, code }) {
  const [, name = `example.${language}`, command = ''] =
    /^# tacet \w+ --config (\S+)\n/.exec(code) ?? /^\/\/ (\S+): (tacet .*)\n/.exec(code) ?? [];
  return { name, command };
}

/** Each block is in the scope of those before it. */
function programOf(blocks: string[], declared = '') {
  const IMPORT = /^import .*\n/gm;
  const imports = new Set(blocks.flatMap((code) => code.match(IMPORT) ?? []));
  const body = blocks.reduceRight((inner, code) => `{\n${code.replace(IMPORT, '')}${inner}}\n`, 'process.exit(0);');
  return `${[...imports].join('')}${declared}\n${body}`;
}

/** Resolves to what the examples printed. Rejects if one fails, or would reach beyond this machine. */
export async function runExamples(blocks: { language: string; code: string }[], setting: Setting, signal: AbortSignal) {
  const { swaps = [], before = {} } = setting;
  const swapped = (text: string) => swaps.reduce((result, [from, to]) => result.replaceAll(from, to), text);
  const files = { ...setting.files };
  const [steps, program] = [[] as string[], [] as string[]];
  for (const block of blocks) {
    const { name, command } = fileOf(block);
    steps.push(...Object.entries(before).flatMap(([start, shell]) => (block.code.startsWith(start) ? shell : [])));
    if (block.language === 'sh') steps.push(block.code);
    else if (['ts', 'js'].includes(block.language) && !command) program.push(block.code);
    else {
      files[name] ??= block.code;
      steps.push(command);
    }
  }
  if (program.length > 0) {
    files['program.mts'] = programOf(program, setting.declared);
    steps.push('run_program program.mts');
  }

  const cwd = scratchDir();
  mkdirSync(join(cwd, 'node_modules'));
  symlinkSync(ROOT, join(cwd, 'node_modules/tacet'));
  symlinkSync(join(ROOT, 'node_modules/@a2a-js'), join(cwd, 'node_modules/@a2a-js'));
  const script = swapped(steps.join('\n'));
  const used = Object.keys(files).filter((name) => `${script}${files['program.mts']}`.includes(name));
  for (const text of [script, ...used.map((name) => swapped(files[name]))]) {
    const [outside] = /\b(https?|redis):\/\/(?!127\.0\.0\.1:)\S+|0\.0\.0\.0/.exec(text) ?? [];
    if (outside) throw new Error(`An example names ${outside}. Give it a local stand-in.`);
  }
  for (const name of used) writeFileSync(join(cwd, name), swapped(files[name]));

  const env = { ...process.env, XDG_DATA_HOME: join(cwd, 'home'), XDG_RUNTIME_DIR: scratchDir(), ...setting.env };
  // In a process group of its own, so that its servers end with it.
  const shell = spawn('bash', ['-c', PRELUDE + script], {
    cwd,
    env,
    detached: true,
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  const [closed, output] = [once(shell, 'close'), { stdout: '', stderr: '' }];
  for (const name of ['stdout', 'stderr'] as const) {
    shell[name].on('data', (text) => {
      output[name] += text;
    });
  }
  const [code] = await once(shell, 'exit', { signal }).finally(async () => {
    try {
      process.kill(-shell.pid!, 'SIGKILL');
    } catch {
      // It started no server.
    }
    await stopLanes(env.XDG_RUNTIME_DIR);
  });
  await closed;
  if (code !== 0) throw new Error(`An example failed:\n${output.stdout}\n${output.stderr}`);
  return output.stdout;
}
