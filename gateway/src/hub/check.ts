import { checkDataFolder, type Finding, finding, isPlaceholder } from '@tacet/runtime/checks';
import { defaultDataDir } from '@tacet/runtime/files';
import { Faults, withCure } from '@tacet/runtime/forwarding/answer';
import { TacetError } from '@tacet/shared/errors';
import { KEMS, KemId, loadKem } from '@tacet/shared/ohttp';
import { checkRelayUrl } from '../check/index.ts';
import { cellOf, edgeSettingsOf } from '../front/settings.ts';
import { findIdentity } from '../state/identity.ts';
import { checkState } from '../state/index.ts';
import { CachedDirectory } from './directory.ts';
import { allowanceMs, type HubShape, misfit } from './fit.ts';
import { frontOf, type HubConfig, holdOf, type LinkPlan, planLinks } from './settings.ts';
import { Connections } from './wire.ts';

/** A gateway may start after its hub. */
const NOT_UP: readonly unknown[] = [Faults.refused, Faults.unreachable, Faults.connectTimeout];
/** Round trips to time. Only the quickest counts, since the first also makes the connection. */
const TRIPS = 4;

/** Checks settings and their files as a start would, then whether each gateway's cells and answers fit the hub's. */
export async function checkHub(config: HubConfig): Promise<Finding[]> {
  const { data = defaultDataDir(), redis } = config;
  edgeSettingsOf(frontOf(config));
  const plans = planLinks(config);
  const identity = findIdentity(config);
  if (!redis || !identity) checkDataFolder(data);
  const shape = { cell: { ...cellOf(frontOf(config)), kemId: KEMS[config.kem] }, holdMs: holdOf(config) };
  await loadKem(KemId.xWing);
  return Promise.all([
    ...plans.map((plan) => finding(`gateway ${plan.upstream.url}`, () => tryGateway(plan, shape))),
    checkRelayUrl(config.relayUrl, identity?.publicKey),
    finding('store', () => checkState(config).then(() => 'It can hold the keys.')),
  ]);
}

async function tryGateway(
  { gatewayKey, upstream, schedule }: LinkPlan,
  shape: HubShape,
): Promise<string | { result: 'skipped'; detail: string }> {
  if (isPlaceholder(upstream.url)) return { result: 'skipped', detail: 'Its host is a name for examples.' };
  const wire = new Connections({ ...upstream, trunkSockets: 0 });
  const cache = new CachedDirectory(gatewayKey);
  let tripMs = Infinity;
  try {
    for (let trips = 0; trips < TRIPS; trips++) {
      const askedAt = performance.now();
      const body = await new Promise<Uint8Array | TacetError>((resolve) => wire.directory(resolve));
      tripMs = Math.min(tripMs, performance.now() - askedAt);
      if (!(body instanceof TacetError)) cache.offer(body, Date.now());
      else if (NOT_UP.includes(body.cause)) return { result: 'skipped', detail: body.message };
      else throw new Error(withCure(body.message, body.cause));
    }
  } finally {
    await wire.close();
  }
  const cells = cache.directory?.periods.map(({ cell }) => cell) ?? [];
  const [fault] = cells.flatMap((cell) => misfit(shape, cell, schedule.rate, tripMs) ?? []);
  if (fault) throw new Error(fault);
  const allowedMs = Math.floor(Math.min(...cells.map((cell) => allowanceMs(shape, cell))));
  return `Its directory is signed by its key, and its cells fit. A round trip takes ${Math.ceil(tripMs)} ms of the ${allowedMs} allowed.`;
}
