/** How cA2A travels: in A2A metadata, on a card, in a handle for the next hop, and over the reference's own HTTP. */

import { randomUUID } from 'node:crypto';
import { deflateRawSync, inflateRawSync } from 'node:zlib';
import { isObject, type Json, type JsonObject, type RpcErrorObject, reasonOf } from '@tacet/shared/a2a';
import { parseAddress } from '@tacet/shared/directory';
import { INNER_AGENT } from '@tacet/shared/endpoint';
import { TacetError } from '@tacet/shared/errors';
import { type Credential, parseChain, parseCredential } from './credentials/index.ts';
import { parseSignedRecord, recordHash, type SignedRecord } from './records/index.ts';

export const EXTENSION_URI = 'https://agentrust-io.com/extensions/ca2a/v0.1';
export const CHANNEL_PATH = '/.well-known/ca2a/channel';

/** Toward the agent, and from the agent to its sidecar. A capability is percent-encoded. */
export const CAPABILITY_HEADER = 'tacet-capability';
export const HANDLE_HEADER = 'tacet-delegation';
/** From a caller to its own client, and no further: the part of `delegate` that one call hands on. */
export const DELEGATE_HEADER = 'tacet-delegate';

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
export const RECORD_KEY = 'urn:tacet:ca2a:v1:record';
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

/** Copies what `withRecord` added, if anything, to a later state of the same task. */
export function carryRecord(from: JsonObject, to: JsonObject): JsonObject {
  const { [RECORD_KEY]: record, [SCOPE_KEY]: scope } = objectOrEmpty(from.metadata);
  return record === undefined ? to : withMetadata(to, { [RECORD_KEY]: record, [SCOPE_KEY]: scope ?? [] });
}

// Whom a send is meant for. A proof names only a channel key, which a dishonest callee can take from another agent's
// offer. So the caller also names the agent that it set out to call, and the bound record id covers that name.

/** The name of an agent behind a gateway. It leaves out the relay, which would tell callers apart. */
export function audienceAt(gatewayKey: string, agent: string): string {
  return `tacet:${gatewayKey}/${agent}`;
}

/** The one spelling of an agent's address or URL. */
export function audienceOf(target: string): string {
  const url = new URL(target);
  if (!url.hash) return url.href.replace(/\/$/, '');
  const { gatewayKey, agent, endpoint } = parseAddress(target);
  return endpoint ? audienceAt(endpoint, INNER_AGENT) : audienceAt(gatewayKey, agent);
}

/** Refuses a send that names another agent than one of `own`. The reference's callers name none. */
export function checkAudience(params: JsonObject, own: readonly string[]): void {
  const named = metadataOf(params)[OwnKey.audience];
  if (named === undefined || own.some((target) => audienceOf(target) === named)) return;
  throw new TacetError('HOLDER_PROOF_INVALID', 'The caller made this proof for another agent or gateway.');
}

/** Lists cA2A on a card, in place of any earlier entry. The card's signatures no longer hold, so they go. */
export function declareExtension({ signatures: _, ...card }: JsonObject, required: boolean): JsonObject {
  const capabilities = isObject(card.capabilities) ? card.capabilities : {};
  const listed = Array.isArray(capabilities.extensions) ? capabilities.extensions : [];
  const others = listed.filter((entry) => !isObject(entry) || entry.uri !== EXTENSION_URI);
  const ours = { uri: EXTENSION_URI, description: 'Delegated authority is verified before a send (cA2A).', required };
  return { ...card, capabilities: { ...capabilities, extensions: [...others, ours] } };
}

const PREFIX = 'v1.';
/** Setting up zlib's default tables costs more than compressing a few kilobytes. */
const SMALL_AND_QUICK = { level: 1, windowBits: 13, memLevel: 6, chunkSize: 2048 };
const MAX_INFLATED_BYTES = 256 * 1024;

