import { cpSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { auditRecords } from '@tacet/ca2a';
import { Ledger } from '@tacet/client/ledger';
import { readBalance } from '@tacet/client/tokens';
import { Ledger as Claims } from '@tacet/gateway/claims';
import { readSchedule } from '@tacet/gateway/keys';
import { Mailboxes } from '@tacet/gateway/mailboxes';
import { openState, readPublished } from '@tacet/gateway/state';
import { TABLES } from '@tacet/gateway/store';
import { listAccounts } from '@tacet/gateway/tokens';
import { startDemoAgent } from '@tacet/loadtest/agent';
import { startRelay } from '@tacet/relay';
import { silentLogger } from '@tacet/runtime/log';
import { formatAddress, verifyDirectory } from '@tacet/shared/directory';
import { Redis } from 'ioredis';
import { beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { exportCard } from '../gateway/src/cards/export.ts';
import { collect, eventually, startWebhook } from './support/a2a.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { describeWith } from './support/needs.ts';
import { startRedis } from './support/redis.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort } from './support/stack.ts';
import { tokensIn, writeFormats } from './support/write-formats.ts';

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));
if (process.env.WRITE_FORMATS) await writeFormats(here(`fixtures/${process.env.WRITE_FORMATS}`));

const fixture = (name: string) => here(`fixtures/formats-1/${name}`);
const readJson = (name: string) => JSON.parse(readFileSync(fixture(name), 'utf8'));
const facts = readJson('facts.json');
const gatewayHex = Buffer.from(facts.gatewayKey, 'base64url').toString('hex');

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
  for (const table of TABLES) expect(await collect(store.entries(table)), table).not.toEqual([]);
  expect((await readSchedule(state)).schedule.periods).toHaveLength(2);
  expect(await readPublished(store)).toMatchObject({ agents: ['demo'] });
  expect(await exportCard(store, 'demo', 'address')).toMatchObject({ supportedInterfaces: [{ url: 'address' }] });
  expect(await listAccounts(store)).toMatchObject([{ name: 'alice', scopes: ['all'], quota: 500 }]);
  expect(await store.read('audit', 0, 1 << 20)).toHaveLength(2);

  const [{ key }] = await collect(store.entries('mailboxes'));
  const mailboxes = new Mailboxes(store, new Claims(store));
  expect(await mailboxes.find(key)).toMatchObject({ claimant: { agent: 'demo' } });
  expect(JSON.parse((await mailboxes.read(key, 0)).at(-1).body).statusUpdate).toMatchObject({
    taskId: facts.pushedTask,
    status: { state: 'TASK_STATE_COMPLETED' },
  });
}

describe('data of format 1', () => {
  it('opens whole as an embedded store', () => expectWhole({ data: copyOf('gateway') }));

  describeWith(['redis-server'], 'in Redis', () => {
    it('opens whole', async () => {
      const server = await startRedis();
      onTestFinished(() => server.close());
      const redis = new Redis(server.url);
      for (const { key, expiry, payload } of readJson('redis.json')) {
        await redis.restore(key, expiry, Buffer.from(payload, 'base64'), 'ABSTTL');
      }
      redis.disconnect();
      await expectWhole({ redis: server.url, identityFile: fixture('gateway/identity.pem') });
    });
  });

  it("opens whole as a client's ledger, wallet and remembered directory", async () => {
    const data = copyOf('client');
    const ledger = await Ledger.open(data);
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
