import { type CellShape, periodAt } from '@tacet/shared/directory';
import { encodeKeyList, GatewayKey, loadKem } from '@tacet/shared/ohttp';
import type { HeldPeriod } from '../keys/schedule.ts';

export interface EdgeKeys {
  readonly directory: string;
  readonly overlapMs: number;
  readonly periods: readonly Pick<HeldPeriod, 'start' | 'end' | 'keyId' | 'kemId' | 'secretKey' | 'cell'>[];
}

export interface CellKey {
  readonly start: number;
  readonly end: number;
  readonly key: GatewayKey;
  readonly cell: CellShape;
}

/** The keys as the edge uses them. The clock alone says which of them work. */
export class Keys {
  #keys: readonly CellKey[] = [];
  #overlapMs = 0;
  #directory = '';
  #latest: EdgeKeys | undefined;

  async set(next: EdgeKeys): Promise<void> {
    this.#latest = next;
    for (const { kemId } of next.periods) if (kemId) await loadKem(kemId);
    // Keys that were retired while their KEM loaded must not come back.
    if (this.#latest !== next) return;
    this.#keys = next.periods.map(({ keyId, kemId, secretKey, ...period }) => ({
      ...period,
      key: new GatewayKey(keyId, secretKey, kemId),
    }));
    this.#overlapMs = next.overlapMs;
    this.#directory = next.directory;
  }

  find(keyId: number | undefined): CellKey | undefined {
    const now = Date.now();
    const overlap = this.#overlapMs;
    return this.#keys.find(
      ({ key, start, end }) => key.config.keyId === keyId && start - overlap <= now && now < end + overlap,
    );
  }

  /** What a GET returns, and for how many seconds it may be cached. Nothing while there is no current key. */
  published(): { directory: string; keyList: Uint8Array; maxAge: number } | undefined {
    const current = periodAt(this.#keys, Date.now());
    if (!current) return undefined;
    const maxAge = Math.min(30, Math.floor(this.#overlapMs / 2000));
    return { directory: this.#directory, keyList: encodeKeyList([current.key.config]), maxAge };
  }
}
