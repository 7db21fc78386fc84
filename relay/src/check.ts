import { type Finding, finding, isPlaceholder } from '@tacet/runtime/checks';
import { Faults, type RelayFault, withCure } from '@tacet/runtime/forwarding/answer';
import { silentLogger } from '@tacet/runtime/log';
import { MediaType } from '@tacet/shared/http';
import type { RelayOptions } from './config.ts';
import { Documents } from './documents.ts';
import { checkRelay } from './relay.ts';

/** A gateway may start after its relay. */
const NOT_UP: readonly RelayFault[] = [Faults.refused, Faults.unreachable, Faults.connectTimeout];

/** Checks settings and their files as a start would, then asks each gateway for its keys as a client's GET would. */
export async function tryGateways(options: RelayOptions): Promise<Finding[]> {
  const { gateways } = checkRelay(options);
  const documents = new Documents(silentLogger);
  documents.configure(gateways);
  const findings = gateways.map(({ path, url }) =>
    finding(`gateway ${path}`, async () => {
      if (isPlaceholder(url)) return { result: 'skipped', detail: `${new URL(url).hostname} is a name for examples.` };
      const answer = await documents.get(path, MediaType.keys);
      if ('body' in answer) return `${url} serves its keys.`;
      if ('fault' in answer) {
        const { fault } = answer;
        const detail = fault === Faults.cut ? `${url} closed the connection.` : fault.detail;
        return { result: NOT_UP.includes(fault) ? 'skipped' : 'failed', detail: withCure(detail, fault) };
      }
      const { status } = answer;
      if (status === 405) return { result: 'skipped', detail: `${url} takes no GET. Set keysPath to try it.` };
      const cure = status === 401 || status === 403 ? "the relay's secret or certificate" : 'its path, and keysPath';
      throw new Error(`${url} answers ${status}. Check ${cure}.`);
    }),
  );
  return Promise.all(findings).finally(() => documents.close());
}
