import { isObject, type Json, type JsonObject } from '@tacet/shared/a2a';

export const EXTENSION_URI = 'https://agentrust-io.com/extensions/ca2a/v0.1';
export const CHANNEL_PATH = '/.well-known/ca2a/channel';

/** Toward the agent, and from the agent to its sidecar. A capability is percent-encoded. */
export const CAPABILITY_HEADER = 'tacet-capability';
export const HANDLE_HEADER = 'tacet-delegation';

export const Key = {
  chain: `${EXTENSION_URI}/delegation_chain`,
  capability: `${EXTENSION_URI}/requested_capability`,
  recordId: `${EXTENSION_URI}/record_id`,
  parentRecordHash: `${EXTENSION_URI}/parent_record_hash`,
  sealedPayload: `${EXTENSION_URI}/sealed_payload`,
  callerOffer: `${EXTENSION_URI}/caller_offer`,
  holderProof: `${EXTENSION_URI}/holder_proof`,
} as const;
export const CA2A_KEYS: readonly string[] = Object.values(Key);

/** Our additions. To the reference they are ordinary metadata, and a bound record id covers them as such. */
export const OwnKey = {
  audience: 'urn:tacet:ca2a:v1:audience',
  parentRecords: 'urn:tacet:ca2a:v1:parent_records',
  grant: 'urn:tacet:ca2a:v1:grant',
} as const;
export const REQUEST_KEYS: readonly string[] = [...CA2A_KEYS, ...Object.values(OwnKey)];
const RECORD_KEY = 'urn:tacet:ca2a:v1:record';
const SCOPE_KEY = 'urn:tacet:ca2a:v1:effective_scope';

function objectOrEmpty(value: Json | undefined): JsonObject {
  return isObject(value) ? value : {};
}

/** The request's metadata, overridden key by key by the message's. */
export function metadataOf(params: JsonObject): JsonObject {
  return { ...objectOrEmpty(params.metadata), ...objectOrEmpty(objectOrEmpty(params.message).metadata) };
}

export function isDelegated(params: JsonObject): boolean {
  const metadata = metadataOf(params);
  return REQUEST_KEYS.some((key) => metadata[key] !== undefined);
}

/** A copy of a send without these metadata keys, and without any `metadata` that is then empty. */
export function withoutKeys(params: JsonObject, keys: readonly string[]): JsonObject {
  const strip = ({ metadata, ...rest }: JsonObject): JsonObject => {
    const kept = Object.entries(objectOrEmpty(metadata)).filter(([key]) => !keys.includes(key));
    return kept.length > 0 ? { ...rest, metadata: Object.fromEntries(kept) } : rest;
  };
  return isObject(params.message) ? { ...strip(params), message: strip(params.message) } : strip(params);
}

function withMetadata(node: Json | undefined, added: object): JsonObject {
  const object = objectOrEmpty(node);
  return { ...object, metadata: { ...objectOrEmpty(object.metadata), ...added } };
}

export function withMessageMetadata(params: JsonObject, added: object): JsonObject {
  return { ...params, message: withMetadata(params.message, added) };
}

/** Returns a record to the caller, with all that it could have asked for, in the metadata of a task, message or update. */
export function withRecord<Node extends object>(
  node: Node,
  { record, effectiveScope }: { record: object; effectiveScope: readonly string[] },
): Node {
  return withMetadata(node as JsonObject, { [RECORD_KEY]: record, [SCOPE_KEY]: effectiveScope }) as Node;
}

/** The record that `withRecord` added, unverified. */
export function recordIn(node: object): unknown {
  return objectOrEmpty((node as JsonObject).metadata)[RECORD_KEY];
}

export function effectiveScopeIn(node: object): Json | undefined {
  return objectOrEmpty((node as JsonObject).metadata)[SCOPE_KEY];
}
