import { messageOf, TacetError } from '@tacet/shared/errors';
import { parse } from 'csv-parse/sync';

const REQUIRED = ['workflow', 'label', 'time', 'direction', 'size'] as const;
const OPTIONAL = ['client', 'run', 'peer', 'capability', 'call', 'compressed'] as const;
export type Column = (typeof REQUIRED)[number] | (typeof OPTIONAL)[number];

/** One message of a trace file, still as text. A value that is missing is empty. */
export interface TraceRow {
  readonly line: number;
  readonly values: Readonly<Record<Column, string>>;
}

const COLUMNS: readonly Column[] = [...REQUIRED, ...OPTIONAL];
const DELIMITERS = [',', ';', '\t', '|'];
/** How far down the header may be, below titles and notes. */
const HEADER_WITHIN = 50;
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
export function parseRows(text: string): TraceRow[] {
  const lines = text.split(/\r\n|\r|\n/);
  if (/^\s*\[\s*[{\]]/.test(text)) throw badLine(1, 'this is a JSON array. Write one object on each line instead.');
  if (text.trim() === '') throw badLine(1, 'the file is empty.');
  return lines.slice(0, HEADER_WITHIN).some((line) => /^\s*\{\s*["']/.test(line)) ? jsonRows(lines) : csvRows(lines);
}

const columnName = (text: string): string => text.trim().toLowerCase();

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

function jsonRows(lines: readonly string[]): TraceRow[] {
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
    checkDistinct(index + 1, names);
    const cells = entries.map(([name, value]) => {
      if (typeof value !== 'object' || value === null) return String(value ?? '');
      if (!COLUMNS.includes(columnName(name) as Column)) return '';
      throw badLine(index + 1, `its ${columnName(name)} must be text or a number.`);
    });
    return [toRow(index + 1, names, cells)];
  });
}

interface Header {
  readonly index: number;
  readonly delimiter: string;
  readonly names: string[];
  readonly missing: string[];
}

/** The line and delimiter that give the most of the required columns. */
function findHeader(lines: readonly string[]): Header {
  let best: Header = { index: 0, delimiter: ',', names: [], missing: [...REQUIRED] };
  for (const [index, text] of lines.slice(0, HEADER_WITHIN).entries()) {
    for (const delimiter of DELIMITERS) {
      const [cells = []] = parse(text, { delimiter, trim: true, relax_quotes: true, skip_records_with_error: true });
      const names = cells.map(columnName);
      const missing = REQUIRED.filter((column) => !names.includes(column));
      if (missing.length < best.missing.length) best = { index, delimiter, names, missing };
    }
  }
  if (best.missing.length === 0) return best;
  throw badLine(best.index + 1, `the header lacks ${best.missing.join(', ')}. It needs: ${REQUIRED.join(', ')}.`);
}

function csvRows(lines: readonly string[]): TraceRow[] {
  const { index, delimiter, names } = findHeader(lines);
  checkDistinct(index + 1, names);
  const rows: TraceRow[] = [];
  let width: number | undefined;
  // The lines above are blanked, not cut, so that the parser's line numbers are the file's.
  const body = lines.map((text, i) => (i > index ? text : '')).join('\n');
  try {
    parse(body, {
      delimiter,
      trim: true,
      relax_column_count: true,
      relax_quotes: true,
      skip_records_with_empty_values: true,
      on_record(cells, { lines: line }): null {
        // A delimiter at the end of every row is harmless; one more in a single row has moved its values.
        width ??= Math.max(names.length, cells.length);
        if (cells.length > width || cells.slice(names.length).some((cell) => cell !== '')) {
          throw badLine(line, `it has more values than the header. Put quotes around any that holds "${delimiter}".`);
        }
        // Files that were joined end to end repeat their header.
        if (!names.every((name, i) => name === columnName(cells[i] ?? ''))) rows.push(toRow(line, names, cells));
        checkCount(rows.length);
        return null;
      },
    });
  } catch (error) {
    if (error instanceof TacetError) throw error;
    throw badLine((rows.at(-1)?.line ?? index + 1) + 1, `it is not valid CSV (${messageOf(error)}).`);
  }
  return rows;
}
