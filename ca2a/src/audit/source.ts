import { isUtf8 } from 'node:buffer';
import { closeSync, openSync, readSync, statSync } from 'node:fs';
import { messageOf, type TacetError } from '@tacet/shared/errors';
import { notJson, parseStrictJson, readJsonFile, unwrapList } from '../encoding.ts';
import { linkBroken } from '../records/index.ts';

/** A larger file is read a record at a time. */
const WHOLE_BYTES = 8 * 2 ** 20;
const CHUNK_BYTES = 2 ** 20;
const MAX_ITEM_BYTES = 8 * 2 ** 20;
const MAX_MEMBERS = 64;

/** A document of records, which can be read more than once. */
export interface Source {
  readonly name: string;
  /** The whole document, unless it is too large to hold. */
  readonly document?: unknown;
  readonly bytes: number;
  /** The items of one of its lists. Only `records` must be there. */
  list(member: 'records' | 'logs' | 'intervals'): Iterable<unknown>;
}

export function sourceOf(document: unknown, name = 'The export'): Source {
  const list: Source['list'] = (member) =>
    member === 'records' || Object.hasOwn(Object(document), member)
      ? unwrapList(document, member, 'PROVENANCE_LINK_BROKEN')
      : [];
  return { name, document, bytes: 0, list };
}

/** `read` is for a file that is small enough to hold. */
export function openSource(path: string, { wholeBytes = WHOLE_BYTES, read = readJsonFile } = {}): Source {
  const bytes = sizeOf(path);
  if (bytes <= wholeBytes) return sourceOf(read(path, 'PROVENANCE_LINK_BROKEN'), path);
  return { name: path, bytes, list: (member) => itemsIn(path, member) };
}

/** 0 for a pipe, which can be read only once, and for a missing file, so that `readJsonFile` reports it. */
function sizeOf(path: string): number {
  try {
    return statSync(path).size;
  } catch {
    return 0;
  }
}

const [QUOTE, BACKSLASH, COMMA, COLON, OPEN_LIST, CLOSE_LIST, OPEN, CLOSE] = Buffer.from('"\\,:[]{}');

function* chunksOf(path: string): Generator<Buffer> {
  let file: number | undefined;
  try {
    file = openSync(path, 'r');
    for (let chunk = Buffer.allocUnsafe(CHUNK_BYTES), length = 0; ; chunk = Buffer.allocUnsafe(CHUNK_BYTES)) {
      length = readSync(file, chunk);
      if (length === 0) return;
      yield chunk.subarray(0, length);
    }
  } catch (cause) {
    throw linkBroken(`Cannot read ${path}: ${messageOf(cause)}.`);
  } finally {
    if (file !== undefined) closeSync(file);
  }
}

/** Cuts a document at its commas and colons, in whatever layout, and leaves each piece to the strict parser. */
function* itemsIn(path: string, wanted: string): Generator<unknown> {
  const invalid = notJson(path, 'PROVENANCE_LINK_BROKEN');
  const names = new Set<unknown>();
  let [depth, inString, escaped, ended, found] = [0, false, false, false, false];
  /** The depth of the wanted list's items while it is open, or else 0. */
  let listDepth = 0;
  let name: unknown;
  /** The earlier chunks' parts of the name or item that is being read. */
  let piece: Buffer[] | undefined;
  for (const chunk of chunksOf(path)) {
    let from = 0;
    const cut = (at: number): unknown =>
      parsePiece(Buffer.concat([...(piece ?? []), chunk.subarray(from, at)]), invalid);
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at] as number;
      if (inString) {
        if (escaped) escaped = false;
        else if (byte === BACKSLASH) escaped = true;
        else if (byte === QUOTE) inString = false;
      } else if (depth === 0 && byte > 32 && (ended || (byte !== OPEN && byte !== OPEN_LIST))) {
        if (ended || ![0xef, 0xbb, 0xbf].includes(byte))
          throw invalid('It must be one object or list, saved as UTF-8.');
      } else if (byte === QUOTE) inString = true;
      else if (byte === OPEN || byte === OPEN_LIST) {
        const isWanted =
          byte === OPEN_LIST && !found && (depth === 0 ? wanted === 'records' : depth === 1 && name === wanted);
        if (depth === 0 && byte === OPEN_LIST && !isWanted) return;
        depth++;
        if (isWanted) [listDepth, found] = [depth, true];
        if (isWanted || depth === 1) [piece, from] = [[], at + 1];
      } else if (byte === COMMA || byte === CLOSE || byte === CLOSE_LIST) {
        if (depth === listDepth) {
          const item = cut(at);
          if (item !== undefined) yield item;
          else if (byte === COMMA) throw invalid('A list has an empty item.');
          // The records' reader goes on to the end, and so checks the whole for all.
          if (byte !== COMMA && wanted !== 'records') return;
          [piece, from, listDepth] = byte === COMMA ? [[], at + 1, depth] : [undefined, 0, 0];
        } else if (depth === 1 && byte === COMMA) [piece, from] = [[], at + 1];
        if (byte !== COMMA) ended = --depth === 0;
      } else if (byte === COLON && depth === 1 && listDepth === 0) {
        [name, piece] = [cut(at), undefined];
        if (names.has(name) || names.add(name).size > MAX_MEMBERS)
          throw invalid('It repeats a member, or has too many.');
      }
    }
    piece?.push(chunk.subarray(from));
    if ((piece?.length ?? 0) * CHUNK_BYTES > MAX_ITEM_BYTES) throw linkBroken(`${path} has an item of over 8 MiB.`);
  }
  if (!ended) throw invalid('It is cut short.');
  if (!found && wanted === 'records') throw linkBroken('The document must be a list or {"records": [...]}.');
}

function parsePiece(bytes: Buffer, invalid: (why: string) => TacetError): unknown {
  if (!isUtf8(bytes)) throw invalid('It is not UTF-8 text. Save it as UTF-8.');
  const text = bytes.toString().trim();
  return text ? parseStrictJson(text, (why) => invalid(`In one of its items: ${why}`), MAX_ITEM_BYTES) : undefined;
}
