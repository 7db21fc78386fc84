import { readText } from '@tacet/runtime/files';
import { TacetError } from '@tacet/shared/errors';
import type { Call, Workflow } from '../model.ts';
import { groupBy } from '../numbers.ts';
import { badLine, type Column, parseRows, type TraceRow } from './rows.ts';

const MAX_MESSAGE_BYTES = 4 * 1024 * 1024;
const MAX_WORKFLOW_SECONDS = 3600;
const MAX_CLASSES = 256;

const NUMBER = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
/** Either a fraction or a thousands separator, depending on the country. */
const THOUSANDS = /^[+-]?[1-9]\d{0,2}[.,]\d{3}$/;
const DIRECTIONS = new Map([
  ['up', true],
  ['c2s', true],
  ['down', false],
  ['s2c', false],
]);

interface Message extends TraceRow {
  readonly seconds: number;
  readonly up: boolean;
  readonly size: number;
}

/**
 * Reads workflows from CSV or JSON Lines with one message a row. Throws `TRACE_INVALID`, naming the line.
 *
 * @example
 * await runTestbed({ out: 'out', workflows: readWorkflows('traces.csv') });
 */
export function readWorkflows(path: string): Workflow[] {
  return parseWorkflows(readText(path, 'trace file'));
}

export function parseWorkflows(text: string): Workflow[] {
  const rows = parseRows(text);
  if (rows.length === 0) throw new TacetError('TRACE_INVALID', 'The trace file has a header but no messages.');
  const messages = rows.map(toMessage);
  checkDecimalMark(rows);
  for (const column of ['label', 'client', 'run'] as const) checkSpelling(rows, column);
  const workflows = [...groupBy(messages, ({ values }) => values.workflow)].map(toWorkflow);
  const classes = new Set(workflows.map(({ label }) => label)).size;
  if (classes > MAX_CLASSES) {
    throw new TacetError('TRACE_INVALID', `The trace file has ${classes} labels. At most ${MAX_CLASSES} are allowed.`);
  }
  return workflows;
}

const quote = (text: string): string => JSON.stringify(text.slice(0, 60));

/** A comma in a time is a decimal mark only if the file shows that it cannot be a thousands separator. */
function checkDecimalMark(rows: readonly TraceRow[]): void {
  const commas = rows.filter(({ values }) => values.time.includes(','));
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

function toMessage(row: TraceRow): Message {
  const { time, direction, size: sizeText } = row.values;
  const seconds = toNumber(time);
  if (!Number.isFinite(seconds)) throw badLine(row.line, `the time ${quote(time)} is not a number of seconds.`);
  const up = DIRECTIONS.get(direction.toLowerCase());
  if (up === undefined) throw badLine(row.line, `the direction ${quote(direction)} is neither up nor down.`);
  const size = toNumber(sizeText);
  if (THOUSANDS.test(sizeText) || !Number.isInteger(size) || size < 0) {
    throw badLine(row.line, `the size ${quote(sizeText)} is not a whole number of bytes. Write digits only.`);
  }
  if (size > MAX_MESSAGE_BYTES) throw badLine(row.line, `the size ${size} is over the limit of 4 MiB.`);
  return { ...row, seconds, up, size };
}

/** The one value that a workflow's rows give for a column, if they give any. */
function constant(messages: readonly Message[], column: Column): string | undefined {
  const [first, ...rest] = messages.filter(({ values }) => values[column] !== '');
  const other = rest.find(({ values }) => values[column] !== first?.values[column]);
  if (first && other) {
    const [here, there] = [other, first].map(({ values }) => quote(values[column]));
    throw badLine(other.line, `its ${column} is ${here}, but line ${first.line} gives this workflow ${there}.`);
  }
  return first?.values[column];
}

function toWorkflow([id, messages]: [string, Message[]]): Workflow {
  const label = constant(messages, 'label') as string;
  const client = constant(messages, 'client') ?? id;
  const run = constant(messages, 'run');
  // A request goes before a reply of the same instant only if the file has them in that order.
  messages.sort((a, b) => a.seconds - b.seconds);
  const start = messages[0]?.seconds ?? 0;
  const calls: (Call & { replies: Call['replies'][number][] })[] = [];
  let previous = start;
  for (const { line, values, seconds, up, size } of messages) {
    if (seconds - start > MAX_WORKFLOW_SECONDS) {
      throw badLine(line, `workflow ${quote(id)} has by now lasted over an hour. Times are in seconds.`);
    }
    const afterMs = Math.round((seconds - previous) * 1e6) / 1e3;
    previous = seconds;
    const { peer, capability } = values;
    const open = calls.at(-1);
    if (up) calls.push({ afterMs, peer: peer || 'agent', size, replies: [], ...(capability && { capability }) });
    else if (open) open.replies.push({ afterMs, size });
    else throw badLine(line, `workflow ${quote(id)} starts with a reply. Its first message must go up.`);
  }
  return { id, label, client, ...(run && { run }), calls };
}
