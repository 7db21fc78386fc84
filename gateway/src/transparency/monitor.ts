/** Reads a published log from outside, as anyone may. */
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { ask } from '@tacet/runtime/ask';
import { checkUrl } from '@tacet/runtime/net';
import { messageOf, TacetError } from '@tacet/shared/errors';
import {
  decodeBundle,
  type LogEvent,
  leafHash,
  malformedLog,
  type NoteKey,
  openCheckpoint,
  type SignedCheckpoint,
  staleness,
  TILE_WIDTH,
  Tree,
  tilePath,
  watchLeaves,
  witnessedAt,
} from '@tacet/shared/tlog';

const MAX_FILE_BYTES = 2 ** 20;
const MAX_EVENTS = 10_000;

/** Resolves to nothing if there is no such file. */
export type ReadFile = (path: string) => Promise<Buffer | undefined>;

/** `place` is the URL or the folder that holds a log's `checkpoint`. */
export function readerFor(place: string, insecureHttp?: boolean): ReadFile {
  if (!/^https?:\/\//i.test(place)) {
    return (path) =>
      readFile(join(place, path)).catch((error) => {
        if (error.code === 'ENOENT') return undefined;
        throw new TacetError('FILE_UNREADABLE', `Cannot read the log in ${place}: ${messageOf(error)}.`);
      });
  }
  const prefix = checkUrl(place.replace(/\/?(checkpoint)?$/, '/'), "The log's URL", insecureHttp);
  return async (path) => {
    const { status, body, gzipped } = await ask(new URL(path, prefix), { who: 'The log', maxBytes: MAX_FILE_BYTES });
    if (status === 200) return gzipped ? gunzipSync(body, { maxOutputLength: MAX_FILE_BYTES }) : body;
    // Object stores answer 403 for what is not there.
    if (status === 404 || status === 403) return undefined;
    throw new TacetError('PEER_REFUSED', `The log answered ${status} for ${path}.`);
  };
}

/**
 * Checks every leaf, and that each checkpoint in `seen` is a part of the same history.
 * With `present`, also that this copy is not an old one. Memory does not grow with the log.
 */
export async function monitorLog(
  read: ReadFile,
  seen: readonly SignedCheckpoint[],
  present?: { readonly now: number; readonly witnesses?: readonly NoteKey[] | undefined },
): Promise<{ checkpoint: SignedCheckpoint; signed: string; events: LogEvent[] }> {
  const signed = (await read('checkpoint'))?.toString();
  if (signed === undefined) {
    throw new TacetError(
      'FILE_UNREADABLE',
      'There is no checkpoint there. Name one log as its origin ends: LOG_DIR/keys or LOG_DIR/records-NUMBER.',
    );
  }
  const checkpoint = openCheckpoint(signed);
  const other = seen.find(({ origin }) => origin !== checkpoint.origin);
  if (other) throw malformedLog(`This is the log ${checkpoint.origin}, but a given checkpoint is of ${other.origin}.`);

  const events: LogEvent[] = [];
  const fork = (leaf: number, detail: string): number => events.push({ event: 'fork', leaf, detail });
  const [tree, watch] = [new Tree(), watchLeaves(checkpoint.kind)];
  let latest: string | undefined;
  for (let index = 0; tree.size < checkpoint.size; index++) {
    for (const entry of await bundleAt(read, index, Math.min(TILE_WIDTH, checkpoint.size - tree.size))) {
      const text = entry.toString();
      events.push(...watch(text, tree.size));
      if (!text.startsWith('vouchers/')) latest = text;
      if (events.length > MAX_EVENTS) throw malformedLog(`The log has over ${MAX_EVENTS} faults and retirements.`);
      tree.push(leafHash(entry));
      if (seen.some(({ size, root }) => size === tree.size && !root.equals(tree.root))) {
        fork(tree.size - 1, `The log has signed two different histories of its first ${tree.size} leaves.`);
      }
    }
  }
  if (!tree.root.equals(checkpoint.root))
    throw malformedLog("The log's entries are not those that its checkpoint signs.");
  for (const { size } of seen.filter((each) => each.size > tree.size)) {
    fork(
      tree.size,
      `The log has signed ${size} leaves, and shows only ${tree.size}. It went back, or this copy is old.`,
    );
  }
  if (present) {
    const witnessed = present.witnesses && witnessedAt(checkpoint, present.witnesses);
    const detail = latest
      ? staleness(checkpoint.kind, latest, present.now, witnessed)
      : 'The log covers no time at all.';
    if (detail) events.push({ event: 'stale', leaf: tree.size, detail });
  }
  return { checkpoint, signed, events };
}

async function bundleAt(read: ReadFile, index: number, width: number): Promise<Buffer[]> {
  const path = (each: number): string => tilePath({ level: 'entries', index, width: each });
  // A partial bundle may be deleted once the full one is there.
  const bytes = (await read(path(width))) ?? (await read(path(TILE_WIDTH)));
  const entries = bytes ? decodeBundle(bytes).slice(0, width) : [];
  if (entries.length < width) throw malformedLog(`The log does not serve the entries in ${path(width)}.`);
  return entries;
}
