import type { Profile } from '@tacet/shared/directory';
import type { Keys } from './keys.ts';
import type { Core, EdgeStats } from './protocol.ts';

/** What the edge's handlers share. */
export interface EdgeContext {
  readonly minProfile: Profile;
  readonly keys: Keys;
  readonly core: Core;
  readonly stats: EdgeStats;
  /** Bytes of requests larger than a cell that are being read now. */
  reading: number;
}

export const MAX_READING_BYTES = 72 * 1024 * 1024;
