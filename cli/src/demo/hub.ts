import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { openSession } from '@tacet/client';
import { startGateway } from '@tacet/gateway';
import { startHub } from '@tacet/gateway/hub';
import { saying, startDemoAgent } from '@tacet/loadtest/agent';
import { Rig } from '@tacet/loadtest/rig';
import { startTap } from '@tacet/loadtest/tap';
import { startRelay } from '@tacet/relay';
import { DEFAULT_CELL, parseAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { table } from '../output.ts';
import { indent, observerView, relayView, type Stretch } from './views.ts';
import { phase, startWiretap, TICK_MS, textOf } from './watch.ts';

const OPERATORS = [
  { agent: 'contracts', text: 'Please review the merger draft' },
  { agent: 'valuation', text: 'What is the target worth?' },
  { agent: 'financing', text: 'Quote a bridge loan' },
];
/** Longer than a hub needs on loopback, so that the demo also runs on a busy machine. */
const HOLD_MS = 2 * TICK_MS;

/** Calls to three operators over one lane to a hub, and what each party saw of them. */
export async function runHubDemo(): Promise<void> {
  const rig = new Rig('demo');
  try {
    console.error('Starting three agents with a gateway each, a hub and a relay on free ports...');
    const atRelay = rig.own(await startWiretap((): string => relay.url));
    const onLink = rig.own(await startTap({ target: `${atRelay.url}/ohttp` }));
    const operators = await Promise.all(
      OPERATORS.map(async ({ agent: name, text }) => {
        const agent = rig.own(await startDemoAgent());
        const settings = { relayUrl: `https://relay.${name}.example/ohttp`, tokens: 'off', tick: TICK_MS } as const;
        const data = join(rig.dir, name);
        const gateway = rig.own(await startGateway({ ...settings, data, agents: { [name]: agent.url } }));
        const address = gateway.address(name);
        const link = rig.own(await startTap({ target: gateway.url }));
        return { name, text, agent, address, link, key: parseAddress(address).gatewayKey };
      }),
    );
    const gateways = operators.map(({ link, key }) => `${link.url}#gateway=${key}`);
    const hub = rig.own(
      await startHub({ data: join(rig.dir, 'hub'), relayUrl: onLink.url, gateways, tick: TICK_MS, hold: HOLD_MS }),
    );
    const relay = rig.own(await startRelay({ gateway: hub.url }));

    const session = await openSession([], { via: hub.address, data: join(rig.dir, 'client'), onWarning: () => {} });
    rig.defer(session.destroy);
    console.log(`The hub's address\n    ${hub.address}\n\nThe caller, which starts with that address alone`);
    // The first cells are posted while the WebSocket opens.
    await sleep(5 * TICK_MS);
    const phases = [await phase('idle', async () => {})];
    for (const { name, text, address } of operators) {
      const call = async (): Promise<void> => {
        const task = await (await session.clientFor(address)).sendMessage(saying(text));
        const echo = 'artifacts' in task ? textOf(task.artifacts[0]?.parts) : '';
        console.log(`    learned of ${address}\n      sent "${text}" and got "${echo}"`);
        if (echo !== text) throw new TacetError('DEMO_FAILED', "The agent's answer did not arrive whole.");
      };
      phases.push(await phase(`calling ${name}`, call));
    }

    console.log(`\nAn observer of the caller's link\n${observerView(onLink.events, phases, TICK_MS)}`);
    console.log(indent("Any other size is a refresh of the hub's own directory, which goes by the clock."));
    const secrets = operators.flatMap(({ name, text, key }) => [name, text, key, Buffer.from(key, 'base64url')]);
    const seen = relayView(atRelay.streams(), secrets, "the gateways' keys, the agents' names and the texts");
    console.log(`\nThe relay, which also knows the caller's address\n${seen}`);

    const rates = phases.map((stretch) => [stretch.name, ...operators.map(({ link }) => rateOn(link.events, stretch))]);
    const links = table([['client was', ...operators.map(({ name }) => name)], ...rates]);
    console.log(`\nAn observer of the hub's links, in cells a second to each gateway\n${indent(links)}`);
    console.log(
      `\nThe hub\n${indent('saw which gateway each real cell was for, and when, but no address or content')}`,
    );
    const heard = operators.map(({ name, agent }) => {
      const calls = agent.received.filter(({ method }) => method === 'POST');
      const texts = OPERATORS.filter(({ text }) => JSON.stringify(calls).includes(text)).map(({ text }) => `"${text}"`);
      return `${name} heard only ${texts.join(', ')}`;
    });
    console.log(`\nThe agents\n${indent(heard.join('\n'))}`);
  } finally {
    await rig.close();
  }
}

function rateOn(events: Parameters<typeof observerView>[0], { from, to }: Stretch): string {
  const sent = events.filter(({ at, direction }) => direction === 'up' && from <= at && at < to);
  const cells = sent.reduce((sum, { size }) => sum + Math.floor(size / DEFAULT_CELL.up), 0);
  return `${Math.round((1000 * cells) / (to - from))}`;
}
