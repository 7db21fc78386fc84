/** What the outer HTTP messages are called and how large they may be. The relay knows nothing else of the protocol. */

export const MediaType = {
  request: 'message/ohttp-req',
  response: 'message/ohttp-res',
  chunkedRequest: 'message/ohttp-chunked-req',
  chunkedResponse: 'message/ohttp-chunked-res',
  keys: 'application/ohttp-keys',
  directory: 'application/tacet-directory+json',
  problem: 'application/problem+json',
} as const;

/** RFC 9458 §5.3 and §6.5.2. */
export const ProblemType = {
  key: 'https://iana.org/assignments/http-problem-types#ohttp-key',
  date: 'https://iana.org/assignments/http-problem-types#date',
} as const;

/** RFC 9540 §5. */
export const GATEWAY_PATH = '/.well-known/ohttp-gateway';

/** With a directory, the relay's word on how many milliseconds calls under its keys must still wait. */
export const KEYS_WAIT_FIELD = 'tacet-keys-wait';

/** With a directory, the relay's word that it takes cells over a WebSocket. The value is the subprotocol. */
export const CELLS_FIELD = 'tacet-cells';

/** WebSocket subprotocols: two from client to relay, and one from relay to gateway. */
export const CELLS_PROTOCOL = 'tacet-cells.v1';
export const TUNNEL_PROTOCOL = 'tacet-tunnel.v1';
export const TRUNK_PROTOCOL = 'tacet-trunk.v1';

const KiB = 1024;
const MiB = 1024 * KiB;

export const Limits = {
  /** An encapsulated cell, either way. */
  cellBytes: 16 * KiB,
  /** The body of one request to an agent. */
  requestBytes: 32 * MiB,
  /** One answer, or one stream event, from an agent. */
  replyBytes: 64 * MiB,
  /** The header section of a BHTTP message. */
  headerBytes: 32 * KiB,
  /** An encapsulated request of any kind: the largest body, its headers and its sealing. */
  outerRequestBytes: 33 * MiB,
  /** A directory or key list. */
  directoryBytes: 256 * KiB,
} as const;

/** The media type of a `Content-Type` value, without parameters. */
export function mediaTypeOf(contentType: string | readonly string[] | null | undefined): string {
  return typeof contentType === 'string' ? (contentType.split(';', 1)[0] ?? '').trim().toLowerCase() : '';
}
