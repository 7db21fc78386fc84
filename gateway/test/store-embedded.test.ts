import { readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { open } from 'lmdb';
import { expect, it } from 'vitest';
import { describeWith } from '../../test/support/needs.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { NEVER, openEmbeddedStore, STORE_FILE } from '../src/store/index.ts';
import { bytes, collect, eventually, storeProcess } from './fixtures/store-support.ts';

const openRaw = (dir) => open({ path: join(dir, STORE_FILE), encoding: 'binary', overlappingSync: false });

it('keeps every acknowledged write through kill -9, and the process beside it goes on', async () => {
  const dir = scratchDir();
  const store = await openEmbeddedStore(dir);
  const writer = storeProcess(['write', dir, 'a']);
  await eventually(() => expect(writer.lines().length).toBeGreaterThan(300));
  await writer.kill();
  await store.ping();
  await store.close();
  const reopened = await openEmbeddedStore(dir);
  const kept = new Set((await collect(reopened.entries('spent'))).map(({ key }) => key));
  expect(writer.lines().filter((key) => !kept.has(key))).toEqual([]);
  await reopened.close();
});

it('gives each key to one of two processes, and shows their writes to a third', async () => {
  const dir = scratchDir();
  const store = await openEmbeddedStore(dir);
  expect(await store.read('count', 0, 1e6)).toEqual([]);
  const rivals = ['a', 'b'].map((name) => storeProcess(['race', dir, name]));
  expect(await Promise.all(rivals.map(({ exited }) => exited))).toEqual([0, 0]);
  const won = rivals.flatMap((rival) => rival.lines());
  expect([won.length, new Set(won).size]).toEqual([200, 200]);
  expect(await store.read('count', 0, 1e6)).toHaveLength(400);
  await store.close();
});

describeWith(['prlimit'], 'a file that cannot grow', () => {
  it('refuses writes, and still reads and takes what fits', async () => {
    const filler = storeProcess(['fill', scratchDir()], ['prlimit', '--fsize=2000000']);
    expect(await filler.exited).toBe(0);
    expect(filler.lines()).toEqual([...Array(8).fill('STORE_UNAVAILABLE'), 'kept', 'written again']);
  });
});

it('sweeps all that has expired off the disk, and nothing else', async () => {
  const dir = scratchDir();
  const store = await openEmbeddedStore(dir);
  const expiry = Date.now() + 500;
  const writes = Array.from({ length: 1200 }, (_, n) => [
    store.put('markers', `${n}`, bytes('x'), expiry),
    store.append('log', bytes('x'), { entries: 9999, bytes: 9999, expiry }),
  ]);
  await Promise.all([...writes.flat(), store.put('markers', '7', bytes('stays'), NEVER)]);
  const raw = openRaw(dir);
  await eventually(() => expect([...raw.getKeys()]).toEqual(['e/markers/7', 'format']));
  await raw.close();
  await store.close();
});

it('keeps its files to their owner', async () => {
  const dir = join(scratchDir(), 'new');
  await (await openEmbeddedStore(dir)).close();
  const modes = ['', ...readdirSync(dir, { recursive: true })].map((name) => statSync(join(dir, name)).mode & 0o077);
  expect(new Set(modes)).toEqual(new Set([0]));
});

it('refuses a newer format', async () => {
  const dir = scratchDir();
  const raw = openRaw(dir);
  await raw.put('format', bytes('3'));
  await raw.close();
  await expect(openEmbeddedStore(dir)).rejects.toMatchObject({ code: 'STORE_FORMAT' });
});

it('says so when the data folder is a file', async () => {
  const dir = scratchDir();
  writeFileSync(join(dir, STORE_FILE), 'not a store'.repeat(2000));
  await expect(openEmbeddedStore(join(dir, STORE_FILE))).rejects.toThrow('--data');
});
