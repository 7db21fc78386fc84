import type { Command, Flag } from '../command.ts';
import { JSON_OUTPUT, STATE } from '../flags.ts';

const scope = (usual: string): Flag => ({
  spec: '--scope <name>',
  help: `a scope that it may draw tokens for; repeatable (default: ${usual})`,
  repeat: true,
});
const quota = (usual: string): Flag => ({
  spec: '--quota <n>',
  help: `tokens for each scope in each key period (default: ${usual})`,
});

export const accountCommands: readonly Command[] = [
  {
    name: 'account add',
    args: '<name>',
    summary: 'create an account and print its secret',
    example: 'tacet account add alice --data ./gateway --quota 5000',
    flags: [scope('all'), quota('1000000'), JSON_OUTPUT, ...STATE],
    load: async () => (await import('../run/account.ts')).add,
  },
  {
    name: 'account set',
    args: '<name>',
    summary: "change an account's scopes or quota",
    example: 'tacet account set alice --data ./gateway --quota 20000',
    flags: [scope('unchanged'), quota('unchanged'), ...STATE],
    load: async () => (await import('../run/account.ts')).set,
  },
  {
    name: 'account revoke',
    args: '<name>',
    summary: 'stop issuing tokens to an account',
    example: 'tacet account revoke alice --data ./gateway',
    flags: STATE,
    load: async () => (await import('../run/account.ts')).revoke,
  },
  {
    name: 'account list',
    summary: 'list the accounts with their scopes and quotas',
    example: 'tacet account list --data ./gateway --json',
    flags: [JSON_OUTPUT, ...STATE],
    load: async () => (await import('../run/account.ts')).list,
  },
];
