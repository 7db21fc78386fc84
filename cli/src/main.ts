#!/usr/bin/env node
/**
 * The `tacet` command. `commands/` declares each command with its flags, and `run/` holds the code, which loads only
 * when its command is chosen. Flags, variables, JSON output and exit codes stay as docs/compatibility.md promises.
 */
import { messageOf, TacetError } from '@tacet/shared/errors';
import { CommanderError } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import { commands } from './commands/index.ts';
import { ExitCode, exitCodeOf, printable } from './output.ts';
import { createProgram } from './program.ts';

// A reader that has had enough, such as `head`, is no fault.
process.stdout.on('error', (error: NodeJS.ErrnoException) =>
  process.exit(error.code === 'EPIPE' ? 0 : ExitCode.failed),
);
// A warning that cannot be written is no reason to lose the answer.
process.stderr.on('error', () => {});

try {
  await createProgram(commands, manifest.version).parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : ExitCode.usage;
  } else {
    const known = error instanceof TacetError;
    console.error(`tacet: ${printable(messageOf(error))}${known ? ` [${error.code}]` : ''}`);
    if (process.env.TACET_DEBUG) console.error(error);
    process.exitCode = known ? exitCodeOf(error) : ExitCode.failed;
  }
}
