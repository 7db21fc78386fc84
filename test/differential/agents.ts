/** One agent, built on each generation of the official JavaScript SDK. */
import { randomUUID } from 'node:crypto';
import { AgentCard, StreamResponse } from '@a2a-js/sdk';
import { createLegacyAwarePushNotificationSender } from '@a2a-js/sdk/compat/v0_3/server';
import * as v1 from '@a2a-js/sdk/server';
import * as v1Express from '@a2a-js/sdk/server/express';
import * as v1Grpc from '@a2a-js/sdk/server/grpc';
import * as v02 from 'a2a-sdk-0.2/server';
import * as v03 from 'a2a-sdk-0.3/server';
import * as v03Express from 'a2a-sdk-0.3/server/express';
import express from 'express';
import { serve } from '../support/a2a.ts';
import { serveGrpc } from '../support/grpc.ts';

export const END_STATES = ['completed', 'failed', 'rejected', 'canceled', 'input-required', 'auth-required'];

/** A part of each kind, with every field that the version has. */
export const PARTS = {
  legacy: [
    { kind: 'text', text: 'naïve 🙂\r\n\u2028', metadata: { of: 'text' } },
    { kind: 'data', data: { list: [1, 2.5, null], empty: {}, snake_case: 'kept', kind: 'task' } },
    { kind: 'file', file: { bytes: '+/8A/w==', name: 'a.bin', mimeType: 'application/octet-stream' } },
    { kind: 'file', file: { uri: 'https://files.example/a.pdf', name: 'a.pdf', mimeType: 'application/pdf' } },
  ],
  current: [
    { text: 'naïve 🙂\r\n\u2028', metadata: { of: 'text' } },
    { data: { list: [1, 2.5, null], empty: {}, snake_case: 'kept', kind: 'task' } },
    { raw: '+/8A/w==', filename: 'a.bin', mediaType: 'application/octet-stream' },
    { url: 'https://files.example/a.pdf', filename: 'a.pdf', mediaType: 'application/pdf' },
  ],
};

const ABOUT = {
  name: 'Scripted',
  description: 'Ends in the state that it is told to.',
  version: '1.2.3',
  provider: { organization: 'Example', url: 'https://example.com/' },
  defaultInputModes: ['text/plain'],
  defaultOutputModes: ['text/plain'],
  skills: [{ id: 'obey', name: 'Obey', description: 'Obeys.', tags: ['test'], examples: ['completed'] }],
};
const EXTENDED = { skills: [{ id: 'secret', name: 'Secret', description: 'Only for some.', tags: ['test'] }] };
const CAPABLE = { streaming: true, pushNotifications: true };

/**
 * Takes a message's first text as its order: `reply` answers with a message, `hold` works until it is cancelled, and a
 * state's name sends the message's other parts back in two chunks and ends in that state.
 */
function executor(legacy: boolean): any {
  const held = new Map<string, { contextId: string; release(): void }>();
  const KINDS = { task: 'task', message: 'message', statusUpdate: 'status-update', artifactUpdate: 'artifact-update' };
  const publish = (bus: any, name: keyof typeof KINDS, value: object, own = {}) => {
    if (legacy) return bus.publish({ kind: KINDS[name], ...value, ...own });
    bus.publish(v1.AgentEvent[name]({ ...StreamResponse.fromJSON({ [name]: value }).payload!.value, ...own } as any));
  };
  const message = (ids: object) => ({
    ...(legacy ? { kind: 'message', role: 'agent' } : { role: 'ROLE_AGENT' }),
    ...ids,
    messageId: randomUUID(),
    parts: PARTS[legacy ? 'legacy' : 'current'],
    metadata: { of: 'answer' },
  });
  const status = (state: string, said?: object) => ({
    state: legacy ? state : `TASK_STATE_${state.toUpperCase().replace('-', '_')}`,
    message: said,
    timestamp: new Date().toISOString(),
  });
  const update = (bus: any, ids: object, state: string) =>
    publish(bus, 'statusUpdate', {
      ...ids,
      status: status(state, state === 'working' ? undefined : message(ids)),
      final: state !== 'working',
      metadata: { of: 'update' },
    });

  return {
    async execute({ taskId, contextId, userMessage, task }: any, bus: any) {
      const ids = { taskId, contextId };
      const [first, ...parts] = userMessage.parts;
      const order = first.text ?? first.content.value;
      if (order === 'reply') {
        publish(bus, 'message', message({ contextId }));
        return bus.finished();
      }
      const fresh = { id: taskId, contextId, status: status('submitted'), metadata: { of: 'task' } };
      publish(bus, 'task', fresh, { history: task?.history ?? [userMessage] });
      update(bus, ids, 'working');
      if (order === 'hold') return new Promise<void>((release) => held.set(taskId, { contextId, release }));
      const artifact = {
        artifactId: 'echo',
        name: 'Echo',
        description: 'What was sent.',
        metadata: { of: 'artifact' },
      };
      for (const append of parts.length > 0 ? [false, true] : []) {
        const chunk = append ? parts.slice(1) : parts.slice(0, 1);
        const own = { artifact: { ...artifact, extensions: [], parts: chunk } };
        publish(bus, 'artifactUpdate', { ...ids, append, lastChunk: append }, own);
      }
      update(bus, ids, order);
      if (legacy) bus.finished();
    },
    async cancelTask(taskId: string, bus: any) {
      update(bus, { taskId, contextId: held.get(taskId)?.contextId }, 'canceled');
      held.get(taskId)?.release();
    },
  };
}

