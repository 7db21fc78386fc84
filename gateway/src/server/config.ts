import { listenerSettings } from '@tacet/runtime/net';
import { duration, integer } from '@tacet/runtime/settings';
import { AGENT_NAME } from '@tacet/shared/call';
import { CELL_LIMITS, DEFAULT_BINDING, DEFAULT_CELL, PROFILES } from '@tacet/shared/directory';
import { z } from 'zod';
import { agentSchemaWith } from '../back/agents/config.ts';
import { auditSettings } from '../back/audit/settings.ts';
import { mailboxSchema } from '../back/mailboxes/index.ts';
import { verifierSchema } from '../back/verifier/settings.ts';
import { tokenSettings } from '../front/tokens/settings.ts';
import { stateSchema } from '../state/index.ts';

const { bytes, tickMs } = CELL_LIMITS;
const agentName = z
  .string()
  .regex(AGENT_NAME, { error: 'is not an agent name: use lower-case letters, digits and hyphens' });

export const gatewaySchema = z.strictObject({
  ...stateSchema.shape,
  ...listenerSettings,
  agents: z
    .record(
      agentName,
      agentSchemaWith({ ca2a: verifierSchema.optional().describe('Check delegated authority before each send.') }),
    )
    .refine((agents) => Object.keys(agents).length > 0, { error: 'needs at least one agent' })
    .describe('The agents behind this gateway, by name. No other can be reached through it.'),
  relayUrl: z.string().describe("The relay's URL for this gateway. It is the start of every agent's address."),
  relaySecretFile: z.string().optional().describe('A file with the bearer secret that the relay must show.'),
  relayCa: z
    .string()
    .optional()
    .describe("A PEM file with the authority of the relay's client certificate, which is then required."),
  minProfile: z.enum(PROFILES).default('interactive').describe('The weakest profile that the gateway serves.'),
  tokens: z.enum(['required', 'off']).default('required').describe('Whether a call must spend a token.'),
  ...tokenSettings,
  tick: duration('ms', tickMs.min, tickMs.max)
    .default(DEFAULT_CELL.tickMs)
    .describe('The time between cells under cover.'),
  cellUp: integer(bytes.min, bytes.max).default(DEFAULT_CELL.up).describe('The bytes of a cell from a client.'),
  cellDown: integer(bytes.min, bytes.max).default(DEFAULT_CELL.down).describe('The bytes of a cell to a client.'),
  keyPeriod: duration('s', 1000, 7 * 86_400_000)
    .prefault('6h')
    .describe('How long each set of keys is in use.'),
  binding: z
    .string()
    .default(DEFAULT_BINDING)
    .describe('The protocolBinding under which cards list the private interface.'),
  mailbox: mailboxSchema.prefault({}).describe('The listener to which agents post push notifications.'),
  ...auditSettings,
  workers: integer(1, 64).default(1).describe('How many processes open and seal cells.'),
  drainTimeout: duration('s')
    .prefault('30s')
    .describe('How long open calls may go on once the gateway is told to stop.'),
});

export type GatewayOptions = z.input<typeof gatewaySchema>;
export type GatewayConfig = z.output<typeof gatewaySchema>;
