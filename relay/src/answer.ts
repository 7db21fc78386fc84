import type { Fault } from './faults.ts';

/** The client's side of one exchange. Exactly one of `whole`, `end` and `fail` finishes it. */
export interface Answer {
  /** A response that arrived in one piece. */
  whole(status: number, mediaType: string | undefined, body: Uint8Array): void;
  start(status: number, mediaType: string | undefined, length: string | undefined): void;
  /** Returns false when the client is behind. The exchange then waits until it is resumed or aborted. */
  write(bytes: Uint8Array, exchange: Exchange): boolean;
  end(): void;
  /** Before `start`, an error response. After it, a cut: a broken response must never look whole. */
  fail(fault: Fault): void;
}

/** The gateway's side of one exchange. */
export interface Exchange {
  resume(): void;
  /** Breaks it off, and fails the answer with `fault` unless that has finished. */
  abort(fault: Fault): void;
}
