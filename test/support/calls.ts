import type { CallReply, CallRequest } from '@tacet/client/link';
import { readBody } from '@tacet/runtime/net';
import type { A2AMethod } from '@tacet/shared/call';

/** A hand-made call to the agent `demo`, for a `Link`. */
export const rpc = (operation: A2AMethod, params: object): CallRequest => ({
  agent: 'demo',
  operation,
  method: 'POST',
  path: '/',
  expect: operation === 'SendStreamingMessage' ? 'stream' : 'reply',
  body: Buffer.from(JSON.stringify({ jsonrpc: '2.0', id: 1, method: operation, params })),
});

export const send = (text: string, operation: A2AMethod = 'SendMessage') =>
  rpc(operation, { message: { messageId: crypto.randomUUID(), role: 'ROLE_USER', parts: [{ text }] } });

export const textOf = async (reply: CallReply | Promise<CallReply>) =>
  (await readBody((await reply).body, Number.POSITIVE_INFINITY)).toString();

/** How many messages with this text the demo agent has received. */
export const sends = (agent: { received: readonly { body: unknown }[] }, text: string) =>
  agent.received.filter(({ body }) =>
    (typeof body === 'string' ? body : JSON.stringify(body ?? '')).includes(`"${text}"`),
  ).length;
