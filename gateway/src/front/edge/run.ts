import { setTimeout as sleep } from 'node:timers/promises';
import { equalBytes } from '@tacet/shared/bytes';
import {
  DATA_FRAME_OVERHEAD,
  decodeFrame,
  decodeReplyFrame,
  decodeRunChunk,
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
import type { Core, Fetch } from './protocol.ts';

/** A run ends here, well inside what one key may seal (chunked OHTTP §7.3), and the client starts another. */
const MAX_REPLY_CHUNKS = 65_536;
const BURST_CAPACITY = RUN_BURST.down * (RUN_CAPACITY - DATA_FRAME_OVERHEAD);
/** How long a stream stays silent before it carries an empty frame, which keeps every hop's timers quiet. */
const KEEP_ALIVE_MS = 10_000;

/**
 * A call's reply from `offset` on, until it ends or the core has no more for this stream.
 * Without `ack` there is no client to acknowledge, and what has been fetched counts as consumed.
 */
export async function* fetchReply(
  core: Core,
  from: Pick<Fetch, 'callId' | 'stream' | 'offset' | 'capacity'> & { readonly ack?: number },
): AsyncGenerator<ReplyFrame> {
  for (let first = true, offset = from.offset; ; first = false) {
    const until = Date.now() + KEEP_ALIVE_MS;
    const reply = decodeReplyFrame(await core.fetch({ ...from, first, offset, ack: from.ack ?? offset, until }));
    if (!reply) return;
    yield reply;
    if (reply.kind !== 'data' || reply.end) return;
    offset = reply.offset + reply.data.length;
  }
}

/** The gateway's end of one run: its frames go to the core as they come, and then its reply is fetched in bursts. */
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
    const frames = chunks.flatMap((chunk) => {
      // A copy, since a view would cross to the core with all of the memory behind it.
      const bytes = new Uint8Array(decodeRunChunk('up', chunk, this.#chunks++ === 0));
      const frame = decodeFrame(bytes);
      return frame ? [{ ...frame, bytes }] : [];
    });
    if (this.#chunks > RUN_BURST.up)
      throw new TacetError('TOO_LARGE', `A run carries at most ${RUN_BURST.up} chunks up.`);
    const { callId } = this.#first ?? frames[0] ?? {};
    if (callId && frames.some((frame) => !equalBytes(frame.callId, callId)))
      throw new TacetError('MALFORMED', "A run's frames must belong to one call.");
    // The first frame goes alone: nothing more is buffered until the call has been admitted.
    for (const batch of this.#first ? [frames] : [frames.slice(0, 1), frames.slice(1)]) {
      this.#first ??= batch[0];
      if (this.refused || batch.length === 0) return;
      this.#answer = (await Promise.all(batch.map(({ bytes }) => this.#store(bytes)))).at(-1);
    }
  }

  /** Bursts of plaintext chunks, each padded and leaving on a beat. */
  async *reply(): AsyncGenerator<Uint8Array[]> {
    const first = this.#first;
    if (first && !this.refused && !this.#cut) {
      const { callId, poll, ack, gap } = first;
      const from = {
        callId: new Uint8Array(callId),
        stream: poll,
        ack,
        offset: gap?.offset ?? 0,
        capacity: BURST_CAPACITY,
      };
      const until = gap?.length ? gap.offset + gap.length : Number.POSITIVE_INFINITY;
      for await (const frame of fetchReply(this.#core, from)) {
        yield await this.#burst(splitReplyFrame(frame, RUN_CAPACITY));
        const reached = frame.kind === 'data' && frame.offset + frame.data.length >= until;
        if (reached || this.#written >= MAX_REPLY_CHUNKS) return;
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

  async #store(frame: Uint8Array): Promise<ReplyFrame | undefined> {
    return decodeReplyFrame(await this.#core.answer({ frame, capacity: RUN_CAPACITY, until: 0, mode: 'store' }));
  }

  async #burst(frames: readonly ReplyFrame[]): Promise<Uint8Array[]> {
    await sleep(BEAT_MS - (Date.now() % BEAT_MS));
    return Array.from({ length: paddedBurst(frames.length) }, (_, index) =>
      encodeRunChunk('down', encodeReplyFrame(frames[index], RUN_CAPACITY), this.#written++ === 0),
    );
  }
}
