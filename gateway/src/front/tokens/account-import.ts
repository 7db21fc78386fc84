import { randomUUID } from 'node:crypto';
import { hasCode, messageOf, TacetError } from '@tacet/shared/errors';
import type { Store } from '../../store/store.ts';
import {
  endImport,
  invalid,
  nameKey,
  readName,
  secretKey,
  type Terms,
  writeName,
  writePointer,
} from './account-record.ts';
import { newAccount, readFreeName } from './accounts.ts';

const MAX_IMPORT = 100_000;
const AT_ONCE = 256;

export interface NewAccount extends Terms {
  readonly name: string;
}

export interface AccountSecret {
  readonly name: string;
  readonly secret: string;
}

export interface ImportOptions {
  /** Saves the secrets. The accounts come into being only after it resolves, so no crash leaves one whose secret is lost. */
  save?(secrets: readonly AccountSecret[]): unknown;
  /** What errors call the entry with this index. */
  place?(index: number): string;
}

/** Creates all of these accounts or none, also if the process dies. Resolves to their secrets, in the same order. */
export async function importAccounts(
  store: Store,
  accounts: readonly NewAccount[],
  { save, place = (index) => `Entry ${index + 1}` }: ImportOptions = {},
): Promise<AccountSecret[]> {
  if (accounts.length > MAX_IMPORT) throw invalid(`An import has at most ${MAX_IMPORT} accounts. Split it.`);
  const placed = (index: number, error: unknown): unknown =>
    hasCode(error, 'ACCOUNT_EXISTS', 'ACCOUNT_INVALID')
      ? TacetError.passOn((error as TacetError).code, `${place(index)}: ${messageOf(error)} Nothing was imported.`)
      : error;
  const firstWith = new Map<string, number>();
  const made = accounts.map(({ name, ...terms }, index) => {
    try {
      const account = newAccount(name, terms);
      const first = firstWith.get(nameKey(name)) ?? index;
      if (first !== index) throw invalid(`"${name}" is there twice. ${place(first)} has it too.`);
      firstWith.set(nameKey(name), index);
      return account;
    } catch (error) {
      throw placed(index, error);
    }
  });
  async function forEach(work: (account: (typeof made)[number]) => Promise<unknown>): Promise<void> {
    for (let start = 0; start < made.length; start += AT_ONCE) {
      const results = await Promise.allSettled(made.slice(start, start + AT_ONCE).map(work));
      for (const [at, result] of results.entries()) if ('reason' in result) throw placed(start + at, result.reason);
    }
  }

  await forEach(({ record }) => readFreeName(store, record.name));
  const [id, secrets] = [randomUUID(), made.map(({ record: { name }, secret }) => ({ name, secret }))];
  const undo = (): Promise<void> =>
    forEach(async ({ record }) => {
      const read = await readName(store, nameKey(record.name));
      // An expiry in the past removes it, unless someone else has taken the name meanwhile.
      if (read.bytes && !read.record && !read.openImport)
        await store.replace('accounts', read.key, read.bytes, read.bytes, 1);
      await store.delete('accounts', secretKey(record.id));
    }).catch(() => {});
  try {
    await forEach(async ({ record }) => {
      await writePointer(store, record);
      for (;;) {
        const read = await readFreeName(store, record.name);
        if (await writeName(store, read, { ...record, imported: { id, replaces: read.record } })) return;
      }
    });
    await save?.(secrets);
  } catch (error) {
    // Records of an import that is not done count for nothing, so this only tidies up.
    await endImport(store, id, 'undone').then(undo, () => {});
    throw error;
  }
  const outcome = await endImport(store, id, 'done').catch((cause) => {
    const doubt = 'Either all of the accounts exist or none. Keep the secrets, and see `tacet account list`.';
    throw new TacetError('STORE_UNAVAILABLE', `${messageOf(cause)} ${doubt}`);
  });
  if (outcome === 'done') return secrets;
  await undo();
  const message = 'Another command took one of the names meanwhile. Nothing was imported, and these secrets are void.';
  throw new TacetError('ACCOUNT_EXISTS', message);
}
