import type { Command } from '../command.ts';
import { STATE } from '../flags.ts';

export const cardExportCommands: readonly Command[] = [
  {
    name: 'card export',
    args: '<name>',
    summary: "print an agent's card with its private address, for publishing",
    example: 'tacet card export billing --data /var/lib/tacet > agent-card.json',
    flags: STATE,
    load: async () => (await import('../run/card-export.ts')).cardExport,
  },
];
