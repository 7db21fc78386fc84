/** The commands of those who call agents. */
import type { Command, Flag } from '../command.ts';
import { CONFIG, DATA, DATA_KEY, INSECURE_HTTP, JSON_OUTPUT, LISTENER, STATE, TRUSTED_WITNESS, VIA } from '../flags.ts';

/** The caller's side of cA2A, for `proxy` and `send`. The keys are those of the client's `delegationSchema`. */
const DELEGATION_FLAGS: readonly Flag[] = [
  { spec: '--key <file>', help: 'sign each send with this cA2A key' },
  { spec: '--chain <file>', help: 'the delegation chain that ends in that key' },
  { spec: '--capability <name>', help: 'the capability to ask for, if the chain grants several' },
  { spec: '--seal', help: "encrypt each message's parts to the callee's channel key" },
  { spec: '--delegate <capability>', help: 'let the callee use this in calls of its own; repeatable', repeat: true },
  { spec: '--delegate-to <key>', help: "the callee's public key (default: the one in its offer)" },
  { spec: '--delegate-for <duration>', help: 'how long the callee may use it (default: 1h)' },
  { spec: '--callee-attestation <file>', help: 'what the callee must attest, in YAML or JSON' },
  { spec: '--attester <file>', help: 'how to attest this caller, in YAML or JSON' },
];

const LINK: readonly Flag[] = [
  CONFIG,
  DATA,
  DATA_KEY,
  VIA,
  { ...TRUSTED_WITNESS, key: 'witnesses' },
  { spec: '--account-file <file>', help: 'the account secret, in place of TACET_ACCOUNT' },
  { spec: '--quota-share <percent>', help: "how much of the account's quota this wallet draws" },
  { spec: '--directory <url|file>', help: "where to get the gateway's directory, if the relay only forwards POST" },
  { spec: '--ca <file>', help: "PEM certificates to trust for the relay, in place of the system's" },
  { spec: '--no-runs', help: 'use only cells, for a relay that cannot pass chunked messages on' },
  { spec: '--bulk <lane|runs>', help: 'where a transfer over 64 KiB goes; runs show it (default: lane under cover)' },
  { spec: '--rate <n>', help: 'cells per tick (default: 1)' },
  {
    spec: '--call-delay <duration>',
    help: 'the mean of a random wait before each call, so that calls are harder to join',
  },
  { spec: '--card-keys <file>', help: "refuse an agent's card unless a key in this JWK or JWKS file signed it" },
  { spec: '--binding <uri>', help: 'the protocolBinding of the private interface in cards' },
];

const URL_PARTS: Flag = { spec: '--url-parts <warn|refuse>', help: 'what to do with parts that an agent gives by URL' };

const SAVE: Flag = { spec: '--save <folder>', help: "save the answer's files in this folder, overwriting none" };

const SECRET_FILE: Flag = { spec: '--secret-file <file>', help: 'the secret that callers of the sidecar must show' };

const EPOCH: Flag = {
  spec: '--epoch <duration>',
  help: "the unit of the background lane's lifetime; any but the usual 60s marks you",
};

const ONE_CALL: readonly Flag[] = [
  ...LINK,
  EPOCH,
  { spec: '--profile <cover|interactive>', help: 'default: interactive, unless the gateway requires cover' },
  INSECURE_HTTP,
  JSON_OUTPUT,
];

const CALL_HEADERS: readonly Flag[] = [
  { spec: '--authorization <value>', help: 'an Authorization header, which names you; or TACET_AUTHORIZATION' },
  { spec: '--extension <uri>', help: 'ask for an A2A extension; repeatable', key: 'extensions', repeat: true },
];

const TO_AGENT: readonly Flag[] = [
  ...ONE_CALL,
  ...CALL_HEADERS,
  { spec: '--tenant <id>', help: "the tenant that the agent's card names, if any" },
];

const DELEGATION = DELEGATION_FLAGS.map((flag): Flag => {
  const name = (/^--([\w-]+)/.exec(flag.spec)?.[1] ?? '').replace(/-(.)/g, (_, letter: string) => letter.toUpperCase());
  return { ...flag, key: `delegation.${flag.key ?? name}` };
});

