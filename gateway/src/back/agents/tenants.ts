import { a2aError } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import type { Agent } from './agent.ts';
import type { Route } from './route.ts';

type Tenanted = Pick<Agent, 'name' | 'origin' | 'tenant' | 'config'>;

/**
 * The tenant to which a call goes, or empty. Another tenant is another agent on the same host, with a verifier and
 * token scopes of its own. So a caller may name only one that the operator lists for this agent, or that its card lists
 * and no other agent of the gateway has.
 */
export function chooseTenant(agent: Tenanted, route: Route, all: readonly Tenanted[], asked = route.tenant): string {
  if (asked === '' || asked === agent.config.tenant || agent.config.tenants.includes(asked)) return asked;
  const others = all.filter((other) => other !== agent);
  const configured = others.filter(({ config }) => config.tenant === asked || config.tenants.includes(asked));
  if (asked === route.tenant) {
    const owner = configured.find(({ origin }) => origin === agent.origin);
    if (!owner) return asked;
    const message = `The card of agent "${agent.name}" names the tenant of another agent of this gateway.`;
    throw new TacetError('AGENT_BAD_CARD', `${message} The gateway's operator must set its own with "tenant".`);
  }
  // An agent on this host whose card the gateway has not had may turn out to be that tenant.
  const taken = others.some(({ tenant, origin }) =>
    tenant === undefined ? origin === agent.origin : tenant === asked,
  );
  if (route.listedTenants.includes(asked) && configured.length === 0 && !taken) return asked;
  throw a2aError(
    'INVALID_PARAMS',
    "Invalid params: params.tenant is not one that this agent's card or the gateway's operator lists for it.",
  );
}
