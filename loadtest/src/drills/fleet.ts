import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { issueCredential, SigningKey } from '@tacet/ca2a/credentials';
import { workerUrl } from '@tacet/runtime/threads';
import { TacetError } from '@tacet/shared/errors';
import { GATEWAY_PATH } from '@tacet/shared/http';
import type { Rig } from '../rig/index.ts';
import { accepts, freePorts } from '../rig/loopback.ts';
import { type CommandLine, outputOf, type Program, workerCommand } from '../rig/processes.ts';
import { type RedisServer, startRedis } from '../rig/redis.ts';
import type { Balancer } from './balancer.worker.ts';
import type { JournalEntry } from './tally.ts';

const CAPABILITY = 'drill';

/** A relay, two gateway nodes behind a load balancer, Redis and an agent: each a process, all on loopback. */
export interface DrillFleet {
  readonly redis: RedisServer;
  /** The settings that open the fleet's store. */
  readonly state: { readonly data: string; readonly redis: string; readonly identityFile: string };
  readonly relay: Program;
  readonly nodes: readonly [Program, Program];
  readonly agent: Program;
  /** Of the agent, as plain A2A and behind the cA2A verifier. */
  readonly addresses: { readonly plain: string; readonly guarded: string };
  readonly account: string;
  readonly delegation: { readonly key: string; readonly chain: string; readonly capability: string };
  /** The records that the audit webhook has taken. */
  readonly delivered: ReadonlySet<string>;
  journal(): JournalEntry[];
  /** Has the agent finish the answers that it was told to hold. */
  releaseAnswers(): Promise<unknown>;
  /** Runs a `tacet` command on the fleet's store. */
  administer(...args: string[]): Promise<string>;
}

export interface FleetOptions {
  /** How to run `tacet`. */
  readonly tacet: CommandLine;
  readonly keyPeriod: string;
  readonly tick: number;
  readonly redisMayLoseWrites: boolean;
}

export async function startFleet(
  rig: Rig,
  { tacet, keyPeriod, tick, redisMayLoseWrites }: FleetOptions,
): Promise<DrillFleet> {
  const serve = (port: number, command: CommandLine): Promise<Program> => rig.start(command, () => accepts(port));
  const redis = rig.own(await startRedis());
  const ports = await freePorts(9);
  const [relayPort = 0, agentPort = 0, auditPort = 0, front = 0, mailboxes = 0] = ports;
  const [nodeA = 0, nodeB = 0, mailboxA = 0, mailboxB = 0] = ports.slice(5);
  const balancer = rig.thread<Balancer>(workerUrl('./balancer.worker', import.meta.url));
  await balancer.call('listen', front, [nodeA, nodeB]);
  await balancer.call('listen', mailboxes, [mailboxA, mailboxB]);
  const delivered = await startAuditWebhook(auditPort, rig);

  const [root, caller] = [SigningKey.generate(), SigningKey.generate()];
  const chain = [issueCredential(root, { subject: caller.publicKey, scope: [CAPABILITY] })];
  const state = {
    data: rig.dir,
    redis: redis.url,
    redisMayLoseWrites,
    identityFile: rig.file('identity.pem', SigningKey.generate().toPem()),
  };
  const node = (port: number, mailboxPort: number): Promise<Program> => {
    const config = rig.file(`node-${port}.json`, {
      ...state,
      port,
      relayUrl: `${origin(relayPort)}/ohttp`,
      mailbox: { port: mailboxPort, url: origin(mailboxes) },
      auditUrl: origin(auditPort),
      drainTimeout: '2s',
      keyPeriod,
      tick,
      agents: {
        plain: origin(agentPort),
        guarded: { url: origin(agentPort), ca2a: { trustedRoots: [root.publicKey], allow: [CAPABILITY] } },
      },
    });
    return serve(port, [...tacet, 'gateway', '--config', config]);
  };
  const relayConfig = { port: relayPort, gateway: origin(front) + GATEWAY_PATH, clientRate: 0, cacheFloor: '500ms' };
  const journal = rig.file('journal', '');
  const agentEntry = workerUrl('./agent.worker', import.meta.url);
  const agent = await serve(agentPort, workerCommand(agentEntry, String(agentPort), journal));
  const [relay, ...nodes] = await Promise.all([
    serve(relayPort, [...tacet, 'relay', '--config', rig.file('relay.json', relayConfig)]),
    node(nodeA, mailboxA),
    node(nodeB, mailboxB),
  ]);

  const stateFile = rig.file('state.json', state);
  const administer = (...args: string[]): Promise<string> => outputOf([...tacet, ...args, '--config', stateFile]);
  const [plain, account] = await Promise.all([administer('address', 'plain'), administer('account', 'add', 'drill')]);
  return {
    redis,
    state,
    relay,
    nodes,
    agent,
    addresses: { plain, guarded: plain.replace('agent=plain', 'agent=guarded') },
    account,
    delegation: {
      key: rig.file('caller.pem', caller.toPem()),
      chain: rig.file('chain.json', chain),
      capability: CAPABILITY,
    },
    delivered,
    journal: () => JSON.parse(`[${readFileSync(journal, 'utf8').split('\n').slice(0, -1)}]`),
    releaseAnswers: () => fetch(origin(agentPort), { method: 'DELETE' }),
    administer,
  };
}

