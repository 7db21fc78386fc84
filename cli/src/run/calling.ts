/** What the caller's commands share. They all read one kind of configuration file. */

import { openBackgroundLink } from '@tacet/client/background';
import { agentName, servingShape } from '@tacet/client/serving';
import {
  addresses,
  addressesIn,
  agentSchema,
  checkSignature,
  firstAddress,
  JsonSession,
  type PrivateAgent,
  privateInterfaces,
  sessionSchema,
  sessionShape,
} from '@tacet/client/session';
import { readJson } from '@tacet/runtime/config-file';
import { readAuthorities, readSecret } from '@tacet/runtime/files';
import { duration, flag, parseSettings, port, slipInSecret } from '@tacet/runtime/settings';
import { isObject, type Json, type JsonObject, RpcError, reasonOf } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import type { A2AMethod } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { printable } from '../output.ts';
import { accountIn } from './account-file.ts';
import { progressPrinter } from './progress.ts';

/** Where the library takes a value, the command line takes the place that holds it. */
const places = {
  account: z.string().trim().min(1).optional().describe('The account secret with which tokens are drawn.'),
  ca: z.string().optional().describe('A PEM file with the certificates to trust for the relay.'),
  cardKeys: z.string().optional().describe("A JWK or JWKS file, a key in which must have signed the agent's card."),
  accountFile: z.string().optional().describe('A file that holds the account secret, or a JWT that is kept fresh.'),
  accountEnv: z.string().optional().describe('An environment variable that holds the account secret.'),
};
const {
  onWarning: _onWarning,
  onProgress: _onProgress,
  stayForMs: _stayForMs,
  epochMs: _epochMs,
  callDelayMs: _callDelayMs,
  ...fileShape
} = sessionShape;
const callDelay = duration('s', 0, 600_000).optional().describe('The mean of a random wait before each call.');
const agentEntry = agentSchema.omit({ callDelayMs: true }).extend({ ...places, callDelay });

export const clientSchema = z.strictObject({
  ...fileShape,
  ...servingShape,
  ...places,
  metricsPort: port
    .optional()
    .describe("Serve a sidecar's /healthz, /readyz and /metrics on this port. They show its activity."),
  metricsHost: z.string().optional().describe('The address of that port; 127.0.0.1 unless set.'),
  secretFile: z.string().optional().describe("A file that holds the sidecar's secret."),
  profile: z.enum(['cover', 'interactive']).optional().describe('How traffic is shaped.'),
  stayFor: duration('s', 1).optional().describe('Under cover: a fixed lifetime, rounded up to whole epochs.'),
  epoch: duration('s', 1).optional().describe("The unit of a lane's time awake. Any but the usual 60s marks you."),
  callDelay,
  address: addresses.optional().describe('The agent that a sidecar serves at its root.'),
  agents: z
    .record(agentName, z.union([addresses, agentEntry]))
    .default({})
    .describe('Agents by name.'),
});

export const callSchema = clientSchema.extend({
  json: flag.default(false),
  authorization: z.string().optional(),
  extensions: z.array(z.string()).default([]),
  tenant: z.string().optional(),
});

type ClientSettings = z.output<typeof clientSchema>;
type CallSettings = z.output<typeof callSchema>;
type Places = z.output<z.ZodObject<typeof places>>;

/** Reads the files and variables that settings name. */
function loaded({ ca, cardKeys, accountFile, accountEnv, account }: Places): Record<string, unknown> {
  const keys = cardKeys === undefined ? undefined : readJson(cardKeys, 'card keys');
  const fromVariable = accountEnv && process.env[accountEnv];
  if (accountEnv && !fromVariable) throw new TacetError('CONFIG_ERROR', `The variable ${accountEnv} is not set.`);
  const secrets = { account, TACET_ACCOUNT: process.env.TACET_ACCOUNT, [accountEnv ?? '']: fromVariable };
  for (const [place, secret = ''] of Object.entries(secrets)) {
    const slip = slipInSecret(secret.trim());
    if (slip) throw new TacetError('CONFIG_ERROR', `The secret in ${place} ${slip}. Give the secret alone.`);
  }
  const values = {
    ca: ca && readAuthorities(ca),
    cardKeys: isObject(keys) ? (keys.keys ?? [keys]) : keys,
    account: accountFile ? accountIn(accountFile) : (fromVariable ?? account),
  };
  return Object.fromEntries(Object.entries(values).filter(([, value]) => value !== undefined));
}

/** The members of `values` that `schema` knows, checked by it. */
function pick<S extends z.ZodObject>(schema: S, values: object): z.output<S> {
  return parseSettings(schema, Object.fromEntries(Object.entries(values).filter(([key]) => key in schema.shape)));
}

