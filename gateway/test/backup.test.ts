import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { silentLogger } from '@tacet/runtime/log';
import { mailboxIdOf } from '@tacet/shared/a2a';
import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { describeWith } from '../../test/support/needs.ts';
import { startRedis } from '../../test/support/redis.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { accountsOf } from '../src/accounts/index.ts';
import { openRecordBook } from '../src/back/audit/book.ts';
import { Mailboxes } from '../src/back/mailboxes/mailboxes.ts';
import { openBackup } from '../src/backup/file.ts';
import { backUp, restore } from '../src/backup/index.ts';
import { Merge } from '../src/backup/merge.ts';
import { Markers } from '../src/front/calls/markers.ts';
import { readSchedule } from '../src/front/keys/index.ts';
import { admitSubject, authenticate } from '../src/front/tokens/accounts.ts';
import { openState } from '../src/state/index.ts';
import { lastRecovery } from '../src/state/recovery.ts';
import { NEVER } from '../src/store/index.ts';
import { readLog, Snapshot } from '../src/transparency/index.ts';
import { bytes, collect, generationOf, inAnHour, makeKeys } from './fixtures/store-support.ts';

const LIMITS = { entries: 1e9, bytes: 1e12, expiry: NEVER };
const newFile = () => join(scratchDir(), 'backup');
const texts = (entries) => entries.map(({ offset, value }) => `${offset} ${Buffer.from(value)}`);
const standing = ({ store }, secret) =>
  authenticate(store, bytes(secret)).then(
    ({ name }) => name,
    ({ code }) => code,
  );

async function open(settings, options?) {
  const state = await openState(settings, silentLogger, options);
  onTestFinished(() => state.close());
  return state;
}

/** A store that has served, with an account, a claim and a log that no longer starts at 0. */
async function served(settings) {
  const state = await open(settings);
  const [generation, expiry] = [await makeKeys(state), inAnHour()];
  const secret = await accountsOf(state).add('alice');
  await state.store.put('claims', 'task', bytes('hers'), expiry);
  for (const text of 'abc') await state.store.append('history', bytes(text), LIMITS);
  await state.store.trim('history', 1);
  return { ...state, generation, expiry, secret };
}

function restoresBetween(source: () => object, target: () => object) {
  it('brings everything into an empty store, under new keys', async () => {
    const [from, to, file] = [source(), target(), newFile()];
    const before = await served(from);
    await before.store.putIfAbsent('spent', 'token', bytes('x'), inAnHour());
    await before.store.putIfAbsent('challenges', 'record', bytes('x'), inAnHour());
    expect(await backUp(file, from, silentLogger)).toMatchObject({ identity: true });
    expect([statSync(file).mode & 0o777, readFileSync(file).includes('alice')]).toEqual([0o600, false]);
    const saved = await openBackup(file);
    const pieces = (await collect(saved.read(before.identity)).finally(saved.close)).flat();
    expect(new Set(pieces.flatMap(({ table }) => table ?? []))).toEqual(new Set(['accounts', 'claims', 'challenges']));

    expect(await restore(file, to, silentLogger)).toMatchObject({ restored: 6, leftOut: 0 });
    const after = await open(to, { serve: true });
    expect(after.identity.publicKey).toBe(before.identity.publicKey);
    expect(await standing(after, before.secret)).toBe('alice');
    expect(await collect(after.store.entries('claims'))).toEqual([
      { key: 'task', value: bytes('hers'), expiry: before.expiry },
    ]);
    expect(texts(await after.store.read('history', 0, 1000))).toEqual(['1 b', '2 c']);
    expect(await after.store.putIfAbsent('challenges', 'record', bytes('y'), inAnHour())).toEqual(bytes('x'));
    expect((await readSchedule(after)).schedule.periods).toEqual([]);
    expect(await generationOf(after)).toBeGreaterThan(before.generation);
    expect(await lastRecovery(after.store)).toBeGreaterThan(0);
    expect(await restore(file, to, silentLogger)).toMatchObject({ restored: 0, leftOut: 0 });
  });

  it('takes nothing back in a store that has gone on', async () => {
    const [place, file] = [source(), newFile()];
    const state = await served(place);
    const accounts = accountsOf(state);
    const leaked = await accounts.add('bob');
    await backUp(file, place, silentLogger);
    await accounts.revoke('alice');
    const [rotated, newcomer] = [await accounts.rotate('bob'), await accounts.add('carol')];
    await state.store.append('history', bytes('d'), LIMITS);
    await state.store.delete('claims', 'task');

    expect(await restore(file, place, silentLogger)).toMatchObject({ leftOut: 0 });
    const secrets = [state.secret, leaked, rotated, newcomer].map((secret) => standing(state, secret));
    expect(await Promise.all(secrets)).toEqual(['ACCOUNT_REVOKED', 'ACCOUNT_UNKNOWN', 'bob', 'carol']);
    expect(texts(await state.store.read('history', 0, 1000))).toEqual(['1 b', '2 c', '3 d']);
    expect(await state.store.get('claims', 'task')).toEqual(bytes('hers'));
    expect(await generationOf(state)).toBeGreaterThan(state.generation);
  });

  it("lets a reader that is past a mailbox's end miss nothing", async () => {
    const [from, to, file] = [source(), target(), newFile()];
    const [busy, idle] = [randomBytes(32), randomBytes(32)];
    const post = async (mailboxes, secret, n) =>
      mailboxes.post(secret, await mailboxes.create(mailboxIdOf(secret)), { n });
    const before = new Mailboxes((await open(from)).store, undefined);
    await post(before, busy, 1);
    await before.create(mailboxIdOf(idle), undefined);
    await backUp(file, from, silentLogger);
    await restore(file, to, silentLogger);
    const after = new Mailboxes((await open(to)).store, undefined);
    const read = async (secret) => {
      await post(after, secret, 2);
      await after.markOutage(mailboxIdOf(secret));
      return (await after.read(secret, 50)).map(({ body, outage }) => body ?? outage);
    };
    expect([await read(busy), await read(idle)]).toEqual([
      ['{"n":1}', '{"n":2}', true],
      ['{"n":2}', true],
    ]);
  });
}

