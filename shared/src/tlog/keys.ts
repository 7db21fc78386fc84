/** The key log's leaves, and what a client that names witnesses makes of a directory. */
import type { Address } from '../directory/address.ts';
import { type Directory, type KeyPeriod, periodAt, type VoucherPeriod } from '../directory/directory.ts';
import { hasCode, TacetError } from '../errors/index.ts';
import { openCheckpoint } from './checkpoint.ts';
import { HASH_BYTES, leafHash, sha256, verifyInclusion } from './merkle.ts';
import { fromBase64, malformedLog, type NoteKey, parseWitnesses, quorumOf, signatureBy } from './note.ts';
import { originOf } from './origin.ts';

const SKEW_MS = 5 * 60_000;
const MAX_PERIOD_MS = 7 * 86_400_000;

/** A period is cosigned as the one before it begins, and must last to its own end if the witnesses then go down. */
export const cosignatureLifeMs = (periodMs: number): number => 2 * Math.min(periodMs, MAX_PERIOD_MS) + SKEW_MS;

export interface KeyLeaf extends Pick<KeyPeriod, 'start' | 'end' | 'generation'> {
  readonly kind: 'keys' | 'vouchers';
  readonly digest: string;
}

export function keyEntry(period: KeyPeriod | VoucherPeriod): string {
  const [kind, keys] =
    'cell' in period
      ? ['keys', [period.keyConfig, period.cell.up, period.cell.down, period.cell.tickMs, period.tokenKeys]]
      : ['vouchers', period.keys];
  const digest = sha256(Buffer.from(JSON.stringify(keys))).toString('base64');
  return `${kind}/v1 ${period.start} ${period.end} ${period.generation} ${digest}\n`;
}

/** In the order in which they are logged. */
export const keyEntries = ({ periods, voucherPeriods = [] }: Pick<Directory, 'periods' | 'voucherPeriods'>): string[] =>
  [...voucherPeriods, ...periods].map(keyEntry);

export function parseKeyEntry(entry: string): KeyLeaf {
  const [, kind, start, end, generation, digest] =
    /^(keys|vouchers)\/v1 (\d{1,15}) (\d{1,15}) (\d{1,15}) (\S{44})\n$/.exec(entry) ?? [];
  if (!digest) throw malformedLog('A leaf of the key log is malformed.');
  const times = { start: Number(start), end: Number(end), generation: Number(generation) };
  return { kind: kind as KeyLeaf['kind'], ...times, digest };
}

/** Whom a client trusts to have seen a gateway's keys. It is plain data, so it can cross to the lane's thread. */
export interface Witnessing {
  /** Lists of verifier keys, as from an address and from settings. A majority of each list must have cosigned. */
  readonly lists: readonly (readonly string[])[];
  /** Of the key log. It is pinned, since a gateway with two logs could show each client another. */
  readonly series: number;
}

/** What one gateway's addresses and the client's settings ask for together. Nothing if none names a witness. */
export function witnessingOf(addresses: readonly Address[], named: readonly string[] = []): Witnessing | undefined {
  const all = [...addresses.map(({ witnesses = [] }) => witnesses), named].filter((list) => list.length > 0);
  const lists = [
    ...new Set(
      all.map((list) =>
        list
          .map((key) => key.trim())
          .sort()
          .join(' '),
      ),
    ),
  ]
    .sort()
    .map((list) => list.split(' '));
  if (lists.length === 0) return undefined;
  for (const list of lists) parseWitnesses(list);
  const [series = 0, other] = new Set(addresses.flatMap((address) => address.series ?? (address.witnesses ? 0 : [])));
  if (other === undefined) return { lists, series };
  throw new TacetError(
    'CONFIG_ERROR',
    "One gateway's addresses name different key logs. Get them anew from its operator.",
  );
}

/** The directory without the periods that lack a recent quorum. Throws if the keys for `now` are among them. */
export function witnessedPart(directory: Directory, owner: string, witnessing: Witnessing, now: number): Directory {
  const lists = witnessing.lists.map(parseWitnesses);
  let seen: Sightings;
  try {
    seen = sightings(directory, originOf({ owner, kind: 'keys', series: witnessing.series }), lists.flat());
  } catch (error) {
    throw hasCode(error, 'LOG_INVALID') ? unwitnessed(`Their proof is invalid. ${error.message}`) : error;
  }
  const hasQuorum = (period: KeyPeriod | VoucherPeriod, withinMs: number): boolean => {
    // A witness whose clock was far ahead must not keep its cosignature recent for as long.
    const recent = (seen.get(keyEntry(period)) ?? []).filter(({ time }) => Math.abs(now - time) <= withinMs);
    return lists.every(
      (list) => list.filter((key) => recent.some((each) => each.key === key)).length >= quorumOf(list),
    );
  };
  // A period that no witness has seen could be of any length, and would make old cosignatures count.
  const cosigned = directory.periods.filter((period) => hasQuorum(period, Infinity));
  const lifeMs = cosignatureLifeMs(Math.max(0, ...cosigned.map(({ start, end }) => end - start)));
  const periods = cosigned.filter((period) => hasQuorum(period, lifeMs));
  const current = periodAt(directory.periods, now) ?? periods[0] ?? (directory.periods[0] as KeyPeriod);
  if (periods.includes(current)) {
    return {
      ...directory,
      periods,
      voucherPeriods: directory.voucherPeriods?.filter((period) => hasQuorum(period, lifeMs)),
    };
  }
  if (cosigned.includes(current)) {
    throw unwitnessed(
      "Their cosignatures are too old, or far ahead of this machine's clock, so they may have been retired.",
    );
  }
  if (seen.has(keyEntry(current))) throw unwitnessed('Too few of the witnesses have cosigned the log that holds them.');
  throw unwitnessed('They are not the newest in any log that the witnesses have cosigned.');
}

/** For each of the directory's entries that is proved, when witnesses cosigned a checkpoint that holds it. */
type Sightings = Map<string, { readonly key: NoteKey; readonly time: number }[]>;

function sightings(directory: Directory, origin: string, keys: readonly NoteKey[]): Sightings {
  const entries = keyEntries(directory);
  const seen: Sightings = new Map();
  for (const { checkpoint: signed, proofs } of directory.log ?? []) {
    const checkpoint = openCheckpoint(signed);
    if (checkpoint.origin !== origin) {
      throw unwitnessed('They are in another log than the address names. After a restore, get a new address.');
    }
    const proved = entries.flatMap((entry, at) => {
      const proof = proofs[at];
      const path = proof?.path.map((hash) => fromBase64(hash, HASH_BYTES)) ?? [];
      return proof && verifyInclusion(leafHash(entry), proof.index, path, checkpoint) ? [{ entry, ...proof }] : [];
    });
    // Retired keys stay in the log for ever, but their successors come after them.
    const last = proved.find(({ index }) => index === checkpoint.size - 1);
    if (!last) continue;
    const { generation } = parseKeyEntry(last.entry);
    const times = keys.flatMap((key) => {
      const signed = signatureBy(checkpoint, key);
      return signed ? { key, time: signed.time } : [];
    });
    for (const { entry } of proved) {
      // Or a directory could list retired keys for now, and their successors for later.
      if (parseKeyEntry(entry).generation === generation) seen.set(entry, [...(seen.get(entry) ?? []), ...times]);
    }
  }
  return seen;
}

const unwitnessed = (why: string): TacetError =>
  new TacetError(
    'KEYS_NOT_WITNESSED',
    `The keys that this client was served may not be those that others hold. ${why} No call is made under them.`,
  );
