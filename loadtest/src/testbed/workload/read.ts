/** Finds a researcher's trace files, and tells each one's format from its content. */

import { closeSync, openSync, readdirSync, readSync, statSync } from 'node:fs';
import { join, parse } from 'node:path';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { Workflow } from '../model.ts';
import { groupBy, sum } from '../numbers.ts';
import { assemble, type OnNote, quote } from './assemble.ts';
import { DEFAULT_GAP_MS, OnlyCards } from './grouping.ts';
import { HarReader } from './har.ts';
import { type ItemReader, type Labelling, readItems } from './json-items.ts';
import { NO_SPANS, OtlpReader } from './otlp.ts';
import { checkCount } from './rows.ts';
import { parseWorkflows } from './trace-file.ts';

const MAX_CLASSES = 256;
/** CSV and JSON Lines are read whole. */
const MAX_TABLE_BYTES = 256 * 1024 * 1024;
const CHUNK_BYTES = 64 * 1024;
const TRACE_FILE = /^[^.].*\.(har|json|jsonl|ndjson|csv|tsv)$/i;

export interface ReadOptions {
  /** The HAR request header, or the OpenTelemetry attribute, that holds a workflow's class. */
  readonly labelFrom?: string | undefined;
  /** In a HAR file that names no workflows, a silence this long starts a new one. 10 s unless set. */
  readonly gapMs?: number | undefined;
  /** Told of whatever is left out. */
  readonly onNote?: OnNote | undefined;
}

/**
 * Reads workflows from CSV, JSON Lines, HAR or OpenTelemetry's JSON, or from a folder of such files.
 * Throws `TRACE_INVALID`, naming the line, entry or span.
 *
 * @example
 * await runTestbed({ out: 'out', workflows: readWorkflows('traces.csv') });
 */
export function readWorkflows(path: string, options: ReadOptions = {}): Workflow[] {
  const { labelFrom, gapMs = DEFAULT_GAP_MS, onNote = (): void => {} } = options;
  const inFolder = readable(path, () => statSync(path).isDirectory());
  const labelling = { labelFrom, gapMs, inFolder, fileLabel: parse(path).name };
  const workflows = inFolder ? readFolder(path, labelling, onNote) : readFile(path, labelling, onNote);
  const labels = new Set(workflows.map(({ label }) => label));
  if (labels.size > MAX_CLASSES) {
    throw new TacetError('TRACE_INVALID', `The traces have ${labels.size} labels. At most ${MAX_CLASSES} are allowed.`);
  }
  const alike = [...groupBy(labels, (label) => label.toLowerCase()).values()].find(({ length }) => length > 1);
  if (alike)
    throw new TacetError('TRACE_INVALID', `The labels ${alike.map(quote).join(' and ')} differ only in case. Use one.`);
  return workflows;
}

/** A file is labelled by the subfolder that it is in, or else by its own name. */
function readFolder(folder: string, labelling: Labelling, note: OnNote): Workflow[] {
  const list = (path: string): string[] => readable(path, () => readdirSync(path).sort());
  const files = list(folder).flatMap((name) => {
    const path = join(folder, name);
    if (name.startsWith('.')) return [];
    if (!readable(path, () => statSync(path).isDirectory())) return [{ name, fileLabel: parse(name).name }];
    return list(path).map((inner) => ({ name: join(name, inner), fileLabel: name }));
  });
  let messages = 0;
  const workflows = files.flatMap(({ name, fileLabel }) => {
    if (!TRACE_FILE.test(parse(name).base)) return [];
    try {
      const path = join(folder, name);
      const own = readFile(path, { ...labelling, fileLabel: fileLabel.normalize() }, (text) =>
        note(`${name}: ${text}`),
      );
      messages += sum(own.flatMap(({ calls }) => calls.map(({ replies }) => 1 + replies.length)));
      checkCount(messages);
      // A workflow with no client has its own id for one.
      return own.map((one) => ({
        ...one,
        id: `${name}: ${one.id}`,
        ...(one.client === one.id && { client: `${name}: ${one.id}` }),
      }));
    } catch (error) {
      if (error instanceof OnlyCards) {
        note(`${name}: It only fetches agent cards, and is left out.`);
        return [];
      }
      throw error instanceof TacetError ? TacetError.passOn(error.code, `${name}: ${error.message}`) : error;
    }
  });
  if (workflows.length > 0) return workflows;
  throw new TacetError('TRACE_INVALID', `The folder ${folder} has no .har, .json, .jsonl or .csv file with a call.`);
}

function readFile(path: string, labelling: Labelling, note: OnNote): Workflow[] {
  const chunks = chunksOf(path);
  try {
    const { value: head = '' } = chunks.next();
    const reader = readerFor(head, labelling);
    if (reader) {
      readItems(prepended(head, chunks), reader);
      return assemble(reader.end(note), reader.unit, note);
    }
    let text = head;
    for (const chunk of chunks) {
      text += chunk;
      if (text.length > MAX_TABLE_BYTES) throw new TacetError('TRACE_INVALID', 'The trace file is over 256 MiB.');
    }
    return parseWorkflows(text, note);
  } finally {
    chunks.return(undefined);
  }
}

function readerFor(head: string, labelling: Labelling): ItemReader | undefined {
  // A row of JSON Lines may have any other keys.
  if (/^[^\n]*"direction"\s*:/i.test(head.trimStart().slice(0, 1000))) return undefined;
  // A Collector may write any amount of metrics and logs before its first span.
  const [marker, har] =
    /"(log)"\s*:\s*\{|"(?:resource(?:Spans|Metrics|Logs|Profiles)|batches)"\s*:\s*\[/.exec(head) ?? [];
  if (marker) return har ? new HarReader(labelling) : new OtlpReader(labelling);
  if (!/^\s*[{[]/.test(head)) return undefined;
  if (!/"trace_?id"/i.test(head)) return undefined;
  throw new TacetError('TRACE_INVALID', NO_SPANS);
}

function* prepended(head: string, rest: Iterable<string>): Generator<string> {
  yield head;
  yield* rest;
}

function readable<T>(path: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === 'ERR_ENCODING_INVALID_ENCODED_DATA') {
      const fix = 'Save it as UTF-8. Unpack it if it is compressed, and export OTLP as JSON, not protobuf.';
      throw new TacetError('FILE_UNREADABLE', `The trace file ${path} is not UTF-8 text. ${fix}`);
    }
    const cause = code === 'ENOENT' ? 'there is no such file' : messageOf(error);
    throw new TacetError('FILE_UNREADABLE', `Cannot read the trace file ${path}: ${cause}.`);
  }
}

function* chunksOf(path: string): Generator<string, undefined> {
  const file = readable(path, () => openSync(path, 'r'));
  const [decoder, buffer] = [new TextDecoder('utf-8', { fatal: true }), Buffer.alloc(CHUNK_BYTES)];
  try {
    for (let length = -1; length !== 0; ) {
      length = readable(path, () => readSync(file, buffer));
      yield readable(path, () => decoder.decode(buffer.subarray(0, length), { stream: length > 0 }));
    }
  } finally {
    closeSync(file);
  }
}
