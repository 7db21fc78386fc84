/**
 * The messages of a trunk: a WebSocket on which a relay passes everyone's cells to a gateway, unchanged.
 * An id only pairs a reply with its cell on one socket. It says nothing of the client.
 * A client's own WebSocket to its relay has the same messages, with ids that go no further.
 */
import { TacetError } from '../errors/index.ts';

/** The text message by which a gateway or relay asks to be sent nothing new on this socket. */
export const TRUNK_DRAIN = 'drain';

/** Added to the status of a relay's own error on a client's socket, where there is no `Proxy-Status` to mark it. */
export const RELAY_STATUS = 1000;

/** The bytes that precede a cell, and a reply's body. */
export const TRUNK_CELL_HEADER = 4;
export const TRUNK_REPLY_HEADER = 6;

export interface TrunkCell {
  readonly id: number;
  /** A view of the message, not a copy. */
  readonly bytes: Uint8Array;
}

export interface TrunkReply extends TrunkCell {
  /** 200 for `message/ohttp-res`; anything else comes with `application/problem+json` or no body. */
  readonly status: number;
}

export function encodeTrunkCell(id: number, bytes: Uint8Array): Uint8Array {
  const message = Buffer.allocUnsafe(TRUNK_CELL_HEADER + bytes.length);
  message.writeUInt32BE(id, 0);
  message.set(bytes, TRUNK_CELL_HEADER);
  return message;
}

export function decodeTrunkCell(message: Uint8Array): TrunkCell {
  if (message.length < TRUNK_CELL_HEADER) throw new TacetError('MALFORMED', 'A trunk message is too short for an id.');
  return { id: readUint(message, 0, 4), bytes: message.subarray(TRUNK_CELL_HEADER) };
}

export function encodeTrunkReply(id: number, status: number, bytes: Uint8Array): Uint8Array {
  const message = Buffer.allocUnsafe(TRUNK_REPLY_HEADER + bytes.length);
  message.writeUInt32BE(id, 0);
  message.writeUInt16BE(status, 4);
  message.set(bytes, TRUNK_REPLY_HEADER);
  return message;
}

export function decodeTrunkReply(message: Uint8Array): TrunkReply {
  if (message.length < TRUNK_REPLY_HEADER) {
    throw new TacetError('MALFORMED', 'A trunk reply is too short for an id and a status.');
  }
  return { id: readUint(message, 0, 4), status: readUint(message, 4, 6), bytes: message.subarray(TRUNK_REPLY_HEADER) };
}

function readUint(bytes: Uint8Array, start: number, end: number): number {
  let value = 0;
  for (let at = start; at < end; at++) value = value * 256 + (bytes[at] as number);
  return value;
}
