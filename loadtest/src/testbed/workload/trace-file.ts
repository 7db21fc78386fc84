/** Trace files with one message a row, in CSV or JSON Lines. */
import { TacetError } from '@tacet/shared/errors';
import type { Workflow } from '../model.ts';
import { groupBy } from '../numbers.ts';
import { assemble, type OnNote, quote, type TracedMessage } from './assemble.ts';
import { CARD_CALL, withoutLoneCards } from './grouping.ts';
import { isoSeconds } from './iso-time.ts';
import { badLine, type Column, parseRows, type TraceRow } from './rows.ts';

const NUMBER = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
/** Either a fraction or a thousands separator, depending on the country. */
const THOUSANDS = /^[+-]?[1-9]\d{0,2}[.,]\d{3}$/;
/** As seconds since 1970 this is the year 5138, and as milliseconds 1973. */
const MAX_SECONDS = 1e11;
const DIRECTIONS = new Map([
  ['up', true],
  ['c2s', true],
  ['down', false],
  ['s2c', false],
]);

export function parseWorkflows(text: string, note: OnNote = () => {}): Workflow[] {
  const rows = parseRows(text, note);
  if (rows.length === 0) throw new TacetError('TRACE_INVALID', 'The trace file has a header but no messages.');
  const messages = rows.map(toMessage);
  checkDecimalMark(rows);
  checkZones(rows);
  for (const column of ['label', 'client', 'run'] as const) checkSpelling(rows, column);
  return assemble(withoutLoneCards(messages, note), 'Line', note);
}

/** Only differences between times count, so a zone may be left out, but not from some of a workflow's times. */
function checkZones(rows: readonly TraceRow[]): void {
  const zoned = ({ values }: TraceRow): boolean => isoSeconds(values.time)?.zoned === true;
  for (const [first, ...rest] of groupBy(rows, ({ values }) => values.workflow).values()) {
    const usual = zoned(first as TraceRow);
    const other = rest.find((row) => zoned(row) !== usual);
    if (other) throw badLine(other.line, `of its time and that on line ${first?.line}, only one has a time zone.`);
  }
}

/** A comma in a time is a decimal mark only if the file shows that it cannot be a thousands separator. */
function checkDecimalMark(rows: readonly TraceRow[]): void {
  const commas = rows.filter(({ values }) => values.time.includes(',') && NUMBER.test(values.time));
  const [first] = commas;
  if (!first) return;
  if (
    commas.every(({ values }) => THOUSANDS.test(values.time)) ||
    rows.some(({ values }) => values.time.includes('.'))
  ) {
    throw badLine(first.line, `the time ${quote(first.values.time)} is ambiguous. Write it as in 1234.5.`);
  }
}

/** `Refund` and `refund` may be one class or two, and a wrong guess would change the scores unseen. */
function checkSpelling(rows: readonly TraceRow[], column: Column): void {
  for (const [first, ...rest] of groupBy(rows, ({ values }) => values[column].toLowerCase()).values()) {
    const other = rest.find(({ values }) => values[column] !== first?.values[column]);
    if (!first || !other) continue;
    const [here, there] = [other, first].map(({ values }) => quote(values[column]));
    throw badLine(other.line, `its ${column} ${here} is ${there} on line ${first.line}. Use one letter case for it.`);
  }
}

const toNumber = (text: string): number => (NUMBER.test(text) ? Number(text.replace(',', '.')) : Number.NaN);

function toMessage({ line, values }: TraceRow): TracedMessage {
  const { time, direction, size, compressed, ...names } = values;
  const seconds = isoSeconds(time)?.seconds ?? toNumber(time);
  if (!Number.isFinite(seconds)) {
    throw badLine(
      line,
      `the time ${quote(time)} is not a number of seconds, or a time such as 2026-05-01T09:30:00.250Z.`,
    );
  }
  if (toNumber(time) >= MAX_SECONDS) {
    throw badLine(
      line,
      `the time ${quote(time)} is too large for seconds. Divide milliseconds by 1000, or use ISO 8601.`,
    );
  }
  const up = DIRECTIONS.get(direction.toLowerCase());
  if (up === undefined) throw badLine(line, `the direction ${quote(direction)} is neither up nor down.`);
  const bytes = (column: Column): number => {
    const [text, value] = [values[column], toNumber(values[column])];
    if (!THOUSANDS.test(text) && Number.isInteger(value) && value >= 0) return value;
    throw badLine(line, `"${column}" is ${quote(text)}, which is not a whole number of bytes. Write digits only.`);
  };
  const card = names.call.startsWith(CARD_CALL);
  const recorded = compressed !== '' && { recorded: true, card, compressed: bytes('compressed') };
  return { ...names, position: line, seconds, up, size: bytes('size'), ...recorded };
}
