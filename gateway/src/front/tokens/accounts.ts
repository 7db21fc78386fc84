import { createHash, randomBytes } from 'node:crypto';
import { decodeUtf8, utf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { ALL, SCOPE_NAME } from '@tacet/shared/tokens';
import { z } from 'zod';
import { NEVER, type Store } from '../../store/store.ts';
import { refusal } from './refusals.ts';

const DEFAULT_QUOTA = 1_000_000;

export interface Account {
  readonly name: string;
  readonly scopes: readonly string[];
  /** Tokens for each scope in each key period. */
  readonly quota: number;
  /** Unix milliseconds. */
  readonly createdAt: number;
  readonly revokedAt?: number | undefined;
}

const accountRecord = z.object({
  version: z.literal(1),
  /** The hash of the secret. A secret is 256 random bits, so a slow hash would add nothing. */
  id: z.string(),
  name: z.string(),
  scopes: z.array(z.string()),
  quota: z.number(),
  createdAt: z.number(),
  revokedAt: z.number().optional(),
});
export type AccountRecord = z.output<typeof accountRecord>;

interface Terms {
  readonly scopes?: readonly string[] | undefined;
  readonly quota?: number | undefined;
}

const hash = (data: Uint8Array | string): string => createHash('sha256').update(data).digest('base64url');
const nameKey = (name: string): string => `name/${hash(name.normalize())}`;
/** Holds the key of the account's record. */
const secretKey = (id: string): string => `secret/${id}`;
const encode = (record: AccountRecord): Uint8Array => utf8(JSON.stringify(record));

/** Resolves to the new account's secret, which is kept nowhere. A revoked account's name may be used again. */
export async function addAccount(store: Store, name: string, terms: Terms = {}): Promise<string> {
  if (!/^[^\p{C}\p{Zl}\p{Zp}]{1,128}$/u.test(name) || name !== name.trim()) {
    throw invalid("An account's name has 1 to 128 printable characters, and no space at either end.");
  }
  const secret = `tacet_${randomBytes(32).toString('base64url')}`;
  const id = hash(secret);
  const key = nameKey(name);
  const record = encode({ version: 1, id, name, ...settle(terms, [ALL], DEFAULT_QUOTA), createdAt: Date.now() });

  // The pointer goes first: alone it opens nothing, while a record alone would hold the name for a lost secret.
  await store.put('accounts', secretKey(id), utf8(key), NEVER);
  const held = await store.putIfAbsent('accounts', key, record, NEVER);
  if (!held) return secret;
  const earlier = decode(held);
  const replaced = earlier.revokedAt !== undefined && (await store.replace('accounts', key, held, record, NEVER));
  await store.delete('accounts', secretKey(replaced ? earlier.id : id));
  if (replaced) return secret;
  throw new TacetError('ACCOUNT_EXISTS', `The account "${name}" exists. Choose another name, or revoke it first.`);
}

/** Changes an account's scopes or quota. Tokens that it has drawn stay valid. */
export function updateAccount(store: Store, name: string, terms: Terms): Promise<void> {
  return change(store, name, (record) => ({ ...record, ...settle(terms, record.scopes, record.quota) }));
}

/** Stops issuance to an account. Nobody can tell which tokens are its own, so those last until their keys end. */
export function revokeAccount(store: Store, name: string): Promise<void> {
  return change(store, name, (record) => ({ ...record, revokedAt: record.revokedAt ?? Date.now() }));
}

export async function listAccounts(store: Store): Promise<Account[]> {
  const accounts: Account[] = [];
  for await (const { key, value } of store.entries('accounts')) {
    if (!key.startsWith('name/')) continue;
    const { name, scopes, quota, createdAt, revokedAt } = decode(value);
    accounts.push({ name, scopes, quota, createdAt, revokedAt });
  }
  return accounts.sort((a, b) => a.name.localeCompare(b.name));
}

/** The account in good standing that a secret belongs to. */
export async function authenticate(store: Store, secret: Uint8Array): Promise<AccountRecord> {
  if (secret.length === 0) throw refusal('ACCOUNT_MISSING');
  const id = hash(secret);
  const key = await store.get('accounts', secretKey(id));
  const held = key && (await store.get('accounts', decodeUtf8(key)));
  const record = held && decode(held);
  if (record?.id !== id) throw refusal('ACCOUNT_UNKNOWN');
  if (record.revokedAt !== undefined) throw refusal('ACCOUNT_REVOKED');
  return record;
}

async function change(store: Store, name: string, edit: (record: AccountRecord) => AccountRecord): Promise<void> {
  for (;;) {
    const held = await store.get('accounts', nameKey(name));
    if (!held) {
      throw new TacetError(
        'ACCOUNT_NOT_FOUND',
        `There is no account ${JSON.stringify(name)}. See \`tacet account list\`.`,
      );
    }
    if (await store.replace('accounts', nameKey(name), held, encode(edit(decode(held))), NEVER)) return;
  }
}

function settle(terms: Terms, usualScopes: string[], usualQuota: number): Pick<AccountRecord, 'scopes' | 'quota'> {
  const scopes = terms.scopes?.length ? [...new Set(terms.scopes)] : usualScopes;
  const quota = terms.quota ?? usualQuota;
  const odd = scopes.find((scope) => !SCOPE_NAME.test(scope));
  if (odd !== undefined)
    throw invalid(`${JSON.stringify(odd)} is no scope's name: use up to 64 of a-z, 0-9 and : . _ -`);
  if (!Number.isSafeInteger(quota) || quota < 0) throw invalid('A quota is a whole number of tokens, 0 or more.');
  return { scopes, quota };
}

function decode(bytes: Uint8Array): AccountRecord {
  const parsed = accountRecord.safeParse(JSON.parse(decodeUtf8(bytes)));
  if (parsed.success) return parsed.data;
  throw new TacetError(
    'ACCOUNT_FORMAT',
    'An account is stored in a format that this version cannot read. Upgrade tacet.',
  );
}

const invalid = (message: string): TacetError => new TacetError('ACCOUNT_INVALID', message);
