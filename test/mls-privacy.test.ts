import { randomUUID } from 'node:crypto';
import { startSidecar } from '@tacet/client';
import { startEndpoint, startGateway } from '@tacet/gateway';
import { startRelay } from '@tacet/relay';
import { pino } from 'pino';
import { expect, onTestFinished, test } from 'vitest';
import { alice, chain, root, saved } from '../ca2a/test/support/parties.ts';
import { eventually, post, rpc, saying, startWebhook } from './support/a2a.ts';
import { startExpressAgent } from './support/express-agent.ts';
import { GatewayEyes } from './support/gateway-eyes.ts';
import { scratchDir } from './support/scratch.ts';

/** One delegated conversation with a stream and a webhook. Resolves to which of its secrets the gateway could read. */
async function readByGateway(mls: boolean) {
  const closing = <T extends { close(): unknown }>(part: T) => {
    onTestFinished(async () => void (await part.close()));
    return part;
  };
  const [eyes, agent, webhook] = [
    closing(new GatewayEyes()),
    closing(await startExpressAgent()),
    closing(await startWebhook()),
  ];
  const ca2a = { trustedRoots: [root.publicKey], allow: ['read'] };
  const endpoint = mls && closing(await startEndpoint({ data: scratchDir(), agent: { url: agent.url, ca2a } }));
  const url = await eyes.behind((endpoint || agent).url);
  const relayOptions = { clientRate: 0, cacheFloor: 0, trunk: false };
  const relay = closing(await startRelay({ ...relayOptions, gateway: agent.url }));
  let log = '';
  const data = scratchDir();
  const gateway = closing(
    await startGateway(
      {
        data,
        relayUrl: `${relay.url}/ohttp`,
        tokens: 'off',
        tick: 30,
        ...(mls ? { endpoints: { demo: url } } : { agents: { demo: { url, ca2a } } }),
      },
      { logger: pino({ level: 'trace' }, { write: (line) => (log += line) }) },
    ),
  );
  relay.reload({ ...relayOptions, gateway: await eyes.before(gateway.url) });
  const delegation = { key: saved(alice.toPem()), chain: saved(chain), capability: 'read' };
  const sidecar = await startSidecar({
    address: gateway.address('demo'),
    data: scratchDir(),
    delegation,
    onWarning: () => {},
  });
  onTestFinished(() => sidecar.destroy());

  const [word, bearer] = [randomUUID(), randomUUID()];
  const headers = { authorization: `Bearer ${bearer}` };
  const { task } = (await rpc(sidecar.url, 'SendMessage', saying('ask'), headers)).result;
  // Long enough to be compressed, and to span cells.
  const params = saying(
    `${word} `.repeat(80),
    { taskId: task.id },
    { taskPushNotificationConfig: { url: webhook.url } },
  );
  const streamed = await post(sidecar.url, { jsonrpc: '2.0', id: 1, method: 'SendStreamingMessage', params });
  expect(await streamed.text()).toContain(word);
  await eventually(() => expect(webhook.states()).toContain('TASK_STATE_COMPLETED'));
  expect(JSON.stringify(webhook.taken)).toContain(word);
  expect((await rpc(sidecar.url, 'GetTask', { id: task.id })).result.id).toBe(task.id);
  await sidecar.destroy();

  const { calls, ...rest } = await eyes.read(data);
  expect(calls).toContain(mls ? '/mls' : 'jsonrpc');
  const everything = [calls, ...Object.values(rest), log].join('\n');
  const secrets = {
    text: word,
    'task id': task.id,
    'context id': task.contextId,
    chain: chain.at(-1).signature,
    'chain root': root.publicKey,
    holder: alice.publicKey,
    claim: 'tacet-claim',
    mailbox: 'tacet-mailbox:',
    authorization: bearer,
  };
  const found = Object.entries(secrets).filter(([, secret]) => everything.includes(secret));
  return { found: found.map(([name]) => name), all: Object.keys(secrets) };
}

test("whoever has the gateway's keys and all its traffic reads a plain conversation whole", async () => {
  const { found, all } = await readByGateway(false);
  expect(found).toEqual(all);
});

test('and finds no text, task id or chain of an MLS conversation', async () => {
  expect((await readByGateway(true)).found).toEqual([]);
});
