/** The four protections of arXiv 2606.07150. They rewrite messages, with no network, exactly as the paper does. */
import type { TraceEvent, Workflow } from '../model.ts';
import { trafficObserver } from './features.ts';
import { assignFolds } from './folds.ts';
import { isScored, type Score, type Scoring, score } from './score.ts';

export const PAPER_ROWS = [
  { name: 'none', fresh: false, padded: false, published: { accuracy: 0.99, kappa: 0.896 } },
  { name: 'fresh identifiers', fresh: true, padded: false, published: { accuracy: 0.954, kappa: 0.834 } },
  { name: 'padding and cadence', fresh: false, padded: true, published: { accuracy: 0.988, kappa: 0.918 } },
  { name: 'both', fresh: true, padded: true, published: { accuracy: 0.42, kappa: 0.122 } },
] as const;
type Protection = (typeof PAPER_ROWS)[number];

export interface PaperRow extends Score {
  readonly name: string;
  readonly kappa: number;
  readonly published: { readonly accuracy: number; readonly kappa: number };
}

/** The paper cuts an opening at a whole stage, which is two calls. */
function messages({ calls }: Workflow, { fresh, padded }: Protection, fraction: number): TraceEvent[] {
  const events: TraceEvent[] = [];
  let at = -(calls[0]?.afterMs ?? 0);
  for (const [index, call] of calls.slice(0, 2 * Math.ceil((fraction * calls.length) / 2)).entries()) {
    const route = fresh
      ? { connection: index }
      : { connection: calls.findIndex(({ peer }) => peer === call.peer), endpoint: call.peer };
    for (const message of [call, ...call.replies]) {
      at += message.afterMs;
      const shape = padded ? { at: 1000 * events.length, size: 4096 } : { at, size: message.size };
      events.push({ ...route, ...shape, direction: message === call ? 'up' : 'down' });
    }
  }
  return events;
}

/** Sets the testbed's own observer on one of the paper's rows. */
export function scorePaperRow(workflows: readonly Workflow[], protection: Protection, scoring: Scoring): PaperRow {
  const labels = workflows.map(({ label }) => label);
  const folds = assignFolds(workflows, scoring.random);
  const [whole, early] = [1, 0.2].map((fraction) => {
    const features = workflows.map((workflow) => trafficObserver.features(messages(workflow, protection, fraction)));
    return score({ features, labels, folds }, scoring);
  });
  if (!isScored(whole) || !isScored(early)) throw new RangeError('The published experiment needs more workflows.');
  return { name: protection.name, ...whole, kappa: early.kappa, published: protection.published };
}
