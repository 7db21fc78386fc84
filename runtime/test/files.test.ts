import { cpSync, mkdtempSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { folderOrigin, markOrigin, openDataKey } from '../src/files/index.ts';

let root: string;
let data: string;
beforeEach(() => {
  root = mkdtempSync(join(tmpdir(), 'tacet-'));
  data = join(root, 'data');
});
afterEach(() => rmSync(root, { recursive: true }));

describe('the data key', () => {
  const text = Buffer.from('the merger is off');

  test('is one key for all who start at once, in a file that only its owner reads', async () => {
    const keys = await Promise.all(Array.from({ length: 8 }, () => openDataKey({ data })));
    const sealed = keys[0].seal(text, 'tasks/1');
    for (const key of keys) expect(key.open(sealed, 'tasks/1')).toEqual(text);
    expect(statSync(join(data, 'data.key')).mode & 0o777).toBe(0o600);
  });

  test('opens nothing that was changed, cut, or sealed elsewhere', async () => {
    const key = await openDataKey({ data });
    const sealed = key.seal(text, 'tasks/1');
    expect(key.open(sealed, 'tasks/2')).toBeUndefined();
    expect((await openDataKey({ data, dataKeyFile: join(root, 'other') })).open(sealed, 'tasks/1')).toBeUndefined();
    for (let at = 0; at < sealed.length; at++) {
      expect(key.open(sealed.subarray(0, at), 'tasks/1')).toBeUndefined();
      const changed = sealed.map((byte, index) => (index === at ? byte ^ 1 : byte));
      expect(key.open(changed, 'tasks/1')).toBeUndefined();
    }
  });

  test('is never replaced when it is missing or damaged', async () => {
    await expect(openDataKey({ data }, { create: false })).rejects.toThrow(/data\.key is missing/);
    const dataKeyFile = join(root, 'key');
    writeFileSync(dataKeyFile, '');
    await expect(openDataKey({ data, dataKeyFile })).rejects.toThrow(/not 32 bytes/);
    expect(readFileSync(dataKeyFile, 'utf8')).toBe('');
  });
});

describe('a folder', () => {
  const copy = (from: string, to: string) => cpSync(from, to, { recursive: true, preserveTimestamps: true });
  let other: string;
  beforeEach(async () => {
    other = join(root, 'other');
    expect(await folderOrigin(data)).toBe('unmarked');
    await markOrigin(data);
  });

  test('is still the original after a move', async () => {
    renameSync(data, other);
    expect(await folderOrigin(other)).toBe('original');
  });

  test('is a copy while its original is there, and relocated once that is gone', async () => {
    copy(data, other);
    expect([await folderOrigin(data), await folderOrigin(other)]).toEqual(['original', 'copy']);
    rmSync(data, { recursive: true });
    expect(await folderOrigin(other)).toBe('relocated');
    await markOrigin(other);
    expect(await folderOrigin(other)).toBe('original');
  });

  test('is a copy when a backup has taken its place', async () => {
    copy(data, other);
    rmSync(data, { recursive: true });
    renameSync(other, data);
    expect(await folderOrigin(data)).toBe('copy');
  });

  test('is a copy when an earlier backup was written over its files', async () => {
    const backup = readFileSync(join(data, 'origin.json'));
    await markOrigin(data);
    writeFileSync(join(data, 'origin.json'), backup);
    expect(await folderOrigin(data)).toBe('copy');
  });
});
