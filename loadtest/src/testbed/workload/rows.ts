import { columnName, findTable, HEADER_WITHIN } from '@tacet/runtime/csv';
import { TacetError } from '@tacet/shared/errors';
import { type OnNote, quote } from './assemble.ts';

const REQUIRED = ['workflow', 'label', 'time', 'direction', 'size'] as const;
const OPTIONAL = ['client', 'run', 'peer', 'capability', 'call', 'compressed'] as const;
export type Column = (typeof REQUIRED)[number] | (typeof OPTIONAL)[number];

/** One message of a trace file, still as text. A value that is missing is empty. */
export interface TraceRow {
  readonly line: number;
  readonly values: Readonly<Record<Column, string>>;
}

const COLUMNS: readonly Column[] = [...REQUIRED, ...OPTIONAL];
const MAX_UNUSED_SHOWN = 10;
const MAX_MESSAGES = 1_000_000;

/** Throws once a trace file has given more messages than a run can hold. */
export function checkCount(messages: number): void {
  if (messages <= MAX_MESSAGES) return;
  throw new TacetError('TRACE_INVALID', `There are over ${MAX_MESSAGES} messages. Give a part of them.`);
}

export function badLine(line: number, cause: string): TacetError {
  return new TacetError('TRACE_INVALID', `Line ${line} of the trace file: ${cause}`);
}

/** The rows of JSON Lines, or of CSV as spreadsheets save it. */
export function parseRows(text: string, note: OnNote): TraceRow[] {
  const lines = text.split(/\r\n|\r|\n/);
  if (/^\s*\[\s*[{\]]/.test(text)) throw badLine(1, 'this is a JSON array. Write one object on each line instead.');
  if (text.trim() === '') throw badLine(1, 'the file is empty.');
  const isJson = lines.slice(0, HEADER_WITHIN).some((line) => /^\s*\{\s*["']/.test(line));
  // A `call_id` that was meant for `call` would pair replies wrongly, unseen.
  const unused = new Set<string>();
  const rows = (isJson ? jsonRows : csvRows)(lines, (line, names) => {
    checkDistinct(line, names);
    for (const name of names) {
      if (name && unused.size < MAX_UNUSED_SHOWN && !COLUMNS.includes(name as Column)) unused.add(name);
    }
  });
  if (unused.size > 0) {
    note(
      `Columns that are left out: ${[...unused].map(quote).join(', ')}. The optional ones are ${OPTIONAL.join(', ')}.`,
    );
  }
  return rows;
}

function toRow(line: number, names: readonly string[], cells: readonly string[]): TraceRow {
  const entries = COLUMNS.map((column) => [column, cells[names.indexOf(column)]?.trim().normalize() ?? '']);
  const values = Object.fromEntries(entries) as TraceRow['values'];
  const missing = REQUIRED.find((column) => values[column] === '');
  if (missing) throw badLine(line, `it has no ${missing}. Every message needs: ${REQUIRED.join(', ')}.`);
  return { line, values };
}

function checkDistinct(line: number, names: readonly string[]): void {
  const twice = COLUMNS.find((column) => names.indexOf(column) !== names.lastIndexOf(column));
  if (twice) throw badLine(line, `"${twice}" is there twice. Remove one.`);
}

type OnNames = (line: number, names: readonly string[]) => void;

function jsonRows(lines: readonly string[], onNames: OnNames): TraceRow[] {
  let count = 0;
  return lines.flatMap((text, index) => {
    if (text.trim() === '') return [];
    checkCount(++count);
    let entries: [string, unknown][];
    try {
      entries = Object.entries(JSON.parse(text));
    } catch {
      throw badLine(index + 1, 'it is not a JSON object. Write one whole object on each line.');
    }
    const names = entries.map(([name]) => columnName(name));
    onNames(index + 1, names);
    const cells = entries.map(([name, value]) => {
      if (typeof value !== 'object' || value === null) return String(value ?? '');
      if (!COLUMNS.includes(columnName(name) as Column)) return '';
      throw badLine(index + 1, `its ${columnName(name)} must be text or a number.`);
    });
    return [toRow(index + 1, names, cells)];
  });
}

function csvRows(lines: readonly string[], onNames: OnNames): TraceRow[] {
  const table = findTable(lines, REQUIRED, badLine);
  onNames(table.line, table.names);
  const rows: TraceRow[] = [];
  table.rows((cells, line) => checkCount(rows.push(toRow(line, table.names, cells))));
  return rows;
}
