import { randomBytes, randomUUID } from 'node:crypto';
import { CLAIM_HEADER, encodeJson, type JsonObject, newClaim } from '@tacet/shared/a2a';
import { encodeRequest } from '@tacet/shared/bhttp';
import { concat } from '@tacet/shared/bytes';
import {
  CALL_ID_BYTES,
  decodeCell,
  decodeReplyFrame,
  encodeCell,
  encodeFrame,
  encodeRunChunk,
  type Frame,
  NO_BYTES,
  type Operation,
  type ReplyFrame,
  RUN_END,
} from '@tacet/shared/call';
import type { KeyPeriod } from '@tacet/shared/directory';
import { type ClientKey, periodKey } from '@tacet/shared/ohttp';
import { AGENT } from './deployment.ts';
import type { Shot } from './load.ts';
import { benchError } from './scenario.ts';

export interface Cell extends Shot {
  open(response: Uint8Array): Uint8Array;
}

/** Makes the cells and runs that a client would send. */
export class Sealer {
  readonly #key: ClientKey;
  readonly #plaintextBytes: number;

  constructor(period: KeyPeriod) {
    this.#key = periodKey(period);
    this.#plaintextBytes = period.cell.up - this.#key.requestOverhead;
  }

  cell(frame?: Frame): Cell {
    return this.#key.seal(encodeCell('up', encodeFrame(frame), this.#plaintextBytes));
  }

  /** A gateway does the same work for a repeated cover cell as for a new one, so a small stock serves. */
  cover(): Cell[] {
    return Array.from({ length: 1024 }, () => this.cell());
  }

  run(frame: Frame): Uint8Array {
    const sealer = this.#key.sealChunked();
    const chunk = encodeRunChunk('up', encodeFrame({ ...frame, gap: { offset: 0, length: 0 } }), true);
    return concat([sealer.header, sealer.seal(chunk), sealer.final(RUN_END)]);
  }
}

/** Decrypts the replies that came. A refusal is a cheap way to answer, so one voids the measurement. */
export function checkReplies(cells: readonly Cell[], { firstFrames = false } = {}): (ReplyFrame | undefined)[] {
  return cells.flatMap((cell) => {
    if (!cell.reply) return [];
    const frame = decodeReplyFrame(decodeCell('down', cell.open(cell.reply)));
    if (frame?.kind === 'error') throw benchError(`The gateway refused a call: ${frame.message} [${frame.code}]`);
    if (frame?.kind === 'retry' && !firstFrames)
      throw benchError('The gateway does not know a call that should be open.');
    return [frame];
  });
}

export function pollFrame(callId: Uint8Array, poll: number): Frame {
  return { callId, poll, ack: 0, abort: false, offset: 0, data: NO_BYTES };
}

function firstFrame(agent: string, operation: Operation, credential: Uint8Array, data: Uint8Array): Frame {
  const opening = { minute: Math.floor(Date.now() / 60_000), agent, operation, credential, length: data.length };
  return { ...pollFrame(randomBytes(CALL_ID_BYTES), 1), opening, data };
}

/** A whole send to the demo agent, under a new claim, in one frame. */
export function sendFrame(
  method: 'SendMessage' | 'SendStreamingMessage',
  text: string,
  { token = NO_BYTES, configuration }: { token?: Uint8Array; configuration?: JsonObject } = {},
): Frame {
  const message = { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text }] };
  const content = encodeJson({
    jsonrpc: '2.0',
    id: 1,
    method,
    params: { message, ...(configuration && { configuration }) },
  });
  const headers = [[CLAIM_HEADER, newClaim()]] as const;
  return firstFrame(
    AGENT,
    method,
    token,
    encodeRequest({ method: 'POST', scheme: 'https', authority: AGENT, path: '/', headers, content }),
  );
}

export function readMailboxFrame(readSecret: Uint8Array): Frame {
  const head = { method: 'GET', scheme: 'https', authority: '_', path: '/mailbox?from=0', headers: [] };
  return firstFrame('', 'ReadMailbox', readSecret, encodeRequest({ ...head, content: NO_BYTES }));
}
