import { concat, encodeVarint, Reader, utf8 } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { NO_BYTES } from './frame.ts';

/** A slice of the reply. It also confirms the frame that it answers. */
export interface DataFrame {
  readonly kind: 'data';
  /** How much of the request has arrived without a hole. */
  readonly received: number;
  /** With no data: how far the gateway has sent. */
  readonly offset: number;
  readonly data: Uint8Array;
  /** The reply ends with this slice. */
  readonly end: boolean;
  /** More bytes could be fetched now. */
  readonly more: boolean;
}

export interface Cause {
  readonly code: string;
  readonly message: string;
}

/** The call is refused or broken. The reply's first `offset` bytes are still good. */
export interface ErrorFrame extends Cause {
  readonly kind: 'error';
  readonly offset: number;
}

/** The frame was not kept. Without a `cause`, the gateway knows no such call. With one, it asks the call to wait. */
export interface RetryFrame {
  readonly kind: 'retry';
  readonly cause?: Cause;
}

/** What a gateway says to a frame. An empty frame is `undefined`. */
export type ReplyFrame = DataFrame | ErrorFrame | RetryFrame;

const Kind = { data: 0, end: 1, more: 2, retry: 3, error: 4 } as const;
const CODE = /^[A-Z][A-Z0-9_]{0,62}$/;

/** The most that a data frame needs besides its data. */
export const DATA_FRAME_OVERHEAD = 13;

/** An error's message is cut to fit `capacity`. Data is the caller's to fit. */
export function encodeReplyFrame(frame: ReplyFrame | undefined, capacity = Number.POSITIVE_INFINITY): Uint8Array {
  if (!frame) return NO_BYTES;
  if (frame.kind === 'data') {
    const kind = frame.end ? Kind.end : frame.more ? Kind.more : Kind.data;
    return concat([Uint8Array.of(kind), encodeVarint(frame.received), encodeVarint(frame.offset), frame.data]);
  }
  const parts =
    frame.kind === 'retry'
      ? [Uint8Array.of(Kind.retry), ...(frame.cause ? encodeCause(frame.cause) : [])]
      : [Uint8Array.of(Kind.error), encodeVarint(frame.offset), ...encodeCause(frame)];
  return concat(parts).subarray(0, capacity);
}

function encodeCause({ code, message }: Cause): Uint8Array[] {
  return [encodeVarint(code.length), utf8(code), utf8(message)];
}

export function decodeReplyFrame(bytes: Uint8Array): ReplyFrame | undefined {
  if (bytes.length === 0) return undefined;
  const reader = new Reader(bytes);
  const kind = reader.u8();
  if (kind === Kind.retry) return bytes.length > 1 ? { kind: 'retry', cause: decodeCause(reader) } : { kind: 'retry' };
  if (kind < Kind.retry) {
    const [received, offset] = [reader.varint(), reader.varint()];
    return { kind: 'data', received, offset, data: reader.rest(), end: kind === Kind.end, more: kind === Kind.more };
  }
  if (kind !== Kind.error) throw new TacetError('MALFORMED', 'The reply frame is of an unknown kind.');
  return { kind: 'error', offset: reader.varint(), ...decodeCause(reader) };
}

function decodeCause(reader: Reader): Cause {
  // Not fatal: the message may have been cut inside a character.
  const text = new TextDecoder();
  const code = text.decode(reader.bytes(reader.varint()));
  if (!CODE.test(code)) throw new TacetError('MALFORMED', 'The reply frame has a malformed error code.');
  return { code, message: text.decode(reader.rest()) };
}

export function refusal(error: Cause, offset = 0): ErrorFrame {
  return { kind: 'error', offset, code: error.code, message: error.message };
}

/** Cuts a data frame into frames of at most `capacity` encoded bytes. */
export function splitReplyFrame(frame: ReplyFrame, capacity: number): ReplyFrame[] {
  const room = capacity - DATA_FRAME_OVERHEAD;
  if (frame.kind !== 'data' || frame.data.length <= room) return [frame];
  return Array.from({ length: Math.ceil(frame.data.length / room) }, (_, index) => {
    const last = (index + 1) * room >= frame.data.length;
    const data = frame.data.subarray(index * room, (index + 1) * room);
    return { ...frame, offset: frame.offset + index * room, data, end: last && frame.end, more: !last || frame.more };
  });
}
