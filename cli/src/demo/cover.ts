import { connect as connectTcp, createServer } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Part, SendMessageRequest } from '@a2a-js/sdk';
import type { Client } from '@a2a-js/sdk/client';
import { connect } from '@tacet/client';
import { startGateway } from '@tacet/gateway';
import { openState } from '@tacet/gateway/state';
import { addAccount } from '@tacet/gateway/tokens';
import { startDemoAgent } from '@tacet/loadtest/agent';
import { Rig } from '@tacet/loadtest/rig';
import { startTap, tapClock } from '@tacet/loadtest/tap';
import { startRelay } from '@tacet/relay';
import { silentLogger } from '@tacet/runtime/log';
import { listen } from '@tacet/runtime/net';
import { TacetError } from '@tacet/shared/errors';
import { agentView, observerView, relayView, type Stretch } from './views.ts';

const AGENT = 'contracts';
const TEXT = 'Please review the merger draft';
/** Shorter than the default, to keep the demo short. */
const TICK_MS = 100;
const PHASE_MS = 16 * TICK_MS;

/** A unary and a streamed call under `cover`, with tokens, and what each party saw of them. */
export async function runCoverDemo(): Promise<void> {
  const rig = new Rig('demo');
  try {
    console.error('Starting an A2A agent, a gateway and a relay on free ports, and drawing tokens...');
    const data = join(rig.dir, 'gateway');
    const agent = rig.own(await startDemoAgent());
    const atRelay = rig.own(await startWiretap((): string => relay.url));
    const onLink = rig.own(await startTap({ target: `${atRelay.url}/ohttp` }));
    const gateway = rig.own(
      await startGateway({ data, agents: { [AGENT]: agent.url }, relayUrl: onLink.url, tick: TICK_MS }),
    );
    const relay = rig.own(await startRelay({ gateway: gateway.url }));
    const account = await addAccount(rig.own(await openState({ data }, silentLogger)).store, 'demo');

    const address = gateway.address(AGENT);
    const { client, destroy } = await connect(address, { data: join(rig.dir, 'client'), account, onWarning: () => {} });
    rig.defer(destroy);
    console.log(`The agent's address\n    ${address}\n\nThe caller, using the official SDK's client`);
    // The first cells are posted while the WebSocket opens.
    await sleep(5 * TICK_MS);
    const phases = [await phase('idle', async () => {}), await phase('calling', () => makeCalls(client))];

    console.log(`\nAn observer of the caller's link\n${observerView(onLink.events, phases, TICK_MS)}`);
    console.log(
      `\nThe relay, which also knows the caller's address\n${relayView(atRelay.streams(), [AGENT, TEXT, account])}`,
    );
    console.log(`\nThe agent, whose only peer is the gateway\n${agentView(agent.received)}`);
  } finally {
    await rig.close();
  }
}

/** Starts on a slot's edge, and lasts a fixed time unless the work takes longer. */
async function phase(name: string, work: () => Promise<void>): Promise<Stretch> {
  const from = Math.ceil(tapClock() / TICK_MS) * TICK_MS;
  await sleep(Math.max(0, from - tapClock()));
  await work();
  const to = Math.max(from + PHASE_MS, Math.ceil(tapClock() / TICK_MS) * TICK_MS);
  await sleep(Math.max(0, to - tapClock()));
  return { name, from, to };
}

async function makeCalls(client: Client): Promise<void> {
  const message = (text: string): SendMessageRequest =>
    SendMessageRequest.fromJSON({ message: { messageId: crypto.randomUUID(), role: 'ROLE_USER', parts: [{ text }] } });
  const textOf = (parts: readonly Part[] = []): string =>
    parts.map(({ content }) => (content?.$case === 'text' ? content.value : '')).join('');

  const task = await client.sendMessage(message(TEXT));
  const echo = 'artifacts' in task ? textOf(task.artifacts[0]?.parts) : '';
  console.log(`    sent "${TEXT}" and got "${echo}"`);
  const chunks: string[] = [];
  for await (const { payload } of client.sendMessageStream(message('stream 3 100'))) {
    if (payload?.$case === 'artifactUpdate') chunks.push(textOf(payload.value.artifact?.parts));
  }
  console.log(`    asked for a stream and got ${chunks.length} chunks: ${chunks.join(', ')}`);
  if (echo !== TEXT || chunks.length !== 3)
    throw new TacetError('DEMO_FAILED', "The agent's answers did not arrive whole.");
}

interface Wiretap {
  readonly url: string;
  /** The bytes that have come on each connection. */
  streams(): Buffer[];
  close(): void;
}

/** A loopback forwarder that keeps the bytes which the server behind it receives. `target` is asked per connection. */
async function startWiretap(target: () => string): Promise<Wiretap> {
  const connections: Buffer[][] = [];
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connectTcp({ host: '127.0.0.1', port: Number(new URL(target()).port), noDelay: true });
    pipeline(client, upstream, client, () => {});
    const reads: Buffer[] = [];
    connections.push(reads);
    client.on('data', (bytes) => reads.push(bytes));
  });
  const { url } = await listen(server, { host: '127.0.0.1', port: 0 });
  return { url, streams: () => connections.map((reads) => Buffer.concat(reads)), close: () => server.close() };
}
