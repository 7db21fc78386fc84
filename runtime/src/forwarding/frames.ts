/**
 * The WebSocket frames (RFC 6455 §5.2) that carry cells: whole messages, shorter than 64 KiB, with no extension.
 * `ws` masks a byte at a time, copies each message twice and writes it in pieces, which was a quarter of a cell's cost.
 */
import { randomFillSync } from 'node:crypto';
import { Limits } from '@tacet/shared/http';
import { TRUNK_CELL_HEADER, TRUNK_REPLY_HEADER } from '@tacet/shared/trunk';

/** A frame's first byte: the final bit and the opcode. */
export const FrameType = { text: 0x81, binary: 0x82, close: 0x88, ping: 0x89, pong: 0x8a } as const;

const MASKED = 0x80;
const MASK_BYTES = 4;
/** Lengths from here to 65,535 follow in two bytes. */
const LONG = 126;

const masks = new Int32Array(1024);
let masksLeft = 0;

const headBytes = (length: number): number => (length < LONG ? 2 : 4);

/** Returns the offset after the head. */
function writeHead(out: Buffer, at: number, type: number, length: number, masked = 0): number {
  out[at] = type;
  out[at + 1] = masked | Math.min(length, LONG);
  return length < LONG ? at + 2 : out.writeUInt16BE(length, at + 2);
}

/** Masks or unmasks, in place, the bytes between the mask at `maskAt` and `end`. */
function applyMask(bytes: Buffer, maskAt: number, end: number): void {
  const words = new DataView(bytes.buffer, bytes.byteOffset, end);
  const mask = words.getInt32(maskAt, true);
  let at = maskAt + MASK_BYTES;
  for (; at + 4 <= end; at += 4) words.setInt32(at, words.getInt32(at, true) ^ mask, true);
  for (let index = maskAt; at < end; at++) bytes[at] = (bytes[at] as number) ^ (bytes[index++] as number);
}

/** A frame for a client. */
export function frame(type: number, payload: Uint8Array): Buffer {
  const out = Buffer.allocUnsafe(headBytes(payload.length) + payload.length);
  out.set(payload, writeHead(out, 0, type, payload.length));
  return out;
}

/** A reply for a client. */
export function replyFrame(id: number, status: number, body: Uint8Array): Buffer {
  const length = TRUNK_REPLY_HEADER + body.length;
  const out = Buffer.allocUnsafe(headBytes(length) + length);
  out.set(body, out.writeUInt16BE(status, out.writeUInt32BE(id, writeHead(out, 0, FrameType.binary, length))));
  return out;
}

/** Cells for a trunk, with ids that count up from `firstId`. Clients choose these bytes, so each has a random mask. */
export function cellFrames(firstId: number, cells: readonly { readonly cell: Uint8Array }[]): Buffer {
  let total = 0;
  for (const { cell } of cells) {
    total += headBytes(TRUNK_CELL_HEADER + cell.length) + MASK_BYTES + TRUNK_CELL_HEADER + cell.length;
  }
  const out = Buffer.allocUnsafe(total);
  let id = firstId;
  let end = 0;
  for (const { cell } of cells) {
    if (masksLeft === 0) masksLeft = randomFillSync(masks).length;
    const maskAt = writeHead(out, end, FrameType.binary, TRUNK_CELL_HEADER + cell.length, MASKED);
    const cellAt = out.writeUInt32BE(id++ >>> 0, out.writeInt32LE(masks[--masksLeft] as number, maskAt));
    out.set(cell, cellAt);
    end = cellAt + cell.length;
    applyMask(out, maskAt, end);
  }
  return out;
}

/** Splits what a client sends into frames. Between reads it holds less than one frame. */
export class FrameReader {
  readonly #onFrame: (type: number, payload: Buffer) => void;
  #rest: Buffer | undefined;

  /** `type` is the frame's first byte as it came, so a fragment or an extension matches no `FrameType`. */
  constructor(onFrame: (type: number, payload: Buffer) => void) {
    this.#onFrame = onFrame;
  }

  /** Takes the bytes over. Returns false at a frame that is unmasked, or longer than its kind may be. */
  push(read: Buffer): boolean {
    const bytes = this.#rest ? Buffer.concat([this.#rest, read]) : read;
    let at = 0;
    while (at + 2 <= bytes.length) {
      const type = bytes[at] as number;
      const short = (bytes[at + 1] as number) - MASKED;
      if (short < 0 || short > (type === FrameType.binary ? LONG : LONG - 1)) return false;
      const maskAt = at + headBytes(short);
      if (maskAt > bytes.length) break;
      const length = short < LONG ? short : bytes.readUInt16BE(at + 2);
      if (length > TRUNK_CELL_HEADER + Limits.cellBytes) return false;
      const end = maskAt + MASK_BYTES + length;
      if (end > bytes.length) break;
      applyMask(bytes, maskAt, end);
      this.#onFrame(type, bytes.subarray(end - length, end));
      at = end;
    }
    // A copy, since a view would keep the whole read alive.
    this.#rest = at < bytes.length ? Buffer.from(bytes.subarray(at)) : undefined;
    return true;
  }
}
