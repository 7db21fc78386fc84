import type { A2AMethod } from '../call/index.ts';

/** The standard HTTP bindings and versions that the edges translate, cheapest first. */
export const DIALECTS = ['jsonrpc-1.0', 'rest-1.0', 'jsonrpc-0.3', 'rest-0.3'] as const;
export type Dialect = (typeof DIALECTS)[number];

export function isLegacy(dialect: Dialect): dialect is 'jsonrpc-0.3' | 'rest-0.3' {
  return dialect.endsWith('0.3');
}

/** A name's position is its number in the protocol's enum. */
export const TASK_STATES = [
  'TASK_STATE_UNSPECIFIED',
  'TASK_STATE_SUBMITTED',
  'TASK_STATE_WORKING',
  'TASK_STATE_COMPLETED',
  'TASK_STATE_FAILED',
  'TASK_STATE_CANCELED',
  'TASK_STATE_INPUT_REQUIRED',
  'TASK_STATE_REJECTED',
  'TASK_STATE_AUTH_REQUIRED',
] as const;
export const ROLES = ['ROLE_UNSPECIFIED', 'ROLE_USER', 'ROLE_AGENT'] as const;

export function isSend(method: string): method is 'SendMessage' | 'SendStreamingMessage' {
  return method === 'SendMessage' || method === 'SendStreamingMessage';
}

export function isStreaming(method: A2AMethod): method is 'SendStreamingMessage' | 'SubscribeToTask' {
  return method === 'SendStreamingMessage' || method === 'SubscribeToTask';
}

export function isTerminal(state: unknown): boolean {
  return (
    state === 'TASK_STATE_COMPLETED' ||
    state === 'TASK_STATE_FAILED' ||
    state === 'TASK_STATE_CANCELED' ||
    state === 'TASK_STATE_REJECTED'
  );
}

/** Whether a task has ended or waits for its caller, so that a stream may end there. */
export function isSettled(state: unknown): boolean {
  return isTerminal(state) || state === 'TASK_STATE_INPUT_REQUIRED' || state === 'TASK_STATE_AUTH_REQUIRED';
}
