import { decodeUtf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { ALL, TICKET } from '@tacet/shared/tokens';
import type { Store } from '../../store/store.ts';
import {
  type AccountRecord,
  checkName,
  checkTerms,
  digest,
  invalid,
  isNameKey,
  isSubject,
  type NameEntry,
  nameEntry,
  nameKey,
  newSecret,
  newTicket,
  readName,
  SUBJECT_PREFIX,
  secretHashOf,
  secretKey,
  type Terms,
  ticketKey,
  today,
  writeName,
  writePointer,
} from './account-record.ts';
import { refusal } from './refusals.ts';

export type { AccountRecord };

const USUAL = { scopes: [ALL], quota: 1_000_000 };

/** A record that is not stored yet, and its secret, which never is. */
export function newAccount(name: string, terms: Terms): { record: AccountRecord; secret: string } {
  checkName(name);
  const secret = newSecret();
  return {
    secret,
    record: { version: 1, id: digest(secret), name, ...checkTerms(terms, USUAL), createdAt: Date.now() },
  };
}

/** A revoked account's name may be used again. */
export async function readFreeName(store: Store, name: string): Promise<NameEntry> {
  const read = await readName(store, nameKey(name));
  if (!read.record || read.record.revokedAt !== undefined) return read;
  throw new TacetError('ACCOUNT_EXISTS', `The account "${name}" exists. Choose another name, or revoke it first.`);
}

/** Resolves to the new account's secret. */
export async function addAccount(store: Store, name: string, terms: Terms = {}): Promise<string> {
  const { record, secret } = newAccount(name, terms);
  let read = await readFreeName(store, name);
  await writePointer(store, record);
  while (!(await writeName(store, read, record))) read = await readFreeName(store, name);
  if (read.record) await dropPointer(store, read.record);
  return secret;
}

/** Changes an account's scopes or quota. Tokens that it has drawn stay valid. */
export async function updateAccount(store: Store, name: string, terms: Terms): Promise<void> {
  await change(store, name, (record) => ({ ...ours(record), ...checkTerms(terms, record) }));
}

/** Resolves to a new secret, which takes the old one's place at once. What the account has drawn still counts. */
export async function rotateSecret(store: Store, name: string): Promise<string> {
  const secret = newSecret();
  const before = await change(store, name, async (record) => {
    if (ours(record).revokedAt !== undefined) throw invalid(`The account "${name}" is revoked. Add it again.`);
    const next = { ...record, secretHash: digest(secret) };
    await writePointer(store, next);
    return next;
  });
  await dropPointer(store, before);
  return secret;
}

/** Stops issuance to an account. Nobody can tell which tokens are its own, so those last until their keys end. */
export async function revokeAccount(store: Store, name: string): Promise<void> {
  const unseen = name.startsWith(SUBJECT_PREFIX) ? newSubject(name) : undefined;
  await change(store, name, (record) => ({ ...record, revokedAt: record.revokedAt ?? Date.now() }), unseen);
}

/** Lets a revoked OIDC subject draw again. Any other account comes back with a new secret, by `addAccount`. */
export async function reinstateAccount(store: Store, name: string): Promise<void> {
  await change(store, name, (record) => {
    if (!isSubject(record)) throw invalid(`"${name}" is no OIDC subject. Add it again, which makes a new secret.`);
    return { ...record, revokedAt: undefined, seenOn: today() };
  });
}

export async function listAccounts(store: Store): Promise<AccountRecord[]> {
  const accounts: AccountRecord[] = [];
  for await (const { key, value } of store.entries('accounts')) {
    const record = isNameKey(key) && (await nameEntry(store, key, value)).record;
    if (record) accounts.push(record);
  }
  return accounts.sort((a, b) => a.name.localeCompare(b.name));
}

/** The account in good standing that a secret belongs to. */
export async function authenticate(store: Store, secret: Uint8Array): Promise<AccountRecord> {
  if (secret.length === 0) throw refusal('ACCOUNT_MISSING');
  const secretHash = digest(secret);
  const key = await store.get('accounts', secretKey(secretHash));
  const record = key && (await readName(store, decodeUtf8(key))).record;
  if (!record || secretHashOf(record) !== secretHash) throw refusal('ACCOUNT_UNKNOWN');
  if (record.revokedAt !== undefined) throw refusal('ACCOUNT_REVOKED');
  return record;
}

/** The account of a subject that the provider has vouched for. It is noted, so that it can be listed and revoked. */
export async function admitSubject(
  store: Store,
  subject: string,
  terms: Pick<AccountRecord, keyof Terms>,
): Promise<AccountRecord> {
  const name = SUBJECT_PREFIX + subject;
  for (;;) {
    // A subject is compared exactly, while names are normalised. OIDC Core §2 allows only ASCII, where the two agree.
    const read = await readName(store, nameKey(name));
    const known = read.record ?? newSubject(name);
    if (!isSubject(known)) throw refusal('ACCOUNT_UNKNOWN');
    if (known.revokedAt !== undefined) throw refusal('ACCOUNT_REVOKED');
    const record = { ...known, ...terms, seenOn: today(), ticket: known.ticket ?? newTicket(name) };
    if (JSON.stringify(record) === JSON.stringify(read.record) || (await writeName(store, read, record))) return record;
  }
}

/** Throws unless the ticket is that of a subject in good standing. */
export async function checkTicket(store: Store, ticket: string): Promise<void> {
  const { record } = TICKET.test(ticket) ? await readName(store, ticketKey(ticket)) : {};
  if (!record?.ticket || digest(record.ticket) !== digest(ticket)) throw refusal('ACCOUNT_UNKNOWN');
  if (record.revokedAt !== undefined) throw refusal('ACCOUNT_REVOKED');
}

function newSubject(name: string): AccountRecord {
  return { version: 1, id: digest(name), name, scopes: [], quota: 0, createdAt: Date.now(), seenOn: today() };
}

function ours(record: AccountRecord): AccountRecord {
  if (!isSubject(record)) return record;
  throw invalid(`"${record.name}" has no secret, and its scopes and quota come from the OIDC provider.`);
}

/** A failure is ignored: a leftover pointer opens nothing, and the caller must still hand over the new secret. */
function dropPointer(store: Store, record: AccountRecord): Promise<void> {
  return store.delete('accounts', secretKey(secretHashOf(record))).catch(() => {});
}

/** Resolves to the record as it was. */
async function change(
  store: Store,
  name: string,
  edit: (record: AccountRecord) => AccountRecord | Promise<AccountRecord>,
  ifAbsent?: AccountRecord,
): Promise<AccountRecord> {
  for (;;) {
    const read = await readName(store, nameKey(name));
    const record = read.record ?? ifAbsent;
    if (!record) {
      throw new TacetError(
        'ACCOUNT_NOT_FOUND',
        `There is no account ${JSON.stringify(name)}. See \`tacet account list\`.`,
      );
    }
    // Later than the last change even if that one's clock was ahead, since a restore goes by this.
    const changedAt = Math.max(Date.now(), (record.changedAt ?? record.createdAt) + 1);
    if (await writeName(store, read, { ...(await edit(record)), changedAt })) return record;
  }
}
