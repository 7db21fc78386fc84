import { AeadId, KemId, requestOverhead, responseOverhead } from '@tacet/shared/ohttp';
import type { Message } from '../model.ts';

/**
 * What the layers that are not simulated add, in bytes, as the tap measures them in live mode.
 * Every live report sets the two modes side by side, so a figure that has drifted shows there.
 */
export const OVERHEAD = {
  tlsRecord: 22,
  /** That of a resumed session. */
  tlsHandshake: { up: 720, down: 300 },
  /** HTTP/1.1 heads between client and agent, and to the relay for chunked messages and for cells. */
  directHead: { up: 230, down: 200 },
  relayHead: { up: 150, down: 120 },
  cellHead: { up: 126, down: 74 },
  /** A WebSocket's handshake, and the framing and numbering of a cell on it. */
  upgrade: { up: 230, down: 170 },
  socketCell: { up: 12, down: 10 },
  /** Asking whether the directory has changed, and being told that it has not. */
  refresh: { up: 170, down: 150 },
  /** The length line of HTTP/1.1's chunked coding. */
  httpChunk: 7,
  /** JSON-RPC and A2A around content, for a message that a shaper has made up. */
  envelope: 200,
  /** Binary HTTP around a request, with its claim, and around a reply. */
  innerHead: { up: 65, down: 40 },
  /** The length before each piece of a reply. */
  innerChunk: 2,
  /** `Accept-Encoding`, and `Content-Encoding`. */
  coding: { accept: 21, content: 22 },
  token: 354,
  /** A bare request's token in base64url, its `Date`, and their names. */
  bareFields: 530,
  ohttp: { up: requestOverhead(KemId.x25519), down: responseOverhead(AeadId.chaCha20Poly1305), chunk: 18 },
} as const;

export function plainBytes({ size, envelope = OVERHEAD.envelope }: Message): number {
  return size + envelope;
}

export function compressedBytes(message: Message): number {
  return Math.round(plainBytes(message) * (message.shrinksTo ?? 1));
}

/** What a message's head gains if its body is compressed. */
export function codingBytes({ shrinksTo = 1 }: Message): number {
  return shrinksTo === 1 ? 0 : OVERHEAD.coding.content;
}

/** The least time between two refreshes of the directory. The most is twice that. */
export const REFRESH_MS = 6000;

/** From the gateway's having a request to its agent's starting on it. */
export const DISPATCH_MS = 5;
