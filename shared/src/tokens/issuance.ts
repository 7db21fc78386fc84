/** Requests and responses: singly (RFC 9578 §6) and in generic batches (draft-ietf-privacypass-batched-tokens §6). */
import { concat, encodeVarint, Reader, varintSize } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { NK } from './blind-rsa.ts';
import { TOKEN_TYPE } from './token.ts';

export const TokenMediaType = {
  directory: 'application/private-token-issuer-directory',
  request: 'application/private-token-request',
  response: 'application/private-token-response',
  batchRequest: 'application/private-token-generic-batch-request',
  batchResponse: 'application/private-token-generic-batch-response',
} as const;

export const TOKEN_REQUEST_LENGTH = 3 + NK;
/** The most tokens that any gateway signs for one request. */
export const MAX_BATCH = 256;

/** Entries carry no length, so a batch can be read only by knowing its types. Type 1 is known in order to skip it. */
const BLINDED_LENGTHS = new Map([
  [0x0001, 49],
  [TOKEN_TYPE, NK],
]);
const RESPONSE_LENGTHS = new Map([
  [0x0001, 145],
  [TOKEN_TYPE, NK],
]);

export interface TokenRequest {
  readonly truncatedKeyId: number;
  readonly blindedMessage: Uint8Array;
}

export function encodeTokenRequest({ truncatedKeyId, blindedMessage }: TokenRequest): Uint8Array {
  return concat([Uint8Array.of(0, TOKEN_TYPE, truncatedKeyId), blindedMessage]);
}

export function decodeTokenRequest(bytes: Uint8Array): TokenRequest {
  const request = bytes.length === TOKEN_REQUEST_LENGTH && readRequest(new Reader(bytes));
  if (!request) throw malformed(`A token request is of type 2 and has ${TOKEN_REQUEST_LENGTH} bytes.`);
  return request;
}

export function encodeBatchRequest(requests: readonly TokenRequest[]): Uint8Array {
  return encodeList(requests.map(encodeTokenRequest));
}

/** A request of another type leaves a hole, so that the answers can keep their order. */
export function decodeBatchRequest(bytes: Uint8Array): (TokenRequest | undefined)[] {
  return decodeList(bytes, readRequest);
}

export function encodeBatchResponse(responses: readonly (Uint8Array | undefined)[]): Uint8Array {
  return encodeList(
    responses.map((response) => (response ? concat([Uint8Array.of(1, 0, TOKEN_TYPE), response]) : Uint8Array.of(0))),
  );
}

/** A response that is absent, or of another type, leaves a hole. */
export function decodeBatchResponse(bytes: Uint8Array): (Uint8Array | undefined)[] {
  return decodeList(bytes, (reader) => {
    const present = reader.u8();
    if (present === 0) return undefined;
    if (present !== 1) throw malformed('An entry of a batch response must start with 0 or 1.');
    const type = reader.u16();
    const response = reader.bytes(lengthOf(RESPONSE_LENGTHS, type));
    return type === TOKEN_TYPE ? response : undefined;
  });
}

function readRequest(reader: Reader): TokenRequest | undefined {
  const type = reader.u16();
  const request = { truncatedKeyId: reader.u8(), blindedMessage: reader.bytes(lengthOf(BLINDED_LENGTHS, type)) };
  return type === TOKEN_TYPE ? request : undefined;
}

function lengthOf(lengths: ReadonlyMap<number, number>, type: number): number {
  const length = lengths.get(type);
  if (length === undefined) throw malformed(`Token type ${type} is not supported. Use type 2.`);
  return length;
}

function encodeList(items: Uint8Array[]): Uint8Array {
  const content = concat(items);
  return concat([encodeVarint(content.length), content]);
}

function decodeList<T>(bytes: Uint8Array, readItem: (reader: Reader) => T): T[] {
  const reader = new Reader(bytes);
  const length = reader.varint();
  if (length !== reader.remaining || varintSize(length) !== bytes.length - length) {
    throw malformed('A batch must start with the length of its entries, in the shortest form.');
  }
  const items: T[] = [];
  while (reader.remaining > 0) items.push(readItem(reader));
  return items;
}

const malformed = (message: string): TacetError => new TacetError('MALFORMED', message);
