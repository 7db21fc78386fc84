import { concat, decodeUtf8, encodeVarint, Reader, utf8 } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import type { Opening } from './opening.ts';
import { AGENT_NAME, OPERATIONS } from './operations.ts';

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
  /** Asks for the reply as soon as there is one. Never set under `cover`. */
  readonly prompt: boolean;
  readonly offset: number;
  readonly data: Uint8Array;
}

const Flag = { opening: 1, gap: 2, abort: 4, prompt: 8 } as const;

export function encodeFrame(frame: Frame | undefined): Uint8Array {
  if (!frame) return NO_BYTES;
  const { opening, gap } = frame;
  const flags =
    (opening ? Flag.opening : 0) |
    (gap ? Flag.gap : 0) |
    (frame.abort ? Flag.abort : 0) |
    (frame.prompt ? Flag.prompt : 0);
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
    prompt: (flags & Flag.prompt) !== 0,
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

/** Whether an encoded frame asks for a prompt reply. */
export function isPrompt(bytes: Uint8Array): boolean {
  return ((bytes[0] ?? 0) & Flag.prompt) !== 0;
}
