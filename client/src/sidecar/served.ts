import { formatAddress } from '@tacet/shared/directory';
import type { PrivateAgent } from '../calls/agent.ts';
import { type JsonSession, parseVia } from '../session/index.ts';
import { CardCache } from './card.ts';

/** Where a sidecar with `via` serves every agent behind its hub. `KEY` and `NAME` are those of the agent's address. */
export const BEHIND_HUB = {
  form: '/gateways/KEY/agents/NAME',
  pattern: '/gateways/:key{[\\w-]+}/agents/:name{[\\w.:-]+}',
};
/** Past this many agents, the card of the one that was named first is forgotten. */
const MAX_REMEMBERED = 1024;

/** An agent under its path. */
export interface ServedAgent {
  readonly prefix: string;
  readonly agent: PrivateAgent;
  readonly cards: CardCache;
}

export const servedAt = (prefix: string, agent: PrivateAgent): ServedAgent => ({
  prefix,
  agent,
  cards: new CardCache(agent),
});

/** Finds an agent by its gateway's key and its name, which may end in an endpoint's key. A new gateway joins the session's lane to the hub. */
export function agentsBehindHub(
  session: JsonSession,
  via: string | readonly string[],
): (gatewayKey: string, name: string) => Promise<ServedAgent> {
  // An address must name a relay, though a call through a hub uses only the hub's.
  const [relay = ''] = parseVia(via).relays;
  const known = new Map<string, ServedAgent>();
  return async (gatewayKey, name) => {
    const address = formatAddress({ relay, gatewayKey, agent: name });
    await session.reach({ address });
    const served = known.get(address) ?? servedAt(`/gateways/${gatewayKey}/agents/${name}`, session.agent(address));
    known.set(address, served);
    if (known.size > MAX_REMEMBERED) known.delete(known.keys().next().value as string);
    return served;
  };
}
