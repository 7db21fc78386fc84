import { setTimeout as sleep } from 'node:timers/promises';
import { equalBytes } from '@tacet/shared/bytes';
import {
  DATA_FRAME_OVERHEAD,
  decodeFrame,
  decodeReplyFrame,
  decodeRunChunk,
  encodeFrame,
  encodeReplyFrame,
  encodeRunChunk,
  type Frame,
  paddedBurst,
  type ReplyFrame,
  RUN_BURST,
  RUN_CAPACITY,
  splitReplyFrame,
} from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { BEAT_MS } from '@tacet/shared/pacing';
import { drawReply } from './draw.ts';
import type { Core } from './protocol.ts';

/** A run ends here, well inside what one key may seal (chunked OHTTP §7.3), and the client starts another. */
const MAX_REPLY_CHUNKS = 65_536;
const BURST_CAPACITY = RUN_BURST.down * (RUN_CAPACITY - DATA_FRAME_OVERHEAD);

/** The gateway's end of one run: its frames go to the core as they come, and then its reply is drawn in bursts. */
export class Run {
  readonly #core: Core;
  #chunks = 0;
  #first: Frame | undefined;
  #answer: ReplyFrame | undefined;
  #written = 0;
  #cut = false;

  constructor(core: Core) {
    this.#core = core;
  }

  /** Whether the call was refused or told to wait, so that the rest of the request is of no use. */
  get refused(): boolean {
    return this.#answer !== undefined && this.#answer.kind !== 'data';
  }

  async accept(chunks: readonly Uint8Array[]): Promise<void> {
    const frames = chunks.flatMap((chunk) => decodeFrame(decodeRunChunk('up', chunk, this.#chunks++ === 0)) ?? []);
    if (this.#chunks > RUN_BURST.up)
      throw new TacetError('TOO_LARGE', `A run carries at most ${RUN_BURST.up} chunks up.`);
    const { callId } = this.#first ?? frames[0] ?? {};
    if (callId && frames.some((frame) => !equalBytes(frame.callId, callId)))
      throw new TacetError('MALFORMED', "A run's frames must belong to one call.");
    // The first frame goes alone: nothing more is buffered until the call has been admitted.
    for (const batch of this.#first ? [frames] : [frames.slice(0, 1), frames.slice(1)]) {
      this.#first ??= batch[0];
      if (this.refused || batch.length === 0) return;
      this.#answer = (await Promise.all(batch.map((frame) => this.#store(frame)))).at(-1);
    }
  }

  /** Bursts of plaintext chunks, each padded and leaving on a beat. */
  async *reply(): AsyncGenerator<Uint8Array[]> {
    const first = this.#first;
    if (first && !this.refused && !this.#cut) {
      const { callId, poll, ack, gap } = first;
      for await (const frame of drawReply(this.#core, {
        callId,
        poll,
        ack,
        from: gap?.offset ?? 0,
        capacity: BURST_CAPACITY,
      })) {
        yield await this.#burst(splitReplyFrame(frame, RUN_CAPACITY));
        if (this.#written >= MAX_REPLY_CHUNKS) return;
      }
    }
    if (this.#written === 0) yield await this.#burst(this.#answer ? [this.#answer] : []);
  }

  fail(answer: ReplyFrame): void {
    this.#answer = answer;
  }

  /**
   * The request was cut or garbled, which anyone on the path can do after the call has been handed on.
   * So the reply says nothing, and the client starts another run.
   */
  cut(): void {
    this.#cut = true;
    if (!this.refused) this.#answer = undefined;
  }

  async #store(frame: Frame): Promise<ReplyFrame | undefined> {
    const ask = { frame: encodeFrame(frame), capacity: RUN_CAPACITY, until: 0, mode: 'store' } as const;
    return decodeReplyFrame(await this.#core.ask(ask));
  }

  async #burst(frames: readonly ReplyFrame[]): Promise<Uint8Array[]> {
    await sleep(BEAT_MS - (Date.now() % BEAT_MS));
    return Array.from({ length: paddedBurst(frames.length) }, (_, index) =>
      encodeRunChunk('down', encodeReplyFrame(frames[index], RUN_CAPACITY), this.#written++ === 0),
    );
  }
}
