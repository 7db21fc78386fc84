/** Time in milliseconds, real or virtual, for a core that has to wait. */
export interface Clock {
  now(): number;
  /** Runs `action` at `time`, unless the function returned is called first. */
  at(time: number, action: () => void): () => void;
  /** A clock that has this runs its actions a little early, and this blocks for the rest. */
  reach?(time: number): void;
}