const folder = () => ({ data: scratchDir() });

describe('a backup of the embedded store', () => {
  restoresBetween(folder, folder);

  it('doubts the calls that its original served while it waited for its first start', async () => {
    const [from, to, file] = [folder(), folder(), newFile()];
    await served(from);
    await backUp(file, from, silentLogger);
    await restore(file, to, silentLogger);
    const startAt = async (time: number) => {
      const clock = vi.spyOn(Date, 'now').mockReturnValue(time);
      const state = await open(to, { serve: true }).finally(() => clock.mockRestore());
      const doubted = await new Markers(state.store).mayBeLost(Math.floor(time / 60_000) - 1);
      const isLatest = (await generationOf(state)) >= Math.floor(time / 1000);
      return state.close().then(() => [doubted, isLatest]);
    };
    expect(await startAt(inAnHour())).toEqual([true, true]);
    expect(await startAt(inAnHour() + 3_600_000)).toEqual([false, false]);
  });

  it('gives a log its lost tile back, and never an earlier head', async () => {
    const [place, file] = [folder(), newFile()];
    const state = await served(place);
    let log = await Snapshot.create(state, 'keys', { series: 0, recovery: 0, state: {} });
    log = await log.change({ size: 256, leaves: Array(256).fill(['old']), hashes: [['AA==']] });
    log = await log.append(['saved'], {});
    await backUp(file, place, silentLogger);
    await log.append(['later'], {});
    await state.store.delete('logs', 'keys/0/0');
    await expect((await readLog(state, 'keys')).leaf(0)).rejects.toThrow('Restore a backup');
    await restore(file, place, silentLogger);
    log = await readLog(state, 'keys');
    expect([await log.leaf(0), await log.leaf(257)]).toEqual([['old'], ['later']]);
  });

  it('shows one instant, whatever is written meanwhile', async () => {
    const { store } = await served(folder());
    const dump = store.dump(['accounts', 'claims'])[Symbol.asyncIterator]();
    await dump.next();
    await Promise.all([store.put('claims', 'task', bytes('later'), NEVER), store.trim('history', 3)]);
    const rest = await collect({ [Symbol.asyncIterator]: () => dump });
    expect(rest.slice(-4).map(({ value, first }) => first ?? String(value))).toEqual(['hers', 1, 'b', 'c']);
  });

  it('is refused whole if it is cut, changed or added to anywhere', async () => {
    const [from, file] = [folder(), newFile()];
    const { store } = await served(from);
    await Promise.all(Array.from({ length: 600 }, (_, n) => store.put('claims', `${n}`, bytes('x'), NEVER)));
    await backUp(file, from, silentLogger);
    const whole = readFileSync(file);
    const head = whole.indexOf('}\n') + 2;
    const second = head + 4 + whole.readUInt32BE(head);
    const refused = async (content) => {
      const data = scratchDir();
      writeFileSync(file, content);
      await expect(restore(file, { data }, silentLogger)).rejects.toMatchObject({ code: 'BACKUP_UNUSABLE' });
      expect(readdirSync(data)).toEqual([]);
    };
    await refused(whole.subarray(0, second));
    await refused(Buffer.concat([whole.subarray(0, head), whole.subarray(second)]));
    await refused(Buffer.concat([whole, bytes('\n')]));
    const place = fc.oneof(fc.nat(head + 8), fc.nat(whole.length - 1));
    const damage = fc.asyncProperty(place, fc.integer({ min: 0, max: 255 }), (at, flip) =>
      refused(
        flip < 128 ? whole.subarray(0, at) : whole.map((byte, index) => (index === at ? byte ^ (flip - 127) : byte)),
      ),
    );
    await fc.assert(damage, { numRuns: 60 });
  });

  it('holds no identity key that is kept apart, and goes into no other gateway', async () => {
    const [from, other, file] = [folder(), folder(), newFile()];
    await Promise.all([served(from), served(other)]);
    const identityFile = join(from.data, 'identity.pem');
    await backUp(file, { ...from, identityFile }, silentLogger);
    expect(readFileSync(file).includes('PRIVATE KEY')).toBe(false);
    await expect(restore(file, folder(), silentLogger)).rejects.toThrow('--identity-file');
    await expect(restore(file, other, silentLogger)).rejects.toMatchObject({ code: 'IDENTITY_MISMATCH' });
    expect(await restore(file, { ...folder(), identityFile }, silentLogger)).toMatchObject({ restored: 5 });
    await expect(backUp(identityFile, from, silentLogger)).rejects.toThrow('Choose another name');
    await expect(backUp(file, other, silentLogger)).rejects.toThrow('under another identity key');
    await backUp(file, from, silentLogger);
  });

  it('replaces a damaged file and keeps it, and serves no call from half a restore', async () => {
    const [place, file] = [folder(), newFile()];
    const state = await served(place);
    await backUp(file, place, silentLogger);
    await state.close();
    truncateSync(join(place.data, 'store.mdb'), 5000);
    const failing = vi.spyOn(Merge.prototype, 'add').mockRejectedValueOnce(new Error('power cut'));
    await expect(restore(file, place, silentLogger).finally(() => failing.mockRestore())).rejects.toThrow('power cut');
    expect(readdirSync(place.data).filter((name) => name.includes('damaged'))).toHaveLength(1);
    await expect(open(place, { serve: true })).rejects.toMatchObject({ code: 'STORE_RESTORING' });
    await restore(file, place, silentLogger);
    expect(await standing(await open(place, { serve: true }), state.secret)).toBe('alice');
  });

  it('mixes no log with that of a store that began anew, and revokes there too', async () => {
    const [place, file] = [folder(), newFile()];
    const before = await served(place);
    await accountsOf(before).revoke('oidc:mallory');
    await backUp(file, place, silentLogger);
    await before.close();
    rmSync(join(place.data, 'store.mdb'));
    const after = await open(place);
    await admitSubject(after.store, 'mallory', { scopes: ['all'], quota: 1 });
    for (const text of 'xy') await after.store.append('history', bytes(text), LIMITS);
    expect(await restore(file, place, silentLogger)).toMatchObject({ leftOut: 2 });
    expect(texts(await after.store.read('history', 0, 1000))).toEqual(['0 x', '1 y']);
    await expect(admitSubject(after.store, 'mallory', { scopes: [], quota: 1 })).rejects.toThrow('revoked');
  });
});

