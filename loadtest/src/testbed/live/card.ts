import { AgentCard } from '@a2a-js/sdk';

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
