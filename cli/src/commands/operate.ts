import type { Command } from '../command.ts';
import { CONFIG, DATA, DATA_KEY, INSECURE_HTTP, JSON_OUTPUT } from '../flags.ts';

export const operateCommands: readonly Command[] = [
  {
    name: 'probe',
    args: '<address>',
    summary: 'check a deployment from outside; with an account, as far as the agent',
    example: 'tacet probe "$ADDRESS"',
    flags: [
      { spec: '--ca <file>', help: "PEM certificates to trust for the relay, in place of the system's" },
      { spec: '--directory <url|file>', help: "where to get the gateway's directory, if the relay only forwards POST" },
      {
        spec: '--account-file <file>',
        help: "an account secret, in place of TACET_ACCOUNT: also fetch the agent's card",
      },
      DATA,
      DATA_KEY,
      INSECURE_HTTP,
      JSON_OUTPUT,
    ],
    load: async () => (await import('../run/probe.ts')).probe,
  },
  {
    name: 'check',
    summary: 'find what in a configuration file would stop a start or a call',
    example: 'tacet check --config gateway.yaml',
    flags: [
      CONFIG,
      { spec: '--for <command>', help: 'gateway, relay or proxy (default: judged by the keys in the file)' },
      JSON_OUTPUT,
    ],
    load: async () => (await import('../run/check.ts')).check,
  },
  {
    name: 'schema',
    args: '<gateway|relay|proxy>',
    summary: "print a configuration file's JSON Schema",
    example: 'tacet schema gateway > gateway.schema.json',
    flags: [],
    load: async () => (await import('../run/schema.ts')).schema,
  },
];
