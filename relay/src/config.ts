import { isRange } from '@tacet/runtime/forwarding/addresses';
import { listenerSettings } from '@tacet/runtime/net';
import { duration, flag, integer } from '@tacet/runtime/settings';
import { Limits } from '@tacet/shared/http';
import { z } from 'zod';

/** Keeps its unit when parsed, so that checked settings are valid options again. */
const time = (minMs: number, maxMs?: number): z.ZodType<string, string | number> =>
  duration('s', minMs, maxMs).transform((ms) => `${ms}ms`);

/** What may be said of one gateway, or at the top level of all that do not say otherwise. */
const shared = {
  ca: z.string().describe("A PEM file with the authorities to trust for the gateway, in place of the system's."),
  clientCert: z.string().describe('A PEM file with the certificate that the relay shows the gateway.'),
  clientKey: z.string().describe('A PEM file with the key of that certificate.'),
  allowPrivate: flag.describe(
    'Allow a private gateway address. By default only a relay that listens on loopback does.',
  ),
  trunk: flag.describe('Carry cells over a trunk if the gateway offers one. On unless set.'),
  trunkSockets: integer(1, 64).describe(
    "The WebSockets of each worker's trunk; 4 unless set. For an even spread, have four in all for each of the gateway's workers.",
  ),
  chunked: flag.describe('Pass chunked messages and tunnels, without which clients keep to cells. On unless set.'),
  cacheFloor: time(0).describe('How long all clients get the same copy of the directory and key list; 30s unless set.'),
  timeout: time(100).describe('How long the gateway may be silent, or a client may stop reading; 2m unless set.'),
  rate: integer(0).describe('Requests a second for the gateway, from all clients; no limit if 0 or not set.'),
  maxInFlight: integer(1).describe('Cells that may wait for the gateway at once; 4096 unless set.'),
  maxStreams: integer(1).describe('Runs, tunnels and large requests that may be open at once; 2048 unless set.'),
  maxBodyBytes: integer(1).describe('The largest request, in bytes; 33 MiB unless set.'),
};

export const GATEWAY_DEFAULTS = {
  trunk: true,
  trunkSockets: 4,
  chunked: true,
  cacheFloor: '30s',
  timeout: '2m',
  rate: 0,
  maxInFlight: 4096,
  maxStreams: 2048,
  maxBodyBytes: Limits.outerRequestBytes,
};

const optional = z.object(shared).partial().shape;

const secret = z.string().trim().min(1);

const gatewayObject = z.strictObject({
  url: z.string().describe("The gateway's full URL."),
  keysPath: z
    .string()
    .regex(/^\/[\x21-\x7e]*$/, { error: 'must be a path such as /ohttp-keys' })
    .optional()
    .describe('Where the gateway serves its key list, if not at its URL.'),
  secret: secret.optional().describe('The bearer secret that the relay shows this gateway.'),
  secretFile: z.string().optional().describe('A file that holds that secret.'),
  ...optional,
});

const gateway = z.union([z.string(), gatewayObject], { error: 'must be a URL, or keys and values that include url' });

const name = z.string().regex(/^[A-Za-z0-9][\w.-]{0,63}$/, {
  error: 'must be up to 64 letters, digits, dots, dashes or underscores, and start with a letter or digit',
});

export const relaySchema = z.strictObject({
  ...listenerSettings,
  gateway: gateway.optional().describe('The gateway at /ohttp.'),
  gateways: z.record(name, gateway).default({}).describe('Gateways by name, each at /ohttp/NAME.'),
  gatewaySecret: secret.optional().describe('The bearer secret, for a relay with a single gateway.'),
  gatewaySecretFile: z.string().optional().describe('A file that holds that secret.'),
  ...optional,
  clientRate: integer(0).default(1000).describe('Requests a second from one address; 0 lifts all limits on addresses.'),
  clientConnections: integer(1).default(1024).describe('Open connections from one address.'),
  clientStreams: integer(1).default(512).describe('Open runs, tunnels and large requests from one address.'),
  ipv6Prefix: integer(16, 128).default(56).describe('How many leading bits of an IPv6 address count as one client.'),
  trustedProxies: z
    .array(z.string().refine(isRange, { error: 'must be an IP address, or a range such as 192.0.2.0/24' }))
    .default([])
    .describe('Proxies whose X-Forwarded-For names the client.'),
  proxyProtocol: flag
    .default(false)
    .describe('Those proxies name the client by the PROXY protocol, version 1 or 2, instead.'),
  maxConnections: integer(1).default(8192).describe('Open client connections in each worker.'),
  readTimeout: time(100, 600_000)
    .default('20s')
    .describe(
      'How long a client may take over a handshake, a head or a cell, or pause within a larger body; 20s unless set.',
    ),
  idleTimeout: time(1000, 86_400_000)
    .optional()
    .describe('How long an idle connection is kept: 75s unless set, or 620s with trustedProxies.'),
  drainTimeout: time(0)
    .default('10s')
    .describe('How long open requests may go on after a stop or a reload; 10s unless set.'),
  workers: integer(1, 256).default(1).describe('How many processes serve clients.'),
});

export type RelayOptions = z.input<typeof relaySchema>;
export type RelayConfig = z.output<typeof relaySchema>;
export type HostedConfig = z.output<typeof gatewayObject>;