/** All that an agent's sidecar needs to make the next hop. It is no secret, and no use without the agent's key. */
export interface Handle {
  /** The chain under which the agent was called. */
  readonly chain: readonly Credential[];
  /** The caller's credential for the agent, if it issued one. */
  readonly grant?: Credential;
  /** The records that lead to the call, ending with its own. */
  readonly records: readonly SignedRecord[];
}

/** Compressed, because servers limit their headers and keys and hashes repeat from hop to hop. */
export function encodeHandle(handle: Handle): string {
  return PREFIX + deflateRawSync(JSON.stringify(handle), SMALL_AND_QUICK).toString('base64url');
}

export function decodeHandle(text: string): Handle {
  try {
    if (!text.startsWith(PREFIX)) throw new Error('Not a version 1 handle.');
    const packed = Buffer.from(text.slice(PREFIX.length), 'base64url');
    const handle = JSON.parse(inflateRawSync(packed, { maxOutputLength: MAX_INFLATED_BYTES }).toString());
    return {
      chain: parseChain(handle.chain),
      grant: handle.grant && parseCredential(handle.grant),
      records: handle.records.map((record: unknown) => parseSignedRecord(record, 'A record')),
    };
  } catch (cause) {
    const message = 'The delegation handle is damaged. Pass on the "tacet-delegation" header exactly as it came.';
    throw new TacetError('HANDLE_INVALID', message, { cause });
  }
}

// The reference implementation's own HTTP transport, which is not A2A, as a send and its answer.

export const TASK_PATH = '/ca2a/task';

const STATUSES: readonly (readonly [RegExp, number])[] = [
  [/^(INVALID_CREDENTIAL|TRANSPORT_ERROR)$/, 400],
  [/^HOLDER_PROOF_INVALID$/, 401],
  [/^(UNTRUSTED_DELEGATION_ROOT|SCOPE_.*|DELEGATION_DEPTH_EXCEEDED|CREDENTIAL_(NOT_YET_VALID|EXPIRED|REVOKED))$/, 403],
  [/^(BROKEN_DELEGATION_LINK|CREDENTIAL_REPLAY|PROVENANCE_LINK_BROKEN)$/, 409],
  [/^ATTESTATION_FAILED$/, 412],
  [/^TRACE_RECORD_INVALID$/, 422],
  [/^OVERLOADED$/, 503],
];

/** The params of a `SendMessage` for a body posted to `TASK_PATH`. Its client waits for acceptance, not for the work. */
export function sendForTask(body: Json): JsonObject {
  const posted = isObject(body) && isObject(body.params) ? body.params : body;
  if (!isObject(posted) || !isDelegated(posted)) throw new TacetError('TRANSPORT_ERROR', 'The body has no cA2A keys.');
  const bare = { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text: 'A delegated task (cA2A).' }] };
  const message = { ...bare, ...(isObject(posted.message) && posted.message) };
  return {
    message: { ...message, extensions: [EXTENSION_URI], metadata: metadataOf(posted) },
    configuration: { returnImmediately: true },
  };
}

/** The reference's answer to an accepted task, with the A2A result as one more member. */
export function taskAccepted(result: JsonObject): JsonObject {
  const node = Object.values(result).find(isObject) ?? {};
  const record = parseSignedRecord(recordIn(node), "The callee's record");
  return {
    accepted: true,
    effective_scope: objectOrEmpty(node.metadata)[SCOPE_KEY],
    granted_capability: record.receipt.capability,
    caller_attestation: record.caller_attestation,
    record: { ...record, record_hash: recordHash(record) } as unknown as JsonObject,
    result,
  };
}

/** The reference's answer to a fault. */
export function referenceFault(error: RpcErrorObject): { status: number; body: JsonObject } {
  const code = reasonOf(error) ?? 'CA2A_ERROR';
  const status = STATUSES.find(([codes]) => codes.test(code))?.[1] ?? 500;
  return { status, body: { error: { code, message: error.message, detail: null, http_status: status } } };
}
