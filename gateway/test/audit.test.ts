import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { DataKey } from '@tacet/runtime/files';
import { silentLogger as logger } from '@tacet/runtime/log';
import { describe, expect, it, onTestFinished } from 'vitest';
import { describeWith } from '../../test/support/needs.ts';
import { startRedis, startRedisCluster } from '../../test/support/redis.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { openRecordBook, readRecords } from '../src/back/audit/book.ts';
import { Cipher, migrateStore, openEmbeddedStore, openRedisStore } from '../src/store/index.ts';
import { collect, eventually, storeProcess } from './fixtures/store-support.ts';

/** `answer` gives the status for a record, or nothing to leave the request hanging. */
async function startWebhook(answer = () => 204) {
  const hook = { answer, requests: [], taken: new Set() };
  const server = createServer(async (request, response) => {
    const record = await json(request).catch(() => undefined);
    if (!record) return;
    hook.requests.push({ path: request.url, headers: request.headers, record });
    const status = hook.answer(record);
    if (status === 204) hook.taken.add(record.n);
    if (status) response.writeHead(status, { location: '/elsewhere' }).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return Object.assign(hook, { url: `http://127.0.0.1:${server.address().port}/audit` });
}

async function openBook(place, config = {}) {
  const redis = place.startsWith('redis')
    ? { url: place, cipher: new Cipher(new DataKey(Buffer.alloc(32))) }
    : undefined;
  const store = await (redis ? openRedisStore(place, logger) : openEmbeddedStore(place));
  onTestFinished(() => store.close());
  const book = await openRecordBook({ store, redis, config, logger });
  onTestFinished(() => book.close());
  return { ...book, all: () => readRecords(store) };
}

async function started(start) {
  const server = await start();
  onTestFinished(() => server.close());
  return server;
}

function delivers(newPlace) {
  it('retries under one id with the secret, follows no redirect, and lets no record block the rest', async () => {
    const auditSecretFile = join(scratchDir(), 'secret');
    writeFileSync(auditSecretFile, '\uFEFFs3cret\r\n');
    const refusals = [307, 500];
    const hook = await startWebhook(({ n }) => (n === 'bad' ? 400 : (n === 'é' && refusals.shift()) || 204));
    const book = await openBook(await newPlace(), { auditUrl: hook.url, auditSecretFile });
    const records = ['bad', 'é', ...Array(40).keys()].map((n) => ({ n }));
    await Promise.all(records.map(book.keep));
    expect(await collect(book.all())).toEqual(records);
    await eventually(() => expect(hook.taken.size).toBe(41));
    const tries = hook.requests.filter(({ record }) => record.n === 'é');
    expect(tries.map(({ headers }) => headers['idempotency-key'])).toEqual(
      Array(3).fill(tries[0].headers['idempotency-key']),
    );
    expect(new Set(hook.requests.map(({ headers }) => headers['idempotency-key'])).size).toBe(42);
    expect(new Set(hook.requests.map(({ path, headers }) => `${path} ${headers.authorization}`))).toEqual(
      new Set(['/audit Bearer s3cret']),
    );
  });

  it('delivers what a process kept, or was sending, when it was killed', async () => {
    const place = await newPlace();
    const hook = await startWebhook(() => undefined);
    const node = storeProcess(['keep', place, hook.url]);
    await eventually(() => expect(node.lines().length > 20 && hook.requests.length > 0).toBe(true));
    await node.kill();
    hook.answer = () => 204;
    const kept = (await collect((await openBook(place, { auditUrl: hook.url })).all())).map(({ n }) => n);
    expect(kept).toEqual(expect.arrayContaining(node.lines()));
    await eventually(() => expect(kept.filter((n) => !hook.taken.has(n))).toEqual([]));
  });
}

describe('records in the embedded store', () => {
  delivers(scratchDir);

  it('forgets a record after its retention, and refuses one that is too large', async () => {
    const book = await openBook(scratchDir(), { recordRetention: 100 });
    await book.keep({ n: 1 });
    await expect(book.keep({ n: 'x'.repeat(2 ** 20) })).rejects.toMatchObject({ code: 'RECORD_TOO_LARGE' });
    await eventually(async () => expect(await collect(book.all())).toEqual([]));
  });

  it('refuses a secret with no webhook', async () => {
    await expect(openBook(scratchDir(), { auditSecretFile: 'secret' })).rejects.toThrow('auditUrl');
  });
});

describeWith(['redis-server'], 'records in Redis', () => {
  delivers(async () => (await started(startRedis)).url);

  const KINDS = [
    ['Redis', startRedis],
    ['Redis Cluster', startRedisCluster],
  ];

  it.each(KINDS)('refuses while %s is dead, and delivers what waited once it is back', async (_, start) => {
    const redis = await started(start);
    const hook = await startWebhook(() => 503);
    const book = await openBook(redis.url, { auditUrl: hook.url });
    await book.keep({ n: 'before' });
    await redis.kill();
    await expect(book.keep({ n: 'during' })).rejects.toMatchObject({ code: 'STORE_UNAVAILABLE' });
    await redis.restart();
    hook.answer = () => 204;
    await eventually(() => book.keep({ n: 'after' }));
    await eventually(() => expect(hook.taken).toEqual(new Set(['before', 'after'])));
  });

  it.each(KINDS)('keeps running, and delivers later, when %s dies as its worker connects', async (_, start) => {
    const [redis, hook, goFile] = [await started(start), await startWebhook(), join(scratchDir(), 'go')];
    const node = storeProcess(['interrupted', redis.url, hook.url, goFile]);
    await eventually(() => expect(node.lines()).toEqual(['opening']));
    await redis.kill();
    writeFileSync(goFile, '');
    await eventually(() => expect(node.lines()).toEqual(['opening', 'running']));
    await redis.restart();
    await eventually(() => expect(hook.taken).toEqual(new Set(['after'])));
  });

  it('does not hammer a Redis that refuses to hand out records, and delivers once it does', async () => {
    const [redis, hook] = [await started(startRedis), await startWebhook()];
    const book = await openBook(redis.url, { auditUrl: hook.url });
    await redis.command('acl', 'setuser', 'default', '-rpoplpush');
    const refusals = async () =>
      Number(/rpoplpush:.*rejected_calls=(\d+)/.exec(await redis.command('info', 'commandstats'))?.[1]);
    await book.keep({ n: 'held' });
    await eventually(async () => expect(await refusals()).toBeGreaterThan(0));
    const before = await refusals();
    await sleep(1000);
    expect((await refusals()) - before).toBeLessThan(50);
    await redis.command('acl', 'setuser', 'default', '+rpoplpush');
    await eventually(() => expect(hook.taken).toEqual(new Set(['held'])));
  });

  it('delivers what an embedded store had left to deliver when it was moved', async () => {
    const [dir, redis, hook] = [scratchDir(), await started(startRedis), await startWebhook(() => 503)];
    const before = await openBook(dir, { auditUrl: hook.url });
    await before.keep({ n: 'waiting' });
    await before.close();
    await migrateStore(dir, redis.url, logger);
    hook.answer = () => 204;
    await openBook(redis.url, { auditUrl: hook.url });
    await eventually(() => expect(hook.taken).toEqual(new Set(['waiting'])));
  });
});
