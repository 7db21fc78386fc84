import { AeadId, KemId, requestOverhead, responseOverhead } from '@tacet/shared/ohttp';
import type { Message } from '../model.ts';

/**
 * What the layers that are not simulated add, in bytes, as the tap measures them in live mode.
 * Every live report sets the two modes side by side, so a figure that has drifted shows there.
 */
export const OVERHEAD = {
  tlsRecord: 22,
  /** A resumed one. */
  tlsHandshake: { up: 720, down: 300 },
  /** HTTP/1.1 heads between client and agent, and to the relay for chunked messages and for cells. */
  directHead: { up: 230, down: 200 },
  relayHead: { up: 150, down: 120 },
  cellHead: { up: 126, down: 74 },
  /** The length line of HTTP/1.1's chunked coding. */
  httpChunk: 7,
  /** JSON-RPC and A2A around content, for a message that a shaper has made up. */
  envelope: 200,
  /** Binary HTTP around a request, with its claim, and around a reply. */
  innerHead: { up: 65, down: 40 },
  token: 354,
  /** A bare request's token in base64url, its `Date`, and their names. */
  bareFields: 530,
  ohttp: { up: requestOverhead(KemId.x25519), down: responseOverhead(AeadId.aes128Gcm), chunk: 18 },
} as const;

export function plainBytes({ size, envelope = OVERHEAD.envelope }: Message): number {
  return size + envelope;
}

export function compressedBytes(message: Message): number {
  return Math.round(plainBytes(message) * (message.shrinksTo ?? 1));
}

/** From the gateway's having a request to its agent's starting on it. */
export const DISPATCH_MS = 5;
