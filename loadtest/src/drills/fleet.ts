import { createPublicKey } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { issueCredential, SigningKey } from '@tacet/ca2a/credentials';
import { workerUrl } from '@tacet/runtime/threads';
import { formatAddress } from '@tacet/shared/directory';
import { GATEWAY_PATH } from '@tacet/shared/http';
import type { Rig } from '../rig/index.ts';
import { accepts, freePorts } from '../rig/loopback.ts';
import { type CommandLine, outputOf, type Program, workerCommand } from '../rig/processes.ts';
import { type RedisServer, startRedis } from '../rig/redis.ts';
import type { Balancer } from './balancer.worker.ts';
import type { JournalEntry } from './tally.ts';

const CAPABILITY = 'drill';
/** Plain tokens in one draw. */
export const TOKEN_BATCH = 64;

/** A relay, a hub and a gateway of two nodes each, their Redis servers, an endpoint and an agent: each a process, all on loopback. */
export interface DrillFleet {
  readonly redis: RedisServer;
  /** The settings that open the fleet's store. */
  readonly state: { readonly data: string; readonly redis: string; readonly identityFile: string };
  readonly relay: Program;
  readonly nodes: readonly [Program, Program];
  readonly hubNodes: readonly [Program, Program];
  readonly endpoint: Program;
  readonly agent: Program;
  /** The hub's address. */
  readonly via: string;
  /** Of the agent, as plain A2A, behind the cA2A verifier and behind the endpoint. */
  readonly addresses: { readonly plain: string; readonly guarded: string; readonly sealed: string };
  readonly account: string;
  readonly delegation: { readonly key: string; readonly chain: string; readonly capability: string };
  /** The records that the audit webhook has taken. */
  readonly delivered: ReadonlySet<string>;
  journal(): readonly JournalEntry[];
  /** Has the agent finish the answers that it was told to hold. */
  releaseAnswers(): Promise<unknown>;
  /** Runs a `tacet` command on the fleet's store. */
  administer(...args: string[]): Promise<string>;
}

interface FleetOptions {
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
  const ownRedis = async (): Promise<RedisServer> => rig.own(await startRedis());
  const [redis, hubRedis] = [await ownRedis(), await ownRedis()];
  const ports = await freePorts(13);
  const [relayPort = 0, agentPort = 0, auditPort = 0, front = 0, mailboxes = 0, endpointPort = 0] = ports;
  const [nodeA = 0, nodeB = 0, mailboxA = 0, mailboxB = 0, hubFront = 0, hubA = 0, hubB = 0] = ports.slice(6);
  const balancer = rig.thread<Balancer>(workerUrl('./balancer.worker', import.meta.url));
  await balancer.call('listen', front, [nodeA, nodeB]);
  await balancer.call('listen', mailboxes, [mailboxA, mailboxB]);
  await balancer.call('listen', hubFront, [hubA, hubB]);
  const delivered = await startAuditWebhook(auditPort, rig);

