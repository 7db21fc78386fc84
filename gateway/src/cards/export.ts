import { silentLogger } from '@tacet/runtime/log';
import { type JsonObject, objectsIn } from '@tacet/shared/a2a';
import { isPrivateUrl } from '../agents/addresses.ts';
import { Agent } from '../agents/agent.ts';
import type { AgentConfig } from '../agents/config.ts';
import type { Publication } from './publisher.ts';
import { forCallers, forEveryone, privateInterface } from './rewrite.ts';

/** The agent's card for its owner to sign and publish: the private interface first, then the public ones it lists. */
export async function exportCard(
  name: string,
  config: AgentConfig,
  { address, binding, declare, insecureHttp }: Publication & { insecureHttp?: boolean },
): Promise<JsonObject> {
  const agent = new Agent(name, config, { logger: silentLogger, insecureHttp });
  try {
    const { fields } = await agent.fetchCard();
    const direct = objectsIn(fields.supportedInterfaces).filter(
      ({ url, protocolBinding }) => protocolBinding !== binding && isPublic(`${url}`),
    );
    const card = {
      ...(direct.length > 0 ? forEveryone(fields) : forCallers(fields, agent)),
      supportedInterfaces: [privateInterface(address(), binding, agent.tenantIn(fields)), ...direct],
    };
    return declare?.(card) ?? card;
  } finally {
    await agent.close();
  }
}

/** A gRPC interface may be a bare host and port. */
function isPublic(url: string): boolean {
  const absolute = url.includes('://') ? url : `https://${url}`;
  return !url.startsWith('/') && URL.canParse(absolute) && !isPrivateUrl(absolute);
}
