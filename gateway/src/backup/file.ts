/**
 * A backup file:
 *
 *   "tacet backup\n", a header as one line of JSON, then chunks: length (uint32) ‖ sealed(last (1 byte) ‖ pieces)
 *   a piece: length (uint32) ‖ JSON of all but its value ‖ length (uint32) ‖ value
 *
 * A chunk opens only under the identity key, after its own header and at its own place, and the last says that it is.
 * So no change, cut or addition goes unnoticed.
 */
import { hash } from 'node:crypto';
import { type FileHandle, open, stat } from 'node:fs/promises';
import { DataKey, writePrivate } from '@tacet/runtime/files';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Identity } from '../state/identity.ts';
import { type DumpPiece, NEVER } from '../store/store.ts';

const MAGIC = 'tacet backup\n';
const VERSION = 1;
const MAX_HEADER_BYTES = 4096;
const CHUNK = { bytes: 1024 * 1024, pieces: 256 };
/** A chunk and one more piece. The largest is a mailbox's event. */
const MAX_CHUNK_BYTES = 80 * 1024 * 1024;

const headerSchema = z.object({
  createdAt: z.number(),
  publicKey: z.string(),
  /** Of the keys that were in use, which no later ones may repeat. */
  generation: z.number(),
  /** The identity key as PEM, where it lay in the data folder. */
  identity: z.string().optional(),
});
export type BackupHeader = z.output<typeof headerSchema>;

const keyOf = (identity: Identity): DataKey => new DataKey(identity.derive('backup'));
const contextOf = (head: Uint8Array, index: number): string => `${hash('sha256', head)}/${index}`;

function sized(bytes: Uint8Array): Uint8Array[] {
  const length = Buffer.alloc(4);
  length.writeUInt32BE(bytes.length);
  return [length, bytes];
}

/** Puts the file in place whole or not at all. It replaces an earlier backup under the same identity key, and no other file. */
export async function writeBackup(
  path: string,
  identity: Identity,
  header: BackupHeader,
  pieces: AsyncIterable<DumpPiece>,
): Promise<void> {
  const head = Buffer.from(`${MAGIC}${JSON.stringify({ version: VERSION, ...header })}\n`);
  const key = keyOf(identity);
  async function fill(file: FileHandle): Promise<string> {
    let [index, parts, bytes, count] = [0, [] as Uint8Array[], 0, 0];
    const flush = async (last: boolean): Promise<void> => {
      const plain = Buffer.concat([Uint8Array.of(Number(last)), ...parts]);
      [parts, bytes, count] = [[], 0, 0];
      await file.writeFile(Buffer.concat(sized(key.seal(plain, contextOf(head, index++)))));
    };
    await file.writeFile(head);
    for await (const piece of pieces) {
      const { value = new Uint8Array(), ...facts } = piece as DumpPiece & { value?: Uint8Array };
      parts.push(...sized(Buffer.from(JSON.stringify(facts))), ...sized(value));
      bytes += value.length;
      if (++count === CHUNK.pieces || bytes >= CHUNK.bytes) await flush(false);
    }
    await flush(true);
    return '';
  }
  try {
    await checkReplaceable(path, header.publicKey);
    await writePrivate(path, fill);
  } catch (error) {
    if (error instanceof TacetError) throw error;
    throw new TacetError('FILE_UNWRITABLE', `Cannot write the backup ${path}: ${messageOf(error)}.`);
  }
}

/** A server that starts on a lost folder makes a new key. Its next backup must not erase the last copy of the old one. */
async function checkReplaceable(path: string, publicKey: string): Promise<void> {
  const found = await stat(path).catch(() => undefined);
  if (!found || (found.isFile() && found.size === 0)) return;
  const earlier = await openBackup(path).catch(() => undefined);
  await earlier?.close();
  if (earlier?.header.publicKey === publicKey) return;
  const what = earlier ? 'a backup under another identity key' : 'something that is no backup of this store';
  throw new Error(`${what} is there. Choose another name`);
}

/** Returns fewer than `length` bytes only at the end of the file. */
async function readAt(file: FileHandle, position: number, length: number): Promise<Buffer> {
  const buffer = Buffer.allocUnsafe(length);
  let filled = 0;
  while (filled < length) {
    const { bytesRead } = await file.read(buffer, filled, length - filled, position + filled);
    if (bytesRead === 0) break;
    filled += bytesRead;
  }
  return buffer.subarray(0, filled);
}

export interface BackupFile {
  /** Vouched for once a chunk has opened. */
  readonly header: BackupHeader;
  /** A chunk's pieces at a time. It may be read again, and throws at the first fault. */
  read(identity: Identity): AsyncGenerator<DumpPiece[]>;
  /** The error for a file that cannot be restored. */
  unusable(cause: string): TacetError;
  close(): Promise<void>;
}

export async function openBackup(path: string): Promise<BackupFile> {
  const unusable = (cause: string): TacetError =>
    new TacetError('BACKUP_UNUSABLE', `${path} ${cause}. Nothing was changed.`);
  const file = await stat(path)
    .then((found) => (found.isFile() ? open(path) : Promise.reject(new Error('it is not a plain file'))))
    .catch((error) => {
      const cause = error.code === 'ENOENT' ? 'there is no such file' : messageOf(error);
      throw new TacetError('FILE_UNREADABLE', `Cannot read the backup ${path}: ${cause}.`);
    });
  try {
    const start = await readAt(file, 0, MAX_HEADER_BYTES);
    if (start.toString('latin1', 0, MAGIC.length) !== MAGIC) throw unusable('is not a file that tacet backup wrote');
    const head = start.subarray(0, start.indexOf('\n', MAGIC.length) + 1);
    const fields = await Promise.resolve(head.toString('utf8', MAGIC.length))
      .then(JSON.parse)
      .catch(() => undefined);
    if (fields?.version > VERSION) throw unusable('comes from a later version of tacet');
    const { data: header } = headerSchema.safeParse(fields);
    if (!header) throw unusable('is damaged or cut short');
    return {
      header,
      unusable,
      read: (identity) => chunksOf(file, head, identity, unusable),
      close: () => file.close(),
    };
  } catch (error) {
    await file.close();
    throw error;
  }
}

async function* chunksOf(
  file: FileHandle,
  head: Buffer,
  identity: Identity,
  unusable: BackupFile['unusable'],
): AsyncGenerator<DumpPiece[]> {
  const [key, { size }] = [keyOf(identity), await file.stat()];
  for (let [index, at, last] = [0, head.length, false]; !last; index++) {
    const length = at + 4 <= size ? (await readAt(file, at, 4)).readUInt32BE() : 0;
    if (at + 4 + length > size) throw unusable('is cut short, or damaged');
    const plain = length <= MAX_CHUNK_BYTES && key.open(await readAt(file, at + 4, length), contextOf(head, index));
    if (!plain) throw unusable('is damaged');
    [at, last] = [at + 4 + length, plain[0] === 1];
    if (last && at < size) throw unusable('is damaged: it goes on after its end');
    yield piecesIn(plain.subarray(1));
  }
}

function piecesIn(bytes: Buffer): DumpPiece[] {
  const pieces: DumpPiece[] = [];
  let at = 0;
  const next = (): Buffer => {
    const start = at + 4;
    at = start + bytes.readUInt32BE(at);
    return bytes.subarray(start, at);
  };
  while (at < bytes.length) {
    const facts = JSON.parse(next().toString());
    // JSON writes `NEVER` as null.
    pieces.push({ ...facts, expiry: facts.expiry ?? NEVER, value: next() });
  }
  return pieces;
}
