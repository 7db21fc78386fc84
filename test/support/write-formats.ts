/** Uses the product until every stored format is in use, and keeps the result. See test/fixtures/README.md. */
import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Task } from '@a2a-js/sdk';
import { connect, INBOX } from '@tacet/client';
import { openState } from '@tacet/gateway/state';
import { migrateStore } from '@tacet/gateway/store';
import { silentLogger } from '@tacet/runtime/log';
import { Redis } from 'ioredis';
import { expect } from 'vitest';
import { alice, chain, root, saved } from '../../ca2a/test/support/parties.ts';
import { collect, eventually, say, serve } from './a2a.ts';
import { runTacet } from './cli.ts';
import { startRedis } from './redis.ts';
import { scratchDir } from './scratch.ts';
import { INTERACTIVE, startStack } from './stack.ts';

export async function writeFormats(folder: string) {
  mkdirSync(folder);
  const failingWebhook = await serve((_, response) => response.writeHead(503).end());
  const ca2a = { mode: 'optional' as const, trustedRoots: [root.publicKey], allow: ['read'] };
  const stack = await startStack({
    gateway: (url) => ({ agents: { demo: { url, ca2a } }, tokens: 'required', auditUrl: failingWebhook.url }),
  });
  const account = await stack.addAccount('alice', { quota: 500 });
  const data = scratchDir();
  await runTacet(['tokens', 'fetch', stack.address, '--count', '6', '--data', data], { TACET_ACCOUNT: account });

  const delegation = { key: saved(alice.toPem()), chain: saved(chain), capability: 'read' };
  const { client, close } = await connect(stack.address, { data, ...INTERACTIVE, delegation, onWarning() {} });
  const finished = (await client.sendMessage(say('hello', { contextId: 'mine' }))) as Task;
  const pushing = { returnImmediately: true, taskPushNotificationConfig: { url: INBOX } };
  const pushed = (await client.sendMessage(say('delay 500', {}, pushing))) as Task;
  await close();
  const { store, close: closeStore } = await openState({ data: stack.data }, silentLogger);
  const [mailbox] = await collect(store.entries('mailboxes'));
  await eventually(async () => {
    const events = await store.read(`mailbox:${mailbox.key}`, 0, 1 << 20);
    expect(events.length).toBeGreaterThan(1);
  });
  await closeStore();
  await stack.close();
  failingWebhook.close();

  const filter = (path: string) => !/(-lock|\/locks)$/.test(path);
  cpSync(stack.data, join(folder, 'gateway'), { recursive: true, filter });
  cpSync(data, join(folder, 'client'), { recursive: true, filter });

  const server = await startRedis();
  await migrateStore(stack.data, server.url, silentLogger);
  const redis = new Redis(server.url);
  const dump = [];
  for (const key of (await redis.keys('*')).sort()) {
    const payload = (await redis.dumpBuffer(key)).toString('base64');
    dump.push({ key, expiry: Math.max(0, await redis.pexpiretime(key)), payload });
  }
  redis.disconnect();
  await server.close();

  const facts = {
    writtenAt: Date.now(),
    gatewayKey: stack.link.gatewayKey,
    account,
    root: root.publicKey,
    finishedTask: finished.id,
    pushedTask: pushed.id,
  };
  writeFileSync(join(folder, 'redis.json'), `${JSON.stringify(dump, null, 1)}\n`);
  writeFileSync(join(folder, 'facts.json'), `${JSON.stringify(facts, null, 2)}\n`);
}
