import { hash } from 'node:crypto';
import { keyTimes, periodFor, RelayRule } from '@tacet/shared/consistency';
import { type CellShape, type Directory, verifyDirectory } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { type DirectorySlice, SLICE_OVERHEAD } from '@tacet/shared/hub';
import { type ClientKey, periodKey } from '@tacet/shared/ohttp';

const RETRY_MS = 1000;

interface Accepted {
  readonly body: Uint8Array;
  readonly tag: string;
  readonly directory: Directory;
  /** In the order of the directory's periods. */
  readonly keys: readonly ClientKey[];
}

/** The one copy of a gateway's directory that all of a hub node's clients get. Times are Unix milliseconds. */
export class CachedDirectory {
  readonly #gatewayKey: string;
  readonly #rule = new RelayRule();
  #accepted: Accepted | undefined;

  constructor(gatewayKey: string) {
    this.#gatewayKey = gatewayKey;
  }

  get directory(): Directory | undefined {
    return this.#accepted?.directory;
  }

  get refreshMs(): number {
    return this.#accepted ? keyTimes(this.#accepted.directory).refreshMs : RETRY_MS;
  }

  /** Takes what the gateway sent, or throws why clients keep the earlier copy. */
  offer(body: Uint8Array, now: number): void {
    const signed = new TextDecoder().decode(body);
    const directory = verifyDirectory(signed, this.#gatewayKey);
    if (directory.hub) throw new TacetError('BAD_DIRECTORY', 'It is a hub, and hubs do not chain.');
    const keys = directory.periods.map(periodKey);
    const standing = this.#rule.offer(signed, now);
    if (standing === 'behind') return;
    if (standing !== 'follows' && standing !== 'replaces') {
      throw new TacetError(
        'DIRECTORY_CONTRADICTION',
        'Its directory goes back on an earlier one. Its operator can start afresh with `tacet keys retire`.',
      );
    }
    this.#accepted = { body, tag: hash('sha256', body, 'base64url'), directory, keys };
  }

  /** The key and the cells that the clock selects. */
  at(now: number): { key: ClientKey; cell: CellShape } | undefined {
    if (!this.#accepted) return undefined;
    const { directory, keys } = this.#accepted;
    const period = periodFor(directory, now);
    return { key: keys[directory.periods.indexOf(period)] as ClientKey, cell: period.cell };
  }

  /** Every slice counts as serving the directory, since any of them can renew a client's lease. */
  slice(offset: number, capacity: number, now: number): DirectorySlice {
    const { body, tag } = this.#accepted as Accepted;
    const from = Math.min(offset, body.length);
    const bytes = body.subarray(from, from + capacity - SLICE_OVERHEAD);
    return { kind: 'directory', tag, length: body.length, waitMs: this.#rule.serve(now), offset: from, bytes };
  }
}
