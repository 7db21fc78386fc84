import { type Period, RecordExporter } from '@tacet/ca2a/audit';
import { TacetError } from '@tacet/shared/errors';
import { originOf, perfectRanges } from '@tacet/shared/tlog';
import { readSeries, type Snapshot } from '../../transparency/index.ts';
import { type Cursor, intervalIn, type RecordLogOwner, saltOf } from './record-log.ts';
import { firstOffset, storedRecords, unloggedRecords } from './stored.ts';

/** The leaves of one series whose records are exported whole, with their salts: `from` up to but not including `to`. */
interface Opened {
  readonly log: Snapshot<Cursor>;
  /** The first leaf whose entry is listed. */
  readonly listed: number;
  readonly from: number;
  readonly to: number;
}

/** An export with its proofs, as pieces of JSON with one item to a line. Memory does not grow with its length. */
export async function* exportWithProofs(owner: RecordLogOwner, period: Period = {}): AsyncGenerator<string> {
  const series = await readSeries<Cursor>(owner, 'records');
  const opened = await Promise.all(series.map((log) => openedIn(owner, log, period)));
  yield* list('{"logs":[', headers(opened));
  yield* list('\n],"intervals":[', intervals(owner, opened));
  yield* list('\n],"records":[', records(owner, opened, period));
  yield '\n]}\n';
}

async function* list(opening: string, items: AsyncIterable<object>): AsyncGenerator<string> {
  let separator = '';
  yield opening;
  for await (const item of items) {
    yield `${separator}\n${JSON.stringify(item)}`;
    separator = ',';
  }
}

async function openedIn(
  { store }: RecordLogOwner,
  log: Snapshot<Cursor>,
  { since = 0, before = Infinity }: Period,
): Promise<Opened> {
  const [now, first] = [Date.now(), (await firstOffset(store)) ?? log.head.state.offset];
  const from = await log.search((leaf) => {
    const interval = intervalIn(leaf);
    return interval.start >= since * 1000 && interval.expires > now && interval.from >= first;
  });
  const to = Math.max(from, await log.search((leaf) => intervalIn(leaf).end > before * 1000));
  // Only its own entry shows that an interval has expired. A part starts one leaf early, to show that it lacks none.
  const listed = Math.max(0, (await log.search((leaf) => intervalIn(leaf).start >= since * 1000)) - 1);
  return { log, listed, from, to };
}

async function* headers(opened: readonly Opened[]): AsyncGenerator<object> {
  for (const each of opened) {
    const first = each.listed;
    const edge = await each.log.hashes(perfectRanges([0, first]));
    yield { version: 1, origin: originOf(each.log.name), first, edge: edge.map((hash) => hash.toString('base64')) };
  }
}

async function* intervals(owner: RecordLogOwner, opened: readonly Opened[]): AsyncGenerator<object> {
  for (const [at, each] of opened.entries()) {
    for (let index = each.listed; index < each.log.size; index++) {
      const { entry, from, to } = intervalIn(await each.log.leaf(index));
      const salt = index >= each.from && index < each.to && Buffer.from(saltOf(owner, each.log, index));
      yield { log: at, entry, ...(salt && { salt: salt.toString('base64'), count: to - from }) };
    }
  }
}

async function* records({ store }: RecordLogOwner, opened: readonly Opened[], period: Period): AsyncGenerator<object> {
  const exporter = new RecordExporter(period);
  const now = Date.now();
  async function* withoutProof(from: number, to?: number): AsyncGenerator<object> {
    for await (const { body, expiry } of storedRecords(store, from, to)) {
      if (expiry > now) yield* exporter.take(JSON.parse(body.toString()));
    }
  }
  for await (const record of unloggedRecords(store)) yield* exporter.take(record);
  let next = 0;
  for (const [at, { log, from, to }] of opened.entries()) {
    for (let index = from; index < to; index++) {
      const interval = intervalIn(await log.leaf(index));
      yield* withoutProof(next, interval.from);
      // Records that the store has lost are left out, and the audit says so.
      for await (const { body } of storedRecords(store, interval.from, interval.to)) {
        yield* exporter.take(JSON.parse(body.toString()), [at, index]);
      }
      next = interval.to;
    }
  }
  yield* withoutProof(next);
}

/** The latest checkpoint of the current series, or of the one with this origin, and its cosignatures. */
export async function recordCheckpoint(owner: RecordLogOwner, origin?: string): Promise<string> {
  const series = await readSeries(owner, 'records');
  const log = series.findLast(({ name }) => origin === undefined || originOf(name) === origin);
  if (!log) {
    const known = series.map(({ name }) => originOf(name)).join(', ');
    const advice = known ? `This store has: ${known}.` : 'A gateway starts one when it runs on this store.';
    throw new TacetError('CONFIG_ERROR', `There is no such record log. ${advice}`);
  }
  // Witnesses get the newest leaf a moment after it is added.
  const sizes = Object.values(await log.cosignatures()).map(({ size }) => size);
  const count = (size: number): number => sizes.filter((each) => each === size).length;
  return log.cosigned(count(log.size - 1) > count(log.size) ? log.size - 1 : log.size);
}
