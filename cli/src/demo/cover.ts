import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Client } from '@a2a-js/sdk/client';
import { connect } from '@tacet/client';
import { startGateway } from '@tacet/gateway';
import { openState } from '@tacet/gateway/state';
import { addAccount } from '@tacet/gateway/tokens';
import { saying, startDemoAgent } from '@tacet/loadtest/agent';
import { Rig } from '@tacet/loadtest/rig';
import { startTap } from '@tacet/loadtest/tap';
import { startRelay } from '@tacet/relay';
import { silentLogger } from '@tacet/runtime/log';
import { TacetError } from '@tacet/shared/errors';
import { agentView, observerView, relayView } from './views.ts';
import { phase, startWiretap, TICK_MS, textOf } from './watch.ts';

const AGENT = 'contracts';
const TEXT = 'Please review the merger draft';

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
    const seen = relayView(atRelay.streams(), [AGENT, TEXT, account], "the agent's name, the text and the account");
    console.log(`\nThe relay, which also knows the caller's address\n${seen}`);
    console.log(`\nThe agent, whose only peer is the gateway\n${agentView(agent.received)}`);
  } finally {
    await rig.close();
  }
}

async function makeCalls(client: Client): Promise<void> {
  const task = await client.sendMessage(saying(TEXT));
  const echo = 'artifacts' in task ? textOf(task.artifacts[0]?.parts) : '';
  console.log(`    sent "${TEXT}" and got "${echo}"`);
  const chunks: string[] = [];
  for await (const { payload } of client.sendMessageStream(saying('stream 3 100'))) {
    if (payload?.$case === 'artifactUpdate') chunks.push(textOf(payload.value.artifact?.parts));
  }
  console.log(`    asked for a stream and got ${chunks.length} chunks: ${chunks.join(', ')}`);
  if (echo !== TEXT || chunks.length !== 3)
    throw new TacetError('DEMO_FAILED', "The agent's answers did not arrive whole.");
}
