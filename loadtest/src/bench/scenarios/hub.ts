import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { JsonRpcTransportFactory } from '@a2a-js/sdk/client';
import { DEFAULT_CELL, type KeyPeriod, parseAddress, periodAt, verifyDirectory } from '@tacet/shared/directory';
import { GATEWAY_PATH } from '@tacet/shared/http';
import { Agent, fetch as undiciFetch } from 'undici';
import { Rig } from '../../rig/index.ts';
import { freePorts } from '../../rig/loopback.ts';
import { startTap, tapClock } from '../../tap/index.ts';
import { deployHub, gatewayOf, type HubDeployment, type LaneChoice, withClient } from '../../testbed/hub/deployment.ts';
import { cardAt } from '../../testbed/live/card.ts';
import { perform } from '../../testbed/live/play.ts';
import type { Workflow } from '../../testbed/model.ts';
import { mean, range, sum } from '../../testbed/numbers.ts';
import { seededRandom } from '../../testbed/random.ts';
import { HUB_RTT_MS } from '../../testbed/simulate/hub.ts';
import { generateWorkflows } from '../../testbed/workload/generate.ts';
import { PUBLISHED_POPULATION } from '../../testbed/workload/population.ts';
import { checkReplies, Sealer } from '../cells.ts';
import { deploy, REPLIES, startRelayProcess } from '../deployment.ts';
import { floorRow } from '../floor.ts';
import { CLIENTS, TICK_MS } from '../load.ts';
import { costOf, describeLoad, served, withCrowd, withFewerIfShed } from '../measure.ts';
import { atMost, figure, type Row, row } from '../rows.ts';
import type { Bench, Scenario } from '../scenario.ts';

const GATEWAYS = 10;
const AGENT = 'bench';
/** The client's round trip, as in the testbed. */
const RTT_MS = 40;

/** What a hub costs a client, and what it spares a gateway. */
export const hub: Scenario = async (bench) => [...(await forClients(bench)), ...(await forGateways(bench))];

/** With the default settings throughout. */
async function forClients({ quick }: Bench): Promise<Row[]> {
  const rig = new Rig('bench');
  try {
    const tripsMs = range(GATEWAYS).map(() => HUB_RTT_MS);
    const deployment = await deployHub(rig, { cell: DEFAULT_CELL, tripsMs, agents: [AGENT] });
    const workflows = generateWorkflows(PUBLISHED_POPULATION, quick ? 1 : 4, seededRandom('bench'));
    // Gaps are random, so over a few seconds two lanes differ by more than the target allows.
    const busyFor = quick ? 15_000 : 40_000;
    const [hubbed, single] = await Promise.all([
      laneBytes(deployment, { hub: true, gateways: range(GATEWAYS), agent: AGENT }, busyFor),
      laneBytes(deployment, { hub: false, gateways: [0], agent: AGENT }, busyFor),
    ]);
    const times: [number, number][] = [];
    // Few enough at once that no link's rate has to rise.
    for (const some of range(workflows.length / 8).map((at) => workflows.slice(8 * at, 8 * at + 8))) {
      const pairs = some.map((each) => Promise.all([throughHub(deployment, each), direct(deployment, each)]));
      times.push(...(await Promise.all(pairs)));
    }
    const [hubMs, directMs] = [mean(times.map(([ms]) => ms)), mean(times.map(([, ms]) => ms))];
    return [
      row('hub.bytes', `bytes of a client of ${GATEWAYS} gateways behind a hub`, hubbed / single, '× one lane', {
        target: atMost(1.25),
        note: `${figure(hubbed)} against ${figure(single)} kB/s`,
      }),
      row('hub.time', `the paper's workload over ${GATEWAYS} gateways behind a hub`, hubMs / directMs, '× direct', {
        target: atMost(2),
        note: `${figure(hubMs / 1000)} against ${figure(directMs / 1000)} s, the mean of ${times.length} workflows`,
      }),
    ];
  } finally {
    await rig.close();
  }
}

/** The kB/s on the link of a client that calls each of its gateways in turn. */
function laneBytes(deployment: HubDeployment, choice: LaneChoice, forMs: number): Promise<number> {
  const call = { peer: '', afterMs: 0, size: 200, replies: [{ afterMs: 0, size: 200 }] };
  const workflow: Workflow = { id: 'bytes', label: '', client: '', calls: [call] };
  return withClient(deployment, choice, async ({ events, transport }) => {
    // The first cells are posted while the WebSocket opens.
    await sleep(1000);
    const from = tapClock();
    for (let calls = 0; tapClock() < from + forMs || calls < choice.gateways.length; calls++) {
      const gateway = choice.gateways[calls % choice.gateways.length] as number;
      await perform(workflow, await deployment.operators.call('expect', workflow), () => transport(gateway));
    }
    return sum(events.flatMap(({ at, size }) => (at >= from ? [size] : []))) / (tapClock() - from);
  });
}

async function timed(
  { operators }: HubDeployment,
  workflow: Workflow,
  transport: Parameters<typeof perform>[2],
): Promise<number> {
  const requests = await operators.call('expect', workflow);
  const start = performance.now();
  await perform(workflow, requests, transport);
  return performance.now() - start;
}