const origin = (port: number): string => `http://127.0.0.1:${port}`;

async function startAuditWebhook(port: number, rig: Rig): Promise<Set<string>> {
  const delivered = new Set<string>();
  const server = createServer(async (request, response) => {
    const record = (await json(request).catch(() => undefined)) as { record_id: string } | undefined;
    if (record) delivered.add(record.record_id);
    response.writeHead(record ? 204 : 400).end();
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  rig.defer(() => server.close().closeAllConnections());
  return delivered;
}

const REDIS_DOWN_MS = 500;
/** Long enough for a process to die of a signal, if it is going to. */
const SIGNAL_MS = 500;

export interface Fault {
  readonly name: string;
  /** Resolves once every process runs again. */
  strike(): Promise<unknown>;
}

async function restart(service: Program, signal: NodeJS.Signals): Promise<void> {
  await service.stop(signal);
  await service.start();
}

/** Each fault once. With `lossyRedis`, Redis comes back without its last writes, as one that does not sync them may. */
export function faultsOf(fleet: DrillFleet, round: number, lossyRedis: boolean): Fault[] {
  const { relay, nodes, redis, agent } = fleet;
  return [
    { name: 'kill -9 the relay', strike: () => restart(relay, 'SIGKILL') },
    { name: 'kill -9 a gateway node', strike: () => restart(round % 2 ? nodes[1] : nodes[0], 'SIGKILL') },
    {
      name: 'kill -9 Redis while the agent works',
      async strike(): Promise<void> {
        if (lossyRedis) await redis.command('config', 'set', 'appendonly', 'no').then(() => sleep(2000));
        await redis.kill();
        // The agent now answers calls whose new tasks the gateway cannot store.
        await fleet.releaseAnswers();
        await sleep(REDIS_DOWN_MS);
        await redis.restart();
      },
    },
    { name: 'kill -9 the agent', strike: () => restart(agent, 'SIGKILL') },
    {
      name: 'SIGHUP the relay and the nodes',
      async strike(): Promise<void> {
        for (const service of [relay, ...nodes]) service.signal('SIGHUP');
        await sleep(SIGNAL_MS);
        const dead = [relay, ...nodes].find(({ running }) => !running);
        if (dead) throw new TacetError('DRILL_STALLED', `A server died of SIGHUP:\n${dead.output}`);
      },
    },
    { name: 'retire the keys', strike: () => fleet.administer('keys', 'retire') },
    {
      name: 'restart the nodes one by one',
      async strike(): Promise<void> {
        for (const node of nodes) await restart(node, 'SIGTERM');
      },
    },
  ];
}
