import { hash } from 'node:crypto';
import { cpSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { auditRecords } from '@tacet/ca2a';
import { Ledger } from '@tacet/client/ledger';
import { readBalance } from '@tacet/client/tokens';
import { openRecordBook } from '@tacet/gateway/audit';
import { ClaimLedger as Claims } from '@tacet/gateway/claims';
import { readSchedule } from '@tacet/gateway/keys';
import { Mailboxes } from '@tacet/gateway/mailboxes';
import { openState, readPublished } from '@tacet/gateway/state';
import { TABLES } from '@tacet/gateway/store';
import { listAccounts } from '@tacet/gateway/tokens';
import { startDemoAgent } from '@tacet/loadtest/agent';
import { startRelay } from '@tacet/relay';
import { silentLogger } from '@tacet/runtime/log';
import { writeSecretOf } from '@tacet/shared/a2a';
import { formatAddress, verifyDirectory } from '@tacet/shared/directory';
import { Queue } from 'bullmq';
import { Redis } from 'ioredis';
import { open } from 'lmdb';
import { beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { exportCard } from '../gateway/src/back/cards/export.ts';
import { createIdentity } from '../gateway/src/state/identity.ts';
import { storeProcess } from '../gateway/test/fixtures/store-support.ts';
import { collect, eventually, startWebhook } from './support/a2a.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { describeWith } from './support/needs.ts';
import { startRedis } from './support/redis.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort } from './support/stack.ts';
import { writeFormats } from './support/write-formats.ts';

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));
if (process.env.WRITE_FORMATS) await writeFormats(here(`fixtures/${process.env.WRITE_FORMATS}`));

const fixture = (name: string) => here(`fixtures/formats-1/${name}`);
const readJson = (name: string) => JSON.parse(readFileSync(fixture(name), 'utf8'));
const facts = readJson('facts.json');
const gatewayHex = Buffer.from(facts.gatewayKey, 'base64url').toString('hex');

const tokensIn = (folder: string) =>
  readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter((name) => name.endsWith('.token'));

/** Opening a store writes to it. */
function copyOf(name: string) {
  const copy = scratchDir();
  cpSync(fixture(name), copy, { recursive: true });
  return copy;
}

// Here and in every command, it is the moment at which the data was written.
const then = {
  NODE_OPTIONS: `--require ${JSON.stringify(here('support/shift-clock.cjs'))}`,
  CLOCK_SHIFT_MS: String(facts.writtenAt - Date.now()),
};
beforeAll(() => {
  vi.setSystemTime(facts.writtenAt);
  return () => vi.useRealTimers();
});

async function expectWhole(where: Parameters<typeof openState>[0]) {
  const state = await openState(where, silentLogger, { create: false });
  onTestFinished(() => state.close());
  const { store, identity } = state;
  expect(identity.publicKey).toBe(facts.gatewayKey);
  for (const table of TABLES.filter((each) => each !== 'logs')) {
    expect(await collect(store.entries(table)), table).not.toEqual([]);
  }
  expect((await readSchedule(state)).schedule.periods).toHaveLength(2);
  expect(await readPublished(store)).toMatchObject({ agents: ['demo'] });
  expect(await exportCard(store, 'demo', 'address')).toMatchObject({ supportedInterfaces: [{ url: 'address' }] });
  expect(await listAccounts(store)).toMatchObject([{ name: 'alice', scopes: ['all'], quota: 500 }]);
  expect(await store.read('audit', 0, 1 << 20)).toHaveLength(2);

  const [{ key }] = await collect(store.entries('mailboxes'));
  const mailboxes = new Mailboxes(store, new Claims(store));
  expect(await mailboxes.find(key)).toMatchObject({ claimant: { agent: 'demo' } });
  const ledger = await Ledger.open(copyOf('client'));
  const [[, { readSecret }]] = ledger.mailboxes.entries('');
  await ledger.close();
  const writeSecret = writeSecretOf(Buffer.from(readSecret, 'base64url'));
  expect(JSON.parse((await mailboxes.read(writeSecret, 0)).at(-1).body).statusUpdate).toMatchObject({
    taskId: facts.pushedTask,
    status: { state: 'TASK_STATE_COMPLETED' },
  });
}

const filesIn = (dir: string) =>
  readdirSync(dir, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => readFileSync(join(entry.parentPath, entry.name)));
const foundIn = (dir: string, texts: string[]) =>
  texts.filter((text) => filesIn(dir).some((file) => file.includes(text)));
