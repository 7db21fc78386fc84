import type { Command, Flag } from '../command.ts';
import { JSON_OUTPUT, LISTENER, LOG_LEVEL, namedUrls, STATE, TELEMETRY, withUrls } from '../flags.ts';

const RELAY_URL: Flag = {
  spec: '--relay-url <url>',
  help: "the relay's URL for this gateway, which starts every address",
};

export const gatewayCommands: readonly Command[] = [
  {
    name: 'gateway',
    summary: 'run a gateway in front of A2A agents',
    example:
      'tacet gateway --data ./data --port 8081 --agent billing=http://127.0.0.1:9000 --relay-url https://relay.example/ohttp/acme',
    flags: [
      ...STATE,
      {
        spec: '--agent <name=url...>',
        help: 'an agent, by the base URL that holds its card; repeatable',
        key: 'agents',
        repeat: true,
        parse: (values) => namedUrls('--agent', values),
        over: withUrls,
      },
      RELAY_URL,
      ...LISTENER,
      { spec: '--min-profile <profile>', help: 'bare, interactive or cover (default: interactive)' },
      { spec: '--tokens <mode>', help: 'required or off (default: required)' },
      { spec: '--tick <ms>', help: 'the time between cells under cover (default: 175)' },
      { spec: '--cell-up <bytes>', help: 'the size of a cell from a client (default: 1024)' },
      { spec: '--cell-down <bytes>', help: 'the size of a cell to a client (default: 1792)' },
      { spec: '--key-period <duration>', help: 'how long each set of keys is in use (default: 6h)' },
      { spec: '--voucher-period <duration>', help: 'how long vouchers last, in whole key periods (default: 24h)' },
      { spec: '--relay-secret-file <file>', help: 'require this bearer secret of the relay' },
      { spec: '--relay-ca <file>', help: 'require a client certificate from this PEM authority' },
      {
        spec: '--mailbox-port <n>',
        help: 'where agents post push notifications (default: a free port, kept)',
        key: 'mailbox.port',
      },
      { spec: '--mailbox-host <address>', help: 'the address of that port (default: 127.0.0.1)', key: 'mailbox.host' },
      { spec: '--mailbox-url <url>', help: 'the URL at which agents reach that port', key: 'mailbox.url' },
      { spec: '--audit-url <url>', help: 'post every provenance record to this webhook' },
      { spec: '--audit-secret-file <file>', help: "that webhook's bearer secret" },
      { spec: '--workers <n>', help: 'how many processes open and seal cells (default: 1)' },
      { spec: '--drain-timeout <duration>', help: 'how long open calls may go on after SIGTERM (default: 30s)' },
      ...TELEMETRY,
      LOG_LEVEL,
      JSON_OUTPUT,
    ],
    load: async () => (await import('../run/gateway.ts')).gateway,
  },
  {
    name: 'address',
    args: '<name>',
    summary: "print an agent's address",
    example: 'tacet address billing --data ./data',
    flags: [...STATE, RELAY_URL],
    load: async () => (await import('../run/address.ts')).address,
  },
  {
    name: 'keys list',
    summary: "list the gateway's key periods",
    example: 'tacet keys list --data ./data',
    flags: [...STATE, JSON_OUTPUT],
    load: async () => (await import('../run/keys.ts')).list,
  },
  {
    name: 'keys retire',
    summary: 'erase the current keys now, and with them every unspent token',
    example: 'tacet keys retire --data ./data',
    flags: STATE,
    load: async () => (await import('../run/keys.ts')).retire,
  },
];
