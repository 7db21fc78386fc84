/** What client, gateway and endpoint agree on outside the encryption (specs/mls.md). It loads no MLS. */
import { isObject, type Json, type JsonObject, objectsIn } from '../a2a/index.ts';
import { A2A_METHODS } from '../call/index.ts';
import { Limits } from '../http/index.ts';

/** The path of every call to an agent that has an endpoint. */
export const MLS_PATH = '/mls';
/** Under which an endpoint answers its gateway. */
export const ENDPOINT_PATH = '/.well-known/tacet-endpoint';

/** The agent's name inside a group. An endpoint has one agent, and what a gateway calls it proves nothing. */
export const INNER_AGENT = 'agent';

/** What travels sealed. */
export const SEALED_OPERATIONS = [
  ...A2A_METHODS,
  'GetAgentCard',
  'GetChannelOffer',
  'ReadMailbox',
  'AckMailbox',
  'GetRecordProof',
] as const;
export type SealedOperation = (typeof SEALED_OPERATIONS)[number];

/** The status of a reply that holds the endpoint's signed word that the request did not run. */
export const NOT_RUN_STATUS = 409;

/** With a key package, the gateway's credential for that group's calls that take no token. */
export const PASS_FIELD = 'tacet-pass';
/** Inside a sealed request, a mailbox's read secret. A plain call shows it to the gateway as its credential. */
export const READ_SECRET_FIELD = 'tacet-read-secret';
/** With a request, the gateway's word on how many milliseconds it took to arrive. */
export const UPLOAD_FIELD = 'tacet-upload-ms';

/** The largest request with its headers, its sealing and a Welcome. */
export const MAX_SEALED_BYTES = Limits.requestBytes + Limits.headerBytes + 16 * 1024;

const MINUTE_MS = 60_000;

export const GROUP_LIMITS = {
  /** An endpoint forgets a group that is unused for this long, or this old. A client leaves it well before. */
  idleMs: 60 * MINUTE_MS,
  ageMs: 24 * 60 * MINUTE_MS,
  /** How long a key package waits for its Welcome, besides the time to upload the first request. */
  keyPackageMs: 10 * MINUTE_MS,
  /** How long after its sealing a request may run, besides the time to upload it. */
  requestMs: 60 * MINUTE_MS,
  /** How far apart the clocks of client and endpoint may be. */
  skewMs: 10 * MINUTE_MS,
} as const;

/** The time allowed for an upload: 256 bytes a second, about a twentieth of a lane. */
export const uploadMs = (bytes: number): number => Math.ceil((1000 * bytes) / 256);

/** In a card, stands for the address of an endpoint that has not been told its own. */
export const OWN_ADDRESS = 'tacet:endpoint';

/** The card with `address` in place of that stand-in. */
export function withOwnAddress(card: JsonObject, address: string): JsonObject {
  const isOwn = (entry: Json): boolean => isObject(entry) && entry.url === OWN_ADDRESS;
  const entries = objectsIn(card.supportedInterfaces);
  if (!entries.some(isOwn)) return card;
  return { ...card, supportedInterfaces: entries.map((entry) => (isOwn(entry) ? { ...entry, url: address } : entry)) };
}