export function sessionOf(settings: ClientSettings, usual: 'cover' | 'auto'): z.output<typeof sessionSchema> {
  return pick(sessionSchema, {
    ...settings,
    ...loaded(settings),
    profile: settings.profile ?? usual,
    // A lifetime in a shared configuration is the sidecar's, and would hold one call for as long.
    stayForMs: usual === 'cover' ? settings.stayFor : undefined,
    epochMs: settings.epoch,
    callDelayMs: settings.callDelay,
    onWarning: (message: string) => console.error(`warning: ${printable(message)}`),
  });
}

export function sidecarSecret({ secretFile, secret }: ClientSettings): string | undefined {
  if (secretFile === undefined) return secret;
  const read = servingShape.secret.safeParse(readSecret(secretFile, 'secret file'));
  if (read.success) return read.data;
  throw new TacetError('CONFIG_ERROR', `The secret in ${secretFile} ${read.error.issues[0]?.message}.`);
}

/** Reads an argument that names an agent: its address, its name in the configuration, or a file with its card. */
export async function targetOf(
  text: string,
  settings: ClientSettings,
): Promise<{ agent: z.output<typeof agentSchema>; tenant?: Json }> {
  const entry = Object.hasOwn(settings.agents, text) ? settings.agents[text] : undefined;
  if (typeof entry === 'string' || Array.isArray(entry)) return { agent: { address: entry } };
  if (entry) return { agent: pick(agentSchema, { ...entry, ...loaded(entry), callDelayMs: entry.callDelay }) };
  const names = Object.keys(settings.agents);
  if (names.length > 0 && !text.endsWith('.json') && agentName.safeParse(text).success) {
    throw new TacetError('BAD_ADDRESS', `The configuration has no agent of that name. It has: ${names.join(', ')}.`);
  }
  if (!text.endsWith('.json') || /^https?:/i.test(text)) return { agent: { address: text } };
  const json = readJson(text, 'agent card');
  const card = isObject(json) ? json : {};
  const { cardKeys } = sessionOf(settings, 'auto');
  if (cardKeys) await checkSignature(card, cardKeys);
  return {
    agent: { address: addressesIn(card, settings.binding) },
    tenant: privateInterfaces(card, settings.binding)[0]?.tenant,
  };
}

export const headersOf = ({ authorization, extensions }: CallSettings): Fields => [
  ...(authorization ? [['authorization', authorization] as const] : []),
  ...extensions.map((uri) => ['a2a-extensions', uri] as const),
];

export interface AgentCalls {
  readonly caller: JsonSession;
  readonly address: string;
  /** Whether the agent's card must be signed. */
  readonly checksCard: boolean;
  agent(): PrivateAgent;
  call(method: A2AMethod, params: JsonObject): Promise<JsonObject>;
  stream(method: A2AMethod, params: JsonObject): AsyncIterable<Json>;
  readonly headers: Fields;
}

/** Runs `work` through the background lane, which goes on after it. */
export async function calling<T>(
  text: string,
  settings: CallSettings,
  work: (calling: AgentCalls) => Promise<T>,
): Promise<T> {
  const target = await targetOf(text, settings);
  const session = { ...sessionOf(settings, 'auto'), onProgress: progressPrinter() };
  const wallet = {
    account: target.agent.account ?? session.account ?? process.env.TACET_ACCOUNT,
    quotaShare: target.agent.quotaShare ?? session.quotaShare,
    dataKeyFile: session.dataKeyFile,
  };
  const caller = await JsonSession.open([target.agent], session, {
    oneShot: true,
    openLink: (options) => openBackgroundLink({ ...options, data: session.data }, wallet),
  });
  const address = firstAddress(target.agent);
  const tenant = settings.tenant ?? target.tenant ?? '';
  const headers = headersOf(settings);
  const agent = (): PrivateAgent => caller.agent(address);
  try {
    return await work({
      caller,
      address,
      agent,
      headers,
      checksCard: (target.agent.cardKeys ?? session.cardKeys) !== undefined,
      async call(method, params): Promise<JsonObject> {
        const result = await agent().call(method, { ...params, tenant }, { headers });
        return isObject(result) ? result : {};
      },
      stream: (method, params) => agent().stream(method, { ...params, tenant }, { headers }),
    });
  } catch (error) {
    throw error instanceof RpcError ? asTacetError(error) : error;
  } finally {
    await caller.close();
  }
}

/** The reason and the message are the agent's own words, and are about to reach a terminal. */
function asTacetError({ error }: RpcError): TacetError {
  const reason = reasonOf(error);
  return TacetError.passOn(
    reason && /^[A-Z0-9_]{1,64}$/.test(reason) ? reason : 'AGENT_ERROR',
    printable(error.message),
  );
}