/** An account's name and its plain hash, an event, a record and a card. */
const GATEWAY_TEXTS = ['alice', hash('sha256', 'alice', 'base64url'), facts.pushedTask, facts.root, '"skills"'];

async function formatOneRedis() {
  const server = await startRedis(['--rdbcompression', 'no']);
  const redis = new Redis(server.url);
  onTestFinished(() => {
    redis.disconnect();
    return server.close();
  });
  for (const { key, expiry, payload } of readJson('redis.json')) {
    await redis.restore(key, expiry, Buffer.from(payload, 'base64'), 'ABSTTL');
  }
  const where = { redis: server.url, identityFile: fixture('gateway/identity.pem'), data: scratchDir() };
  const { dir } = Object.fromEntries([(await server.command('config', 'get', 'dir')).split('\n')]);
  return { redis, where, dir };
}

describe('data of format 1', () => {
  it('opens whole as an embedded store, and leaves none of its text on disk', async () => {
    const data = copyOf('gateway');
    expect(foundIn(data, GATEWAY_TEXTS)).toEqual(GATEWAY_TEXTS);
    await expectWhole({ data });
    expect(foundIn(data, GATEWAY_TEXTS)).toEqual([]);
  });

  it('is left as it is when the identity key is the wrong one', async () => {
    const [data, identityFile] = [copyOf('gateway'), join(scratchDir(), 'other.pem')];
    await createIdentity(identityFile);
    await expect(openState({ data, identityFile }, silentLogger)).rejects.toMatchObject({ code: 'IDENTITY_MISMATCH' });
    expect(readFileSync(join(data, 'store.mdb')).equals(readFileSync(fixture('gateway/store.mdb')))).toBe(true);
  });

  it('is not converted under a process that has it open', async () => {
    const data = copyOf('gateway');
    const earlier = storeProcess(['write', data, 'a']);
    await eventually(() => expect(earlier.lines()).not.toEqual([]));
    await expect(openState({ data }, silentLogger)).rejects.toMatchObject({ code: 'STORE_IN_USE' });
    await earlier.kill();
    await expectWhole({ data });
  });

  it('has its keys retired when it is put back over the converted store', async () => {
    const data = copyOf('gateway');
    await (await openState({ data }, silentLogger)).close();
    cpSync(fixture('gateway/store.mdb'), join(data, 'store.mdb'));
    const state = await openState({ data }, silentLogger);
    onTestFinished(() => state.close());
    expect((await readSchedule(state)).schedule.periods).toEqual([]);
    expect(await listAccounts(state.store)).toHaveLength(1);
  });

  describeWith(['redis-server'], 'in Redis', () => {
    it('opens whole for nodes that start at once, and leaves none of its text on disk', async () => {
      const { redis, where, dir } = await formatOneRedis();
      const job = { id: '0'.repeat(32), expiry: facts.writtenAt + 1e9, body: '{"queued":"in the clear"}' };
      const queue = new Queue('audit', { connection: redis, prefix: 'tacet:{bull}' });
      await queue.add('record', job, { jobId: `r${job.id}` });
      const texts = [...GATEWAY_TEXTS, 'in the clear'];
      // The fixture's payloads are compressed.
      await redis.bgrewriteaof();
      await eventually(async () => expect(await redis.info('persistence')).toContain('aof_rewrite_in_progress:0'));
      expect(foundIn(dir, texts)).toEqual(texts);
      await Promise.all([expectWhole(where), expectWhole(where)]);
      await eventually(() => expect(foundIn(dir, texts)).toEqual([]));

      const [state, webhook] = [await openState(where, silentLogger), await startWebhook()];
      const book = await openRecordBook({ ...state, config: { auditUrl: webhook.url }, logger: silentLogger });
      onTestFinished(() =>
        book
          .close()
          .then(state.close)
          .finally(() => webhook.close()),
      );
      await book.keep({ queued: 'since' });
      await eventually(() => expect(webhook.taken).toHaveLength(4));
      expect(JSON.stringify(webhook.taken)).toContain('in the clear');
      expect(foundIn(dir, [...texts, 'since'])).toEqual([]);
    });

    it('is not converted under running nodes, and a conversion that was cut short is finished', async () => {
      const { redis, where } = await formatOneRedis();
      const node = redis.duplicate();
      await node.ssubscribe('tacet:0:node');
      await expect(openState(where, silentLogger)).rejects.toMatchObject({ code: 'STORE_IN_USE' });
      expect(await redis.get('tacet:format')).toBe('1');
      await node.quit();
      await redis.acl('SETUSER', 'default', '-hstrlen');
      await expect(openState(where, silentLogger)).rejects.toMatchObject({ code: 'STORE_UNAVAILABLE' });
      expect(await redis.get('tacet:format')).toBe('1 to 2');
      await redis.acl('SETUSER', 'default', '+hstrlen');
      await expectWhole(where);
    });
  });

  it("opens whole as a client's ledger, wallet and remembered directory", async () => {
    const data = copyOf('client');
    const texts = ['hello', 'mine', facts.pushedTask, 'readSecret'];
    expect(foundIn(data, texts)).toEqual(texts);
    const old = open(join(data, 'conversations.mdb'), {});
    const { secret } = old.openDB({ name: 'meta', encoding: 'json' }).get('format');
    await old.close();
    const ledger = await Ledger.open(data);
    expect(Buffer.from(ledger.secret).toString('base64url')).toBe(secret);
    expect(foundIn(data, [...texts, secret])).toEqual([]);
    onTestFinished(() => ledger.close());
    const rows = (table) => [...table.entries('')].map(([, row]) => row);
    expect(
      rows(ledger.tasks)
        .map(({ id }) => id)
        .sort(),
    ).toEqual([facts.finishedTask, facts.pushedTask].sort());
    expect(rows(ledger.contexts)).toHaveLength(2);
    expect(rows(ledger.aliases)).toContain('mine');
    expect(rows(ledger.snapshots)).toEqual([expect.stringContaining('hello')]);
    expect(rows(ledger.mailboxes)).toMatchObject([{ taskId: facts.pushedTask, state: 'open', next: 0 }]);

    const balance = await readBalance(data, facts.gatewayKey);
    expect(balance.reduce((sum, { tokens }) => sum + tokens, 0)).toBe(facts.tokens);
    const remembered = readFileSync(join(data, 'directories', `${gatewayHex}.json`), 'utf8');
    expect(verifyDirectory(remembered, facts.gatewayKey)).toMatchObject({ version: 1, tokens: 'required' });
  });

  it('serves a real gateway and client: tokens, spends, claims, accounts and records all hold', async () => {
    const [agent, webhook] = [await startDemoAgent(), await startWebhook()];
    onTestFinished(() => agent.close().then(() => void webhook.close()));
    const [data, relayPort, mailboxPort] = [copyOf('gateway'), await freePort(), await freePort()];
    const relayUrl = `http://127.0.0.1:${relayPort}/ohttp`;
    const flags = `--agent demo=${agent.url} --relay-url ${relayUrl} --mailbox-port ${mailboxPort} --audit-url ${webhook.url}`;
    const gateway = startTacet(['gateway', '--data', data, '--tick', '40', ...flags.split(' ')], then);
    onTestFinished(async () => void (await gateway.stop()));
    const relay = await startRelay({ port: relayPort, gateway: (await gateway.waitFor(/Listening on (\S+)\n/))[1] });
    onTestFinished(() => relay.close());
    const address = formatAddress({ relay: relayUrl, gatewayKey: facts.gatewayKey, agent: 'demo' });

    const spender = copyOf('client');
    for (const name of tokensIn(spender)) rmSync(join(spender, name));
    cpSync(fixture('spent.token'), join(spender, 'wallet', gatewayHex, facts.shelf, 'spent.token'));
    const [, , drawn, exported] = await Promise.all([
      runTacet(['task', 'get', address, facts.pushedTask, '--data', copyOf('client')], then),
      runTacet(['send', address, 'paid twice', '--data', spender], then),
      runTacet(['send', address, 'paid anew'], { ...then, TACET_ACCOUNT: facts.account }),
      runTacet(['records', 'export', '--data', data], then),
    ]);
    // This agent never had the task. That it was asked shows that the stored token and claim both passed.
    expect(agent.received.map(({ body }) => body)).toContainEqual(
      expect.objectContaining({ method: 'GetTask', params: expect.objectContaining({ id: facts.pushedTask }) }),
    );
    expect(tokensIn(spender)).toEqual([]);
    expect(JSON.stringify(agent.received)).not.toContain('paid twice');
    expect(drawn).toMatchObject({ code: 0, stdout: 'paid anew\n' });
    const report = auditRecords([JSON.parse(exported.stdout)], { trustedRoots: [facts.root] });
    expect(report.hops).toHaveLength(2);
    await eventually(() => expect(webhook.taken).toHaveLength(2));
  });
});
