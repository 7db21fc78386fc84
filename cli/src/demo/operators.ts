import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders } from 'node:http';
import { join } from 'node:path';
import { AgentCard, Message } from '@a2a-js/sdk';
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore, STATE_HEADERS_KEY } from '@a2a-js/sdk/server';
import { exportRecords } from '@tacet/ca2a/audit';
import type { SigningKey } from '@tacet/ca2a/credentials';
import type { SignedRecord } from '@tacet/ca2a/records';
import { startSidecar } from '@tacet/client';
import type { DelegationOptions } from '@tacet/client/delegation';
import { startGateway } from '@tacet/gateway';
import { readRecords } from '@tacet/gateway/audit';
import { openState } from '@tacet/gateway/state';
import { agentListener } from '@tacet/loadtest/agent';
import { listenOnLoopback, Rig } from '@tacet/loadtest/rig';
import { startRelay } from '@tacet/relay';
import { silentLogger } from '@tacet/runtime/log';
import { formatAddress, parseAddress } from '@tacet/shared/directory';

/** Starts the operators' servers and keeps their files. */
export class Operators extends Rig {
  save(operator: string, key: SigningKey): string {
    return this.file(`${operator}.pem`, key.toPem());
  }

  /** Puts an agent behind a gateway and a relay, and returns its address. */
  async host(
    operator: string,
    ca2a: { trustedRoots: string[]; allow: string[]; key: string },
    answer: Parameters<typeof startSmallAgent>[1],
  ): Promise<string> {
    const agent = this.own(await startSmallAgent(operator, answer));
    const agents = { agent: { url: agent.url, ca2a } };
    // The relay's port is not known yet, and only addresses use it.
    const relayUrl = 'http://127.0.0.1/ohttp';
    const data = join(this.dir, operator);
    const gateway = this.own(
      await startGateway({ data, port: 0, agents, relayUrl, tokens: 'off' }, { logger: silentLogger }),
    );
    const relay = this.own(await startRelay({ port: 0, gateway: gateway.url }, { logger: silentLogger }));
    return formatAddress({ ...parseAddress(gateway.address('agent')), relay: `${relay.url}/ohttp` });
  }

  async sidecar(operator: string, address: string, delegation: DelegationOptions): Promise<string> {
    const data = join(this.dir, `${operator}-sidecar`);
    const sidecar = await startSidecar({ address, data, delegation, profile: 'interactive' });
    this.defer(() => sidecar.destroy());
    return sidecar.url;
  }

  /** What `tacet records export` prints. */
  async recordsOf(operator: string): Promise<SignedRecord[]> {
    const state = await openState({ data: join(this.dir, operator) }, silentLogger);
    try {
      const records: SignedRecord[] = [];
      for await (const record of exportRecords(readRecords(state.store))) records.push(record);
      return records;
    } finally {
      await state.close();
    }
  }
}

/** An agent on the official SDK that answers text with text. It knows nothing of cA2A but what its headers say. */
async function startSmallAgent(
  name: string,
  answer: (text: string, headers: IncomingHttpHeaders) => Promise<string>,
): Promise<{ url: string; close(): Promise<void> }> {
  const server = createServer();
  const url = `http://${await listenOnLoopback(server)}`;

  const card = AgentCard.fromJSON({
    name,
    description: `The ${name} agent of the delegation demo.`,
    version: '1.0.0',
    supportedInterfaces: [{ url, protocolBinding: 'JSONRPC', protocolVersion: '1.0' }],
    capabilities: {},
    defaultInputModes: ['text/plain'],
    defaultOutputModes: ['text/plain'],
  });
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), {
    async execute({ userMessage, contextId, context }, events): Promise<void> {
      const asked = userMessage.parts.map(({ content }) => (content?.$case === 'text' ? content.value : '')).join('');
      const parts = [{ text: await answer(asked, context.state.get(STATE_HEADERS_KEY) as IncomingHttpHeaders) }];
      events.publish(
        AgentEvent.message(Message.fromJSON({ messageId: randomUUID(), contextId, role: 'ROLE_AGENT', parts })),
      );
      events.finished();
    },
    cancelTask: async () => {},
  });
  server.on('request', agentListener(requestHandler));

  return {
    url,
    async close(): Promise<void> {
      server.closeAllConnections();
      await once(server.close(), 'close');
    },
  };
}
