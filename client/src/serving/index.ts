/** The sidecar's settings, apart from the sidecar, so that a command can check them without loading a server. */
import { listenerSettings } from '@tacet/runtime/net';
import { duration, flag, port } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { type AgentSettings, addresses, agentSchema, sessionShape } from '../settings.ts';

const webUrl = z.url({ protocol: /^https?$/, error: 'must be an http(s) URL' });

export const agentName = z.string().regex(/^[\w-][\w.-]{0,62}$/, 'must be up to 63 letters, digits, ".", "_" or "-"');

export const servingShape = {
  ...listenerSettings,
  socket: z.string().min(1).optional().describe('A Unix socket to listen on, in place of a port.'),
  grpcPort: port
    .optional()
    .describe('Serve gRPC on this port, and each further agent on the next. With 0, on any free ports.'),
  secret: z
    .string()
    .trim()
    .regex(/^[\w+/=.~-]{16,256}$/, 'must be 16 to 256 characters of hex or base64, as from `openssl rand -hex 24`')
    .optional()
    .describe('Serve whoever shows this secret, in place of this user alone.'),
  publicUrl: webUrl.optional().describe('The base URL that cards give, where it differs from the one listened on.'),
  allowHosts: z
    .array(z.string().trim().toLowerCase())
    .default([])
    .describe('Host names to answer under, besides loopback.'),
  allowOrigins: z
    .array(webUrl.transform((url) => new URL(url).origin))
    .default([])
    .describe('Web origins whose pages may call.'),
  legacyCard: flag
    .optional()
    .describe('Add the 0.3 fields to a card that is asked for without a version. On, unless keepMessageIds is.'),
};

export const sidecarSchema = z.strictObject({
  ...sessionShape,
  ...servingShape,
  address: addresses.optional().describe('The agent to serve at the root.'),
  agents: z
    .record(agentName, z.union([addresses, agentSchema]))
    .default({})
    .describe('Agents to serve under /agents/NAME/.'),
  keepAliveMs: duration('ms', 1, 4500)
    .default(3000)
    .describe('The longest silence on a stream or before a JSON-RPC answer.'),
});

export type SidecarOptions = z.input<typeof sidecarSchema>;
export type SidecarSettings = z.output<typeof sidecarSchema>;

/** Each agent by the path under which it is served, longer paths first. Refuses settings that could serve nothing. */
export function servedAgents(settings: SidecarSettings): Map<string, AgentSettings> {
  if (settings.socket !== undefined && settings.port !== 0) {
    throw new TacetError('CONFIG_ERROR', 'Give --socket or --port, not both.');
  }
  const agents = new Map<string, AgentSettings>();
  for (const [name, entry] of Object.entries(settings.agents)) {
    agents.set(`/agents/${name}`, typeof entry === 'string' || Array.isArray(entry) ? { address: entry } : entry);
  }
  if (settings.address) agents.set('', { address: settings.address });
  if (agents.size === 0 && !settings.via)
    throw new TacetError('CONFIG_ERROR', 'Give an address, or list agents in --config.');
  if (agents.size === 0 && settings.grpcPort !== undefined) {
    throw new TacetError('CONFIG_ERROR', 'gRPC needs a port for each agent, so --grpc-port needs their addresses.');
  }
  return agents;
}
