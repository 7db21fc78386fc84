import { AgentCard, AgentSkill } from '@a2a-js/sdk';
import type { Dialect } from '@tacet/shared/a2a';
import { DEMO_EXTENSION } from './executor.ts';

export function demoCard(url: string, dialects: readonly Dialect[]): AgentCard {
  return AgentCard.fromJSON({
    name: 'Demo agent',
    description: 'Echoes what it is sent.',
    version: '1.0.0',
    supportedInterfaces: dialects.map((dialect) => {
      const [binding, protocolVersion] = dialect.split('-');
      return {
        url: `${url}/${binding}`,
        protocolBinding: binding === 'rest' ? 'HTTP+JSON' : 'JSONRPC',
        protocolVersion,
      };
    }),
    capabilities: {
      streaming: true,
      pushNotifications: true,
      extendedAgentCard: true,
      extensions: [{ uri: DEMO_EXTENSION, description: 'Does nothing.' }],
    },
    defaultInputModes: ['text/plain'],
    defaultOutputModes: ['text/plain'],
    skills: [{ id: 'echo', name: 'Echo', description: 'Repeats a message.', tags: ['demo'] }],
  });
}

export function extendedCard(card: AgentCard): AgentCard {
  const skill = { id: 'private', name: 'Private', description: 'Only on the extended card.', tags: ['demo'] };
  return { ...card, skills: [...card.skills, AgentSkill.fromJSON(skill)] };
}
