import { utf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { oneAtATime } from '@tacet/shared/steps';
import {
  formatProof,
  HASH_BYTES,
  IntervalTree,
  inclusionRanges,
  LOG_SLACK_MS,
  type RecordPath,
  recordExtra,
} from '@tacet/shared/tlog';
import { type Handler, queryOf } from '../../service.ts';
import { readSeries, type Snapshot } from '../../transparency/index.ts';
import { type Cursor, intervalIn, type RecordLogOwner, saltOf } from './record-log.ts';
import { storedRecords } from './stored.ts';

const MAX_WAITING = 64;

/**
 * Serves GetRecordProof. A record's digest is known only to those who hold the record, so it needs no claim.
 * A search reads up to two minutes of records, so searches take turns and leave the store to the calls.
 */
export function recordProofs(parts: RecordLogOwner): Handler {
  const inTurn = oneAtATime();
  let waiting = 0;
  return async (call) => {
    const query = queryOf(call, 'GET', '/record-proof');
    const [digest, iat] = [Buffer.from(query.get('digest') ?? '', 'hex'), query.get('iat') ?? ''];
    if (digest.length !== HASH_BYTES || !/^\d{1,12}$/.test(iat)) {
      throw new TacetError('MALFORMED', "A proof is asked for with the record's digest, in hex, and its iat.");
    }
    if (waiting >= MAX_WAITING) throw new TacetError('OVERLOADED', 'Too many proofs are being sought. Try again soon.');
    waiting++;
    const search = inTurn(() => proveRecord(parts, digest, Number(iat) * 1000, call.signal)).finally(() => waiting--);
    return { status: 200, headers: [['content-type', 'text/plain; charset=utf-8']], body: utf8(await search) };
  };
}

async function proveRecord(parts: RecordLogOwner, digest: Buffer, time: number, signal?: AbortSignal): Promise<string> {
  const series = await readSeries<Cursor>(parts, 'records');
  let expired = false;
  for (const log of series.toReversed()) {
    const after = (instant: number): Promise<number> => log.search((leaf) => intervalIn(leaf).end > instant);
    const [first, likely, last] = [
      await after(time - LOG_SLACK_MS),
      await after(time),
      await after(time + LOG_SLACK_MS),
    ];
    const near = Array.from({ length: Math.min(last + 1, log.size) - first }, (_, at) => first + at);
    for (const index of [...near.filter((each) => each >= likely), ...near.filter((each) => each < likely)]) {
      signal?.throwIfAborted();
      const { entry, expires } = intervalIn(await log.leaf(index));
      expired ||= expires <= Date.now();
      const path = await pathIn(parts, log, index, digest);
      if (path) return proofOf(log, index, recordExtra(path, entry));
    }
  }
  if (expired)
    throw new TacetError('RECORD_EXPIRED', 'The records of that time have expired, and their proofs with them.');
  const loggedTo = series.at(-1)?.head.state.time ?? 0;
  if (loggedTo > time + LOG_SLACK_MS) {
    throw new TacetError('RECORD_NOT_LOGGED', "The record log has passed this record's time, and does not hold it.");
  }
  const reach = new Date(loggedTo).toISOString();
  throw new TacetError(
    'RECORD_NOT_YET_LOGGED',
    `The record is not in the log yet, which reaches ${reach}. Ask again later.`,
  );
}

async function pathIn(
  parts: RecordLogOwner,
  log: Snapshot,
  index: number,
  digest: Buffer,
): Promise<RecordPath | undefined> {
  const { from, to, root } = intervalIn(await log.leaf(index));
  const tree = new IntervalTree(saltOf(parts, log, index));
  let found = false;
  for await (const record of storedRecords(parts.store, from, to)) {
    const follow: boolean = !found && record.digest.equals(digest);
    found ||= follow;
    tree.push(record.digest, follow);
  }
  const finished = found ? tree.finish() : undefined;
  return finished?.root.equals(root) ? finished.path : undefined;
}

/** To the latest checkpoint that the most witnesses have cosigned, or with none the latest of all. */
async function proofOf(log: Snapshot, index: number, extra: Buffer | undefined): Promise<string> {
  const sizes = Object.values(await log.cosignatures()).flatMap(({ size }) => (size > index ? size : []));
  const count = (size: number): number => sizes.filter((each) => each === size).length;
  const [size = log.size] = sizes.toSorted((a, b) => count(b) - count(a) || b - a);
  const path = await log.hashes(inclusionRanges(index, size));
  return formatProof({ extra, index, path, checkpoint: await log.cosigned(size) });
}
