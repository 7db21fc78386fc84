export const HTTP_DIALECTS = ['jsonrpc-1.0', 'rest-1.0', 'jsonrpc-0.3', 'rest-0.3'] as const;
/** The standard bindings and versions that the edges translate, cheapest first. */
export const DIALECTS = [...HTTP_DIALECTS, 'grpc-1.0'] as const;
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

/** What a caller may say to an agent outside the body. Any other header could tell one caller from another. */
export const REQUEST_HEADERS: readonly string[] = ['a2a-extensions', 'authorization'];

/** What an agent may say to a caller outside the body. */
export const REPLY_HEADERS: readonly string[] = ['a2a-extensions', 'www-authenticate', 'retry-after'];

/** The allowed headers, each once and in lower case, with the 0.3 name of `A2A-Extensions` read as the 1.0 name. */
export function pickHeaders(
  fields: Iterable<readonly [string, string | readonly string[] | undefined]>,
  allowed: readonly string[],
): [string, string][] {
  const picked = new Map<string, string>();
  for (const [written, value] of fields) {
    const lower = written.toLowerCase();
    const name = lower === 'x-a2a-extensions' ? 'a2a-extensions' : lower;
    if (value === undefined || !allowed.includes(name)) continue;
    picked.set(name, [picked.get(name) ?? [], value].flat().join(', '));
  }
  return [...picked];
}
