/** A sealed request as the gateway carries it, and the endpoint's signed word that one did not run (specs/mls.md §4, §6). */
import { createHash } from 'node:crypto';
import { decodePrivateMessage, encodePrivateMessage, type PrivateMessage } from 'ts-mls/privateMessage.js';
import { base64url, concat, encodeVarint, Reader, utf8 } from '../bytes/index.ts';
import { OPERATIONS, type Operation } from '../call/index.ts';
import { TacetError } from '../errors/index.ts';
import { type Signer, verifySignature } from './suite.ts';

const VERSION = 1;
export const GROUP_ID_BYTES = 16;
/** A Welcome and a leaf take under 3,000. */
const MAX_JOIN_BYTES = 3500;

/** All of it is only the gateway's word until `message` has been opened. */
export interface MlsRequest {
  /** The same for every spelling of one message, and different for any other. */
  readonly id: Uint8Array;
  readonly groupId: string;
  readonly operation: Operation;
  /** When it was sealed, in Unix minutes. */
  readonly minute: number;
  /** The ciphertext's length in bytes. */
  readonly length: number;
  /** The Welcome and the client's leaf, or no bytes. */
  readonly join: Uint8Array;
  readonly message: PrivateMessage;
}

export function authenticatedData(operation: Operation, minute: number): Uint8Array {
  return concat([encodeVarint(OPERATIONS.indexOf(operation)), encodeVarint(minute)]);
}

const idOf = (encoded: Uint8Array): Uint8Array => createHash('sha256').update(encoded).digest();

export function writeSealed(join: Uint8Array, message: PrivateMessage): { id: Uint8Array; bytes: Uint8Array } {
  const encoded = encodePrivateMessage(message);
  return { id: idOf(encoded), bytes: concat([Uint8Array.of(VERSION), encodeVarint(join.length), join, encoded]) };
}

export function readSealed(bytes: Uint8Array): MlsRequest {
  try {
    const reader = new Reader(bytes);
    const [version, join, rest] = [reader.u8(), reader.bytes(reader.varint()), reader.rest()];
    const [message, used] = decodePrivateMessage(rest, 0) ?? [];
    const shaped = message?.contentType === 'application' && message.epoch === 1n && used === rest.length;
    if (version === VERSION && join.length <= MAX_JOIN_BYTES && shaped && message.groupId.length === GROUP_ID_BYTES) {
      const data = new Reader(message.authenticatedData);
      const [operation, minute] = [OPERATIONS[data.varint()], data.varint()];
      // Encoded again, since ts-mls reads a length in any of three spellings. One message must not have two ids.
      const id = idOf(encodePrivateMessage(message));
      const groupId = base64url(message.groupId);
      if (operation) return { id, groupId, operation, minute, length: message.ciphertext.length, join, message };
    }
  } catch {
    // Reported below, in the same words as one that decodes to the wrong thing.
  }
  throw new TacetError('MALFORMED', 'The request is not a sealed request of version 1.');
}

/**
 * An endpoint's key, and a name for the store that has its markers. Another store under the same key knows nothing of
 * what ran here, so key packages and refusals both carry the name, and a client takes a refusal only where they agree.
 */
export interface EndpointSigner extends Signer {
  readonly storeId: Uint8Array;
}

/** The `SignContent` of RFC 9420 §5.1.2, so that no signature of MLS's own can pass for it. */
function refusalText(id: Uint8Array, storeId: Uint8Array): Uint8Array {
  const label = utf8('MLS 1.0 tacet not run');
  return concat([encodeVarint(label.length), label, encodeVarint(id.length + storeId.length), id, storeId]);
}

/** Sign it only once the refusal is durable. */
export const signRefusal = (endpoint: EndpointSigner, id: Uint8Array): Uint8Array =>
  endpoint.sign(refusalText(id, endpoint.storeId));

export function isRefusalOf(
  { publicKey, storeId }: Omit<EndpointSigner, 'sign'>,
  id: Uint8Array,
  signature: Uint8Array,
): boolean {
  return verifySignature(Buffer.from(publicKey, 'base64url'), refusalText(id, storeId), signature);
}
