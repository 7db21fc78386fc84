import { AGENT_NAME } from '../call/operations.ts';
import { TacetError } from '../errors/index.ts';

/** The `protocolBinding` of a card entry whose `url` is an address. */
export const DEFAULT_BINDING = 'https://github.com/dangoldbj/agent-metadata-privacy/bindings/metadata-private/v1';

/** All that a client needs to reach one agent. */
export interface Address {
  readonly relay: string;
  /** The gateway's Ed25519 public key, base64url. */
  readonly gatewayKey: string;
  /** Empty in the address of a gateway as a whole. */
  readonly agent: string;
}

const GATEWAY_KEY = /^[\w-]{42}[AEIMQUYcgkosw048]$/;

export function parseAddress(text: string): Address {
  const url = URL.canParse(text.trim()) ? new URL(text.trim()) : undefined;
  if (url?.protocol !== 'https:' && url?.protocol !== 'http:') throw badAddress('is not an http(s) URL');
  const fragment = new URLSearchParams(url.hash.slice(1));
  const [gatewayKey = '', ...otherKeys] = fragment.getAll('gateway');
  const [agent = '', ...otherAgents] = fragment.getAll('agent');
  if (!gatewayKey) throw badAddress('has no gateway key');
  if (otherKeys.length + otherAgents.length > 0) throw badAddress('names its gateway or agent twice');
  if (!GATEWAY_KEY.test(gatewayKey)) throw badAddress('has a gateway key that is not 43 base64url characters');
  if (agent && !AGENT_NAME.test(agent)) throw badAddress('has an agent name that is not a lower-case DNS label');
  url.hash = '';
  return { relay: url.href, gatewayKey, agent };
}

export function formatAddress({ relay, gatewayKey, agent }: Address): string {
  return `${relay}#gateway=${gatewayKey}${agent ? `&agent=${agent}` : ''}`;
}

function badAddress(fault: string): TacetError {
  const form = 'https://relay.example/ohttp#gateway=KEY&agent=NAME';
  return new TacetError('BAD_ADDRESS', `The address ${fault}. It looks like '${form}', and needs quotes in a shell.`);
}
