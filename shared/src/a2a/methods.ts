/** How one operation is named in each dialect. In a path, `{id}` and `{taskId}` stand for those members of its params. */
export interface MethodNames {
  /** Its JSON-RPC name in 0.3. Absent if 0.3 lacks the operation. */
  readonly legacy?: string;
  /** Its HTTP+JSON verbs in 1.0. Servers differ, so the usual one is first. */
  readonly verbs: readonly [string, ...string[]];
  readonly path: string;
  /** The same for 0.3, where they differ. Its paths also have `/v1` in front. */
  readonly legacyVerbs?: readonly [string, ...string[]];
  readonly legacyPath?: string;
}

const WEBHOOKS = '/tasks/{taskId}/pushNotificationConfigs';

/** The one table of A2A methods (A2A §5.3, and §3.5.6 of 0.3). Its order gives the first codes in `OPERATIONS`. */
const TABLE = {
  SendMessage: { legacy: 'message/send', verbs: ['POST'], path: '/message:send' },
  SendStreamingMessage: { legacy: 'message/stream', verbs: ['POST'], path: '/message:stream' },
  GetTask: { legacy: 'tasks/get', verbs: ['GET'], path: '/tasks/{id}' },
  ListTasks: { verbs: ['GET'], path: '/tasks' },
  CancelTask: { legacy: 'tasks/cancel', verbs: ['POST'], path: '/tasks/{id}:cancel' },
  SubscribeToTask: {
    legacy: 'tasks/resubscribe',
    verbs: ['POST', 'GET'],
    legacyVerbs: ['GET', 'POST'],
    path: '/tasks/{id}:subscribe',
  },
  CreateTaskPushNotificationConfig: { legacy: 'tasks/pushNotificationConfig/set', verbs: ['POST'], path: WEBHOOKS },
  GetTaskPushNotificationConfig: {
    legacy: 'tasks/pushNotificationConfig/get',
    verbs: ['GET'],
    path: `${WEBHOOKS}/{id}`,
  },
  ListTaskPushNotificationConfigs: { legacy: 'tasks/pushNotificationConfig/list', verbs: ['GET'], path: WEBHOOKS },
  DeleteTaskPushNotificationConfig: {
    legacy: 'tasks/pushNotificationConfig/delete',
    verbs: ['DELETE'],
    path: `${WEBHOOKS}/{id}`,
  },
  GetExtendedAgentCard: {
    legacy: 'agent/getAuthenticatedExtendedCard',
    verbs: ['GET'],
    path: '/extendedAgentCard',
    legacyPath: '/card',
  },
} satisfies Record<string, MethodNames>;

export type A2AMethod = keyof typeof TABLE;
export const METHODS: Readonly<Record<A2AMethod, MethodNames>> = TABLE;
export const A2A_METHODS = Object.keys(TABLE) as readonly A2AMethod[];

export function isSend(method: string): method is 'SendMessage' | 'SendStreamingMessage' {
  return method === 'SendMessage' || method === 'SendStreamingMessage';
}

export function isStreaming(method: A2AMethod): method is 'SendStreamingMessage' | 'SubscribeToTask' {
  return method === 'SendStreamingMessage' || method === 'SubscribeToTask';
}

/** The operation that a JSON-RPC method name stands for. No name is in both versions. */
export function methodNamed(name: string): { method: A2AMethod; dialect: 'jsonrpc-1.0' | 'jsonrpc-0.3' } | undefined {
  // Only Go's SDK has this in 0.3, so callers are served it and agents are not asked.
  if (name === 'tasks/list') return { method: 'ListTasks', dialect: 'jsonrpc-0.3' };
  const method = A2A_METHODS.find((known) => known === name || METHODS[known].legacy === name);
  return method && { method, dialect: method === name ? 'jsonrpc-1.0' : 'jsonrpc-0.3' };
}
