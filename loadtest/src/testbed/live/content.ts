import { randomBytes } from 'node:crypto';
import { AgentCard } from '@a2a-js/sdk';

/** A request starts with this many characters of key, which tell the agent what to answer. */
export const KEY_LENGTH = 12;

/** Random bytes in base64url, as A2A carries binary content: nothing that compresses, and nothing to escape. */
export function filler(length: number): string {
  return randomBytes(Math.ceil((length * 3) / 4))
    .toString('base64url')
    .slice(0, length);
}

export function cardAt(url: string): AgentCard {
  return AgentCard.fromJSON({
    name: 'Testbed agent',
    description: 'Answers with the sizes and delays of a workflow.',
    version: '1.0.0',
    supportedInterfaces: [{ url, protocolBinding: 'JSONRPC', protocolVersion: '1.0' }],
    capabilities: { streaming: true },
    defaultInputModes: ['text/plain'],
    defaultOutputModes: ['text/plain'],
    skills: [{ id: 'replay', name: 'Replay', description: 'Plays one call.', tags: ['testbed'] }],
  });
}
