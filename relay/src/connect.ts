import type { LookupFunction } from 'node:net';
import { createSecureContext, type SecureContext } from 'node:tls';
import { publicLookup } from './addresses.ts';
import type { GatewayPlan } from './plan.ts';

export const CONNECT_TIMEOUT_MS = 5000;

/** How every connection to a gateway is made, whether for posts, for the trunk or for documents. */
export function connectOptions(plan: GatewayPlan): { secureContext?: SecureContext; lookup?: LookupFunction } {
  return {
    ...(plan.url.startsWith('https:') && { secureContext: createSecureContext(plan.tls) }),
    ...(plan.publicOnly && { lookup: publicLookup }),
  };
}

export function credentials(plan: GatewayPlan): Record<string, string> {
  return plan.secret === undefined ? {} : { authorization: `Bearer ${plan.secret}` };
}