export const clientCommands: readonly Command[] = [
  {
    name: 'proxy',
    args: '[address...]',
    summary: 'serve private agents on a local port (the sidecar)',
    example: 'tacet proxy "$ADDRESS" --port 8080',
    flags: [
      ...LINK,
      ...LISTENER,
      { spec: '--socket <path>', help: 'listen on this Unix socket, in place of a port' },
      { spec: '--grpc-port <n>', help: 'serve gRPC on this port too, and each further agent on the next' },
      SECRET_FILE,
      { spec: '--profile <cover|interactive>', help: 'how traffic is shaped (default: cover)' },
      { spec: '--stay-for <duration>', help: 'under cover: run for this long, in whole epochs, then stop' },
      { spec: '--keep-message-ids', help: "send message ids unchanged, as A2A's conformance kit needs" },
      { spec: '--legacy-card', help: 'with that flag, still add the 0.3 fields to a card asked for without a version' },
      { spec: '--tunnel', help: 'receive push over a WebSocket; not under cover' },
      { spec: '--remote-webhooks', help: 'under cover: deliver push beyond loopback too, which shows activity' },
      URL_PARTS,
      {
        spec: '--forward-header <name>',
        help: "pass on this header of the caller's; repeatable",
        key: 'forwardHeaders',
        repeat: true,
      },
      { spec: '--metrics-port <n>', help: 'serve /healthz, /readyz and /metrics here; they show your activity' },
      { spec: '--metrics-host <address>', help: 'the address of that port (default: 127.0.0.1)' },
      { spec: '--public-url <url>', help: 'the base URL to give in cards' },
      { spec: '--allow-host <name>', help: 'answer under this Host too; repeatable', key: 'allowHosts', repeat: true },
      {
        spec: '--allow-origin <url>',
        help: 'let pages of this origin call; repeatable',
        key: 'allowOrigins',
        repeat: true,
      },
      ...DELEGATION,
    ],
    load: async () => (await import('../run/proxy.ts')).proxy,
  },
  {
    name: 'mcp',
    args: '[address...]',
    summary: 'offer private agents as MCP tools, on standard input and output',
    example: 'tacet mcp "$ADDRESS" --data /var/lib/tacet-mcp',
    flags: [
      ...LINK,
      EPOCH,
      { spec: '--profile <cover|interactive>', help: 'how traffic is shaped (default: cover)' },
      { spec: '--max-wait <duration>', help: 'how long a tool waits before it returns a running task (default: 45s)' },
      INSECURE_HTTP,
      ...CALL_HEADERS,
      URL_PARTS,
      ...DELEGATION,
    ],
    load: async () => (await import('../run/mcp.ts')).mcp,
  },
  {
    name: 'send',
    args: '<address> [text]',
    summary: 'send a message ("-" reads stdin) and print the answer',
    example: 'tacet send "$ADDRESS" "What is due this week?" --stream',
    flags: [
      { spec: '--stream', help: 'print the answer as it comes' },
      { spec: '--task <id>', help: 'continue this task' },
      { spec: '--context <id>', help: 'send within this conversation' },
      { spec: '--file <path>', help: 'attach a file; repeatable', key: 'files', repeat: true },
      SAVE,
      { spec: '--no-wait', help: 'print the task id at once, without waiting for the task to end' },
      ...TO_AGENT,
      URL_PARTS,
      ...DELEGATION,
    ],
    load: async () => (await import('../run/send.ts')).send,
  },
  {
    name: 'records prove',
    args: '<address> <file>',
    summary: 'fetch, as a call, the proof that a record you hold was logged',
    example: 'tacet records prove "$ADDRESS" reply.json > proved.json',
    flags: ONE_CALL,
    load: async () => (await import('../run/prove.ts')).prove,
  },
  {
    name: 'card',
    args: '<address>',
    summary: "print an agent's card as JSON",
    example: 'tacet card "$ADDRESS"',
    flags: [{ spec: '--extended', help: 'print the extended card' }, ...TO_AGENT],
    load: async () => (await import('../run/discover.ts')).card,
  },
  {
    name: 'agents',
    args: '<address>',
    summary: "list the agents at an address's gateway",
    example: 'tacet agents "$ADDRESS" --skill invoices',
    flags: [{ spec: '--skill <skill>', help: 'only agents with this skill' }, ...ONE_CALL],
    load: async () => (await import('../run/discover.ts')).agents,
  },
  {
    name: 'task get',
    args: '<address> <id>',
    summary: 'print one of your tasks',
    example: 'tacet task get "$ADDRESS" "$TASK"',
    flags: [SAVE, ...TO_AGENT, URL_PARTS],
    load: async () => (await import('../run/task.ts')).get,
  },
  {
    name: 'task list',
    args: '<address>',
    summary: 'list your tasks at an agent, newest first',
    example: 'tacet task list "$ADDRESS" --state working',
    flags: [
      { spec: '--context <id>', help: 'only this conversation' },
      { spec: '--state <state>', help: 'only tasks in this state, such as working or input-required' },
      { spec: '--limit <n>', help: 'how many to list (default: 50)' },
      ...TO_AGENT,
    ],
    load: async () => (await import('../run/task.ts')).list,
  },
  {
    name: 'task cancel',
    args: '<address> <id>',
    summary: 'cancel one of your tasks',
    example: 'tacet task cancel "$ADDRESS" "$TASK"',
    flags: TO_AGENT,
    load: async () => (await import('../run/task.ts')).cancel,
  },
  {
    name: 'undelivered',
    summary: 'print the push events that a webhook kept rejecting',
    example: 'tacet undelivered --remove > events.jsonl',
    flags: [{ spec: '--remove', help: 'delete each event once it is printed' }, DATA, DATA_KEY, CONFIG],
    load: async () => (await import('../run/undelivered.ts')).undelivered,
  },
  {
    name: 'status',
    args: '[address]',
    summary: 'show your tokens, your background lanes, a gateway or a sidecar',
    example: 'tacet status --sidecar http://127.0.0.1:8080',
    flags: [
      { spec: '--sidecar <url|socket>', help: 'ask a running sidecar' },
      SECRET_FILE,
      ...LINK,
      INSECURE_HTTP,
      JSON_OUTPUT,
    ],
    load: async () => (await import('../run/status.ts')).status,
  },
  {
    name: 'lane stop',
    summary: "stop a data folder's background lanes, at the end of their epochs",
    example: 'tacet lane stop',
    flags: [
      { spec: '--now', help: 'stop at once, which shows when you finished' },
      { spec: '--all', help: 'stop those of your other data folders too' },
      DATA,
      CONFIG,
    ],
    load: async () => (await import('../run/lane.ts')).stop,
  },
  {
    name: 'card export',
    args: '<name>',
    summary: "print an agent's card with its private address, for publishing",
    example: 'tacet card export billing --data /var/lib/tacet > agent-card.json',
    flags: STATE,
    load: async () => (await import('../run/state.ts')).cardExport,
  },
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
      EPOCH,
      VIA,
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
