import type { Command } from '../command.ts';

export const demoCommands: readonly Command[] = [
  {
    name: 'demo',
    summary: 'make private calls and show what each party saw',
    example: 'tacet demo',
    flags: [],
    load: async () => (await import('../demo/cover.ts')).runCoverDemo,
  },
  {
    name: 'demo delegation',
    summary: 'delegate across three operators, then audit the records offline',
    example: 'tacet demo delegation',
    flags: [],
    load: async () => (await import('../demo/delegation.ts')).runDelegationDemo,
  },
];
