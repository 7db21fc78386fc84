import { readAuthorities, readSecret } from '@tacet/runtime/files';
import { TacetError } from '@tacet/shared/errors';
import type { AgentConfig } from './config.ts';

/** The headers that the operator adds toward an agent, by their names in lower case. */
export function loadHeaders(agent: string, config: AgentConfig): Record<string, string> {
  const headers: Record<string, string> = {};
  for (const [name, source] of Object.entries(config.headers)) {
    const what = `header ${name} of agent ${agent}`;
    const value = typeof source === 'string' ? source : source.prefix + secretOf(source, what);
    if (!/^[\t\x20-\x7e]*$/.test(value)) {
      throw new TacetError('CONFIG_ERROR', `The ${what} must be one line of printable ASCII.`);
    }
    headers[name.toLowerCase()] = value;
  }
  if (config.taskAccess === 'agent' && headers.authorization && config.forwardHeaders.length === 0) {
    throw new TacetError(
      'CONFIG_ERROR',
      `Agent ${agent} cannot tell callers apart when the gateway sets Authorization for all of them. ` +
        'Remove "taskAccess: agent", or name the header that identifies a caller in forwardHeaders.',
    );
  }
  return headers;
}

export function loadAuthorities(agent: string, { ca }: Pick<AgentConfig, 'ca'>): string | undefined {
  return ca === undefined ? undefined : readAuthorities(ca, `CA file of agent ${agent}`);
}

function secretOf({ file, env = '' }: { file?: string; env?: string }, what: string): string {
  if (file !== undefined) return readSecret(file, `file for the ${what}`);
  const value = process.env[env]?.trim();
  if (!value) throw new TacetError('CONFIG_ERROR', `The ${what} comes from the variable ${env}, which is not set.`);
  return value;
}
