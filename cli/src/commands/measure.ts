/** The commands that measure tacet on throwaway servers. */
import { TacetError } from '@tacet/shared/errors';
import type { Command, Flag } from '../command.ts';
import { CONFIG, JSON_OUTPUT, LISTENER, namedUrls } from '../flags.ts';

const GAP: Flag = {
  spec: '--gap <duration>',
  help: 'a silence this long starts a new workflow, if no header names one (default: 10s)',
};

function varied(values: readonly string[]): Record<string, string> {
  const lists = new Map<string, string>();
  for (const value of values) {
    const [, name, list] = /^([^=]+)=(.+)$/.exec(value) ?? [];
    if (!name || !list) throw new TacetError('CONFIG_ERROR', '--vary takes NAME=VALUES, as in call-delay=0,1s,4s.');
    lists.set(name, lists.has(name) ? `${lists.get(name)},${list}` : list);
  }
  return Object.fromEntries(lists);
}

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
        help: 'traffic, workloads, frontier, gateway, relay or hub; repeatable',
        repeat: true,
      },
      { spec: '--mode <mode>', help: 'live (default): real sockets; simulated: the same pacer in virtual time' },
      { spec: '--traces <file>', help: 'your own workflows: CSV, JSON Lines, HAR or OTLP JSON, or a folder of them' },
      { spec: '--label-from <name>', help: 'the HAR request header or span attribute that holds the class' },
      GAP,
      { spec: '--observer <file>', help: 'a module whose default export is an observer; repeatable', repeat: true },
      { spec: '--shaper <file>', help: 'a module whose default export is a shaper; repeatable', repeat: true },
      { spec: '--seed <n>', help: 'fixes workflows, folds and forests (default: 1)' },
      { spec: '--seeds <n>', help: 'generate workflows from this many seeds (default: 3; 1 with --quick)' },
      { spec: '--population <n>', help: "draw other agents and classes than the paper's, from this seed" },
      { spec: '--per-class <n>', help: 'workflows of each class (default: 171, or all of --traces; 16 with --quick)' },
      { spec: '--record-for <duration>', help: 'live: start no more clients after this long' },
      {
        spec: '--vary <name=values>',
        help: 'values of rate, epoch, hub or call-delay for the frontier; repeatable',
        repeat: true,
        parse: varied,
      },
      { spec: '--sweep', help: 'price a fine grid of ticks and cell sizes, in place of a coarse one' },
      { spec: '--no-paper', help: 'do not repeat the published experiment' },
      { spec: '--rtt <ms>', help: "the round trip on the client's link (default: 40)" },
      { spec: '--loss <share>', help: 'the share of TCP segments lost on that link, as in 0.01 (default: 0)' },
      { spec: '--tick <ms>', help: "the time between cells (default: the gateway's)" },
      { spec: '--cell-up <bytes>', help: "a cell's size going up (default: the gateway's)" },
      { spec: '--cell-down <bytes>', help: "a cell's size coming down (default: the gateway's)" },
      { spec: '--epoch <duration>', help: 'cover lasts a whole number of these (default: 60s)' },
      { spec: '--call-delay <duration>', help: 'the mean of a random wait before each call (default: none)' },
      CONFIG,
      JSON_OUTPUT,
    ],
    load: async () => (await import('../run/testbed.ts')).run,
  },
  {
    name: 'testbed record',
    summary: 'record the sizes and times of calls to real agents',
    example: 'tacet testbed record --agent billing=http://127.0.0.1:9000 --port 9100 --out traces.csv --label refund',
    flags: [
      {
        spec: '--agent <name=url>',
        key: 'agents',
        help: 'an agent to stand before; each further one gets the next port',
        repeat: true,
        parse: (values) => namedUrls('--agent', values),
      },
      { spec: '--out <file>', help: 'the CSV file to write, or an earlier recording to add to' },
      { spec: '--label <class>', help: 'the class of calls that have no Tacet-Label header (default: unlabelled)' },
      GAP,
      { spec: '--ca <file>', help: "PEM certificates to trust for the agents, in place of the system's" },
      ...LISTENER,
      CONFIG,
    ],
    load: async () => (await import('../run/testbed-record.ts')).record,
  },
  {
    name: 'bench',
    summary: 'measure CPU, memory and latency on loopback (Linux)',
    example: 'tacet bench --only cover --only calls',
    flags: [
      { spec: '--quick', help: 'short rounds with rough figures' },
      {
        spec: '--only <name>',
        help: 'run one scenario; repeatable: cover, relay, hub, peer, tls, workers, x-wing, capacity, calls, redis, client, latency, mls, streams, open-calls, mailboxes, tokens, chain, record-log, audit, overload, call-overload, soak',
        repeat: true,
      },
      { spec: '--records <n>', help: 'how many records the audit scenario exports and verifies (default: 50000)' },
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
