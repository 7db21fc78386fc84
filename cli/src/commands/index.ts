import type { Command } from '../command.ts';
import { ca2aCommands } from './ca2a.ts';
import { clientCommands } from './client.ts';
import { logCommands } from './log.ts';
import { measureCommands } from './measure.ts';
import { operatorCommands } from './operator.ts';

/** In the order of `tacet --help`. */
export const commands: readonly Command[] = [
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
  {
    name: 'demo hub',
    summary: 'call three operators over one lane, and show who saw what',
    example: 'tacet demo hub',
    flags: [],
    load: async () => (await import('../demo/hub.ts')).runHubDemo,
  },
  ...operatorCommands,
  ...clientCommands,
  ...ca2aCommands,
  ...logCommands,
  ...measureCommands,
];

/** What help says of each word that is no command by itself. */
export const GROUPS: Readonly<Record<string, string>> = {
  keys: "manage a gateway's keys",
  account: "manage a gateway's accounts",
  store: "manage a gateway's store",
  task: 'act on your tasks',
  lane: 'manage the background lanes of one-call commands',
  tokens: 'stock your wallet',
  ca2a: 'delegate authority',
  records: 'export and prove delegation records',
  log: 'watch, stamp and anchor transparency logs',
  testbed: 'set observers on the traffic',
};