/** The client starts with the registry's gateway alone, so the time includes learning each of the others. */
function throughHub(deployment: HubDeployment, workflow: Workflow): Promise<number> {
  return withClient(deployment, { hub: true, gateways: [0], agent: AGENT, rttMs: RTT_MS }, ({ transport }) =>
    timed(deployment, workflow, (peer) => transport(gatewayOf(peer, GATEWAYS))),
  );
}

/** Without tacet, on a connection that is already open. */
async function direct(deployment: HubDeployment, workflow: Workflow): Promise<number> {
  const tap = await startTap({ target: deployment.directUrl, delayMs: RTT_MS / 2 });
  const dispatcher = new Agent({ connect: { ca: deployment.ca }, keepAliveTimeout: 60_000 });
  try {
    const fetchImpl = ((url: string, init: object) =>
      undiciFetch(url, { ...init, dispatcher })) as unknown as typeof fetch;
    await (await fetchImpl(`${tap.url}.well-known/agent-card.json`)).arrayBuffer();
    const transport = await new JsonRpcTransportFactory({ fetchImpl }).create(tap.url, cardAt(tap.url));
    return await timed(deployment, workflow, async () => transport);
  } finally {
    await dispatcher.destroy();
    await tap.close();
  }
}

/** One gateway under the same idle crowd, first through its own relay and then behind a hub. */
async function forGateways(bench: Bench): Promise<Row[]> {
  const gateway = await deploy(bench, 'required');
  const replies = async (): Promise<number> => (await gateway.metrics()).get(REPLIES) ?? 0;
  /** What each second of the crowd costs: the gateway's cells, and each process's CPU microseconds. */
  const idle = (url: string, period: KeyPeriod, pids: Record<'gateway' | 'front', number>): Promise<IdleCost> =>
    withFewerIfShed(bench.quick ? CLIENTS / 5 : CLIENTS, (clients) =>
      withCrowd(url, clients, async (crowd) => {
        const shots = new Sealer(period).cover();
        await crowd.send(shots, bench.warmSeconds);
        const [before, since] = [await replies(), performance.now()];
        const cost = served(await costOf(pids, () => crowd.send(shots, 3 * bench.seconds)));
        const cells = (1000 * ((await replies()) - before)) / (performance.now() - since);
        checkReplies(shots);
        const micros = (cost.micros.gateway * cost.answered) / cost.seconds;
        return { clients, cells, micros, frontMicros: cost.micros.front, note: describeLoad(cost) };
      }),
    );

  const alone = await idle(gateway.relayUrl, gateway.period, {
    gateway: gateway.pids.gateway,
    front: gateway.pids.relay,
  });
  const front = await startHubProcess(
    bench,
    `${gateway.gatewayUrl}#gateway=${parseAddress(gateway.address).gatewayKey}`,
  );
  const behind = await idle(front.relayUrl, front.period, { gateway: gateway.pids.gateway, front: front.pid });
  const crowd = `${behind.clients} idle clients behind a hub`;
  // The target is for the full crowd. Fewer direct clients only make the ratio worse.
  const judged = behind.clients === CLIENTS ? { target: atMost(0.1) } : {};
  const against = `, from ${alone.clients} direct clients`;
  return [
    row('hub.cells', `a gateway's cells from ${crowd}`, behind.cells / alone.cells, '× direct', {
      ...judged,
      note: `${figure(behind.cells)} a second against ${figure(alone.cells)}${against}`,
    }),
    row('hub.gateway', `a gateway's CPU for ${crowd}`, behind.micros / alone.micros, '× direct', {
      ...judged,
      note: `${figure(behind.micros / 1e4)}% of a core against ${figure(alone.micros / 1e4)}%${against}`,
    }),
    await floorRow('hub.cover', 'hub CPU per cover cell', behind.frontMicros, { note: behind.note }),
  ];
}

interface IdleCost {
  readonly clients: number;
  /** The gateway's, in each second. */
  readonly cells: number;
  readonly micros: number;
  /** For each cell, of the relay or hub before the gateway. */
  readonly frontMicros: number;
  readonly note: string;
}

async function startHubProcess(
  bench: Bench,
  gateway: string,
): Promise<{ relayUrl: string; period: KeyPeriod; pid: number }> {
  const [port, relayPort] = await freePorts(2);
  const relayUrl = `http://127.0.0.1:${relayPort}/ohttp`;
  const config = { data: join(bench.rig.dir, 'hub'), port, relayUrl, gateways: [gateway], tick: TICK_MS };
  const printed = /^hub: (\S+)\n/m;
  const { output, pid } = await bench.rig.start(
    [...bench.tacet, 'hub', '--config', bench.rig.file('hub.json', config)],
    (text) => printed.test(text),
  );
  await startRelayProcess(bench, { port: relayPort, gateway: `http://127.0.0.1:${port}${GATEWAY_PATH}` });
  const { gatewayKey } = parseAddress(printed.exec(output)?.[1] ?? '');
  const { periods } = verifyDirectory(await (await fetch(relayUrl)).text(), gatewayKey);
  return { relayUrl, period: periodAt(periods, Date.now()) as KeyPeriod, pid };
}
