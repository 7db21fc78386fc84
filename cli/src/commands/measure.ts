/** The commands that measure tacet on throwaway servers. */
import type { Command } from '../command.ts';
import { CONFIG, JSON_OUTPUT } from '../flags.ts';

export const measureCommands: readonly Command[] = [
  {
    name: 'testbed run',
    summary: 'measure what observers learn and what cover costs',
    example: 'tacet testbed run --out report --quick',
    flags: [
      { spec: '--out <dir>', help: 'where report.html, results.json, traces.jsonl and labels.csv go' },
      { spec: '--quick', help: 'fewer workflows, trials and trees: some minutes for each part' },
      {
        spec: '--only <part>',
        help: 'run just the observers of traffic, gateway, relay or hub; repeatable',
        repeat: true,
      },
      { spec: '--mode <mode>', help: 'live (default): real sockets; simulated: the same pacer in virtual time' },
      { spec: '--traces <file>', help: "your own workflows, as CSV or JSON Lines, in place of the paper's" },
      { spec: '--observer <file>', help: 'a module whose default export is an observer; repeatable', repeat: true },
      { spec: '--shaper <file>', help: 'a module whose default export is a shaper; repeatable', repeat: true },
      { spec: '--seed <n>', help: 'fixes workflows, folds and forests (default: 1)' },
      { spec: '--population <n>', help: "draw other agents and classes than the paper's, from this seed" },
      { spec: '--per-class <n>', help: 'workflows of each class (default: 100, or all of --traces; 16 with --quick)' },
      { spec: '--sweep', help: 'price a fine grid of ticks and cell sizes, in place of a coarse one' },
      { spec: '--no-paper', help: 'do not repeat the published experiment' },
      { spec: '--rtt <ms>', help: "the round trip on the client's link (default: 40)" },
      { spec: '--loss <share>', help: 'the share of TCP segments lost on that link, as in 0.01 (default: 0)' },
      { spec: '--tick <ms>', help: "the time between cells (default: the gateway's)" },
      { spec: '--cell-up <bytes>', help: "a cell's size going up (default: the gateway's)" },
      { spec: '--cell-down <bytes>', help: "a cell's size coming down (default: the gateway's)" },
      { spec: '--epoch <duration>', help: 'cover lasts a whole number of these (default: 60s)' },
      CONFIG,
      JSON_OUTPUT,
    ],
    load: async () => (await import('../run/testbed.ts')).run,
  },
  {
    name: 'bench',
    summary: 'measure CPU, memory and latency on loopback (Linux)',
    example: 'tacet bench --only cover --only calls',
    flags: [
      { spec: '--quick', help: 'short rounds with rough figures' },
      {
        spec: '--only <name>',
        help: 'run one scenario; repeatable: cover, relay, hub, peer, tls, workers, capacity, calls, redis, client, latency, streams, open-calls, mailboxes, tokens, chain, overload, call-overload, soak',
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
  {
    name: 'drill',
    summary: 'break a throwaway fleet under load (needs redis-server)',
    example: 'tacet drill --calls 1000',
    flags: [
      { spec: '--calls <n>', help: 'go on until this many calls are answered (default: 10000)' },
      { spec: '--lossy-redis', help: 'a control that should fail: Redis loses its last writes when it is killed' },
      JSON_OUTPUT,
    ],
    load: async () => (await import('../run/drill.ts')).drill,
  },
];
