import { silentLogger } from '@tacet/runtime/log';
import type { Dialect, JsonObject } from '@tacet/shared/a2a';
import { openCardSource } from '../cards/source.ts';
import { Agent } from './agent.ts';
import type { AgentConfig } from './config.ts';

export interface AgentReport {
  readonly dialect: Dialect;
  readonly endpoint: string;
  /** In 1.0 ProtoJSON, with the agent's own interfaces. */
  readonly card: JsonObject;
}

/** Loads an agent's files and fetches its card, as a gateway would. Throws what would go wrong. */
export async function checkAgent(
  name: string,
  config: AgentConfig,
  { insecureHttp = false } = {},
): Promise<AgentReport> {
  const agent = new Agent(name, config, { logger: silentLogger, insecureHttp });
  try {
    const source = await openCardSource(agent);
    const { route, card } = await agent.describe();
    const { fields } = source.file ?? (await source.verified(card ?? (await agent.fetchCard())));
    return { dialect: route.dialect, endpoint: route.endpoint.href, card: fields };
  } finally {
    await agent.close();
  }
}
