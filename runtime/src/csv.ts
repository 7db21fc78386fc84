/** Tables as spreadsheets save them: with any usual delimiter, a title above the header, empty rows and stray blanks. */
import { messageOf, TacetError } from '@tacet/shared/errors';
import { parse } from 'csv-parse/sync';

const DELIMITERS = [',', ';', '\t', '|'];
/** How far down the header may be, below titles and notes. */
export const HEADER_WITHIN = 50;

export const columnName = (text: string): string => text.trim().toLowerCase();

/** Makes the error for a line of the file. `cause` starts in lower case. */
export type BadLine = (line: number, cause: string) => TacetError;

export interface CsvTable {
  /** The line that the header is on. */
  readonly line: number;
  readonly delimiter: string;
  /** In lower case. */
  readonly names: readonly string[];
  /** Calls `take` for each row below the header that has a value. */
  rows(take: (cells: readonly string[], line: number) => void): void;
}

/** Finds the line and the delimiter that give the required columns. */
export function findTable(lines: readonly string[], required: readonly string[], badLine: BadLine): CsvTable {
  let best = { line: 1, delimiter: ',', names: [] as string[], missing: required };
  for (const [index, text] of lines.slice(0, HEADER_WITHIN).entries()) {
    for (const delimiter of DELIMITERS) {
      const [cells = []] = parse(text, { delimiter, trim: true, relax_quotes: true, skip_records_with_error: true });
      const names = cells.map(columnName);
      const missing = required.filter((column) => !names.includes(column));
      if (missing.length < best.missing.length) best = { line: index + 1, delimiter, names, missing };
    }
  }
  const { missing, ...header } = best;
  if (missing.length > 0) {
    throw badLine(header.line, `the header lacks ${missing.join(', ')}. It needs: ${required.join(', ')}.`);
  }
  return { ...header, rows: (take) => readRows(lines, header, badLine, take) };
}

function readRows(
  lines: readonly string[],
  { line: headerLine, delimiter, names }: Omit<CsvTable, 'rows'>,
  badLine: BadLine,
  take: Parameters<CsvTable['rows']>[0],
): void {
  let width: number | undefined;
  let lastLine = headerLine;
  // The lines above are blanked, not cut, so that the parser's line numbers are the file's.
  const body = lines.map((text, index) => (index < headerLine ? '' : text)).join('\n');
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
        if (!names.every((name, index) => name === columnName(cells[index] ?? ''))) take(cells, line);
        lastLine = line;
        return null;
      },
    });
  } catch (error) {
    if (error instanceof TacetError) throw error;
    throw badLine(lastLine + 1, `it is not valid CSV (${messageOf(error)}).`);
  }
}
