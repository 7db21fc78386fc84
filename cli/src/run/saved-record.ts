/** A caller's copies of its records, in whatever `send --json` or a sidecar gave it. */
import { notJson, parseStrictJson, readTextFile } from '@tacet/ca2a/encoding';
import { RECORD_KEY } from '@tacet/ca2a/extension';
import { type ErrorCode, TacetError } from '@tacet/shared/errors';

function parsed(text: string): unknown {
  try {
    return parseStrictJson(text, (why) => new TacetError('MALFORMED', why));
  } catch {
    return undefined;
  }
}

/** A record by itself, or the one in a reply. A refusal carries its own as JSON in a string. */
export function findRecord(reply: unknown, { anywhere = false } = {}): object | undefined {
  const pending: [name: string, value: unknown][] = [[RECORD_KEY, reply]];
  for (const [name, member] of pending) {
    const value = name === 'record' && typeof member === 'string' ? parsed(member) : member;
    if (typeof value !== 'object' || value === null) continue;
    // One from elsewhere, such as the first of a list, must not pass for all that the file holds.
    const placed = anywhere || name === RECORD_KEY || name === 'record';
    if (placed && 'receipt' in value && 'record_id' in value) return value;
    for (const entry of Object.entries(value)) pending.push(entry);
  }
  return undefined;
}

/** Whether a document is a list of records, as an export is, and so no reply. */
export const listsRecords = (document: unknown): boolean =>
  Array.isArray(document) || Object.hasOwn(Object(document), 'records');

/** A JSON document, or else the list of the records in a file with a reply or a stream's event on each line. */
export function readSaved(file: string, code: ErrorCode): unknown {
  // Once, since it may be a pipe.
  const text = readTextFile(file, code);
  try {
    return parseStrictJson(text, notJson(file, code));
  } catch (unreadable) {
    const lines = text.trim().split(/\n\s*/).map(parsed);
    const records = lines.flatMap((line) => findRecord(line) ?? []);
    if (records.length === 0 || lines.some((line) => line === undefined || listsRecords(line))) throw unreadable;
    return { records };
  }
}

/** The records in a file of any of these kinds. */
export function savedRecords(file: string): unknown[] {
  const document = readSaved(file, 'FILE_UNREADABLE');
  if (listsRecords(document)) return [Object(document).records ?? document].flat();
  return [findRecord(document) ?? findRecord(document, { anywhere: true }) ?? []].flat();
}