describeWith(['redis-server'], 'a backup of Redis', () => {
  let [redis, databases] = [undefined as any, 0];
  beforeAll(async () => {
    redis = await startRedis();
  });
  afterAll(() => redis.close());
  const database = () => ({ ...folder(), redis: `${redis.url}/${databases++}` });
  restoresBetween(database, database);

  it('carries the records that await the webhook into an embedded store', async () => {
    const [from, to, file] = [database(), folder(), newFile()];
    const config = { auditUrl: `http://127.0.0.1:${redis.port}/` };
    const book = await openRecordBook({ ...(await open(from)), config, logger: silentLogger });
    await book.keep({ n: 1 }).finally(book.close);
    await backUp(file, from, silentLogger);
    await restore(file, to, silentLogger);
    const [{ value }] = await (await open(to)).store.read('audit', 0, 1);
    expect(JSON.parse(String(value)).body).toBe('{"n":1}');
  });

  it('fails if the connection breaks, since the scan may then miss keys', async () => {
    const { store } = await served(database());
    const dump = store.dump(['accounts', 'claims'])[Symbol.asyncIterator]();
    await dump.next();
    await redis.command('client', 'kill', 'type', 'normal');
    await vi.waitFor(() => store.ping(), 10_000);
    await expect(collect({ [Symbol.asyncIterator]: () => dump })).rejects.toThrow('servers changed');
  });
});
