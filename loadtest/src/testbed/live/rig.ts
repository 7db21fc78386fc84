import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createSecureContext, type SecureContext } from 'node:tls';
import { workerUrl } from '@tacet/runtime/threads';
import type { RunSettings } from '../results.ts';
import { loopbackCertificate } from './certificate.ts';
import type { Paths } from './network.worker.ts';
import type { Operated, Operator } from './operator.worker.ts';
import { type Remote, startRemote } from './remote.ts';

/** Beyond this many, peers share the gateway's agents. No observer of a tacet profile can tell. */
const MAX_AGENTS = 64;

/** Everything of a live run but its clients. */
export interface Rig extends Operated {
  readonly operator: Remote<Operator>;
  readonly paths: Remote<Paths>;
  readonly relayUrl: string;
  readonly meddlerUrl: string;
  /** The certificate that the relays and agents show. */
  readonly ca: string;
  /** Trusts it. Making one for each connection would cost as much as the handshake. */
  readonly trust: SecureContext;
  /** The gateway's name for a workflow's peer. */
  agentOf(peer: string): string;
  close(): Promise<void>;
}

export async function startRig(settings: RunSettings, peers: readonly string[]): Promise<Rig> {
  const folder = await mkdtemp(join(tmpdir(), 'tacet-testbed-'));
  const operator = startRemote<Operator>(workerUrl('./operator.worker', import.meta.url));
  const paths = startRemote<Paths>(workerUrl('./network.worker', import.meta.url));
  const close = async (): Promise<void> => {
    await paths.terminate();
    // If the operator's thread has died, that is the fault being reported already.
    await operator.call('close').catch(() => {});
    await operator.terminate();
    await rm(folder, { recursive: true, force: true });
  };
  try {
    const names = new Map(peers.map((peer, i) => [peer, `agent-${i % MAX_AGENTS}`]));
    const certificate = await loopbackCertificate();
    const agents = [...new Set(names.values())];
    const operated = await operator.call('start', { folder, certificate, agents, cell: settings.cell });
    const relays = await paths.call('start', { ...settings, folder, certificate, gatewayUrl: operated.gatewayUrl });
    const ca = certificate.cert;
    const agentOf = (peer: string): string => names.get(peer) as string;
    return { ...operated, ...relays, operator, paths, ca, trust: createSecureContext({ ca }), agentOf, close };
  } catch (error) {
    await close();
    throw error;
  }
}
