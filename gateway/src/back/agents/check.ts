import { silentLogger } from '@tacet/runtime/log';
import { A2A_ERRORS, type Dialect, isLegacy, type JsonObject } from '@tacet/shared/a2a';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { cardWarnings } from '../cards/rewrite.ts';
import { openCardSource } from '../cards/signatures.ts';
import { Agent, chooseTenant } from './agent.ts';
import type { AgentConfig } from './config.ts';
import { isRefusal, needsCredentials } from './faults.ts';
import type { Route } from './route.ts';

export interface AgentReport {
  readonly dialect: Dialect;
  readonly endpoint: string;
  /** In 1.0 ProtoJSON, with the agent's own interfaces. */
  readonly card: JsonObject;
  /** What callers will lack, and what could not be tried. None of it stops a call. */
  readonly warnings: readonly string[];
}

/** The agent shows its card only to callers with credentials of their own. Their calls work, and a check has none. */
export class OnlyForCallers extends TacetError {
  constructor(message: string) {
    super('AGENT_REFUSED', message);
  }
}

interface CheckOptions {
  readonly insecureHttp?: boolean;
  /** All the gateway's agents, whose tenants this one must leave alone. */
  readonly agents?: Readonly<Record<string, AgentConfig>>;
}

/**
 * Loads an agent's files, fetches its card as a gateway would, and asks its endpoint for a task that does not exist.
 * Throws what would stop a call.
 */
export async function checkAgent(
  name: string,
  config: AgentConfig,
  { insecureHttp = false, agents = {} }: CheckOptions = {},
): Promise<AgentReport> {
  const agent = new Agent(name, config, { logger: silentLogger, insecureHttp });
  try {
    const source = await openCardSource(agent);
    const { route, card } = await agent.describe().catch((error) => {
      if (!needsCredentials(error)) throw error;
      if (agent.addedHeaders.length > 0)
        throw new TacetError('AGENT_REFUSED', `${messageOf(error)} Check its headers.`);
      throw new OnlyForCallers(
        `${messageOf(error)} Each caller must bring credentials, unless you set headers. To have it checked, set card.file.`,
      );
    });
    const others = Object.entries(agents)
      .filter(([other]) => other !== name)
      .map(([other, its]) => ({
        name: other,
        config: its,
        origin: new URL(its.endpoint ?? its.url).origin,
        tenant: its.tenant,
      }));
    chooseTenant(agent, route, others);
    const served = source.file ?? (await source.verified(card ?? (await agent.fetchCard())));
    const warnings = [...cardWarnings(served, agent), ...(await tryEndpoint(agent, route))];
    return { dialect: route.dialect, endpoint: route.endpoint.href, card: served.fields, warnings };
  } finally {
    await agent.close();
  }
}

async function tryEndpoint(agent: Agent, route: Route): Promise<string[]> {
  const attempt = (dialect: Dialect): Promise<unknown> => agent.probe({ ...route, dialect }).catch((error) => error);
  const fault = await attempt(route.dialect);
  if (fault === undefined) return [];
  const where = `${route.dialect} at ${route.endpoint.href}`;
  if (needsCredentials(fault) && agent.addedHeaders.length === 0) {
    return [`The agent wants credentials for ${where}, so each caller must bring its own.`];
  }
  const other = (
    isLegacy(route.dialect) ? route.dialect.replace('0.3', '1.0') : route.dialect.replace('1.0', '0.3')
  ) as Dialect;
  if (isRefusal(fault) && route.dialect !== 'grpc-1.0' && (await attempt(other)) === undefined) {
    throw new TacetError(
      'AGENT_BAD_CARD',
      `The agent "${agent.name}" does not speak ${where}. Set its dialect to ${other}.`,
    );
  }
  if (isRefusal(fault, [A2A_ERRORS.METHOD_NOT_FOUND.code])) {
    return [`The agent has no GetTask in ${where}, so the check cannot tell whether it takes sends.`];
  }
  const code = fault instanceof TacetError ? fault.code : 'AGENT_REFUSED';
  throw TacetError.passOn(code, `Calls in ${where} would fail: ${messageOf(fault)}`);
}
