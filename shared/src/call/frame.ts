import { concat, decodeUtf8, encodeVarint, Reader, utf8 } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { AGENT_NAME, OPERATIONS, type Operation } from './operations.ts';

/** What a call's first frame declares: enough to admit or refuse the call before anything is buffered. */
export interface Opening {
  /** Unix time in whole minutes. A retry keeps it. */
  readonly minute: number;
  /** Empty for operations on the gateway itself. */
  readonly agent: string;
  readonly operation: Operation;
  /** A token, or the secret that stands in for one. Empty when there is none. */
  readonly credential: Uint8Array;
  /** The length of the whole up stream. */
  readonly length: number;
}

export const CALL_ID_BYTES = 16;
export const MAX_CREDENTIAL_BYTES = 400;
export const NO_BYTES: Uint8Array = new Uint8Array(0);

export interface Range {
  readonly offset: number;
  readonly length: number;
}

/** What a client says about one call. An empty frame, which is cover, is `undefined` throughout. */
export interface Frame {
  readonly callId: Uint8Array;
  /** A value not used before fetches reply bytes. A repeat, or 0, fetches nothing. */
  readonly poll: number;
  /** How much of the reply the caller has consumed. */
  readonly ack: number;
  /** Reply bytes to send again, in place of new ones. In a run: where to start. */
  readonly gap?: Range | undefined;
  readonly opening?: Opening | undefined;
  /** Ends the call, finished or not. */
  readonly abort: boolean;
  readonly offset: number;
  readonly data: Uint8Array;
}

/** Clients of release 0.1.0 also set 8, which means nothing. */
const Flag = { opening: 1, gap: 2, abort: 4 } as const;

export function encodeFrame(frame: Frame | undefined): Uint8Array {
  if (!frame) return NO_BYTES;
  const { opening, gap } = frame;
  const flags = (opening ? Flag.opening : 0) | (gap ? Flag.gap : 0) | (frame.abort ? Flag.abort : 0);
  return concat([
    Uint8Array.of(flags),
    frame.callId,
    encodeVarint(frame.poll),
    encodeVarint(frame.ack),
    ...(gap ? [encodeVarint(gap.offset), encodeVarint(gap.length)] : []),
    ...(opening ? encodeOpening(opening) : []),
    encodeVarint(frame.offset),
    frame.data,
  ]);
}

function encodeOpening({ minute, operation, agent, credential, length }: Opening): Uint8Array[] {
  const name = utf8(agent);
  return [
    encodeVarint(minute),
    encodeVarint(OPERATIONS.indexOf(operation)),
    encodeVarint(name.length),
    name,
    encodeVarint(credential.length),
    credential,
    encodeVarint(length),
  ];
}

/** Throws `MALFORMED`, or `UNKNOWN_OPERATION` for a code from a later version. */
export function decodeFrame(bytes: Uint8Array): Frame | undefined {
  if (bytes.length === 0) return undefined;
  const reader = new Reader(bytes);
  const flags = reader.u8();
  if (flags > 15) throw new TacetError('MALFORMED', 'The frame sets an unknown flag.');
  return {
    abort: (flags & Flag.abort) !== 0,
    callId: reader.bytes(CALL_ID_BYTES),
    poll: reader.varint(),
    ack: reader.varint(),
    gap: flags & Flag.gap ? { offset: reader.varint(), length: reader.varint() } : undefined,
    opening: flags & Flag.opening ? decodeOpening(reader) : undefined,
    offset: reader.varint(),
    data: reader.rest(),
  };
}

function decodeOpening(reader: Reader): Opening {
  const minute = reader.varint();
  const operation = OPERATIONS[reader.varint()];
  const agent = decodeUtf8(reader.bytes(reader.varint()));
  const credential = reader.bytes(reader.varint());
  const length = reader.varint();
  if (!operation) throw new TacetError('UNKNOWN_OPERATION', 'This gateway does not know that operation.');
  if ((agent !== '' && !AGENT_NAME.test(agent)) || credential.length > MAX_CREDENTIAL_BYTES || length === 0) {
    throw new TacetError('MALFORMED', "The call's opening is malformed.");
  }
  return { minute, operation, agent, credential, length };
}

/** A slice of the reply. It also confirms the frame that it answers. */
export interface DataFrame {
  readonly kind: 'data';
  /** How much of the request has arrived without a hole. Once all has, the reply bytes that wait behind this slice are added. */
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

/** How far past the caller's acknowledgement a gateway may send. */
export const REPLY_WINDOW = 2 * 1024 * 1024;
