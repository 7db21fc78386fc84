import { readUpstream, type Upstream } from '@tacet/runtime/forwarding/upstream';
import { listenerSettings } from '@tacet/runtime/net';
import { duration, flag, integer } from '@tacet/runtime/settings';
import { CELL_LIMITS, parseAddress } from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { DEFAULT_HUB_CELL } from '@tacet/shared/hub';
import { cellGrowth, KEMS } from '@tacet/shared/ohttp';
import { EPOCH_MS } from '@tacet/shared/pacing';
import { z } from 'zod';
import { type FrontConfig, frontSchema } from '../front/settings.ts';
import { stateSchema } from '../state/index.ts';
import { defaultHoldMs, LINK_RATE, type ScheduleSettings } from './schedule.ts';

const TRUNK_SOCKETS = 4;
/** How long past the hold a gateway may be silent. Its answer is useless by then, so this only frees memory. */
const TIMEOUT_MS = 5000;
const MAX_GATEWAYS = 1024;

/** What may be said of one gateway, or at the top level of all that do not say otherwise. */
const linkShape = z
  .object({
    ca: z.string().describe("A PEM file with the authorities to trust for the gateway, in place of the system's."),
    clientCert: z.string().describe('A PEM file with the certificate that the hub shows the gateway.'),
    clientKey: z.string().describe('A PEM file with the key of that certificate.'),
    allowPrivate: flag.describe(
      'Allow a private gateway address. By default only a hub that listens on loopback does.',
    ),
    trunk: flag.describe('Carry cells over a trunk if the gateway offers one. On unless set.'),
    linkRate: integer(1, 4096).describe('Cells in each tick on the link to the gateway when it is idle; 8 unless set.'),
    maxLinkRate: integer(1, 4096).describe('The most cells in each tick that load can raise it to; 512 unless set.'),
  })
  .partial().shape;

const gatewayEntry = z.strictObject({
  url: z.string().describe("The gateway's own URL, followed by #gateway=KEY."),
  secretFile: z.string().optional().describe('A file with the bearer secret that the hub shows this gateway.'),
  ...linkShape,
});

const { bytes } = CELL_LIMITS;
const front = frontSchema.shape;

export const hubSchema = z.strictObject({
  ...stateSchema.shape,
  ...listenerSettings,
  relayUrl: z.string().describe("The relay's URL for this hub. It is the start of the hub's address."),
  relaySecretFile: front.relaySecretFile,
  relayCa: front.relayCa,
  gateways: z
    .array(
      z.union([z.string(), gatewayEntry], { error: 'must be URL#gateway=KEY, or keys and values that include url' }),
    )
    .min(1, { error: 'must name at least one gateway' })
    .max(MAX_GATEWAYS)
    .describe('The only gateways that the hub forwards to, each as URL#gateway=KEY.'),
  gatewaySecretFile: z.string().optional().describe('A file with the bearer secret, for a hub with a single gateway.'),
  ...linkShape,
  tick: front.tick,
  hold: duration('ms', 20, 6000)
    .optional()
    .describe(
      "How long each reply is held: for the queue, the trip and the gateway's own hold. A tick and 35 ms unless set.",
    ),
  kem: front.kem.describe('How cells to the hub are encrypted. x-wing is post-quantum.'),
  cellUp: integer(bytes.min, bytes.max)
    .optional()
    .describe('The bytes of a cell from a client: 1152, or 3328 with x-wing, unless set.'),
  cellDown: integer(bytes.min, bytes.max).default(DEFAULT_HUB_CELL.down).describe('The bytes of a cell to a client.'),
  keyPeriod: front.keyPeriod,
  witnesses: front.witnesses,
  logDir: front.logDir,
  epoch: duration('s', 100).default(EPOCH_MS).describe("How long a link's rate stays fixed."),
  workers: front.workers,
  idleTimeout: front.idleTimeout,
});

export type HubOptions = z.input<typeof hubSchema>;
export type HubConfig = z.output<typeof hubSchema>;

export const holdOf = ({ hold, tick }: HubConfig): number => hold ?? defaultHoldMs(tick);

/** Towards its relay a hub is a gateway that needs no tokens and takes only cells. */
export function frontOf(config: HubConfig): FrontConfig {
  // The KEM's growth counts twice, since the gateway's cell inside may use that KEM too.
  const cellUp = config.cellUp ?? DEFAULT_HUB_CELL.up + 2 * cellGrowth(KEMS[config.kem]);
  return { ...frontSchema.parse({ relayUrl: config.relayUrl, minProfile: 'cover', tokens: 'off' }), ...config, cellUp };
}

export interface LinkPlan {
  readonly gatewayKey: string;
  readonly upstream: Upstream;
  readonly schedule: ScheduleSettings;
}

/** The gateways, with every file read and every rule checked, so that applying them cannot fail halfway. */
export function planLinks(config: HubConfig): LinkPlan[] {
  if (config.gateways.length > 1 && config.gatewaySecretFile) {
    throw configError(
      'gatewaySecretFile would let each gateway pose as the hub to the others. Give each a secretFile.',
    );
  }
  const seen = new Set<string>();
  return config.gateways.map((entry, index) => {
    const own = typeof entry === 'string' ? { url: entry } : entry;
    const where = `gateways.${index}`;
    const { relay: url, gatewayKey } = addressOf(own.url, where);
    if (seen.has(gatewayKey)) throw configError(`${where} has the key of an earlier gateway. List each once.`);
    seen.add(gatewayKey);
    const { trunk = true, linkRate: rate = LINK_RATE.least, maxLinkRate } = { ...config, ...own };
    const maxRate = maxLinkRate ?? Math.max(rate, LINK_RATE.most);
    if (maxRate < rate) throw configError(`${where} has a maxLinkRate below its linkRate of ${rate}.`);
    const timeoutMs = TIMEOUT_MS + holdOf(config);
    const reach = readUpstream('hub', where, { ...own, url }, config);
    const upstream = { ...reach, trunkSockets: trunk ? TRUNK_SOCKETS : 0, timeoutMs };
    return { gatewayKey, upstream, schedule: { rate, maxRate, epochMs: config.epoch } };
  });
}

function addressOf(text: string, where: string): ReturnType<typeof parseAddress> {
  try {
    return parseAddress(text);
  } catch (error) {
    const fault = messageOf(error).replace(/^The address| It looks like.*/g, '');
    const form = "'https://gateway.example/.well-known/ohttp-gateway#gateway=KEY'";
    throw configError(`${where}${fault} Give the gateway's own URL and the key from its addresses, as in ${form}.`);
  }
}

const configError = (message: string): TacetError => new TacetError('CONFIG_ERROR', message);