  const [root, caller] = [SigningKey.generate(), SigningKey.generate()];
  const chain = [issueCredential(root, { subject: caller.publicKey, scope: [CAPABILITY] })];
  const [gateway, hub, sealing] = [newIdentity(rig, 'gateway'), newIdentity(rig, 'hub'), newIdentity(rig, 'endpoint')];
  const [relayUrl, hubRelayUrl] = [`${origin(relayPort)}/ohttp`, `${origin(relayPort)}/ohttp/hub`];
  const state = {
    data: rig.dir,
    redis: redis.url,
    redisMayLoseWrites,
    identityFile: gateway.identityFile,
  };
  const node = (port: number, mailboxPort: number): Promise<Program> => {
    const config = rig.file(`node-${port}.json`, {
      ...state,
      port,
      relayUrl,
      mailbox: { port: mailboxPort, url: origin(mailboxes) },
      auditUrl: origin(auditPort),
      drainTimeout: '2s',
      tokenBatch: TOKEN_BATCH,
      keyPeriod,
      tick,
      endpoints: { sealed: origin(endpointPort) },
      agents: {
        plain: origin(agentPort),
        guarded: { url: origin(agentPort), ca2a: { trustedRoots: [root.publicKey], allow: [CAPABILITY] } },
      },
    });
    return serve(port, [...tacet, 'gateway', '--config', config]);
  };
  const hubNode = (port: number): Promise<Program> => {
    const config = rig.file(`hub-${port}.json`, {
      // Long, so that answers are in time on a machine that the drill keeps busy.
      hold: 150 + 2 * tick,
      // Above the lane's rate, since one node carries all of it once the other has been killed.
      linkRate: 4,
      data: join(rig.dir, 'hub'),
      redis: hubRedis.url,
      identityFile: hub.identityFile,
      port,
      relayUrl: hubRelayUrl,
      gateways: [`${origin(front)}${GATEWAY_PATH}#gateway=${gateway.key}`],
      keyPeriod,
      tick,
    });
    return serve(port, [...tacet, 'hub', '--config', config]);
  };
  const relayConfig = {
    port: relayPort,
    gateway: origin(front) + GATEWAY_PATH,
    gateways: { hub: origin(hubFront) + GATEWAY_PATH },
    clientRate: 0,
    cacheFloor: '500ms',
  };
  const journal = rig.file('journal', '');
  const agentEntry = workerUrl('./agent.worker', import.meta.url);
  const agent = await serve(agentPort, workerCommand(agentEntry, String(agentPort), journal));
  const endpointConfig = {
    data: join(rig.dir, 'endpoint'),
    identityFile: sealing.identityFile,
    port: endpointPort,
    agent: origin(agentPort),
  };
  // Two nodes that start on an empty store would each make all the token keys, and one set would be thrown away.
  const [endpoint, relay, first] = await Promise.all([
    serve(endpointPort, [...tacet, 'endpoint', '--config', rig.file('endpoint.json', endpointConfig)]),
    serve(relayPort, [...tacet, 'relay', '--config', rig.file('relay.json', relayConfig)]),
    node(nodeA, mailboxA),
  ]);

  const stateFile = rig.file('state.json', state);
  const administer = (...args: string[]): Promise<string> => outputOf([...tacet, ...args, '--config', stateFile]);
  const [account, second, ...hubNodes] = await Promise.all([
    administer('account', 'add', 'drill'),
    node(nodeB, mailboxB),
    hubNode(hubA),
    hubNode(hubB),
  ]);
  const addressOf = (name: string): string => formatAddress({ relay: relayUrl, gatewayKey: gateway.key, agent: name });
  return {
    redis,
    state,
    relay,
    nodes: [first, second],
    hubNodes,
    endpoint,
    agent,
    via: formatAddress({ relay: hubRelayUrl, gatewayKey: hub.key, agent: '' }),
    addresses: {
      plain: addressOf('plain'),
      guarded: addressOf('guarded'),
      sealed: `${addressOf('sealed')}:${sealing.key}`,
    },
    account,
    delegation: {
      key: rig.file('caller.pem', caller.toPem()),
      chain: rig.file('chain.json', chain),
      capability: CAPABILITY,
    },
    delivered,
    journal: followJournal(journal, rig),
    releaseAnswers: () => fetch(origin(agentPort), { method: 'DELETE' }),
    administer,
  };
}

const origin = (port: number): string => `http://127.0.0.1:${port}`;

function newIdentity(rig: Rig, name: string): { identityFile: string; key: string } {
  const pem = SigningKey.generate().toPem();
  return { identityFile: rig.file(`${name}.pem`, pem), key: createPublicKey(pem).export({ format: 'jwk' }).x ?? '' };
}

/** Each look reads only what the agent has added since the last, since a long drill looks often. */
function followJournal(path: string, rig: Rig): DrillFleet['journal'] {
  const file = openSync(path, 'r');
  rig.defer(() => closeSync(file));
  const entries: JournalEntry[] = [];
  let partial = '';
  return () => {
    const lines = (partial + readFileSync(file, 'utf8')).split('\n');
    partial = lines.pop() ?? '';
    for (const line of lines) entries.push(JSON.parse(line));
    return entries;
  };
}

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