/** With `onlyGrpc`, HTTP serves nothing but the card. */
export async function startAgent(sdk: '0.2' | '0.3' | '1.x', { onlyGrpc = false } = {}) {
  const app = express();
  const server = await serve(app);
  const [rpc, rest] = [`${server.url}/rpc`, `${server.url}/rest`];
  const cardPath = '/.well-known/agent-card.json';

  if (sdk === '0.2') {
    const card: any = { ...ABOUT, url: `${server.url}/`, capabilities: CAPABLE };
    const handler = new v02.DefaultRequestHandler(card, new v02.InMemoryTaskStore(), executor(true));
    new v02.A2AExpressApp(handler).setupRoutes(app as any);
  } else if (sdk === '0.3') {
    const card = {
      ...ABOUT,
      protocolVersion: '0.3.0',
      url: rpc,
      preferredTransport: 'JSONRPC',
      additionalInterfaces: [{ url: rest, transport: 'HTTP+JSON' }],
      capabilities: CAPABLE,
      supportsAuthenticatedExtendedCard: true,
    };
    const [tasks, extended] = [new v03.InMemoryTaskStore(), async () => ({ ...card, ...EXTENDED })];
    const requestHandler = new v03.DefaultRequestHandler(
      card,
      tasks,
      executor(true),
      undefined,
      undefined,
      undefined,
      extended,
    );
    const serving = { requestHandler, userBuilder: v03Express.UserBuilder.noAuthentication };
    app.use([cardPath, '/.well-known/agent.json'], v03Express.agentCardHandler({ agentCardProvider: requestHandler }));
    app.use('/rpc', v03Express.jsonRpcHandler(serving)).use('/rest', v03Express.restHandler(serving));
  } else {
    const grpc = await serveGrpc();
    const overHttp = ['1.0', '0.3'].flatMap((protocolVersion) => [
      { url: rpc, protocolBinding: 'JSONRPC', protocolVersion },
      { url: rest, protocolBinding: 'HTTP+JSON', protocolVersion },
    ]);
    const overGrpc = { url: grpc.address, protocolBinding: 'GRPC', protocolVersion: '1.0' };
    const supportedInterfaces = onlyGrpc ? [overGrpc] : [...overHttp, overGrpc];
    const card = { ...ABOUT, supportedInterfaces, capabilities: { ...CAPABLE, extendedAgentCard: true } };
    const webhooks = new v1.InMemoryPushNotificationStore();
    const requestHandler = new v1.DefaultRequestHandler(
      AgentCard.fromJSON(card),
      new v1.InMemoryTaskStore(),
      executor(false),
      undefined,
      webhooks,
      createLegacyAwarePushNotificationSender(webhooks),
      async () => AgentCard.fromJSON({ ...card, ...EXTENDED }),
    );
    const legacyCompat = { enabled: true };
    const serving = { requestHandler, legacyCompat, userBuilder: v1Express.UserBuilder.noAuthentication };
    app.use(
      [cardPath, '/.well-known/agent.json'],
      v1Express.agentCardHandler({ agentCardProvider: requestHandler, legacyCompat }),
    );
    if (!onlyGrpc) app.use('/rpc', v1Express.jsonRpcHandler(serving)).use('/rest', v1Express.restHandler(serving));
    grpc.add(v1Grpc.grpcService({ requestHandler, userBuilder: v1Grpc.UserBuilder.noAuthentication }));
    return { url: server.url, close: () => [server, grpc].map((each) => each.close()) };
  }
  return server;
}
