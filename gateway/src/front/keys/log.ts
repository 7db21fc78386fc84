import { setTimeout as sleep } from 'node:timers/promises';
import { faultOf } from '@tacet/runtime/log';
import type { Address, KeyProof, LoggedKeys } from '@tacet/shared/directory';
import { formatKey, inclusionRanges, keyEntries, parseKeyEntry } from '@tacet/shared/tlog';
import { Chore, type LogParts, PublicLog, type Snapshot } from '../../transparency/index.ts';
import { witnessId } from '../../transparency/stored.ts';
import { type KeyRing, listedPeriods } from './ring.ts';

/** A start waits this long for its first cosignatures, so that a relay does not cache a directory without them. */
const START_WAIT_MS = 2000;
/** A directory lists two periods of each kind, and a node may be one behind. */
const REMEMBERED = 3;

/** The index of each of the latest entries. */
type Recent = Readonly<Record<string, number>>;

/** Logs each period that the ring publishes, and holds the proofs that go in the directory. */
export class KeyLog {
  readonly #ring: KeyRing;
  readonly #log: PublicLog<Recent>;
  readonly #chore: Chore;
  readonly #listeners = new Set<() => void>();
  readonly #unfollow: () => void;
  #spreading: Promise<void> | undefined;
  #spread = '';
  #series = 0;
  #proved: readonly { checkpoint: string; proofs: ReadonlyMap<string, KeyProof> }[] = [];

  static async open(ring: KeyRing, parts: LogParts): Promise<KeyLog> {
    const log = new KeyLog(ring, parts);
    log.#series = (await log.#log.read()).name.series;
    const first = async (): Promise<void> => {
      await log.#chore.run();
      if (log.#proved.length > 0) return;
      await log.#spreading;
      await log.#chore.run();
    };
    await Promise.race([first(), sleep(START_WAIT_MS, undefined, { ref: false })]);
    return log;
  }

  private constructor(ring: KeyRing, parts: LogParts) {
    const changed = (): void => void this.#chore.run();
    this.#ring = ring;
    this.#log = new PublicLog<Recent>(parts, { kind: 'keys', firstSeries: () => 0, begin: () => ({}), changed });
    this.#chore = new Chore(
      (signal) => this.#update(signal),
      (error) => parts.logger.error(faultOf(error), 'Cannot add to the key log; trying again'),
    );
    this.#unfollow = ring.onChange(changed);
  }

  /** What addresses say of the log. */
  get named(): Pick<Address, 'witnesses' | 'series'> {
    return { witnesses: this.#log.witnesses.map(({ key }) => formatKey(key)), series: this.#series };
  }

  /** The directory's `log`. Without a cosignature a proof would show nothing that the directory's signature does not. */
  proofs(entries: readonly string[]): LoggedKeys[] | undefined {
    const useful = this.#proved
      .map(({ checkpoint, proofs }) => ({ checkpoint, proofs: entries.map((entry) => proofs.get(entry) ?? null) }))
      .filter(({ proofs }) => proofs.some(Boolean));
    return useful.length > 0 ? useful : undefined;
  }

  onChange(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  async close(): Promise<void> {
    this.#unfollow();
    await Promise.all([this.#chore.close(), this.#log.close()]);
  }

  async #update(signal: AbortSignal): Promise<void> {
    let log = await this.#log.writable(signal);
    for (const entry of keyEntries(listedPeriods(this.#ring))) {
      while (isNew(entry, log.head.state)) {
        log = (await log.append([entry], remember(entry, log))) ?? (await this.#log.writable(signal));
      }
    }
    this.#series = log.name.series;
    const head = `${log.name.series} ${log.size}`;
    if (head !== this.#spread) [this.#spread, this.#spreading] = [head, this.#log.spread()];
    const [before, proved] = [this.#proved, await this.#prove(log)];
    this.#proved = proved;
    const text = (each: typeof proved): string => each.map(({ checkpoint }) => checkpoint).join();
    if (text(before) !== text(proved)) for (const listener of this.#listeners) listener();
  }

  /** A witness that is behind keeps its older checkpoint in the directory, for the clients that need that witness. */
  async #prove(
    log: Snapshot<Recent>,
  ): Promise<readonly { checkpoint: string; proofs: ReadonlyMap<string, KeyProof> }[]> {
    const all = this.#log.witnesses.length > 0 ? await log.cosignatures() : {};
    const cosignatures = this.#log.witnesses.flatMap(({ key }) => all[witnessId(key)] ?? []);
    return Promise.all(
      [...new Set(cosignatures.map(({ size }) => size))].map(async (size) => {
        const proofs = new Map<string, KeyProof>();
        for (const [entry, index] of Object.entries(log.head.state).filter(([, index]) => index < size)) {
          const path = await log.hashes(inclusionRanges(index, size));
          proofs.set(entry, { index, path: path.map((hash) => hash.toString('base64')) });
        }
        const lines = cosignatures.flatMap((each) => (each.size === size ? each.line : []));
        return { checkpoint: (await log.checkpoint(size)) + lines.join(''), proofs };
      }),
    );
  }
}

/** False also for what a node that is behind still holds: to log that now would look like a second set of keys. */
function isNew(entry: string, recent: Recent): boolean {
  const { kind, start, generation } = parseKeyEntry(entry);
  return Object.keys(recent)
    .map(parseKeyEntry)
    .every(
      (old) =>
        old.generation < generation || (old.generation === generation && (old.kind !== kind || old.end <= start)),
    );
}

function remember(entry: string, { head, size }: Snapshot<Recent>): Recent {
  const all = Object.entries({ ...head.state, [entry]: size });
  const latest = (kind: string): typeof all =>
    all.filter(([each]) => parseKeyEntry(each).kind === kind).slice(-REMEMBERED);
  return Object.fromEntries([...latest('vouchers'), ...latest('keys')]);
}
