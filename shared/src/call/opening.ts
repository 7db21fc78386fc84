import type { Operation } from './operations.ts';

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
