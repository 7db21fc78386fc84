/** The reference implementation's own HTTP transport, which is not A2A, as a send and its answer. */
import { randomUUID } from 'node:crypto';
import { isObject, type Json, type JsonObject, type RpcErrorObject, reasonOf } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { parseSignedRecord, recordHash } from '../records/index.ts';
import { EXTENSION_URI, effectiveScopeIn, isDelegated, metadataOf, recordIn } from './metadata.ts';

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
    effective_scope: effectiveScopeIn(node),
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
