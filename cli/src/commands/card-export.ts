import type { Command } from '../command.ts';
import { STATE } from '../flags.ts';

export const cardExportCommands: readonly Command[] = [
  {
    name: 'card export',
    args: '<name>',
    summary: "Print an agent's card with the private interface, for its owner to sign and publish",
    example: 'tacet card export billing --data /var/lib/tacet > agent-card.json',
    flags: STATE,
    load: async () => (await import('../run/card-export.ts')).cardExport,
  },
];
