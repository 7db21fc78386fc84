import { randomBytes } from 'node:crypto';
import { silentLogger as logger } from '@tacet/runtime/log';
import { parseSettings } from '@tacet/runtime/settings';
import { newClaim } from '@tacet/shared/a2a';
import { decodeResponse } from '@tacet/shared/bhttp';
import { encodeFrame, NO_BYTES } from '@tacet/shared/call';
import { expect, it, onTestFinished } from 'vitest';
import { cellClient } from '../../test/support/outer.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { backSchema, startBack } from '../src/back/index.ts';
import { startFront } from '../src/front/index.ts';
import { edgeSettingsOf, frontSchema, openRing } from '../src/front/settings.ts';
import { openState } from '../src/state/index.ts';
import { openEmbeddedStore } from '../src/store/index.ts';
import { addressOf, demoAgent, message, read } from './support/agent-service.ts';
import { requestOf } from './support/call-node.ts';

const minute = () => Math.floor(Date.now() / 60_000);

it('the front half carries a call, once, to a service that knows nothing of A2A', async () => {
  const config = parseSettings(frontSchema, { port: 0, relayUrl: 'https://relay.example/ohttp', tokens: 'off' });
  const state = await openState({ data: scratchDir() }, logger, { serve: true });
  const ring = await openRing(config, state, logger);
  const paths: string[] = [];
  const SendMessage = async ({ path }) => {
    paths.push(path);
    return { status: 200, headers: [], body: Buffer.from('pong') };
  };
  const service: any = { handlers: { SendMessage } };
  const front = await startFront({ config, listener: edgeSettingsOf(config), state, ring, service, logger });
  onTestFinished(async () => {
    for (const part of [front, ring, state]) await part.close();
  });

  const client = await cellClient(front.url, state.identity.publicKey);
  const data = requestOf('/ping');
  const opening = { minute: minute(), agent: 'a', operation: 'SendMessage', credential: NO_BYTES, length: data.length };
  const first: any = { callId: randomBytes(16), ack: 0, abort: false, offset: 0, data, opening };
  let reply: any;
  for (let poll = 1; poll < 50 && !reply?.end; poll++) {
    reply = await client.exchange(client.seal(encodeFrame({ ...first, poll, gap: { offset: 0, length: 100 } })));
  }
  expect(Buffer.from(decodeResponse(reply.data).content).toString()).toBe('pong');
  expect(paths).toEqual(['/ping']);
});

it('the back half serves an agent, and keeps callers apart, with no edge, keys or tokens', async () => {
  const agent = await demoAgent();
  const store = await openEmbeddedStore(scratchDir());
  const back = await startBack({
    config: parseSettings(backSchema, { agents: { demo: agent.url } }),
    store,
    identity: { publicKey: 'key', derive: () => new Uint8Array(32) },
    ring: { secrets: () => [], onChange() {} },
    address: addressOf,
    logger,
  });
  onTestFinished(() => back.close().then(() => store.close()));

  const call = async (claim: string, operation: 'SendMessage' | 'GetTask', params: object) => {
    const body = Buffer.from(JSON.stringify({ jsonrpc: '2.0', id: 1, method: operation, params }));
    const reply = await back.handlers[operation]({
      opening: { minute: minute(), agent: 'demo', operation, credential: NO_BYTES, length: body.length },
      openedAt: Date.now(),
      method: 'POST',
      path: '/',
      headers: [['tacet-claim', claim]],
      body,
      signal: new AbortController().signal,
      reserve: async () => {},
    });
    return read(reply);
  };
  const [mine, theirs] = [newClaim(), newClaim()];
  const { id } = (await call(mine, 'SendMessage', message('task'))).result.task;
  expect((await call(mine, 'GetTask', { id })).result.id).toBe(id);
  expect((await call(theirs, 'GetTask', { id })).error.code).toBe(-32001);
});
