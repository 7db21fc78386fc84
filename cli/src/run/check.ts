import { checkListeners, type Finding } from '@tacet/runtime/checks';
import { flag } from '@tacet/runtime/settings';
import { isObject } from '@tacet/shared/a2a';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Invocation, Run } from '../command.ts';
import { printFindings } from '../output.ts';

const own = z.looseObject({
  for: z.enum(['gateway', 'relay', 'hub', 'endpoint', 'proxy']).optional(),
  json: flag.default(false),
});

export const check: Run = async (invocation) => {
  const { for: named, json, ...keys } = await invocation.settings(own);
  if (Object.keys(keys).length === 0) {
    throw new TacetError('CONFIG_ERROR', 'There are no settings to check. Give --config a file that is not empty.');
  }
  const command = named ?? commandOf(keys);
  const findings = await CHECKS[command](invocation.of(command));
  return printFindings(
    [{ check: 'configuration', result: 'ok', detail: `Valid for tacet ${command}.` }, ...findings],
    json,
  );
};

function commandOf(keys: Record<string, unknown>): keyof typeof CHECKS {
  if ('gateways' in keys && (Array.isArray(keys.gateways) || 'relayUrl' in keys)) return 'hub';
  if ('agent' in keys) return 'endpoint';
  if ('gateway' in keys || 'gateways' in keys) return 'relay';
  // A sidecar's agents are addresses, which carry a gateway's key.
  return 'address' in keys || /gateway(=|%3D)/i.test(JSON.stringify(keys.agents ?? '')) ? 'proxy' : 'gateway';
}

/** Each reads the settings with the code of the command itself, so its variables count too. */
const CHECKS = {
  async gateway(invocation: Invocation): Promise<Finding[]> {
    const { checkAgent, OnlyForCallers } = await import('@tacet/gateway/agents');
    const { checkGateway } = await import('@tacet/gateway/check');
    const { gatewayFileSchema } = await import('./gateway.ts');
    const config = await invocation.settings(gatewayFileSchema.extend({ json: flag.optional() }));
    const findings = await invocation.applying(async () => {
      const ports = await checkListeners({
        port: config,
        'mailbox.port': config.mailbox,
        metricsPort: metricsOf(config),
      });
      return [...(await checkGateway(config)), ...ports];
    });
    const agents = Object.entries(config.agents).map(async ([name, agent]) => {
      const check = `agent ${name}`;
      try {
        const { dialect, endpoint, card, warnings } = await checkAgent(name, agent, config);
        const skills = [card.skills].flat().flatMap((skill) => (isObject(skill) ? [skill.id] : []));
        const detail = `${dialect} at ${endpoint}: "${card.name}" ${card.version}, with the skills ${skills.join(', ') || '(none)'}.`;
        return { check, result: 'ok', detail: [detail, ...warnings].join(' '), dialect, card } as const;
      } catch (error) {
        return {
          check,
          result: error instanceof OnlyForCallers ? 'skipped' : 'failed',
          detail: messageOf(error),
        } as const;
      }
    });
    return [...(await Promise.all(agents)), ...findings];
  },

  async endpoint(invocation: Invocation): Promise<Finding[]> {
    const { checkAgent, OnlyForCallers } = await import('@tacet/gateway/agents');
    const { checkEndpoint } = await import('@tacet/gateway/check');
    const config = await invocation.settings((await import('./endpoint.ts')).endpointCommandSchema);
    const findings = await invocation.applying(async () => [
      ...(await checkEndpoint(config)),
      ...(await checkListeners({ port: config, 'mailbox.port': config.mailbox, metricsPort: metricsOf(config) })),
    ]);
    const agent = await checkAgent('agent', config.agent, { insecureHttp: config.insecureHttp }).then(
      ({ dialect, endpoint, warnings }) =>
        ({ result: 'ok', detail: [`${dialect} at ${endpoint}.`, ...warnings].join(' ') }) as const,
      (error) =>
        ({ result: error instanceof OnlyForCallers ? 'skipped' : 'failed', detail: messageOf(error) }) as const,
    );
    return [{ check: 'agent', ...agent }, ...findings];
  },

  async relay(invocation: Invocation): Promise<Finding[]> {
    const { tryGateways } = await import('@tacet/relay');
    const { relayCommandSchema, relayOptions } = await import('./relay.ts');
    const settings = await invocation.settings(relayCommandSchema);
    return invocation.applying(async () => {
      const ports = await checkListeners({ port: settings, metricsPort: metricsOf(settings) });
      return [...(await tryGateways(relayOptions(settings))), ...ports];
    });
  },

  async hub(invocation: Invocation): Promise<Finding[]> {
    const { checkHub } = await import('@tacet/gateway/hub');
    const config = await invocation.settings((await import('./hub.ts')).hubCommandSchema);
    return invocation.applying(async () => {
      const ports = await checkListeners({ port: config, metricsPort: metricsOf(config) });
      return [...(await checkHub(config)), ...ports];
    });
  },

  async proxy(invocation: Invocation): Promise<Finding[]> {
    const { checkSidecar } = await import('@tacet/client/probe');
    const options = await (await import('./proxy.ts')).sidecarOptions(invocation);
    return invocation.applying(() => checkSidecar(options));
  },
};

const metricsOf = (settings: { metricsHost: string; metricsPort: number }): { host: string; port: number } => ({
  host: settings.metricsHost,
  port: settings.metricsPort,
});
