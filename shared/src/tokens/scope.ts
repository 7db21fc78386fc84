import type { Operation } from '../call/index.ts';

/** The scope that covers the whole gateway. */
export const ALL = 'all';
export const SCOPE_NAME = /^[a-z0-9][a-z0-9:._-]{0,63}$/;

/** What the tokens under one key are good for. A missing list sets no limit. */
export interface Scope {
  readonly agents?: readonly string[] | undefined;
  readonly operations?: readonly string[] | undefined;
}

export function covers(scope: Scope, agent: string, operation: Operation): boolean {
  if (operation === 'GetAgentCard' || operation === 'ListAgents') return true;
  return (scope.agents?.includes(agent) ?? true) && (scope.operations?.includes(operation) ?? true);
}

/** Sorts wider scopes first, in the same order for everyone: the wider the scope, the larger the crowd. */
export function widestFirst(a: Scope & { scope: string }, b: Scope & { scope: string }): number {
  const size = (list: readonly string[] | undefined): number => list?.length ?? Number.MAX_SAFE_INTEGER;
  return (
    Number(b.scope === ALL) - Number(a.scope === ALL) ||
    size(b.agents) - size(a.agents) ||
    size(b.operations) - size(a.operations) ||
    Number(a.scope > b.scope) - Number(a.scope < b.scope)
  );
}
