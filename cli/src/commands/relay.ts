import type { Command } from '../command.ts';
import { CONFIG, LISTENER, LOG_LEVEL, TELEMETRY } from '../flags.ts';

export const relayCommands: readonly Command[] = [
  {
    name: 'relay',
    summary: 'run a relay in front of gateways',
    example: 'tacet relay --port 8080 --gateway acme=https://gateway.acme.example/.well-known/ohttp-gateway',
    flags: [
      CONFIG,
      {
        spec: '--gateway <[name=]url...>',
        help: 'a gateway to serve at /ohttp/NAME, or with no name at /ohttp; repeatable',
        key: 'gatewayFlags',
        repeat: true,
      },
      ...LISTENER,
      {
        spec: '--client-rate <n>',
        help: 'requests a second from one address, in each worker; 0 lifts all limits on addresses (default: 1000)',
      },
      {
        spec: '--trusted-proxy <range>',
        help: 'a proxy whose X-Forwarded-For names the client; repeatable',
        key: 'trustedProxies',
        repeat: true,
      },
      { spec: '--ca <file>', help: "trust these PEM authorities for gateways, in place of the system's" },
      { spec: '--gateway-secret-file <file>', help: 'the bearer secret to show a single gateway' },
      { spec: '--client-cert <file>', help: 'the PEM certificate to show gateways' },
      { spec: '--client-key <file>', help: "that certificate's PEM key" },
      { spec: '--allow-private', help: 'allow gateways at private addresses while listening publicly' },
      { spec: '--cache-floor <duration>', help: 'how long all clients get the same directory (default: 30s)' },
      { spec: '--no-trunk', help: 'post every cell, even to a gateway that offers a trunk' },
      { spec: '--workers <n>', help: 'how many processes serve clients (default: 1)' },
      { spec: '--drain-timeout <duration>', help: 'how long open requests may go on after SIGTERM (default: 10s)' },
      ...TELEMETRY,
      LOG_LEVEL,
    ],
    load: async () => (await import('../run/relay.ts')).relay,
  },
];
