/** The file that `account import` reads, and the one that it prints. */
import type { AccountSecret, NewAccount } from '@tacet/gateway/accounts';
import { type BadLine, findTable } from '@tacet/runtime/csv';
import { readText } from '@tacet/runtime/files';
import { TacetError } from '@tacet/shared/errors';
import { stringify } from 'csv-stringify/sync';
import { printWhole } from './print-whole.ts';

const COLUMNS = { name: ['name'], scopes: ['scopes', 'scope'], quota: ['quota', 'quotas'] };

interface AccountFile {
  readonly accounts: NewAccount[];
  /** Where the account with this index stands. */
  place(index: number): string;
  /** The columns that mean nothing here. */
  readonly ignored: string[];
}

export function readAccountFile(file: string): AccountFile {
  const rowAt = (line: number | undefined): string => `Row ${line} of ${file}`;
  const badLine: BadLine = (line, cause) =>
    new TacetError('ACCOUNT_INVALID', `${rowAt(line)}: ${cause} Nothing was imported.`);
  // A table that was copied from a chat or a wiki may come in its code fence.
  const text = readText(file, 'file of accounts').replace(/^```\w*$/gm, '');
  const table = findTable(text.split(/\r\n|\r|\n/), ['name'], badLine);
  const [name, scopes, quota] = Object.values(COLUMNS).map((spellings) => {
    const [first = -1, second] = table.names.flatMap((column, index) => (spellings.includes(column) ? [index] : []));
    if (second !== undefined) throw badLine(table.line, `"${spellings[0]}" is there twice. Remove one.`);
    // Left out, such a column would give every account the default: all scopes, or a million calls.
    const near =
      first < 0 && table.names.find((column) => column.split(/\P{L}/u).some((word) => spellings.includes(word)));
    if (near) throw badLine(table.line, `the column "${near}" is not read. Call it "${spellings[0]}", or remove it.`);
    return (cells: readonly string[]): string => cells[first]?.trim() ?? '';
  }) as [CellReader, CellReader, CellReader];

  const [accounts, lines] = [[] as NewAccount[], [] as number[]];
  table.rows((cells, line) => {
    if (!name(cells)) throw badLine(line, 'it has no name.');
    if (/^(#(REF!|VALUE!|N\/A|NAME\?)|\d[.,]\d+E\+\d\d)$/.test(name(cells))) {
      throw badLine(line, `the spreadsheet has turned its name into ${name(cells)}. Format that column as text.`);
    }
    const amount = quota(cells) ? wholeNumber(quota(cells), table.delimiter) : undefined;
    if (Number.isNaN(amount)) {
      throw badLine(line, `its quota ${JSON.stringify(quota(cells))} is no plain whole number. Write it as in 5000.`);
    }
    accounts.push({ name: name(cells), scopes: scopes(cells).match(/[^\s,;|]+/g) ?? undefined, quota: amount });
    lines.push(line);
  });
  if (accounts.length === 0) throw badLine(table.line, 'there are no accounts below this header.');
  const { name: lastName = '', quota: lastQuota } = accounts.at(-1) ?? {};
  const above = accounts.slice(0, -1).reduce((sum, account) => sum + (account.quota ?? 0), 0);
  if (/^(grand )?(totals?|sum)\W*$/i.test(lastName) && accounts.length > 1 && (lastQuota ?? above) === above) {
    throw badLine(lines.at(-1) ?? 0, 'it looks like a total. Remove it, or move it up if it is an account.');
  }
  const known = Object.values(COLUMNS).flat();
  const ignored = table.names.filter((column) => column && !known.includes(column));
  return { accounts, ignored, place: (index) => rowAt(lines[index]) };
}

type CellReader = (cells: readonly string[]) => string;

/** NaN for anything else, such as 1.500 where the point could be a decimal one, or 1.2E+06, which may be rounded. */
function wholeNumber(text: string, delimiter: string): number {
  const plain = /^(\d+)(?:[.,]0{1,2})?$/.exec(text);
  if (plain) return Number(plain[1]);
  const [, digits = '', mark = ''] =
    /^([1-9]\d{0,2}([\s'’.,])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,]0{1,2})?$/.exec(text) ?? [];
  const groups = digits.split(mark);
  // Spreadsheets part their cells with semicolons where the comma is the decimal mark.
  const decimalMarks = { ',': '.', ';': ',' }[delimiter] ?? '.,';
  const doubtful = digits === text && groups.length === 2 && decimalMarks.includes(mark);
  return digits && !doubtful ? Number(groups.join('')) : Number.NaN;
}

export function printSecrets(secrets: readonly AccountSecret[]): Promise<void> {
  // Where a spreadsheet would part the cells at another mark, a formula could start in the middle of a name.
  const text = stringify([...secrets], { header: true, escape_formulas: true, quoted_match: /[;|]/ });
  return printWhole(text, (cause) => `Cannot print the secrets (${cause}). Nothing was imported.`);
}
