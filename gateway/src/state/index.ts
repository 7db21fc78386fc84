/** A gateway's identity and store: what its nodes share, and what the administration commands act on. */

import { hash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { DataKey, defaultDataDir } from '@tacet/runtime/files';
import { tryLock } from '@tacet/runtime/lmdb';
import { type Logger, silentLogger } from '@tacet/runtime/log';
import { flag } from '@tacet/runtime/settings';
import { decodeUtf8, utf8 } from '@tacet/shared/bytes';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import {
  type Backend,
  Cipher,
  EncryptedStore,
  inspectFile,
  type Migration,
  migrateStore,
  NEVER,
  OWNER_KEY,
  openEmbeddedStore,
  openRedisStore,
  openStoreFile,
  STORE_FILE,
  type Store,
} from '../store/index.ts';
import { parseStored } from '../store/store.ts';
import { createIdentity, findIdentity, type Identity, identityPath, readIdentity } from './identity.ts';
import { finishRecovery, recoverFromLoss, refuseHalfRestored } from './loss.ts';

export type { Identity };

/** For a gateway that is just ending. */
const TAKEOVER_PATIENCE_MS = 2000;

export const stateSchema = z.object({
  data: z.string().min(1).optional().describe("The folder for the gateway's state. By default the user's data folder."),
  redis: z
    .string()
    .min(1)
    .optional()
    .describe('The URL of a Redis that all nodes share, in place of the embedded store.'),
  redisMayLoseWrites: flag
    .optional()
    .describe('Accept a Redis that evicts or does not sync each write. A call can then run twice.'),
  identityFile: z.string().min(1).optional().describe('The long-term Ed25519 key. By default identity.pem in `data`.'),
});

export interface GatewayState {
  readonly store: Store;
  readonly identity: Identity;
  /** This node's own folder. */
  readonly data: string;
  /** In a fleet: for the audit queue, which is in Redis beside the store. */
  readonly redis?: { readonly url: string; readonly cipher: Cipher } | undefined;
  close(): Promise<void>;
}

/**
 * Opens both, converts a store of an earlier format, and retires the keys of one that has lost writes.
 * A first use makes the identity key, unless the key's file was named: a new key in place of a missing one would
 * silently change every address. If `create` is false there is no first use, or a command that was given the wrong
 * place would report success on an empty store. Only a `restore` may fill a Redis in place of the folder's own store.
 * With `serve` it refuses an embedded store that another gateway serves.
 */
export async function openState(
  settings: z.output<typeof stateSchema>,
  logger: Logger,
  { create = true, serve = false, restore = false } = {},
): Promise<GatewayState> {
  const { data = defaultDataDir(), redis, identityFile } = settings;
  const file = identityPath(settings);
  if (!create) {
    if (!redis && !existsSync(join(data, STORE_FILE))) throw noStore(settings);
    if (!identityFile && !existsSync(file)) {
      throw new TacetError(
        'CONFIG_ERROR',
        `There is no identity key in ${data}. Check --data, or give --identity-file.`,
      );
    }
  }
  let backend = redis ? await openRedisStore(redis, logger, settings) : await openEmbeddedStore(data);
  let release: (() => Promise<void>) | undefined;
  const close = (): Promise<void> => backend.close().finally(() => release?.());
  try {
    if (serve && !redis) release = await lockFolder(data);
    if (redis && !restore && (await isEmpty(backend))) {
      await refuseSecondStore(settings);
      if (!create) throw noStore(settings);
    }
    const identity = await ownerOf(backend, file, !identityFile);
    // Nodes share the identity key and nothing else, so the store's key comes from it.
    const cipher = new Cipher(new DataKey(identity.derive('store')));
    backend = await backend.convert(cipher);
    const store = new EncryptedStore(backend, cipher);
    if (serve) await refuseHalfRestored(store);
    const state = { store, identity, data, redis: redis ? { url: redis, cipher } : undefined, close };
    // The default folder may serve several Redis servers. A named one follows its gateway to a restored server.
    const witness = hash('sha256', `${identity.publicKey} ${settings.data ? '' : redis}`).slice(0, 16);
    await backend.watch((since) => recoverFromLoss(state, logger, since), join(data, `redis-seen-${witness}`));
    if (serve) await finishRecovery(state);
    return state;
  } catch (error) {
    await close();
    throw error;
  }
}

/** Moves the embedded store into an empty Redis. It is opened first, so that Redis never sees format 1's plain text. */
export async function moveState(
  settings: z.output<typeof stateSchema> & { redis: string },
  logger: Logger,
): Promise<Migration> {
  const { redis, ...local } = settings;
  const { data = defaultDataDir() } = local;
  if (existsSync(join(data, STORE_FILE)) && existsSync(identityPath(local))) {
    await openState(local, logger).then(
      (state) => state.close(),
      // An earlier run has begun the move.
      (error) => error.code === 'STORE_MOVED' || Promise.reject(error),
    );
  }
  return migrateStore(data, redis, logger, settings);
}

/** Fails on what would stop `openState`, and changes nothing, so a gateway may be running. */
export async function checkState(settings: z.output<typeof stateSchema>): Promise<void> {
  const { data = defaultDataDir(), redis } = settings;
  const storeFile = join(data, STORE_FILE);
  const identity = findIdentity(settings);
  let owner: Uint8Array | undefined;
  if (redis) {
    const backend = await openRedisStore(redis, silentLogger, { ...settings, readOnly: true });
    try {
      if (await isEmpty(backend)) await refuseSecondStore(settings);
      owner = await backend.get('settings', OWNER_KEY);
    } finally {
      await backend.close();
    }
  } else if (existsSync(storeFile)) owner = await inspectFile(storeFile, OWNER_KEY);
  if (owner && decodeUtf8(owner) !== identity?.publicKey) throw mismatch(identityPath(settings));
}

/** For a command that finds nothing to act on. A fleet's node has a folder too, so the slip may be a missing `--redis`. */
export function noStore({ data = defaultDataDir(), redis }: z.output<typeof stateSchema>): TacetError {
  return new TacetError(
    'CONFIG_ERROR',
    redis
      ? "No gateway has run on this Redis database. Start one, or check --redis and the database's number in it."
      : `No gateway has run with its store in ${data}. Start one, or check --data. For a fleet, give --redis.`,
  );
}

/** A Redis that was emptied under running nodes has their new keys, and no owner. */
async function isEmpty(backend: Backend): Promise<boolean> {
  if (await backend.get('settings', OWNER_KEY)) return false;
  for await (const _ of backend.entries('keys')) return false;
  return true;
}

/**
 * For an empty Redis. If the folder has this gateway's store, or had it until a move, a start would keep the addresses
 * and know no account or claim. It would also replace the folder's seal, and so end the real store's keys and logs.
 */
async function refuseSecondStore(settings: z.output<typeof stateSchema>): Promise<void> {
  const { data = defaultDataDir() } = settings;
  const path = join(data, STORE_FILE);
  const identity = existsSync(path) && findIdentity(settings);
  // A file that cannot be opened cannot be moved either.
  const store = identity && (await openStoreFile(data).catch(() => undefined));
  if (!store) return;
  const { sealed } = store;
  const owner = await store.get('settings', OWNER_KEY).finally(() => store.close());
  if (!owner || decodeUtf8(owner) !== identity.publicKey) return;
  const advice = sealed
    ? `the store in ${data} has moved into another. Give the URL that it was moved to, with its database's number, or restore a backup.`
    : `this gateway's store is in ${data}. Move it first, with tacet store migrate.`;
  throw new TacetError(
    'CONFIG_ERROR',
    `This Redis database is empty, and ${advice} To begin again with no accounts, remove ${path}.`,
  );
}

/** A call lives in the process that took it, and without Redis one gateway cannot pass its frames to another. */
export async function lockFolder(data: string): Promise<() => Promise<void>> {
  const release = await tryLock(data, 'gateway', TAKEOVER_PATIENCE_MS).catch((error) => {
    throw new TacetError('STORE_UNAVAILABLE', `Cannot lock the folder ${data}: ${messageOf(error)}.`);
  });
  if (release) return release;
  throw new TacetError(
    'STORE_IN_USE',
    `Another gateway is already running on this data folder, ${data}. Stop it first, or use --workers for more processes and --redis for more nodes.`,
  );
}

async function ownerOf(backend: Backend, file: string, mayCreate: boolean): Promise<Identity> {
  const known = await backend.get('settings', OWNER_KEY);
  if (mayCreate && !known && !existsSync(file)) await createIdentity(file);
  const identity = existsSync(file) || !mayCreate ? readIdentity(file) : undefined;
  const owner =
    identity && (known ?? (await backend.putIfAbsent('settings', OWNER_KEY, utf8(identity.publicKey), NEVER)));
  if (identity && (!owner || decodeUtf8(owner) === identity.publicKey)) return identity;
  throw mismatch(file);
}

function mismatch(file: string): TacetError {
  return new TacetError(
    'IDENTITY_MISMATCH',
    `The store belongs to a gateway whose identity key is not in ${file}. ` +
      "Every node needs the same key: copy the gateway's identity.pem there, or name it with --identity-file.",
  );
}

/** What a gateway last started with, so that `tacet address` needs no more than its store. */
export interface Published {
  readonly relayUrl: string;
  readonly agents: readonly string[];
  /** Those of `agents` that have an endpoint. */
  readonly endpoints?: readonly string[];
  /** The names of the scopes, with `all`. */
  readonly scopes?: readonly string[];
  /** The witnesses' verifier keys. */
  readonly witnesses?: readonly string[];
  readonly hub?: true;
  readonly endpoint?: true;
}

/** Two roles with one identity key would be one party, and would overwrite each other's keys. */
export function checkRole(published: Published | undefined, role: 'gateway' | 'hub' | 'endpoint'): void {
  const owner = published?.hub ? 'hub' : published?.endpoint ? 'endpoint' : 'gateway';
  if (!published || owner === role) return;
  throw new TacetError(
    'CONFIG_ERROR',
    `This store is ${owner === 'endpoint' ? 'an' : 'a'} ${owner}'s. Give the ${role} its own --data, and its own Redis.`,
  );
}

export function writePublished(store: Store, published: Published): Promise<void> {
  return store.put('settings', 'published', utf8(JSON.stringify({ version: 1, ...published })), NEVER);
}

export async function readPublished(store: Store): Promise<Published | undefined> {
  const stored = await store.get('settings', 'published');
  return stored && parseStored<Published>(stored, "The gateway's saved settings");
}
