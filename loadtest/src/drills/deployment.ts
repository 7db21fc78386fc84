import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { issueCredential, SigningKey } from '@tacet/ca2a/credentials';
import { workerUrl } from '@tacet/runtime/threads';
import { GATEWAY_PATH } from '@tacet/shared/http';
import { startBalancer } from './balancer.ts';
import { cleanEnvironment, freePorts, Service } from './processes.ts';
import { type RedisServer, startRedis } from './redis-server.ts';
import type { JournalEntry } from './tally.ts';

const CAPABILITY = 'drill';

/** Registers what undoes a step of the setup. */
export type Defer = (undo: () => unknown) => void;

/** A relay, two gateway nodes behind a load balancer, Redis and an agent: each a process, all on loopback. */
export interface Deployment {
  readonly redis: RedisServer;
  /** The settings that open the fleet's store. */
  readonly state: { readonly data: string; readonly redis: string; readonly identityFile: string };
  readonly relay: Service;
  readonly nodes: readonly [Service, Service];
  readonly agent: Service;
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

/** `tacet` is Node's arguments for the command. */
export async function deploy(
  dir: string,
  tacet: readonly string[],
  keyPeriod: string,
  defer: Defer,
  redisMayLoseWrites = false,
): Promise<Deployment> {
  const file = (name: string, content: string | object): string => {
    writeFileSync(join(dir, name), typeof content === 'string' ? content : JSON.stringify(content), { mode: 0o600 });
    return join(dir, name);
  };
  const service = (port: number, ...args: string[]): Service => {
    const started = new Service([process.execPath, ...args], () => accepts(port));
    defer(() => started.stop());
    return started;
  };
  const redis = await startRedis();
  defer(() => redis.close());
  const ports = await freePorts(9);
  const [relayPort = 0, agentPort = 0, auditPort = 0, front = 0, mailboxes = 0] = ports;
  const [nodeA = 0, nodeB = 0, mailboxA = 0, mailboxB = 0] = ports.slice(5);
  defer(await startBalancer(front, [nodeA, nodeB]));
  defer(await startBalancer(mailboxes, [mailboxA, mailboxB]));
  const delivered = await startAuditWebhook(auditPort, defer);

  const [root, caller] = [SigningKey.generate(), SigningKey.generate()];
  const chain = [issueCredential(root, { subject: caller.publicKey, scope: [CAPABILITY] })];
  const state = {
    data: dir,
    redis: redis.url,
    redisMayLoseWrites,
    identityFile: file('identity.pem', SigningKey.generate().toPem()),
  };
  const node = (port: number, mailboxPort: number): Service => {
    const config = file(`node-${port}.json`, {
      ...state,
      port,
      relayUrl: `${origin(relayPort)}/ohttp`,
      mailbox: { port: mailboxPort, url: origin(mailboxes) },
      auditUrl: origin(auditPort),
      drainTimeout: '2s',
      keyPeriod,
      tick: 100,
      agents: {
        plain: origin(agentPort),
        guarded: { url: origin(agentPort), ca2a: { trustedRoots: [root.publicKey], allow: [CAPABILITY] } },
      },
    });
    return service(port, ...tacet, 'gateway', '--config', config);
  };
  const nodes = [node(nodeA, mailboxA), node(nodeB, mailboxB)] as const;
  const relayConfig = { port: relayPort, gateway: origin(front) + GATEWAY_PATH, clientRate: 0, cacheFloor: '500ms' };
  const relay = service(relayPort, ...tacet, 'relay', '--config', file('relay.json', relayConfig));
  const journal = file('journal', '');
  const agentScript = fileURLToPath(workerUrl('./agent.worker', import.meta.url));
  const agent = service(agentPort, ...process.execArgv, agentScript, String(agentPort), journal);
  await agent.start();
  await Promise.all([...nodes, relay].map((each) => each.start()));

  const stateFile = file('state.json', state);
  const administer = async (...args: string[]): Promise<string> => {
    const command = [...tacet, ...args, '--config', stateFile];
    return (await promisify(execFile)(process.execPath, command, { env: cleanEnvironment() })).stdout.trim();
  };
  const [plain, account] = await Promise.all([administer('address', 'plain'), administer('account', 'add', 'drill')]);
  return {
    redis,
    state,
    relay,
    nodes,
    agent,
    addresses: { plain, guarded: plain.replace('agent=plain', 'agent=guarded') },
    account,
    delegation: { key: file('caller.pem', caller.toPem()), chain: file('chain.json', chain), capability: CAPABILITY },
    delivered,
    journal: () => JSON.parse(`[${readFileSync(journal, 'utf8').split('\n').slice(0, -1)}]`),
    releaseAnswers: () => fetch(origin(agentPort), { method: 'DELETE' }),
    administer,
  };
}

const origin = (port: number): string => `http://127.0.0.1:${port}`;

async function accepts(port: number): Promise<boolean> {
  const socket = connect(port, '127.0.0.1');
  await once(socket, 'connect');
  socket.destroy();
  return true;
}

async function startAuditWebhook(port: number, defer: Defer): Promise<Set<string>> {
  const delivered = new Set<string>();
  const server = createServer(async (request, response) => {
    const record = (await json(request).catch(() => undefined)) as { record_id: string } | undefined;
    if (record) delivered.add(record.record_id);
    response.writeHead(record ? 204 : 400).end();
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  defer(() => server.close().closeAllConnections());
  return delivered;
}
