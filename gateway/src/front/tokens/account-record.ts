/** How accounts are stored: a record under each name, a pointer under each secret, and the outcome of each import. */
import { hash, randomBytes } from 'node:crypto';
import { decodeUtf8, equalBytes, utf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { SCOPE_NAME } from '@tacet/shared/tokens';
import { z } from 'zod';
import { type Expiry, NEVER, type Store } from '../../store/store.ts';

/** Starts the name of an account that is a subject of the OIDC provider. */
export const SUBJECT_PREFIX = 'oidc:';
const DAY_MS = 86_400_000;
const SUBJECT_DAYS = 90;

const accountRecord = z.object({
  version: z.literal(1),
  /** What its draws are counted under: the hash of its first secret. A secret is 256 random bits, so a slow hash would add nothing. */
  id: z.string(),
  /** The hash of its secret, once that has been rotated. */
  secretHash: z.string().optional(),
  name: z.string(),
  scopes: z.array(z.string()),
  quota: z.number(),
  createdAt: z.number(),
  /** When the operator last changed it. */
  changedAt: z.number().optional(),
  revokedAt: z.number().optional(),
  /** Of an OIDC subject alone: the last day on which it drew, in days since 1970. */
  seenOn: z.number().optional(),
  /** Of an OIDC subject alone. It is kept as it is, since all the subject's clients are told the same one. */
  ticket: z.string().optional(),
});
export type AccountRecord = z.output<typeof accountRecord>;

/** An imported record counts from the one write that says its import is done. Until then, what it replaces does. */
const storedRecord = accountRecord.extend({
  imported: z.object({ id: z.string(), replaces: accountRecord.optional() }).optional(),
});
type StoredRecord = z.output<typeof storedRecord>;

export interface Terms {
  readonly scopes?: readonly string[] | undefined;
  /** Tokens for each scope in each key period. */
  readonly quota?: number | undefined;
}

/** What the store has under one name. */
export interface NameEntry {
  readonly key: string;
  readonly bytes?: Uint8Array | undefined;
  readonly record?: AccountRecord | undefined;
  /** An import that wants the name, and has not ended. */
  readonly openImport?: string | undefined;
}

export const digest = (data: Uint8Array | string): string => hash('sha256', data, 'base64url');
export const nameKey = (name: string): string => `name/${digest(name.normalize())}`;
export const isNameKey = (key: string): boolean => key.startsWith('name/');
/** Holds the key of the account's record. */
export const secretKey = (secretHash: string): string => `secret/${secretHash}`;
export const secretHashOf = ({ id, secretHash = id }: AccountRecord): string => secretHash;
export const isSubject = ({ seenOn }: AccountRecord): boolean => seenOn !== undefined;
export const today = (): number => Math.floor(Date.now() / DAY_MS);
export const newSecret = (): string => `tacet_${randomBytes(32).toString('base64url')}`;
export const newTicket = (name: string): string =>
  `${digest(name.normalize())}.${randomBytes(16).toString('base64url')}`;
/** The key of the record that a ticket claims to be of. */
export const ticketKey = (ticket: string): string => `name/${ticket.split('.', 1)[0]}`;
const importKey = (id: string): string => `import/${id}`;

export async function readName(store: Store, key: string): Promise<NameEntry> {
  return nameEntry(store, key, await store.get('accounts', key));
}

export async function nameEntry(store: Store, key: string, bytes: Uint8Array | undefined): Promise<NameEntry> {
  if (!bytes) return { key };
  const { imported, ...record } = decode(bytes);
  const outcome = imported && (await store.get('accounts', importKey(imported.id)));
  if (!imported || (outcome && decodeUtf8(outcome) === 'done')) return { key, bytes, record };
  return { key, bytes, record: imported.replaces, openImport: outcome ? undefined : imported.id };
}

/** False if the entry has changed since it was read. An import that is in the way is undone. */
export async function writeName(store: Store, read: NameEntry, next: StoredRecord): Promise<boolean> {
  if (read.openImport && (await endImport(store, read.openImport, 'undone')) === 'done') return false;
  const [bytes, expiry] = [utf8(JSON.stringify(next)), expiryOf(next)];
  if (read.bytes) return store.replace('accounts', read.key, read.bytes, bytes, expiry);
  return (await store.putIfAbsent('accounts', read.key, bytes, expiry)) === undefined;
}

/** The pointer goes before the record: alone it opens nothing, while a record alone would hold a name for a lost secret. */
export function writePointer(store: Store, record: AccountRecord): Promise<void> {
  return store.put('accounts', secretKey(secretHashOf(record)), utf8(nameKey(record.name)), NEVER);
}

/** The first outcome stands. Resolves to that one. */
export async function endImport(store: Store, id: string, outcome: 'done' | 'undone'): Promise<string> {
  const earlier = await store.putIfAbsent('accounts', importKey(id), utf8(outcome), NEVER);
  return earlier ? decodeUtf8(earlier) : outcome;
}

/**
 * Takes a record from a backup, unless the operator has changed the store's since. So a restore brings back no revoked
 * account and no rotated secret. Resolves to whether it was taken.
 */
export async function restoreAccount(store: Store, key: string, bytes: Uint8Array): Promise<boolean> {
  const saved = decode(bytes);
  const age = (record: AccountRecord): number =>
    record.changedAt ?? (isSubject(record) ? 0 : (record.revokedAt ?? record.createdAt));
  for (;;) {
    const read = await readName(store, key);
    if (read.record ? age(read.record) >= age(saved) : read.bytes && equalBytes(read.bytes, bytes)) return false;
    // A backup of Redis may have passed the pointer's place before the pointer was there.
    if (!isSubject(saved)) await writePointer(store, saved);
    if (await writeName(store, read, saved)) return true;
  }
}

export function checkName(name: string): void {
  if (!/^[^\p{C}\p{Zl}\p{Zp}]{1,128}$/u.test(name) || name !== name.trim()) {
    throw invalid("An account's name has 1 to 128 printable characters, and no space at either end.");
  }
  if (name.startsWith(SUBJECT_PREFIX))
    throw invalid(`Names that start with "${SUBJECT_PREFIX}" are the OIDC provider's.`);
}

export function checkTerms(terms: Terms, usual: Pick<AccountRecord, keyof Terms>): Pick<AccountRecord, keyof Terms> {
  const scopes = terms.scopes?.length ? [...new Set(terms.scopes)] : usual.scopes;
  const quota = terms.quota ?? usual.quota;
  const odd = scopes.find((scope) => !SCOPE_NAME.test(scope));
  if (odd !== undefined)
    throw invalid(`${JSON.stringify(odd)} is no scope's name: use up to 64 of a-z, 0-9 and : . _ -`);
  if (!Number.isSafeInteger(quota) || quota < 0) throw invalid('A quota is a whole number of tokens, 0 or more.');
  return { scopes, quota };
}

export const invalid = (message: string): TacetError => new TacetError('ACCOUNT_INVALID', message);

/** The provider can bring a subject back at any time, so only its revocation must last. */
function expiryOf({ seenOn, revokedAt }: AccountRecord): Expiry {
  return seenOn === undefined || revokedAt !== undefined ? NEVER : (seenOn + 1 + SUBJECT_DAYS) * DAY_MS;
}

function decode(bytes: Uint8Array): StoredRecord {
  const parsed = storedRecord.safeParse(JSON.parse(decodeUtf8(bytes)));
  if (parsed.success) return parsed.data;
  throw new TacetError(
    'ACCOUNT_FORMAT',
    'An account is stored in a format that this version cannot read. Upgrade tacet.',
  );
}
