/** The OHTTP keys in a directory. */
import { CELL_LIMITS, type Directory, type KeyPeriod } from '../directory/directory.ts';
import { TacetError } from '../errors/index.ts';
import { KemId } from '../hpke/algorithms.ts';
import { loadKem } from '../hpke/index.ts';
import { ClientKey } from './client.ts';
import { requestOverhead } from './encapsulation.ts';
import { decodeKeyConfig, type KeyConfig } from './key-config.ts';

/** How much longer a cell must be under this KEM to hold what it does under X25519. */
export const cellGrowth = (kemId: number): number => requestOverhead(kemId) - requestOverhead(KemId.x25519);

const configOf = ({ keyConfig }: KeyPeriod): KeyConfig => decodeKeyConfig(Buffer.from(keyConfig, 'base64url'));

/** Loads the KEM of each period. Await it before calling `periodKey`. */
export async function loadKems({ periods }: Pick<Directory, 'periods'>): Promise<void> {
  for (const period of periods) await loadKem(configOf(period).kemId);
}

export function periodKey(period: KeyPeriod): ClientKey {
  const config = configOf(period);
  if (period.cell.up < CELL_LIMITS.bytes.min + cellGrowth(config.kemId)) {
    throw new TacetError(
      'BAD_DIRECTORY',
      `The directory's cells of ${period.cell.up} bytes are too small for its key.`,
    );
  }
  return new ClientKey(config);
}
