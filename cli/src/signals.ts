const STOPPING = ['SIGINT', 'SIGTERM'] as const;

/** Resolves at the next SIGINT or SIGTERM. The one after it ends the process, unless this is called again. */
export function stopSignal(): Promise<void> {
  return new Promise((resolve) => {
    const stop = (): void => {
      for (const signal of STOPPING) process.off(signal, stop);
      resolve();
    };
    for (const signal of STOPPING) process.on(signal, stop);
  });
}

/** Runs `work` before SIGINT or SIGTERM ends the process, which still dies of the signal. Returns what undoes this. */
export function beforeStopping(work: () => void): () => void {
  const forget = (): void => {
    for (const signal of STOPPING) process.off(signal, stop);
  };
  const stop = (signal: NodeJS.Signals): void => {
    forget();
    work();
    process.kill(process.pid, signal);
  };
  for (const signal of STOPPING) process.on(signal, stop);
  return forget;
}

interface ServerSignals {
  /** Tells the operator what a signal did. */
  say(message: string): void;
  /** For SIGHUP. */
  reload(): void;
}

/**
 * Keeps a server from dying of a signal, and resolves when it should drain. Call it before the server starts.
 * Log rotation and a closed terminal send SIGHUP or SIGUSR2 to processes that they know nothing of.
 */
export function serverSignals({ say, reload }: ServerSignals): Promise<void> {
  process.on('SIGHUP', reload);
  // Without a listener, SIGUSR1 opens Node's debugger, through which any local user could read the keys.
  for (const signal of ['SIGUSR1', 'SIGUSR2', 'SIGALRM']) process.on(signal, () => say(`${signal} is ignored.`));
  // A terminal or a pipe that has gone must not take the server with it.
  for (const stream of [process.stdout, process.stderr]) stream.removeAllListeners('error').on('error', () => {});
  // SIGQUIT is how nginx is told to drain. Its default would dump the keys to a core file.
  process.on('SIGQUIT', () => process.emit('SIGTERM', 'SIGTERM'));
  return stopSignal();
}
