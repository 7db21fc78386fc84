import { readFileSync, renameSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { DataKey } from '@tacet/runtime/files';
import { open } from 'lmdb';
import { afterEach, expect, test, vi } from 'vitest';
import { scratchDir } from '../../test/support/scratch.ts';
import { Ledger } from '../src/ledger/index.ts';
import { LazyLedger } from '../src/ledger/lazy.ts';
import { LedgerTable } from '../src/ledger/table.ts';

afterEach(() => vi.useRealTimers());

test('the ledger is private, and keeps its secret and its rows across a restart', async () => {
  const data = join(scratchDir(), 'new');
  const first = await Ledger.open(data);
  await first.writeDurably(() => first.aliases.put('a', 'b'));
  await first.close();
  const second = await Ledger.open(data);
  expect([second.secret, second.aliases.get('a')]).toEqual([first.secret, 'b']);
  await second.close();
  expect(statSync(data).mode & 0o077).toBe(0);
  expect(statSync(join(data, 'conversations.mdb')).mode & 0o077).toBe(0);
});

test('sessions of one process open, write and close one folder in any order', async () => {
  const data = scratchDir();
  await Promise.all(
    Array.from({ length: 4 }, async (_, session) => {
      for (let round = 0; round < 3; round++) {
        const lazy = new LazyLedger(data);
        const ledger = await lazy.open();
        for (let n = 0; n <= session; n++) await ledger.write(() => ledger.aliases.put(`${session} ${round}`, ''));
        await lazy.close();
      }
    }),
  );
  const ledger = await Ledger.open(data);
  expect([...ledger.aliases.entries('')]).toHaveLength(12);
  await ledger.close();
});

test('a ledger of another format is refused and left as it is', async () => {
  const data = scratchDir();
  const root = open(join(data, 'conversations.mdb'), {});
  const meta = root.openDB({ name: 'meta', encoding: 'json' });
  await meta.put('format', { version: 3 });
  await expect(Ledger.open(data)).rejects.toMatchObject({
    code: 'DATA_UNUSABLE',
    message: expect.stringContaining('format 3'),
  });
  expect(meta.get('format')).toEqual({ version: 3 });
  await root.close();
});

test('past its bound a table drops the rows written longest ago, and rows expire', async () => {
  vi.useFakeTimers({ toFake: ['Date'] });
  const root = open(join(scratchDir(), 't.mdb'), {});
  const table = new LedgerTable<string>(root, 'rows', new DataKey(Buffer.alloc(32)), { rows: 3, ttlMs: 1000 });
  const keys = () => [...table.entries('')].map(([key]) => key).sort();
  for (const key of ['a', 'b', 'c', 'a', 'd']) {
    vi.advanceTimersByTime(100);
    root.transactionSync(() => table.put(key, key));
  }
  expect(keys()).toEqual(['a', 'c', 'd']);
  vi.advanceTimersByTime(950);
  expect(keys()).toEqual(['d']);
  expect(table.get('a')).toBeUndefined();
  await root.close();
});

test('a ledger opens only with its own key, wherever that is kept, and is never given a new one', async () => {
  const [data, dataKeyFile] = [scratchDir(), join(scratchDir(), 'key')];
  const { secret } = await Ledger.open(data).then((ledger) => ledger.close().then(() => ledger));
  renameSync(join(data, 'data.key'), dataKeyFile);
  await expect(Ledger.open(data)).rejects.toThrow('data.key is missing');
  writeFileSync(join(data, 'data.key'), Buffer.alloc(32).toString('base64'));
  await expect(Ledger.open(data)).rejects.toThrow('another key');
  const ledger = await Ledger.open(data, { dataKeyFile });
  expect(ledger.secret).toEqual(secret);
  await ledger.close();
});

test.each([
  ['is cut short', 0.5],
  ['is empty', 0],
])('a ledger that %s is named, and left as it is', async (cause, share) => {
  const data = scratchDir();
  await (await Ledger.open(data)).close();
  const file = join(data, 'conversations.mdb');
  truncateSync(file, statSync(file).size * share);
  const before = readFileSync(file);
  await expect(Ledger.open(data)).rejects.toThrow(`conversations.mdb: it ${cause}`);
  expect(readFileSync(file).equals(before)).toBe(true);
});
