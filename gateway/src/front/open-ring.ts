import { isDeepStrictEqual } from 'node:util';
import type { Logger } from '@tacet/runtime/log';
import type { GatewayConfig } from '../server/config.ts';
import type { GatewayState } from '../state/index.ts';
import { KeyRing, retireKeys } from './keys/index.ts';
import { makeTokenKeys, voucherKeys } from './tokens/index.ts';

/** The ring for these settings, filled. It says so where published keys still stand for older settings. */
export async function openRing(config: GatewayConfig, state: GatewayState, logger: Logger): Promise<KeyRing> {
  const required = config.tokens === 'required';
  const cell = { up: config.cellUp, down: config.cellDown, tickMs: config.tick };
  const ring = new KeyRing(
    state,
    {
      periodMs: config.keyPeriod,
      cell,
      makeTokenKeys: required ? makeTokenKeys(config) : async () => [],
      vouchers: required ? voucherKeys(config) : undefined,
    },
    logger,
  );
  await ring.sync();
  const published = (): typeof ring.periods => ring.periods.slice(-2);
  if (required && published().some(({ tokenKeys }) => tokenKeys.length === 0)) {
    logger.warn('Tokens are now required, and the published periods have no token keys. Retiring them.');
    await retireKeys(state);
    await ring.sync();
  }
  const scopes = required ? Object.keys(config.scopes) : [];
  const outdated = published().findLast(
    (period) =>
      !isDeepStrictEqual(period.cell, cell) ||
      period.end - period.start !== config.keyPeriod ||
      scopes.some((scope) => !period.tokenKeys.some((key) => key.scope === scope)),
  );
  if (outdated) {
    logger.warn(
      { from: new Date(outdated.end).toISOString() },
      'A changed tick, cell size, key period or scope waits for the next unpublished period. `tacet keys retire` applies it now.',
    );
  }
  return ring;
}
