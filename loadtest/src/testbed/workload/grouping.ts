/** Which workflow an HTTP request belongs to, for the recorder and for HAR files alike. */

/** A caller may set these on its requests. */
export const NAMING_HEADERS = { workflow: 'tacet-workflow', label: 'tacet-label', client: 'tacet-client' } as const;
export const DEFAULT_GAP_MS = 10_000;

const TRACE_ID = /^[\da-f]{2}-([\da-f]{32})-/;

/** The workflow that a request's headers name: by our own, or by its W3C trace. */
export function namedWorkflow(header: (name: string) => string | undefined): string | undefined {
  return header(NAMING_HEADERS.workflow) || TRACE_ID.exec(header('traceparent') ?? '')?.[1];
}

/** Numbers the stretches of calls that silences part. Calls must come in the order in which they began. */
export class Stretches {
  readonly #gapMs: number;
  #number = 0;
  #open = 0;
  #quietSince = Number.NEGATIVE_INFINITY;

  constructor(gapMs: number) {
    this.#gapMs = gapMs;
  }

  begin(atMs: number): number {
    if (this.#open++ === 0 && atMs - this.#quietSince >= this.#gapMs) this.#number++;
    return this.#number;
  }

  end(atMs: number): void {
    this.#open--;
    this.#quietSince = Math.max(this.#quietSince, atMs);
  }
}
