/**
 * One frame, handed from the edge that decrypted it to the node that holds its call. The answer is an encoded
 * reply frame. An empty one says nothing, and the client treats its frame as lost.
 */
export interface Ask {
  readonly frame: Uint8Array;
  /** The longest answer that the carrier holds. */
  readonly capacity: number;
  /** Unix milliseconds by which to answer with whatever is ready. */
  readonly until: number;
  /**
   * `held` waits for a full cell, and `prompt` for any bytes. `run` starts drawing at the frame's gap, and `resume`
   * goes on from there; both answer nothing when that run has no more to do. `store` keeps the frame and draws nothing.
   */
  readonly mode: 'held' | 'prompt' | 'run' | 'resume' | 'store';
}

/** A standard OHTTP request, opened. */
export interface BareRequest {
  readonly enc: Uint8Array;
  readonly plaintext: Uint8Array;
  /** Set unless the exchange is chunked: many standard clients read only known-length Binary HTTP. */
  readonly knownLength: boolean;
}

/** The call whose down stream is the answer, or the BHTTP response that refuses it. */
export type BareOutcome = { readonly callId: Uint8Array } | { readonly response: Uint8Array };
