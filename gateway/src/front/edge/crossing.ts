/**
 * Carries held frames from the edge to the core, and their answers back. Every cell takes a slot of its full size each
 * way, cover too, and every answer returns at its deadline. So the edge does the same work at the same times whatever
 * the cells held, and a relay that sends many at once learns nothing from how long they keep it busy.
 */
import { cellCapacity, NO_BYTES } from '@tacet/shared/call';
import type { Clock } from '@tacet/shared/pacing';
import type { Answer, CellFrame } from './engine.ts';

/** Frames with the core. Past this a frame is dropped, and its cell gets an empty reply like any other. */
const MAX_ASKED = 16_384;
/** Between a deadline and the sending of its answers, for the calls' own timers to fire. */
const COLLECT_MS = 1;
/** A slot's id (4 bytes), deadline (8), room for the answer (2), own room (2) and the length used (2). */
const HEAD_BYTES = 18;

interface Slot {
  readonly id: number;
  readonly until: number;
  readonly answerRoom: number;
  readonly room: number;
  bytes: Uint8Array;
}

/** The edge's end. What is asked in one turn of the event loop crosses in one batch. */
export class FrameSender {
  readonly #post: (batch: Uint8Array) => void;
  readonly #soon: (action: () => void) => unknown;
  readonly #asked = new Map<number, Answer>();
  readonly #outbox: Slot[] = [];
  #nextId = 0;

  constructor(post: (batch: Uint8Array) => void, soon: (action: () => void) => unknown) {
    this.#post = post;
    this.#soon = soon;
  }

  ask({ frame, cell, until }: CellFrame, answer: Answer): void {
    if (this.#asked.size >= MAX_ASKED) return;
    const id = this.#nextId++ >>> 0;
    this.#asked.set(id, answer);
    const slot = { id, until, answerRoom: cellCapacity('down', cell.down), room: cell.up, bytes: frame };
    if (this.#outbox.push(slot) === 1) this.#soon(() => this.#post(encodeBatch(this.#outbox.splice(0))));
  }

  hear(batch: Uint8Array): void {
    for (const { id, bytes } of decodeBatch(batch)) {
      this.#asked.get(id)?.(bytes);
      this.#asked.delete(id);
    }
  }
}

/** Asks the calls about a frame. The answer is at most `capacity` bytes long, and due in `waitMs`. */
export type AskCalls = (frame: Uint8Array, capacity: number, waitMs: number, answer: Answer) => void;

/** The core's end. Its clock must be the edge's. */
export class FrameReceiver {
  readonly #clock: Clock;
  readonly #ask: AskCalls;
  readonly #post: (batch: Uint8Array) => void;
  readonly #due = new Map<number, Slot[]>();

  constructor(clock: Clock, ask: AskCalls, post: (batch: Uint8Array) => void) {
    this.#clock = clock;
    this.#ask = ask;
    this.#post = post;
  }

  hear(batch: Uint8Array): void {
    for (const { id, until, answerRoom, bytes } of decodeBatch(batch)) {
      const slot: Slot = { id, until, answerRoom: 0, room: answerRoom, bytes: NO_BYTES };
      this.#slotsAt(until).push(slot);
      if (bytes.length === 0) continue;
      // A copy, or a call that keeps its frame would keep the whole batch in memory.
      this.#ask(bytes.slice(), answerRoom, until - this.#clock.now(), (answer) => {
        slot.bytes = answer;
      });
    }
  }

  #slotsAt(until: number): Slot[] {
    const known = this.#due.get(until);
    if (known) return known;
    const slots: Slot[] = [];
    this.#due.set(until, slots);
    this.#clock.at(until + COLLECT_MS, () => {
      this.#due.delete(until);
      this.#post(encodeBatch(slots));
    });
    return slots;
  }
}

function encodeBatch(slots: readonly Slot[]): Uint8Array {
  const batch = new Uint8Array(slots.reduce((sum, { room }) => sum + HEAD_BYTES + room, 0));
  const view = new DataView(batch.buffer);
  let at = 0;
  for (const { id, until, answerRoom, room, bytes } of slots) {
    view.setUint32(at, id);
    view.setFloat64(at + 4, until);
    view.setUint16(at + 12, answerRoom);
    view.setUint16(at + 14, room);
    view.setUint16(at + 16, bytes.length);
    batch.set(bytes, at + HEAD_BYTES);
    at += HEAD_BYTES + room;
  }
  return batch;
}

function* decodeBatch(batch: Uint8Array): Generator<Slot> {
  const view = new DataView(batch.buffer, batch.byteOffset, batch.length);
  for (let at = 0; at < batch.length; ) {
    const room = view.getUint16(at + 14);
    const bytes = new Uint8Array(batch.buffer, batch.byteOffset + at + HEAD_BYTES, view.getUint16(at + 16));
    yield { id: view.getUint32(at), until: view.getFloat64(at + 4), answerRoom: view.getUint16(at + 12), room, bytes };
    at += HEAD_BYTES + room;
  }
}
