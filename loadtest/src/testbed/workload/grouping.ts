/** Which workflow an HTTP request belongs to, for the recorder and for HAR files alike. */

import { TacetError } from '@tacet/shared/errors';
import type { OnNote, TracedMessage } from './assemble.ts';

/** A caller may set these on its requests. */
export const NAMING_HEADERS = { workflow: 'tacet-workflow', label: 'tacet-label', client: 'tacet-client' } as const;
export const DEFAULT_GAP_MS = 10_000;

/** In a recording, which has no paths, the `call` of a card's fetch starts with this. */
export const CARD_CALL = 'agent-card-';

const CARD_PATH = /\/\.well-known\/agent(-card)?\.json(\?|$)/;
const TRACE_ID = /^[\da-f]{2}-([\da-f]{32})-/;

/** The workflow that a request's headers name: by our own, or by its W3C trace. */
export function namedWorkflow(header: (name: string) => string | undefined): string | undefined {
  return header(NAMING_HEADERS.workflow) || TRACE_ID.exec(header('traceparent') ?? '')?.[1];
}

export const fetchesCard = (method = '', url = ''): boolean => method.toUpperCase() === 'GET' && CARD_PATH.test(url);

export class OnlyCards extends TacetError {
  constructor() {
    super('TRACE_INVALID', 'The trace file has fetches of agent cards, and no call.');
  }
}

/**
 * An SDK fetches a card before any work, and without the work's headers or trace. Such workflows look alike in every
 * class, so scoring them would understate a leak.
 */
export function withoutLoneCards<M extends Pick<TracedMessage, 'workflow' | 'card'>>(
  messages: readonly M[],
  note: OnNote,
): M[] {
  const working = new Set(messages.filter(({ card }) => !card).map(({ workflow }) => workflow));
  const lone = new Set(messages.map(({ workflow }) => workflow)).size - working.size;
  if (working.size === 0) throw new OnlyCards();
  if (lone > 0) note(`Workflows that only fetch agent cards are left out: ${lone}.`);
  return messages.filter(({ workflow }) => working.has(workflow));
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
