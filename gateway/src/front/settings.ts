import { isDeepStrictEqual } from 'node:util';
import type { Logger } from '@tacet/runtime/log';
import { BALANCED_IDLE_MS, checkUrl, listenerSettings } from '@tacet/runtime/net';
import { duration, integer } from '@tacet/runtime/settings';
import { CELL_LIMITS, type CellShape, DEFAULT_CELL, PROFILES } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { cellGrowth, KEM_NAMES, KEMS, KemId } from '@tacet/shared/ohttp';
import { z } from 'zod';
import type { GatewayState } from '../state/index.ts';
import { logSettings, witnessesOf } from '../transparency/settings.ts';
import { readAccess } from './edge/access.ts';
import type { EdgeSettings } from './edge/protocol.ts';
import { KeyRing, type RingSettings, retireKeys } from './keys/index.ts';
import { makeTokenKeys, voucherKeys } from './tokens/index.ts';
import { tokenSettings } from './tokens/settings.ts';

const { bytes, tickMs } = CELL_LIMITS;

export const frontSchema = z.object({
  ...listenerSettings,
  relayUrl: z.string().describe("The relay's URL for this gateway. It is the start of every agent's address."),
  relaySecretFile: z
    .string()
    .optional()
    .describe('A file with the bearer secret that the relay must show, or several that overlap, one on each line.'),
  relayCa: z
    .string()
    .optional()
    .describe("A PEM file with the authority of the relay's client certificate, which is then required."),
  minProfile: z.enum(PROFILES).default('interactive').describe('The weakest profile that the gateway serves.'),
  tokens: z.enum(['required', 'off']).default('required').describe('Whether a call must spend a token.'),
  ...tokenSettings,
  tick: duration('ms', tickMs.min, tickMs.max)
    .default(DEFAULT_CELL.tickMs)
    .describe('The time between cells under cover.'),
  kem: z
    .enum(KEM_NAMES)
    .default('x25519')
    .describe('How cells, runs and bare requests are encrypted. x-wing is post-quantum.'),
  cellUp: integer(bytes.min, bytes.max)
    .optional()
    .describe('The bytes of a cell from a client: 1024, or 2112 with x-wing, unless set.'),
  cellDown: integer(bytes.min, bytes.max).default(DEFAULT_CELL.down).describe('The bytes of a cell to a client.'),
  keyPeriod: duration('s', 1000, 7 * 86_400_000)
    .prefault('6h')
    .describe('How long each set of keys is in use.'),
  ...logSettings,
  workers: integer(1, 64).default(1).describe('How many processes open and seal cells.'),
  idleTimeout: duration('s', 1000, 86_400_000)
    .prefault(`${BALANCED_IDLE_MS / 1000}s`)
    .describe("How long an idle connection is kept. Make it longer than a load balancer's."),
  drainTimeout: duration('s')
    .prefault('30s')
    .describe('How long open calls may go on once the gateway is told to stop.'),
});

export type FrontConfig = z.output<typeof frontSchema>;

/** The cells that these settings ask for. */
export function cellOf({ kem, cellUp, cellDown, tick }: FrontConfig): CellShape {
  const growth = cellGrowth(KEMS[kem]);
  const up = cellUp ?? DEFAULT_CELL.up + growth;
  if (up < bytes.min + growth) {
    const fault = `is too small for ${kem}, which takes ${growth} bytes more of each cell`;
    throw new TacetError(
      'CONFIG_ERROR',
      `cellUp ${up} ${fault}. Leave it out, or give at least ${bytes.min + growth}.`,
    );
  }
  return { up, down: cellDown, tickMs: tick };
}

/** Checks the settings that concern the listener, and reads its files. */
export function edgeSettingsOf(config: FrontConfig): EdgeSettings {
  witnessesOf(config);
  cellOf(config);
  if (checkUrl(config.relayUrl, 'The relay URL', config.insecureHttp).hash) {
    throw new TacetError('CONFIG_ERROR', "The relay URL has a #fragment. Give the relay's own URL, not an address.");
  }
  return { minProfile: config.minProfile, idleMs: config.idleTimeout, ...readAccess(config) };
}

function ringSettingsOf(config: FrontConfig): RingSettings {
  const required = config.tokens === 'required';
  return {
    periodMs: config.keyPeriod,
    cell: cellOf(config),
    kemId: KEMS[config.kem],
    makeTokenKeys: required ? makeTokenKeys(config) : async () => [],
    vouchers: required ? voucherKeys(config) : undefined,
  };
}

/** The ring for these settings, filled. It says so where published keys still stand for older settings. */
export async function openRing(config: FrontConfig, state: GatewayState, logger: Logger): Promise<KeyRing> {
  const required = config.tokens === 'required';
  const kemId = KEMS[config.kem];
  const ring = new KeyRing(state, ringSettingsOf(config), logger);
  await ring.sync();
  const published = (): typeof ring.periods => ring.periods.slice(-2);
  if (required && published().some(({ tokenKeys }) => tokenKeys.length === 0)) {
    logger.warn('Tokens are now required, and the published periods have no token keys. Retiring them.');
    await retireKeys(state);
    await ring.sync();
  }
  if (kemId !== KemId.x25519 && published().some((period) => period.kemId !== kemId)) {
    // To wait would leave up to two periods of calls open to a quantum computer, after the operator has said not to.
    logger.warn(`The KEM is now ${config.kem}, and the published periods use another. Retiring them.`);
    await retireKeys(state);
    await ring.sync();
  }
  configureRing(ring, config, logger);
  return ring;
}

/** Gives the ring the scopes of its next periods. Keys that are published stay, so that all clients hold the same. */
export function configureRing(ring: KeyRing, config: FrontConfig, logger: Logger): void {
  const settings = ringSettingsOf(config);
  const { cell, kemId } = settings;
  ring.configure(settings);
  const scopes = config.tokens === 'required' ? Object.keys(config.scopes) : [];
  const outdated = ring.periods
    .slice(-2)
    .findLast(
      (period) =>
        !isDeepStrictEqual(period.cell, cell) ||
        (period.kemId ?? KemId.x25519) !== kemId ||
        period.end - period.start !== config.keyPeriod ||
        scopes.some((scope) => !period.tokenKeys.some((key) => key.scope === scope)),
    );
  if (outdated) {
    logger.warn(
      { from: new Date(outdated.end).toISOString() },
      'A changed tick, cell size, KEM, key period or scope waits for the next unpublished period. `tacet keys retire` applies it now.',
    );
  }
}
