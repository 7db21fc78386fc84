import { createSecureContext, type SecureContext } from 'node:tls';
import { workerUrl } from '@tacet/runtime/threads';
import { keyTimes } from '@tacet/shared/consistency';
import { MediaType } from '@tacet/shared/http';
import { Agent, request } from 'undici';
import { loopbackCertificate } from '../../rig/certificate.ts';
import { Rig } from '../../rig/index.ts';
import type { Thread } from '../../rig/threads.ts';
import type { RunSettings } from '../results.ts';
import type { Paths } from './network.worker.ts';
import type { Operated, Operator } from './operator.worker.ts';

/** Beyond this many, peers share the gateway's agents. No observer of a tacet profile can tell. */
const MAX_AGENTS = 64;

/** Everything of a live run but its clients. */
export interface LiveDeployment extends Operated {
  readonly operator: Thread<Operator>;
  readonly paths: Thread<Paths>;
  readonly relayUrl: string;
  readonly meddlerUrl: string;
  /** The certificate that the relays and agents show. */
  readonly ca: string;
  /** Trusts it. Making one for each connection would cost as much as the handshake. */
  readonly trust: SecureContext;
  /** Until then the relay is too new to vouch for the directory, and sends all of it at every refresh. */
  readonly settledAt: number;
  /** The gateway's name for a workflow's peer. */
  agentOf(peer: string): string;
  close(): Promise<void>;
}

export async function deploy(settings: RunSettings, peers: readonly string[]): Promise<LiveDeployment> {
  const rig = new Rig('testbed');
  const folder = rig.dir;
  const operator = rig.thread<Operator>(workerUrl('./operator.worker', import.meta.url), 'TESTBED_FAILED');
  rig.defer(() => operator.call('close'));
  const paths = rig.thread<Paths>(workerUrl('./network.worker', import.meta.url), 'TESTBED_FAILED');
  const close = (): Promise<void> => rig.close();
  try {
    const names = new Map(peers.map((peer, i) => [peer, `agent-${i % MAX_AGENTS}`]));
    const certificate = await loopbackCertificate();
    const agents = [...new Set(names.values())];
    const operated = await operator.call('start', { folder, certificate, agents, cell: settings.cell });
    const relays = await paths.call('start', { ...settings, folder, certificate, gatewayUrl: operated.gatewayUrl });
    const ca = certificate.cert;
    const agentOf = (peer: string): string => names.get(peer) as string;
    const trust = createSecureContext({ ca });
    // The relay's age counts from its first fetch.
    const dispatcher = new Agent({ connect: { secureContext: trust } });
    rig.defer(() => dispatcher.destroy());
    await (await request(relays.relayUrl, { dispatcher, headers: { accept: MediaType.directory } })).body.dump();
    const settledAt = Date.now() + keyTimes(operated.directory).delayMs;
    return { ...operated, ...relays, operator, paths, ca, trust, settledAt, agentOf, close };
  } catch (error) {
    await close();
    throw error;
  }
}
