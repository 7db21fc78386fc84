/** The client of each generation of the official JavaScript SDK, behind one interface. Each gives what its SDK gives. */
import { randomUUID } from 'node:crypto';
import { ListTasksRequest, SendMessageRequest, TaskPushNotificationConfig } from '@a2a-js/sdk';
import * as v1 from '@a2a-js/sdk/client';
import { GrpcTransportFactory } from '@a2a-js/sdk/client/grpc';
import type { Dialect } from '@tacet/shared/a2a';
import { A2AClient } from 'a2a-sdk-0.2/client';
import * as v03 from 'a2a-sdk-0.3/client';
import { PARTS } from './agents.ts';

export interface Sending {
  message?: object;
  configuration?: object;
  /** Whether to wait, if the caller says so at all. */
  wait?: boolean;
  webhook?: string;
}

/** An operation that an SDK lacks is absent. */
export interface TestCaller {
  card(): Promise<any>;
  send(order: string, sending?: Sending): Promise<any>;
  stream(order: string, sending?: Sending): AsyncGenerator<any>;
  subscribe(id: string): AsyncGenerator<any>;
  get(id: string, historyLength?: number): Promise<any>;
  cancel(id: string): Promise<any>;
  list?(contextId: string): Promise<any>;
  setHook(taskId: string, url: string): Promise<any>;
  getHook(taskId: string): Promise<any>;
  listHooks?(taskId: string): Promise<any>;
  deleteHook?(taskId: string): Promise<any>;
}

const HOOK = { id: 'hook', token: 'token' };
const common = (message?: object) => ({ messageId: randomUUID(), metadata: { of: 'message' }, ...message });

function legacySend(text: string, { message, configuration, wait, webhook }: Sending = {}): any {
  const settings = { ...configuration, blocking: wait, pushNotificationConfig: webhook && { ...HOOK, url: webhook } };
  return {
    message: { kind: 'message', role: 'user', parts: [{ kind: 'text', text }, ...PARTS.legacy], ...common(message) },
    configuration: JSON.stringify(settings) === '{}' ? undefined : settings,
  };
}

const legacyHook = (taskId: string, url: string) => ({
  taskId,
  pushNotificationConfig: { ...HOOK, url, authentication: { schemes: ['Bearer'], credentials: 'secret' } },
});

function caller02(base: string): TestCaller {
  const client = new A2AClient(base);
  const resultOf = ({ result, error }: any) => (error ? Promise.reject(error) : result);
  return {
    card: () => client.getAgentCard(),
    send: (...args) => client.sendMessage(legacySend(...args)).then(resultOf),
    stream: (...args) => client.sendMessageStream(legacySend(...args)),
    subscribe: (id) => client.resubscribeTask({ id }),
    get: (id, historyLength) => client.getTask({ id, historyLength }).then(resultOf),
    cancel: (id) => client.cancelTask({ id }).then(resultOf),
    setHook: (...args) => client.setTaskPushNotificationConfig(legacyHook(...args)).then(resultOf),
    getHook: (id) =>
      client.getTaskPushNotificationConfig({ id, pushNotificationConfigId: HOOK.id } as any).then(resultOf),
  };
}

async function caller03(base: string, dialect: Dialect): Promise<TestCaller> {
  const factory = dialect === 'rest-0.3' ? new v03.RestTransportFactory() : new v03.JsonRpcTransportFactory();
  const card = await new v03.DefaultAgentCardResolver().resolve(base, '.well-known/agent.json');
  const client = await new v03.ClientFactory({ transports: [factory] }).createFromAgentCard(card);
  const hook = (id: string) => ({ id, pushNotificationConfigId: HOOK.id });
  return {
    card: () => client.getAgentCard(),
    send: (...args) => client.sendMessage(legacySend(...args)),
    stream: (...args) => client.sendMessageStream(legacySend(...args)),
    subscribe: (id) => client.resubscribeTask({ id }),
    get: (id, historyLength) => client.getTask({ id, historyLength }),
    cancel: (id) => client.cancelTask({ id }),
    setHook: (...args) => client.setTaskPushNotificationConfig(legacyHook(...args)),
    getHook: (id) => client.getTaskPushNotificationConfig(hook(id)),
    listHooks: (id) => client.listTaskPushNotificationConfig({ id }),
    deleteHook: (id) => client.deleteTaskPushNotificationConfig(hook(id)),
  };
}

async function caller1(base: string, dialect: Dialect): Promise<TestCaller> {
  const options = { legacyCompat: { enabled: true } };
  const [binding, version] = dialect.split('-');
  const card = await new v1.DefaultAgentCardResolver(options).resolve(base, '.well-known/agent.json');
  const supportedInterfaces = card.supportedInterfaces.filter((entry) => entry.protocolVersion.startsWith(version!));
  const Factory = { rest: v1.RestTransportFactory, grpc: GrpcTransportFactory }[binding!] ?? v1.JsonRpcTransportFactory;
  const client = await new v1.ClientFactory({ transports: [new Factory(options)] }).createFromAgentCard({
    ...card,
    supportedInterfaces,
  });
  const tenant = '';
  const send = (text: string, { message, configuration, wait, webhook }: Sending = {}) =>
    SendMessageRequest.fromJSON({
      message: { role: 'ROLE_USER', parts: [{ text }, ...PARTS.current], ...common(message) },
      configuration: {
        ...configuration,
        returnImmediately: wait === false,
        taskPushNotificationConfig: webhook && { ...HOOK, url: webhook },
      },
    });
  const authentication = { scheme: 'Bearer', credentials: 'secret' };
  return {
    card: () => client.getAgentCard(),
    send: (...args) => client.sendMessage(send(...args)),
    stream: (...args) => client.sendMessageStream(send(...args)),
    subscribe: (id) => client.resubscribeTask({ tenant, id }),
    get: (id, historyLength) => client.getTask({ tenant, id, historyLength }),
    cancel: (id) => client.cancelTask({ tenant, id, metadata: undefined }),
    list: async (contextId) => client.listTasks(ListTasksRequest.fromJSON({ contextId, includeArtifacts: true })),
    setHook: (taskId, url) =>
      client.createTaskPushNotificationConfig(
        TaskPushNotificationConfig.fromJSON({ ...HOOK, taskId, url, authentication }),
      ),
    getHook: (taskId) => client.getTaskPushNotificationConfig({ tenant, taskId, id: HOOK.id }),
    listHooks: (taskId) => client.listTaskPushNotificationConfig({ tenant, taskId, pageSize: 0, pageToken: '' }),
    deleteHook: (taskId) => client.deleteTaskPushNotificationConfig({ tenant, taskId, id: HOOK.id }),
  };
}

export const CALLERS = { '0.2': caller02, '0.3': caller03, '1.x': caller1 };
