import { type SidecarSettings, servedAgents, servingShape } from '@tacet/client/serving';
import type { GatewayStatus } from '@tacet/client/session';
import { type Sidecar, type SidecarOptions, startSidecar } from '@tacet/client/sidecar';
import { parseAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import type { Invocation, Run } from '../command.ts';
import { printable } from '../output.ts';
import { reloadServer, reloadsOf } from '../reload.ts';
import { serverSignals, stopSignal } from '../signals.ts';
import { clientSchema, sessionOf, sidecarSecret, targetOf } from './calling.ts';

export async function sidecarOptions({ args, settings: read, applying }: Invocation): Promise<SidecarOptions> {
  const settings = await read(clientSchema);
  const agents = new Map<string, Awaited<ReturnType<typeof targetOf>>['agent']>();
  for (const name of Object.keys(settings.agents))
    agents.set(name, (await applying(() => targetOf(name, settings))).agent);

  // The first agent on the line is served at the root. An address that differs from it only in its relay is a fallback.
  const given: string[] = [];
  for (const text of args) given.push(...[(await targetOf(text, settings)).agent.address].flat());
  const byAgent = new Map<string, string[]>();
  for (const address of given) {
    const { gatewayKey, agent } = parseAddress(address);
    byAgent.set(`${agent} ${gatewayKey}`, [...(byAgent.get(`${agent} ${gatewayKey}`) ?? []), address]);
  }
  for (const [key, address] of byAgent.size > 1 ? byAgent : []) {
    const [name = ''] = key.split(' ');
    if (agents.has(name)) throw new TacetError('CONFIG_ERROR', `Two agents are called ${name}. Name them in --config.`);
    agents.set(name, { address });
  }
  const [address = settings.address] = byAgent.values();

  return applying(() => ({
    ...Object.fromEntries(Object.entries(settings).filter(([key]) => key in servingShape)),
    ...sessionOf(settings, 'cover'),
    secret: sidecarSecret(settings),
    address,
    agents: Object.fromEntries(agents),
  }));
}

export const proxy: Run = async (invocation) => {
  const say = (message: string): void => console.error(printable(message));
  const reloads = reloadsOf({ info: say, error: say });
  const stopping = serverSignals({ say, reload: reloads.request });
  const config = await invocation.settings(clientSchema);
  let settings = await sidecarOptions(invocation);
  let sidecar: Sidecar | undefined;
  let serving = false;
  const gateways = async (): Promise<GatewayStatus[]> => {
    const listed = [...servedAgents(settings as SidecarSettings).values()].flatMap(({ address }) => address);
    const keys = new Set(listed.map((address) => parseAddress(address).gatewayKey));
    return ((await sidecar?.status()) ?? []).filter(({ gatewayKey }) => keys.has(gatewayKey));
  };
  // As with the sidecar's own port, a busy one is found before any link shows itself.
  const telemetry =
    (config.metricsPort ?? config.metricsHost) === undefined
      ? undefined
      : await (await import('./proxy-telemetry.ts')).observeSidecar(config, { serving: () => serving, gateways });
  try {
    sidecar = await invocation.applying(() => startSidecar(settings));
    const { reload } = sidecar;
    serving = true;
    reloads.serve(async () => {
      const [next, options] = [await invocation.settings(clientSchema), await sidecarOptions(invocation)];
      await invocation.applying(() => reloadServer(config, next, undefined, () => reload(options)));
      settings = options;
    });
    introduce(sidecar, settings);
    if (telemetry) console.log(`Health and metrics on ${telemetry.url}`);
    const signalled = await Promise.race([stopping.then(() => true), sidecar.closed]);
    serving = false;
    reloads.stop();
    await stop(sidecar, settings, signalled === true);
  } finally {
    await telemetry?.close();
  }
};

function introduce(sidecar: Sidecar, settings: SidecarOptions): void {
  console.log(`Listening on ${settings.socket ?? sidecar.url}`);
  for (const name of Object.keys(settings.agents ?? {})) console.log(`  ${name}: ${sidecar.url}/agents/${name}/`);
  for (const [name, port] of Object.entries(sidecar.grpcPorts))
    console.log(`  gRPC${name && ` for ${name}`} on port ${port}`);
}

async function stop(sidecar: Sidecar, settings: SidecarOptions, signalled: boolean): Promise<void> {
  if (signalled) {
    const closing = sidecar.close();
    const sleeps = settings.profile === 'interactive';
    const until = sleeps ? 'the lane sleeps' : settings.stayForMs ? '--stay-for is over' : 'this epoch ends';
    console.error(`Keeping up cover until ${until}. A second signal stops at once, which shows when your work ended.`);
    await Promise.race([closing, stopSignal().then(() => sidecar.destroy())]);
  } else if (!settings.stayForMs) {
    throw new TacetError('LINK_CLOSED', 'A link to a gateway has stopped, and the sidecar with it. Start it again.');
  }
}
