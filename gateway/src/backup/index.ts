/**
 * Backup and restore of any store that `openState` opens, while its server runs or not, and from either kind to either.
 * A backup holds no short-lived key, so a key that is erased lives on in none. A restore retires the keys, and with them
 * every token, cell and challenge whose use the store may have forgotten.
 */
import { existsSync } from 'node:fs';
import { rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { defaultDataDir, writePrivate } from '@tacet/runtime/files';
import type { Logger } from '@tacet/runtime/log';
import { hasCode, TacetError } from '@tacet/shared/errors';
import type { z } from 'zod';
import { Outages } from '../back/mailboxes/mailboxes.ts';
import { readSchedule, retired, writeSchedule } from '../front/keys/schedule.ts';
import { type Identity, identityPath, parseIdentity, readIdentity } from '../state/identity.ts';
import { type GatewayState, lockFolder, openState, readPublished, type stateSchema } from '../state/index.ts';
import { RESTORING_KEY, refuseHalfRestored, startOver } from '../state/loss.ts';
import { type DumpPiece, NEVER, STORE_FILE, TABLES, type Table } from '../store/index.ts';
import { type BackupFile, openBackup, writeBackup } from './file.ts';
import { Merge } from './merge.ts';

type StateSettings = z.output<typeof stateSchema>;

/** The keys, and what means nothing without them. These would also show when calls were made. */
const LEFT_OUT: readonly Table[] = ['keys', 'markers', 'spent', 'quotas'];

export interface Backup {
  /** Entries of tables and of logs. */
  readonly entries: number;
  /** Whether the file holds the identity key. */
  readonly identity: boolean;
}

/** The identity key goes in if it lies in the data folder, so the file is as secret as that folder, and as complete. */
export async function backUp(path: string, settings: StateSettings, logger: Logger): Promise<Backup> {
  const state = await openState(settings, logger, { create: false });
  try {
    const { store, identity } = state;
    await refuseHalfRestored(store);
    const pem = settings.identityFile ? undefined : identity.toPem();
    const { generation } = (await readSchedule(state)).schedule;
    // Redis may give a Merkle log's head after passing the place of its newest tile. A second pass has that tile, and a
    // restore keeps the first head.
    const again = store.fleet ? TABLES.filter((table) => table === 'logs') : [];
    const tables = [...TABLES.filter((table) => !LEFT_OUT.includes(table)), ...again];
    let entries = 0;
    async function* counted(): AsyncGenerator<DumpPiece> {
      for await (const piece of store.dump(tables)) {
        if ('value' in piece) entries++;
        yield piece;
      }
    }
    const header = { createdAt: Date.now(), publicKey: identity.publicKey, generation, identity: pem };
    await writeBackup(path, identity, header, counted());
    return { entries, identity: pem !== undefined };
  } finally {
    await state.close();
  }
}

export interface Restore {
  /** When the backup was made, in Unix milliseconds. */
  readonly createdAt: number;
  /** Entries that the store lacked. */
  readonly restored: number;
  /** Entries of logs whose places the store has given to others, since it began anew. */
  readonly leftOut: number;
  /** Where a damaged store's file has been put. */
  readonly damaged?: string | undefined;
}

/** Reads the whole file before it changes anything. It is safe to repeat. */
export async function restore(path: string, settings: StateSettings, logger: Logger): Promise<Restore> {
  const file = await openBackup(path);
  try {
    const { data = defaultDataDir() } = settings;
    const identityFile = identityPath(settings);
    const identity = identityFor(file, identityFile);
    for await (const pieces of file.read(identity)) {
      if (pieces.some((piece) => 'table' in piece && !TABLES.includes(piece.table))) {
        throw file.unusable('comes from a later version of tacet');
      }
    }
    const isNew = !existsSync(identityFile);
    if (isNew) await writePrivate(identityFile, identity.toPem(), { exclusive: true });
    const { state, damaged } = await openTarget(settings, data, logger).catch(async (error) => {
      if (isNew) await rm(identityFile);
      throw error;
    });
    const merge = await fill(state, file).finally(() => state.close());
    return { createdAt: file.header.createdAt, restored: merge.restored, leftOut: merge.leftOut, damaged };
  } finally {
    await file.close();
  }
}

function identityFor({ header, unusable }: BackupFile, identityFile: string): Identity {
  if (existsSync(identityFile)) {
    const identity = readIdentity(identityFile);
    if (identity.publicKey === header.publicKey) return identity;
    throw new TacetError(
      'IDENTITY_MISMATCH',
      `The backup was not made under the identity key in ${identityFile}. Nothing was changed. ` +
        'Restore into an empty folder, or name the right key with --identity-file.',
    );
  }
  if (header.identity === undefined) {
    throw new TacetError(
      'CONFIG_ERROR',
      `The backup was made with --identity-file, so it holds no identity key, and there is none in ${identityFile}. ` +
        'Name the same key with --identity-file.',
    );
  }
  const identity = parseIdentity(header.identity);
  if (!identity) throw unusable('is damaged');
  return identity;
}

/** A damaged file is kept under another name, since it may hold more than the backup does. */
async function openTarget(
  settings: StateSettings,
  data: string,
  logger: Logger,
): Promise<{ state: GatewayState; damaged?: string }> {
  try {
    return { state: await openState(settings, logger, { restore: true }) };
  } catch (error) {
    if (settings.redis || !hasCode(error, 'STORE_DAMAGED')) throw error;
  }
  const [path, release] = [join(data, STORE_FILE), await lockFolder(data)];
  const damaged = `${path}.damaged-${Date.now()}`;
  await rename(path, damaged).finally(release);
  return { state: await openState(settings, logger), damaged };
}

async function fill(state: GatewayState, file: BackupFile): Promise<Merge> {
  const { store, identity } = state;
  const used = (await readSchedule(state)).bytes ?? (await readPublished(store));
  const fresh = !used || (await store.get('settings', RESTORING_KEY)) !== undefined;
  // A server must not take half of a backup for the whole.
  if (fresh) await store.put('settings', RESTORING_KEY, new Uint8Array(), NEVER);

  await startOver(state);
  // Generations follow the clock. Clients refuse keys from one that is not above the last that they saw.
  const { generation } = file.header;
  for (let read = await readSchedule(state); read.schedule.generation <= generation; read = await readSchedule(state)) {
    await writeSchedule(state, read, retired({ ...read.schedule, generation }, Date.now()));
  }

  const merge = new Merge(store, fresh);
  for await (const pieces of file.read(identity)) await merge.add(pieces);
  // Events that agents posted after the backup may be gone, so each mailbox's reader fetches its task.
  await new Outages(store).record();
  await store.delete('settings', RESTORING_KEY);
  return merge;
}
