export type Warn = (message: string) => void;

const REMEMBERED = 256;

/** Gives each warning once, so that one per call does not flood a log. */
export function warnOnce(sink: Warn = (message) => process.emitWarning(message, 'TacetWarning')): Warn {
  const given = new Set<string>();
  return (message) => {
    if (given.has(message)) return;
    if (given.size >= REMEMBERED) given.clear();
    given.add(message);
    sink(message);
  };
}
