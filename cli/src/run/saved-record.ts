/** A caller's copies of its records, in whatever `send --json` or a sidecar gave it. */
import { readJsonFile, readTextFile } from '@tacet/ca2a/encoding';
import { RECORD_KEY } from '@tacet/ca2a/extension';
import { parseJson } from '@tacet/shared/a2a';

function parsed(text: string): unknown {
  try {
    // As in `readJsonFile`, the strict reading only has to pass.
    parseJson(text, { bytes: Buffer.byteLength(text) });
    return JSON.parse(text);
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

/** The records in a file with a reply or a stream's event on each line. None if it is anything else. */
export function recordsOnLines(file: string): object[] {
  let lines: unknown[];
  try {
    lines = readTextFile(file, 'FILE_UNREADABLE').trim().split(/\n\s*/).map(parsed);
  } catch {
    return [];
  }
  if (lines.some((line) => line === undefined || listsRecords(line))) return [];
  return lines.flatMap((line) => findRecord(line) ?? []);
}

/** The records in a file of any of these kinds. */
export function savedRecords(file: string): unknown[] {
  const streamed = recordsOnLines(file);
  if (streamed.length > 0) return streamed;
  const document = readJsonFile(file, 'FILE_UNREADABLE');
  if (listsRecords(document)) return [Object(document).records ?? document].flat();
  return [findRecord(document, { anywhere: true }) ?? []].flat();
}
