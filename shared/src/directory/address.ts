import { AGENT_NAME } from '../call/operations.ts';
import { messageOf, TacetError } from '../errors/index.ts';
import { parseWitnesses } from '../tlog/note.ts';

/** The `protocolBinding` of a card entry whose `url` is an address. */
export const DEFAULT_BINDING = 'https://github.com/dangoldbj/agent-metadata-privacy/bindings/metadata-private/v1';

/** All that a client needs to reach one agent. */
export interface Address {
  readonly relay: string;
  /** The gateway's Ed25519 public key, base64url. */
  readonly gatewayKey: string;
  /** Empty in the address of a gateway as a whole. */
  readonly agent: string;
  /** The Ed25519 public key of the agent's endpoint, base64url. With it, every call is sealed to that endpoint. */
  readonly endpoint?: string | undefined;
  /** Verifier keys. A majority of them must have cosigned the gateway's keys. */
  readonly witnesses?: readonly string[] | undefined;
  /** Of the key log that they cosign; 0 if absent. */
  readonly series?: number | undefined;
}

/** Whether the text is 32 bytes in base64url, as an address gives a key. */
export const isPublicKey = (text: string): boolean => /^[\w-]{42}[AEIMQUYcgkosw048]$/.test(text);

/** Undoes what mail, chat, HTML and a second layer of quoting do to an address. None of it can be part of one. */
function asCopied(text: string): string {
  const unwrapped = text.replace(/^[\s"'`<“”‘’\u200b]+/, '').replace(/[\s"'`>“”‘’\u200b.,;]{1,16}$/, '');
  const at = unwrapped.search(/\\?#|%23(gateway|agent)/i);
  if (at < 0) return unwrapped;
  const fragment = unwrapped
    .slice(at)
    .replace(/%(23|26|3D)/gi, decodeURIComponent)
    .replace(/&amp;|\\u0026/g, '&');
  return unwrapped.slice(0, at) + fragment.replaceAll('\\', '');
}

export function parseAddress(text: string): Address {
  const whole = asCopied(text);
  const url = URL.canParse(whole) ? new URL(whole) : undefined;
  if (url?.protocol !== 'https:' && url?.protocol !== 'http:') throw badAddress('is not an http(s) URL');
  if (/\s/.test(whole)) throw badAddress('has a space or a line break in it');
  if (!url.hash && url.searchParams.has('gateway')) throw badAddress('has ? before its gateway key, in place of #');
  const fragment = new URLSearchParams(url.hash.slice(1));
  const [gatewayKey = '', ...otherKeys] = fragment.getAll('gateway');
  const [named = '', ...otherAgents] = fragment.getAll('agent');
  // Part of the name, so that a client that knows no endpoints, or a misspelling, gives an error and not a plain call.
  const [, agent = '', endpoint] = /^([^:]*)(?::(.*))?$/s.exec(named) ?? [];
  if (!gatewayKey) throw badAddress('has no gateway key');
  if (otherKeys.length + otherAgents.length > 0) throw badAddress('names its gateway or agent twice');
  if (!isPublicKey(gatewayKey)) throw badAddress('has a gateway key that is not 43 base64url characters');
  if (agent && !AGENT_NAME.test(agent)) throw badAddress('has an agent name that is not a lower-case DNS label');
  if (endpoint !== undefined && !(agent && isPublicKey(endpoint))) {
    throw badAddress("has a colon in its agent, and is not a name and the endpoint's key of 43 base64url characters");
  }
  if (!agent && [...fragment.keys()].some((name) => name !== 'agent' && /^a.{3,5}$/i.test(name))) {
    throw badAddress('has a misspelt "agent"');
  }
  url.hash = '';
  return { relay: url.href, gatewayKey, agent, ...(endpoint && { endpoint }), ...witnessesIn(fragment) };
}

function witnessesIn(fragment: URLSearchParams): Pick<Address, 'witnesses' | 'series'> {
  if ([...fragment.keys()].some((name) => name !== 'witness' && /^w.{4,8}$/i.test(name))) {
    throw badAddress('has a misspelt "witness"');
  }
  // A key pasted as its witness prints it has plus signs, which a query reads as spaces.
  const witnesses = fragment.getAll('witness').map((key) => key.replaceAll(' ', '+'));
  const series = fragment.getAll('log').join();
  if (!/^\d{0,15}$/.test(series)) throw badAddress('has a log that is not one number');
  try {
    parseWitnesses(witnesses);
  } catch (error) {
    throw new TacetError('BAD_ADDRESS', `The address names its witnesses wrongly. ${messageOf(error)}`);
  }
  return { ...(witnesses.length > 0 && { witnesses }), ...(Number(series) > 0 && { series: Number(series) }) };
}

export function formatAddress({ relay, gatewayKey, agent, endpoint, witnesses = [], series }: Address): string {
  // Before the agent, so that an address that is cut short fails, and does not just lose its witnesses.
  const named = witnesses.map((key) => `&witness=${encodeURIComponent(key)}`).join('');
  const log = named && series ? `&log=${series}` : '';
  return `${relay}#gateway=${gatewayKey}${named}${log}${agent ? `&agent=${agent}` : ''}${endpoint ? `:${endpoint}` : ''}`;
}

function badAddress(fault: string): TacetError {
  const form = 'https://relay.example/ohttp#gateway=KEY&agent=NAME';
  return new TacetError('BAD_ADDRESS', `The address ${fault}. It looks like '${form}', and needs quotes in a shell.`);
}
