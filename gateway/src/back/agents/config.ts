import { readAuthorities, readSecret } from '@tacet/runtime/files';
import { duration, flag } from '@tacet/runtime/settings';
import { DIALECTS } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';

/** Headers that frame a request or that the gateway vouches for. */
const RESERVED =
  /^(tacet-.*|content-.*|(x-)?a2a-(version|extensions)|host|accept(-encoding)?|connection|keep-alive|te|transfer-encoding|upgrade|expect)$/;

const headerName = z
  .string()
  .regex(/^[\w!#$%&'*+.^`|~-]+$/, { error: 'is not a header name' })
  .refine((name) => !RESERVED.test(name.toLowerCase()), { error: 'is a header that only the gateway sets' });

const headerValue = z.union([
  z.string(),
  z
    .strictObject({
      file: z.string().optional().describe('A file that holds the value.'),
      env: z.string().optional().describe('An environment variable that holds the value.'),
      prefix: z.string().default('').describe('Put before the value, as in "Bearer ".'),
    })
    .refine(({ file, env }) => (file === undefined) !== (env === undefined), { error: 'needs one of file and env' }),
]);

const tenant = z.string().min(1, { error: 'is empty. Remove it, or name a tenant' });

const cardSchema = z
  .strictObject({
    file: z.string().optional().describe("A card to serve in place of the agent's own."),
    unchanged: flag.default(false).describe('Serve the card byte for byte, with its signatures and addresses.'),
    verifyKeys: z
      .string()
      .optional()
      .describe('A JWK, JWK Set or PEM file. A card that none of its keys signed is refused.'),
    signingKey: z.string().optional().describe('A private JWK or PEM file with which to sign the rewritten card.'),
  })
  .refine(({ unchanged, signingKey }) => !(unchanged && signingKey), {
    error: 'cannot be both unchanged and signed anew. Remove one of unchanged and signingKey',
  });

const agentFields = {
  url: z.string().describe("The base URL that holds the agent's card, or the card's own URL."),
  endpoint: z.string().optional().describe('Where to send calls, if not where the card says.'),
  dialect: z.enum(DIALECTS).optional().describe('What to speak to the agent. By default the first of these it offers.'),
  tenant: tenant.optional().describe('The tenant of a call that names none, if not the one that the card gives.'),
  tenants: z.array(tenant).default([]).describe("Further tenants that callers may name, besides the card's."),
  headers: z.record(headerName, headerValue).default({}).describe('Headers to add to every request to the agent.'),
  forwardHeaders: z
    .array(headerName)
    .default([])
    .describe("Callers' headers to let through besides A2A-Extensions and Authorization, such as an API key."),
  ca: z.string().optional().describe("A PEM file with the authorities to trust for the agent's certificate."),
  deadline: duration('s', 1).prefault('24h').describe('How long one call or stream may last.'),
  taskAccess: z
    .enum(['claims', 'agent'])
    .default('claims')
    .describe('Who keeps callers apart: the gateway by claims, or an agent that authenticates each caller.'),
  extendedCard: flag.optional().describe('Serve the extended card. By default only if no headers are added.'),
  card: cardSchema.prefault({}).describe("How the agent's card is served."),
};

type AgentObject<Extra extends z.ZodRawShape> = z.ZodObject<typeof agentFields & Extra, z.core.$strict>;

/** An agent's settings with more keys. A bare URL stands for `{ url }`. */
export function agentSchemaWith<Extra extends z.ZodRawShape>(
  extra: Extra,
): z.ZodType<z.output<AgentObject<Extra>>, string | z.input<AgentObject<Extra>>> {
  const object = z.strictObject({ ...agentFields, ...extra });
  const url = z.string().transform((text): unknown => ({ url: text }));
  return z.union([url.pipe(object as z.ZodType<z.output<typeof object>>), object], {
    error: 'must be a URL, or an object with the key url',
  });
}

export const agentSchema = agentSchemaWith({});
export type AgentConfig = z.output<z.ZodObject<typeof agentFields>>;

/** The headers that the operator adds toward an agent, by their names in lower case. */
export function loadHeaders(agent: string, config: AgentConfig): Record<string, string> {
  const headers: Record<string, string> = {};
  for (const [name, source] of Object.entries(config.headers)) {
    const what = `header ${name} of agent ${agent}`;
    const value = typeof source === 'string' ? source : source.prefix + secretOf(source, what);
    if (!/^[\t\x20-\x7e]*$/.test(value)) {
      throw new TacetError('CONFIG_ERROR', `The ${what} must be one line of printable ASCII.`);
    }
    headers[name.toLowerCase()] = value;
  }
  if (config.taskAccess === 'agent' && headers.authorization && config.forwardHeaders.length === 0) {
    throw new TacetError(
      'CONFIG_ERROR',
      `Agent ${agent} cannot tell callers apart when the gateway sets Authorization for all of them. ` +
        'Remove "taskAccess: agent", or name the header that identifies a caller in forwardHeaders.',
    );
  }
  return headers;
}

export function loadAuthorities(agent: string, { ca }: Pick<AgentConfig, 'ca'>): string | undefined {
  return ca === undefined ? undefined : readAuthorities(ca, `CA file of agent ${agent}`);
}

function secretOf({ file, env = '' }: { file?: string; env?: string }, what: string): string {
  if (file !== undefined) return readSecret(file, `file for the ${what}`);
  const value = process.env[env]?.trim();
  if (!value) throw new TacetError('CONFIG_ERROR', `The ${what} comes from the variable ${env}, which is not set.`);
  return value;
}
