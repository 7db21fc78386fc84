import type { Command } from '../command.ts';
import { JSON_OUTPUT, STATE } from '../flags.ts';

export const storeCommands: readonly Command[] = [
  {
    name: 'store migrate',
    summary: "move a stopped gateway's store into an empty Redis",
    example: 'tacet store migrate --data /var/lib/tacet --redis redis://127.0.0.1:6379',
    flags: [...STATE, JSON_OUTPUT],
    load: async () => (await import('../run/store.ts')).migrate,
  },
];
