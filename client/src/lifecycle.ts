/** How everything that runs comes to an end: a lane, a link, a session and a sidecar. */
export interface Lifecycle {
  /** Fails the open calls now. It resolves when the current epoch is over, or at once if the lane sleeps. */
  close(): Promise<void>;
  /** Stops at once, which shows an observer when the work ended. */
  destroy(): Promise<void>;
  /** Resolves when it has stopped, for whatever reason, such as the end of `stayForMs`. */
  readonly closed: Promise<void>;
}

interface StopSteps {
  /** Stops whatever would give the parts new work. */
  before?(): unknown;
  /** What is running at this moment. */
  parts(): readonly Omit<Lifecycle, 'closed'>[];
  /** Frees what the parts needed to their end. */
  after(): unknown;
}

/** The lifecycle of something made of parts. `before` and `after` run once, and `destroy` may cut a `close` short. */
export function lifecycleOf({ before, parts, after }: StopSteps): Lifecycle {
  let prepared: Promise<unknown> | undefined;
  const prepare = (): Promise<unknown> => {
    prepared ??= Promise.resolve(before?.());
    return prepared;
  };
  let begin = (): void => {};
  const closed = new Promise<void>((resolve) => {
    begin = resolve;
  }).then(async () => {
    await prepare();
    await Promise.allSettled(parts().map((part) => part.close()));
    await after();
  });
  const close = (): Promise<void> => {
    void prepare();
    begin();
    return closed;
  };
  const destroy = async (): Promise<void> => {
    await prepare();
    await Promise.all(parts().map((part) => part.destroy()));
    await close();
  };
  return { close, destroy, closed };
}
