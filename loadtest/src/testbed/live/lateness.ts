import { monitorEventLoopDelay } from 'node:perf_hooks';

/** If the clients' thread keeps an event waiting this long on average, a run measures the machine more than the product. */
export const OVERLOADED_MS = 15;

/** Starts to watch this thread. The function returned stops, and gives how late an event ran on average, in milliseconds. */
export function watchLateness(): () => number {
  const delays = monitorEventLoopDelay({ resolution: 5 });
  delays.enable();
  return () => {
    delays.disable();
    // An event is the likelier to fall in a stall the longer that is, and then waits half of it.
    return Math.round((delays.mean + delays.stddev ** 2 / delays.mean) / 2e6);
  };
}
