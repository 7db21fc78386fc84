import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import type { ServerResponse } from 'node:http';
import { join } from 'node:path';
import { AgentCard } from '@a2a-js/sdk';
import { openLink } from '@tacet/client/link';
import { readBody } from '@tacet/runtime/net';
import { Agent, request } from 'undici';
import { afterAll, beforeAll, expect, it, onTestFinished, vi } from 'vitest';
import { demoCard } from '../loadtest/src/agent/card.ts';
import { loopbackCertificate } from '../loadtest/src/rig/certificate.ts';
import { send, textOf } from './support/calls.ts';
import { startMock } from './support/outer.ts';
import { scratchDir } from './support/scratch.ts';
import { INTERACTIVE, shaped, startStack } from './support/stack.ts';

const MiB = 1024 * 1024;
const SECRET = 'a-secret-that-only-the-relay-has';

function file(text: string) {
  const path = join(scratchDir(), 'file');
  writeFileSync(path, text);
  return path;
}

async function certificate() {
  const { cert, key } = await loopbackCertificate();
  return { cert, key, tlsCert: file(cert), tlsKey: file(key) };
}

/** The streams of an agent that writes for ever, as fast as its socket takes it. */
const streams: { response: ServerResponse; written: number }[] = [];
async function flood(response: ServerResponse, id: unknown) {
  const stream = { response, written: 0 };
  streams.push(stream);
  const ids = { taskId: crypto.randomUUID(), contextId: crypto.randomUUID() };
  const event = (result: object) => `data: ${JSON.stringify({ jsonrpc: '2.0', id, result })}\n\n`;
  const artifact = { artifactId: 'a', parts: [{ text: 'x'.repeat(64 * 1024) }] };
  const piece = event({ artifactUpdate: { ...ids, artifact } });
  response.writeHead(200, { 'content-type': 'text/event-stream' });
  response.write(
    event({ task: { id: ids.taskId, contextId: ids.contextId, status: { state: 'TASK_STATE_WORKING' } } }),
  );
  for (; stream.written < 256 * MiB; stream.written += piece.length) {
    if (!response.write(piece)) await once(response, 'drain');
  }
}

let stack: Awaited<ReturnType<typeof startStack>>;
let mock: Awaited<ReturnType<typeof startMock>>;
let pems: Record<'relay' | 'gateway' | 'client', Awaited<ReturnType<typeof certificate>>>;
beforeAll(async () => {
  pems = { relay: await certificate(), gateway: await certificate(), client: await certificate() };
  const { relay, gateway, client } = pems;
  mock = await startMock(async (incoming, response) => {
    if (incoming.method === 'POST') return flood(response, JSON.parse(String(await readBody(incoming, MiB))).id);
    const card = AgentCard.toJSON(demoCard(mock.url, ['jsonrpc-1.0']));
    response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(card));
  });
  stack = await startStack({
    gateway: (demo) => ({
      agents: { demo, flood: mock.url },
      tlsCert: gateway.tlsCert,
      tlsKey: gateway.tlsKey,
      relayCa: client.tlsCert,
      relaySecretFile: file(`${SECRET}\n`),
    }),
    relay: {
      tlsCert: relay.tlsCert,
      tlsKey: relay.tlsKey,
      ca: gateway.tlsCert,
      clientCert: client.tlsCert,
      clientKey: client.tlsKey,
      gatewaySecret: SECRET,
    },
  });
});
afterAll(async () => {
  await stack.close();
  mock.close();
});

async function connect(profile: 'cover' | 'interactive') {
  const link = await openLink({ ...stack.link, ...shaped(profile), ca: pems.relay.cert });
  onTestFinished(() => link.destroy());
  return link;
}

it.each(['cover', 'interactive'] as const)(
  'under %s, TLS works on both hops and an abort frees the agent',
  async (profile) => {
    const link = await connect(profile);
    expect([stack.relayUrl, stack.gateway.url].map((url) => new URL(url).protocol)).toEqual(['https:', 'https:']);
    expect(await textOf(link.call(send('reply over TLS')))).toContain('over TLS');
    const stop = new AbortController();
    await link.call({ ...send('go', 'SendStreamingMessage'), agent: 'flood', signal: stop.signal });
    const { response } = streams.at(-1)!;
    expect(response.destroyed).toBe(false);
    stop.abort();
    await vi.waitFor(() => expect(response.destroyed).toBe(true), 20_000);
  },
);

it('a reader that stops holds the agent still, a bounded way ahead, and one that goes on lets it go on', async () => {
  const link = await connect('interactive');
  const reply = await link.call({ ...send('go', 'SendStreamingMessage'), agent: 'flood' });
  const stream = streams.at(-1)!;
  const body = reply.body[Symbol.asyncIterator]();
  let read = 0;
  for (const target of [MiB, 12 * MiB]) {
    while (read < target) read += (await body.next()).value.length;
    let before = -1;
    const still = () => {
      const moved = stream.written - before;
      before = stream.written;
      expect(moved).toBe(0);
    };
    await vi.waitFor(still, { interval: 400, timeout: 30_000 });
    // The gateway's window and the client's, and the kernel's buffers for the agent's socket.
    expect(stream.written - read).toBeLessThan(48 * MiB);
  }
  await body.return?.();
  await vi.waitFor(() => expect(stream.response.destroyed).toBe(true), 20_000);
});

it("a client that does not know the relay's authority says so", async () => {
  await expect(openLink({ ...stack.link, ...INTERACTIVE })).rejects.toThrow(/--ca/);
});

it("the gateway serves no one without both the relay's certificate and its secret", async () => {
  const get = async (shown: { cert?: string; key?: string }, secret: string) => {
    const dispatcher = new Agent({ connect: { ca: pems.gateway.cert, cert: shown.cert, key: shown.key } });
    onTestFinished(() => dispatcher.destroy());
    const headers = { authorization: `Bearer ${secret}` };
    return (await request(stack.gateway.url, { dispatcher, headers })).statusCode;
  };
  expect(await get(pems.client, SECRET)).toBe(200);
  expect(await get(pems.client, 'another')).toBe(401);
  await expect(get({}, SECRET)).rejects.toThrow();
  await expect(get(pems.relay, SECRET)).rejects.toThrow();
});
