import { probe as probeDeployment, probeThroughHub } from '@tacet/client/probe';
import { parseVia } from '@tacet/client/session';
import { type Finding, finding } from '@tacet/runtime/checks';
import { parseAddress } from '@tacet/shared/directory';
import { witnessingOf } from '@tacet/shared/tlog';
import type { Run } from '../command.ts';
import { printFindings } from '../output.ts';
import { oneLine } from './answers.ts';
import { calling, callSchema, sessionOf } from './calling.ts';

export const probe: Run = async ({ args: [address = ''], settings: read }) => {
  const settings = await read(callSchema);
  const {
    ca,
    directory,
    insecureHttp,
    via,
    witnesses,
    account = process.env.TACET_ACCOUNT,
  } = sessionOf(settings, 'auto');
  const { relay, gatewayKey, agent } = parseAddress(address);
  const hub = via && parseVia(via);
  const witnessing = witnessingOf([parseAddress(address)], witnesses);
  const common = { ca, directory, insecureHttp };
  const findings = hub
    ? await probeThroughHub(
        { ...common, relays: hub.relays, gatewayKey: hub.key, witnessing: witnessingOf(hub.addresses, witnesses) },
        gatewayKey,
        witnessing,
      )
    : await probeDeployment({ ...common, relays: [relay], gatewayKey, witnessing });

  const card = (): Promise<Finding> =>
    finding('card', async () => {
      if (!agent) return { result: 'skipped', detail: 'The address names no agent.' };
      if (findings.some(({ check, result }) => ['cover cell', 'gateway'].includes(check) && result !== 'ok')) {
        return { result: 'skipped', detail: 'An earlier check failed.' };
      }
      const { name, version } = await calling(address, settings, (call) => call.agent().card());
      return `The agent answers as "${oneLine(name)}" ${oneLine(version)}.`;
    });
  return printFindings(account ? [...findings, await card()] : findings, settings.json);
};
