import dns, { type LookupAddress } from 'node:dns';
import type { LookupFunction } from 'node:net';
import type { SecureContext } from 'node:tls';
import { TacetError } from '@tacet/shared/errors';
import { trustFor } from '../net/index.ts';
import { isPrivateAddress } from './addresses.ts';
import type { Upstream } from './upstream.ts';

export const CONNECT_TIMEOUT_MS = 5000;

/** Kept, since making a TLS context with a client certificate parses all the authorities again. */
const contexts = new WeakMap<Upstream['tls'], { secureContext?: SecureContext }>();

/** How every connection to a gateway is made, whether for posts, for the trunk or for documents. */
export function connectOptions(plan: Upstream): { secureContext?: SecureContext; lookup: LookupFunction } {
  const trust = contexts.get(plan.tls) ?? trustFor(plan.url, plan.tls);
  contexts.set(plan.tls, trust);
  return { ...trust, lookup: lookupFor(plan) };
}

export function credentials(plan: Upstream): Record<string, string> {
  return plan.secret === undefined ? {} : { authorization: `Bearer ${plan.secret}` };
}

/** Refuses private answers as each connection is made, so that DNS cannot move a gateway inside. */
function lookupFor({ publicOnly }: Upstream): LookupFunction {
  return (hostname, { all }, done) => {
    resolve(hostname).then(
      (found) => {
        const { address, family } = found[0] as LookupAddress;
        if (publicOnly && found.some((each) => isPrivateAddress(each.address))) {
          done(new TacetError('PRIVATE_ADDRESS', `${hostname} leads to a private address.`), []);
        } else done(null, all ? found : address, family);
      },
      (error) => done(error, []),
    );
  };
}

const resolving = new Map<string, Promise<LookupAddress[]>>();

/** One lookup of a name at a time: they share a few threads, which a gateway with a silent name server would fill. */
function resolve(hostname: string): Promise<LookupAddress[]> {
  const found =
    resolving.get(hostname) ??
    dns.promises.lookup(hostname, { all: true, hints: dns.ADDRCONFIG }).finally(() => resolving.delete(hostname));
  resolving.set(hostname, found);
  return found;
}
