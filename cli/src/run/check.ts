import type { Finding } from '@tacet/client/probe';
import { flag } from '@tacet/runtime/settings';
import { isObject } from '@tacet/shared/a2a';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Invocation, Run } from '../command.ts';
import { report } from './findings.ts';

const own = { for: z.enum(['gateway', 'relay', 'proxy']).optional(), json: flag.default(false) };

const valid = (command: string): Finding => ({
  check: 'configuration',
  result: 'ok',
  detail: `Valid for tacet ${command}.`,
});

export const check: Run = async (invocation) => {
  const { for: named, json, ...keys } = await invocation.settings(z.looseObject(own));
  if (Object.keys(keys).length === 0) {
    throw new TacetError('CONFIG_ERROR', 'There are no settings to check. Give --config a file that is not empty.');
  }
  const command = named ?? commandOf(keys);
  return report([valid(command), ...(await CHECKS[command](invocation))], json);
};

function commandOf(keys: Record<string, unknown>): keyof typeof CHECKS {
  if ('gateway' in keys || 'gateways' in keys) return 'relay';
  // A sidecar's agents are addresses, which carry a gateway's key.
  return 'address' in keys || JSON.stringify(keys.agents ?? '').includes('gateway=') ? 'proxy' : 'gateway';
}

const CHECKS = {
  async gateway(invocation: Invocation): Promise<Finding[]> {
    const { checkAgent } = await import('@tacet/gateway/agents');
    const { checkGateway } = await import('@tacet/gateway/check');
    const config = await invocation.settings((await import('./gateway.ts')).gatewayFileSchema.extend(own));
    await invocation.applying(() => checkGateway(config));
    // A gateway starts with such a scope, whose tokens then reach nothing by that name.
    const scopes = Object.entries(config.scopes).flatMap(([name, { agents = [] }]): Finding[] => {
      const unknown = agents.filter((agent) => !Object.hasOwn(config.agents, agent));
      const detail = `It names ${unknown.join(', ')}, but the agents are ${Object.keys(config.agents).join(', ')}.`;
      return unknown.length > 0 ? [{ check: `scope ${name}`, result: 'failed', detail }] : [];
    });
    const agents = Object.entries(config.agents).map(async ([name, agent]) => {
      const check = `agent ${name}`;
      try {
        const { dialect, endpoint, card } = await checkAgent(name, agent, config);
        const skills = [card.skills].flat().flatMap((skill) => (isObject(skill) ? [skill.id] : []));
        const detail = `${dialect} at ${endpoint}: "${card.name}" ${card.version}, with the skills ${skills.join(', ') || '(none)'}.`;
        return { check, result: 'ok', detail, dialect, card } as const;
      } catch (error) {
        return { check, result: 'failed', detail: messageOf(error) } as const;
      }
    });
    return [...scopes, ...(await Promise.all(agents))];
  },

  async relay(invocation: Invocation): Promise<Finding[]> {
    const { checkRelay } = await import('@tacet/relay');
    const { relayFileSchema, relayOptions } = await import('./relay.ts');
    const settings = await invocation.settings(relayFileSchema.extend(own));
    await invocation.applying(() => checkRelay(relayOptions(settings)));
    return [];
  },

  async proxy(invocation: Invocation): Promise<Finding[]> {
    const { Caller } = await import('@tacet/client/session');
    const { checkUrl, loadTls } = await import('@tacet/runtime/net');
    const { clientSchema, sessionOf, targetOf } = await import('./calling.ts');
    const settings = await invocation.settings(clientSchema.extend(own));
    await invocation.applying(async () => {
      loadTls(settings);
      const targets = await Promise.all(Object.keys(settings.agents).map((name) => targetOf(name, settings)));
      const agents = [
        ...targets.map(({ agent }) => agent),
        ...(settings.address ? [{ address: settings.address }] : []),
      ];
      // A session checks its settings and reads its files before it opens a link, which is where this one stops.
      const offline = new Error('A check opens no link.');
      const relays: string[] = [];
      const openLink = (link: { relays: readonly string[] }): Promise<never> => {
        relays.push(...link.relays);
        return Promise.reject(offline);
      };
      await Caller.open(agents, sessionOf(settings, 'cover'), { oneShot: true, openLink }).then(
        (caller) => caller.destroy(),
        (error) => (error === offline ? undefined : Promise.reject(error)),
      );
      for (const relay of relays) checkUrl(relay, 'The relay URL', settings.insecureHttp);
    });
    return [];
  },
};
