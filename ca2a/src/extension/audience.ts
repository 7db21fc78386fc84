/**
 * Whom a send is meant for. A proof names only a channel key, which a dishonest callee can take from another agent's
 * offer. So the caller also names the agent that it set out to call, and the bound record id covers that name.
 */
import type { JsonObject } from '@tacet/shared/a2a';
import { parseAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { metadataOf, OwnKey } from './metadata.ts';

/** The name of an agent behind a gateway. It leaves out the relay, which would tell callers apart. */
export function audienceAt(gatewayKey: string, agent: string): string {
  return `tacet:${gatewayKey}/${agent}`;
}

/** The one spelling of an agent's address or URL. */
export function audienceOf(target: string): string {
  const url = new URL(target);
  if (!url.hash) return url.href.replace(/\/$/, '');
  const { gatewayKey, agent } = parseAddress(target);
  return audienceAt(gatewayKey, agent);
}

/** Refuses a send that names another agent than one of `own`. The reference's callers name none. */
export function checkAudience(params: JsonObject, own: readonly string[]): void {
  const named = metadataOf(params)[OwnKey.audience];
  if (named === undefined || own.some((target) => audienceOf(target) === named)) return;
  throw new TacetError('HOLDER_PROOF_INVALID', 'The caller made this proof for another agent or gateway.');
}
