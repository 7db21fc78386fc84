import { defaultDataDir } from '@tacet/runtime/files';
import { duration, flag, integer } from '@tacet/runtime/settings';
import { DEFAULT_BINDING } from '@tacet/shared/directory';
import type { JWK } from 'jose';
import { z } from 'zod';
import { delegationSchema } from './delegation/settings.ts';
import type { TransferProgress } from './link/progress.ts';

const jwk = z.custom<JWK>((key) => typeof (key as JWK | null)?.kty === 'string', 'must be a JSON Web Key');

/** One address, or several that differ only in their relay, best first. */
export const addresses = z.union([z.string(), z.array(z.string()).min(1)]);

/** The best of an agent's addresses. */
export const firstAddress = ({ address }: Pick<AgentSettings, 'address'>): string => [address].flat()[0] ?? '';

/** What belongs to a gateway, and so must agree between its agents. */
export const gatewayShape = {
  profile: z.enum(['cover', 'interactive']).optional().describe("How traffic to the agent's gateway is shaped."),
  via: addresses.optional().describe("A hub's address. All gateways that are reached through it share one lane."),
  account: z
    .union([
      z.string().trim().min(1),
      z.strictObject({ file: z.string().min(1) }),
      z.custom<() => string | Promise<string>>((value) => typeof value === 'function'),
    ])
    .optional()
    .describe(
      'The account secret or JWT with which tokens are drawn, a file that holds it, or a function that gets it.',
    ),
  quotaShare: integer(1, 100).optional().describe("The percentage of the account's quota that this wallet draws."),
  directory: z.string().optional().describe("A URL or file that supplies the gateway's directory."),
  witnesses: z
    .array(z.string())
    .optional()
    .describe(
      "Witnesses' verifier keys, besides any in the address. A majority must have cosigned the gateway's keys.",
    ),
  ca: z.string().optional().describe("PEM certificates to trust for the relay, in place of the system's."),
  rate: integer(1, 1000).optional().describe('Cells per tick.'),
  callDelayMs: duration('ms', 0, 600_000)
    .optional()
    .describe('The mean of a random wait before each call, so that the gateway cannot join calls by their times.'),
  runs: flag.optional().describe('False keeps to cells, for a relay that cannot pass chunked messages on.'),
};

export const agentShape = {
  bulk: z
    .enum(['lane', 'runs'])
    .optional()
    .describe('Where a transfer over 64 KiB goes. Runs are fast and show it; they are the default under interactive.'),
  cardKeys: z.array(jwk).min(1).optional().describe("Public keys, one of which must have signed the agent's card."),
  forwardHeaders: z
    .array(z.string().trim().toLowerCase())
    .optional()
    .describe("Headers of the caller's to pass on besides the standard ones, such as an API key's."),
  delegation: delegationSchema.optional().describe('The cA2A authority to show with each send.'),
};

export const sessionShape = {
  ...gatewayShape,
  ...agentShape,
  profile: z.enum(['cover', 'interactive', 'auto']).default('cover').describe('How traffic is shaped.'),
  data: z.string().min(1).default(defaultDataDir).describe('The folder for tokens, claims and mailboxes.'),
  dataKeyFile: z.string().min(1).optional().describe('The key that encrypts them. By default data.key in `data`.'),
  stayForMs: duration('ms', 1).optional().describe('Under cover: a fixed lifetime, rounded up to whole epochs.'),
  epochMs: duration('ms', 1).optional().describe("The unit of a lane's time awake; 60 s unless set."),
  insecureHttp: flag.default(false).describe('Allow plain HTTP beyond loopback.'),
  tunnel: flag.default(false).describe('Read mailboxes over a WebSocket. Not under cover.'),
  keepMessageIds: flag.default(false).describe('Send message ids as the caller wrote them.'),
  remoteWebhooks: flag.default(false).describe('Under cover: deliver to webhooks beyond loopback too.'),
  urlParts: z.enum(['warn', 'refuse']).default('warn').describe('What to do with a part that the agent gives by URL.'),
  binding: z.string().default(DEFAULT_BINDING).describe('The protocolBinding that marks the private interface.'),
  onProgress: z
    .custom<(progress: TransferProgress) => void>((value) => typeof value === 'function', 'must be a function')
    .optional(),
  onWarning: z
    .custom<(message: string) => void>((value) => typeof value === 'function', 'must be a function')
    .optional(),
};

export const agentSchema = z.strictObject({ address: addresses, ...gatewayShape, ...agentShape });
export const sessionSchema = z.strictObject(sessionShape);

/** An agent with settings of its own, which win over the session's. */
export type AgentOptions = z.input<typeof agentSchema>;
export type ClientOptions = z.input<typeof sessionSchema>;
export type AgentSettings = z.output<typeof agentSchema>;
export type SessionSettings = z.output<typeof sessionSchema>;

export const TUNNEL_UNDER_COVER = 'A tunnel shows when each push arrives, so it cannot be used under cover.';

export type Warn = (message: string) => void;

const REMEMBERED = 256;

/** Gives each warning once, so that one per call does not flood a log. */
export function warnOnce(sink: Warn = (message) => process.emitWarning(message, 'TacetWarning')): Warn {
  const given = new Set<string>();
  return (message) => {
    if (given.has(message)) return;
    if (given.size >= REMEMBERED) given.clear();
    given.add(message);
    sink(message);
  };
}
