import type { Command } from '../command.ts';
import { CONFIG, DATA, DATA_KEY, INSECURE_HTTP, JSON_OUTPUT } from '../flags.ts';

export const tokensCommands: readonly Command[] = [
  {
    name: 'tokens fetch',
    args: '<address>',
    summary: 'draw tokens ahead of need, as the account in TACET_ACCOUNT',
    example: 'tacet tokens fetch "$ADDRESS" --count 500',
    flags: [
      {
        spec: '--count <n>',
        help: 'the fewest tokens to hold for each scope, in this period and in the next (default: 128)',
      },
      { spec: '--quota-share <percent>', help: "how much of the account's quota this wallet draws" },
      { spec: '--account-file <file>', help: 'read the account secret from this file' },
      { spec: '--issuer <url>', help: 'draw from this outside issuer, with the secret in TACET_ISSUER_SECRET if any' },
      {
        spec: '--profile <cover|interactive>',
        help: 'default: interactive, unless the gateway requires cover',
      },
      { spec: '--directory <url|file>', help: "where to get the gateway's directory, in place of the relay" },
      { spec: '--ca <file>', help: "PEM certificates to trust for the relay, in place of the system's" },
      INSECURE_HTTP,
      DATA,
      DATA_KEY,
      CONFIG,
      JSON_OUTPUT,
    ],
    load: async () => (await import('../run/tokens.ts')).fetchTokens,
  },
];
