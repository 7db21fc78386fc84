import {
  appendFileSync,
  closeSync,
  existsSync,
  mkdirSync,
  openSync,
  readSync,
  renameSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { stringify } from 'csv-stringify/sync';
import type { Contests } from './evaluate.ts';
import type { Recording, Sample, TraceEvent } from './model.ts';
import { opening } from './observe/features.ts';
import type { Results } from './results.ts';

const LABEL_COLUMNS = ['profile', 'game', 'group', 'workflow', 'label', 'client', 'run', 'fold'];

/** How our data files begin. Their names are ones that researchers give to their own. */
const BEGINNINGS = { 'traces.jsonl': '{"profile":', 'labels.csv': LABEL_COLUMNS.join() };

function isSomeoneElses(path: string, beginning: string): boolean {
  if (!existsSync(path)) return false;
  const head = Buffer.alloc(beginning.length);
  const file = openSync(path, 'r');
  try {
    const text = head.toString('utf8', 0, readSync(file, head));
    return text !== '' && !text.startsWith(beginning);
  } finally {
    closeSync(file);
  }
}

const compact = (events: readonly TraceEvent[]): unknown[] =>
  opening(events).map(({ at, connection, direction, size, endpoint }) => [
    Math.round(at * 1000) / 1000,
    connection,
    direction,
    size,
    ...(endpoint === undefined ? [] : [endpoint]),
  ]);

/** A run's folder. Everything is written as soon as it is measured, so an interruption loses nothing. */
export class Output {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
    try {
      mkdirSync(folder, { recursive: true });
      for (const [name, beginning] of Object.entries(BEGINNINGS)) {
        if (isSomeoneElses(join(folder, name), beginning)) {
          throw new Error(`its ${name} is not from a testbed run and would be replaced. Choose another folder`);
        }
      }
      this.#replace('traces.jsonl', '');
      this.#replace('labels.csv', stringify([LABEL_COLUMNS]));
    } catch (error) {
      throw new TacetError('CONFIG_ERROR', `Cannot write to the folder ${folder}: ${messageOf(error)}.`);
    }
  }

  trace(profile: string, group: keyof Sample, { workflow, events, relay }: Recording): void {
    const { id, label } = workflow;
    const line = { profile, group, workflow: id, label, link: compact(events), relay: relay && compact(relay) };
    appendFileSync(join(this.#folder, 'traces.jsonl'), `${JSON.stringify(line)}\n`);
  }

  labels(profile: string, contests: Contests): void {
    const rows = Object.entries(contests).flatMap(([game, { recordings, labels, folds }]) => {
      if (game === 'idle or busy' && !labels.includes('idle')) return [];
      return recordings.map(({ workflow: { id, client, run, calls } }, i) => {
        const group = game === 'meddled class' ? 'meddled' : calls.length > 0 ? 'busy' : 'idle';
        return [profile, game, group, id, labels[i], client, run, folds[i]];
      });
    });
    // A label such as `=1+1` must stay text in a spreadsheet.
    appendFileSync(join(this.#folder, 'labels.csv'), stringify(rows, { escape_formulas: true }));
  }

  results(results: Results): void {
    this.#replace('results.json', `${JSON.stringify(results, null, 2)}\n`);
  }

  async report(results: Results): Promise<void> {
    const { renderReport } = await import('./report/page.ts');
    this.#replace('report.html', renderReport(results));
  }

  #replace(name: string, content: string): void {
    const path = join(this.#folder, name);
    writeFileSync(`${path}.part`, content);
    renameSync(`${path}.part`, path);
  }
}
