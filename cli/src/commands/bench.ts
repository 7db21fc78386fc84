import type { Command } from '../command.ts';
import { JSON_OUTPUT } from '../flags.ts';

export const benchCommands: readonly Command[] = [
  {
    name: 'bench',
    summary: 'measure CPU, memory and latency on loopback (Linux)',
    example: 'tacet bench --only cover --only calls',
    flags: [
      { spec: '--quick', help: 'short rounds with rough figures' },
      {
        spec: '--only <name>',
        help: 'run one scenario; repeatable: cover, peer, capacity, calls, client, latency, streams, open-calls, mailboxes, tokens, chain, overload, call-overload, soak',
        repeat: true,
      },
      { spec: '--soak <minutes>', help: 'also watch memory under 500 covered clients for this long' },
      { spec: '--peer-url <url>', help: 'also load this RFC 9458 gateway, which must be on loopback' },
      { spec: '--peer-pid <pid>', help: "that gateway's process id" },
      { spec: '--peer-keys-url <url>', help: 'its key list, if not at --peer-url' },
      JSON_OUTPUT,
    ],
    load: async () => (await import('../run/bench.ts')).bench,
  },
];
