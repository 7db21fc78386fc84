/** Checks exports against checkpoints of their record logs: nothing withheld, backdated or rewritten. */
import { TacetError } from '@tacet/shared/errors';
import {
  countHashOf,
  fromBase64,
  HASH_BYTES,
  type Interval,
  IntervalTree,
  LOG_SLACK_MS,
  leafHash,
  MAX_INTERVAL_MS,
  malformedLog,
  parseInterval,
  perfectRanges,
  type SignedCheckpoint,
  Tree,
  verifyRecordProof,
} from '@tacet/shared/tlog';
import { z } from 'zod';
import { parseAs, quote } from '../encoding.ts';
import { loggedDigest } from '../records/index.ts';
import type { ExportedRecord, Period } from './export.ts';
import { unnest } from './forest.ts';
import { Piles } from './piles.ts';
import type { Gap } from './report.ts';
import type { Source } from './source.ts';

const MAX_LOGS = 10_000;
const MAX_PROOF_CHECKPOINTS = 10_000;
/** How far the auditor's clock may be behind the log's. */
const SKEW_MS = 5 * 60_000;
const count = z.int().nonnegative();
const headerSchema = z.object({ version: z.literal(1), origin: z.string(), first: count, edge: z.array(z.string()) });
const intervalSchema = z.object({
  log: count,
  entry: z.string(),
  salt: z.string().optional(),
  count: count.max(2 ** 32 - 1).default(0),
});

export interface LogRules extends Period {
  readonly checkpoints: readonly SignedCheckpoint[];
  /** Unix milliseconds, against which a claim that records have expired is judged. */
  readonly now: number;
}

/** What one log is shown to hold. Times are Unix milliseconds. */
export interface Coverage {
  readonly origin: string;
  /** The number of leaves in its largest checkpoint. */
  readonly size: number;
  /** No record of this time is missing. Both are absent if the checkpoint covers none that was exported. */
  from?: number;
  to?: number;
  records: number;
}

export interface LogReport {
  readonly logs: readonly Coverage[];
  /** For each checkpoint, where its last interval ends, if the export reaches back so far. */
  readonly ends: ReadonlyMap<SignedCheckpoint, number>;
  /** The checkpoints inside callers' proofs. */
  readonly proofs: readonly SignedCheckpoint[];
  /** Records that no checkpoint covers. */
  readonly unlogged: number;
  /** Whether every log in the exports, and every signer, is covered. */
  readonly complete: boolean;
  /** What the exports themselves leave open. */
  readonly gaps: readonly Gap[];
}

/** What is kept of a record until all have been read. */
interface SeenRecord {
  readonly digest: string;
  /** Absent for one that is logged. `source` is set if an export gave it as its operator's own. */
  readonly loose?: Readonly<{ id: string; signer: string; time: number; source?: number; proved?: true }>;
}

interface Checked {
  readonly coverage: Coverage;
  readonly source: number;
  readonly signers: Set<string>;
  /** Whether the coverage starts with the log. */
  whole: boolean;
}

const ASKED_FOR_PART = 'If you asked for a part, give its --since and --before here too.';
const date = (ms: number): string => new Date(ms).toISOString();
const span = ({ start, end }: Interval): string => `${date(start)} to ${date(end)}`;
const withheld = (what: string): TacetError => new TacetError('RECORD_WITHHELD', `Records are withheld: ${what}`);
const rewritten = (what: string): TacetError => new TacetError('RECORD_REWRITTEN', `Records were rewritten: ${what}`);

/** The records must have passed their own audit. Memory does not grow with their number. */
export function auditLogs(sources: readonly Source[], rules: LogRules): LogReport {
  const audit = new LogAudit(sources, rules);
  try {
    return audit.run();
  } finally {
    audit.seen.close();
  }
}

class LogAudit {
  readonly seen: Piles<SeenRecord>;
  readonly #sources: readonly Source[];
  readonly #rules: LogRules;
  readonly #checked: Checked[] = [];
  readonly #ends = new Map<SignedCheckpoint, number>();
  /** By origin and size. */
  readonly #proofs = new Map<string, SignedCheckpoint>();
  readonly #gaps = new Set<Gap>();
  readonly #signers = new Set<string>();
  #unchecked = 0;

  constructor(sources: readonly Source[], rules: LogRules) {
    this.#sources = sources;
    this.#rules = rules;
    // A digest is a small part of its record.
    this.seen = new Piles(sources.reduce((sum, { bytes }) => sum + bytes, 0) / 4);
  }

  run(): LogReport {
    // Callers' copies come first, so that the exports are held to the checkpoints in their proofs too.
    const exports = this.#sources.map((source, at) => ({ source, at, headers: headersOf(source) }));
    exports.sort((a, b) => Math.sign(a.headers.length) - Math.sign(b.headers.length));
    for (const { source, at, headers } of exports) this.#readSource(source, at, headers);
    for (const { origin, size } of this.#rules.checkpoints) {
      if (this.#checked.some(({ coverage }) => coverage.origin === origin) || size === 0) continue;
      throw withheld(`no export has the proofs of the log ${origin}. Ask its operator for a whole export.`);
    }
    let unlogged = 0;
    for (let pile = 0; pile < this.seen.count; pile++) {
      const [logged, loose] = [new Set<string>(), new Set<string>()];
      for (const each of this.seen.read(pile)) if (!each.loose) logged.add(each.digest);
      for (const each of this.seen.read(pile)) {
        if (!each.loose || logged.has(each.digest)) continue;
        this.#checkLoose(each.loose);
        if (!each.loose.proved) loose.add(each.digest);
      }
      unlogged += loose.size;
    }
    const covered = (signer: string): boolean => this.#checked.some(({ signers }) => signers.has(signer));
    const coversTime = this.#checked.some(({ coverage }) => coverage.from !== undefined);
    const complete = coversTime && this.#unchecked === 0 && [...this.#signers].every(covered);
    const logs = this.#checked.map(({ coverage }) => coverage);
    if (unlogged > 0) this.#gaps.add('logging');
    return { logs, ends: this.#ends, proofs: [...this.#proofs.values()], unlogged, complete, gaps: [...this.#gaps] };
  }

  #readSource(source: Source, at: number, headers: readonly LogHeader[]): void {
    const intervals = new Lookahead(headers.length > 0 ? source.list('intervals') : []);
    const records = new Lookahead(source.list('records'));
    const loose = (record: unknown): void => {
      for (const each of unnest(record)) this.#noteLoose(each as ExportedRecord, at);
    };
    /** The records of one leaf. Those that come before them belong to none that is verified. */
    function* recordsOf(log: number, leaf: number): Generator<ExportedRecord> {
      for (; !records.done; records.next()) {
        const { log: place } = records.value as ExportedRecord;
        const order = Array.isArray(place) ? place[0] - log || place[1] - leaf : -1;
        if (order > 0) return;
        if (order < 0 || Number.isNaN(order)) loose(records.value);
        else {
          // A leaf commits to a record without the parents nested in it, which could have been put there since.
          for (const parent of unnest(records.value).slice(0, -1)) loose(parent);
          yield records.value as ExportedRecord;
        }
      }
    }
    function* intervalsOf(log: number): Generator<ExportedInterval> {
      for (; !intervals.done; intervals.next()) {
        const item = parseAs(intervalSchema, intervals.value, 'LOG_INVALID', `An interval in ${source.name}`);
        if (item.log !== log) return;
        yield item;
      }
    }
    try {
      for (const [log, header] of headers.entries()) {
        this.#readLog(source, at, header, intervalsOf(log), (leaf) => recordsOf(log, leaf));
      }
      for (; !records.done; records.next()) loose(records.value);
    } finally {
      intervals.close();
      records.close();
    }
  }

  #readLog(
    { name }: Source,
    source: number,
    { origin, first, edge }: LogHeader,
    items: Iterable<ExportedInterval>,
    recordsOf: (leaf: number) => Iterable<ExportedRecord>,
  ): void {
    const ofLog = (all: readonly SignedCheckpoint[]): SignedCheckpoint[] =>
      all.filter((each) => each.origin === origin);
    const given = ofLog(this.#rules.checkpoints);
    const size = Math.max(0, ...given.map((each) => each.size));
    const checked: Checked = { coverage: { origin, size, records: 0 }, source, signers: new Set(), whole: false };
    if (given.length > 0) this.#checked.push(checked);
    else this.#unchecked++;
    if (edge.length !== perfectRanges([0, first]).length) throw malformedLog(`${name} has a malformed log.`);
    if (first > 0 && size > 0) {
      // The operator writes each leaf's times, so one leaf says nothing of when those before it expire.
      if (this.#rules.since === undefined) {
        throw withheld(`${name} leaves out the first ${first} intervals of ${origin}. ${ASKED_FOR_PART}`);
      }
      const early = given.find((each) => each.size > 0 && each.size <= first);
      if (early) {
        throw withheld(
          `${name} begins after the ${early.size} intervals that a checkpoint covers. Get a whole export.`,
        );
      }
      this.#gaps.add('earlier_intervals');
    }
    const tree = new Tree(
      first,
      edge.map((hash) => fromBase64(hash, HASH_BYTES)),
    );
    const heads = [...given, ...ofLog([...this.#proofs.values()])];
    let previous: Interval | undefined;
    for (const item of items) {
      const [leaf, interval] = [tree.size, parseInterval(item.entry)];
      if (leaf < size) {
        if (previous && interval.start !== previous.end)
          throw malformedLog(`The intervals of ${origin} do not join at leaf ${leaf}.`);
        this.#checkPast(origin, interval);
        if (!previous && leaf > 0 && interval.start >= (this.#rules.since ?? 0) * 1000) {
          throw withheld(`${name} leaves out intervals up to ${date(interval.end)}, which is after --since.`);
        }
        const opened = item.salt !== undefined && (leaf === 0 || previous);
        if (opened) this.#checkOpened(name, interval, item, recordsOf(leaf), checked);
        else this.#checkClosed(name, interval, checked);
        checked.whole ||= leaf === 0 && !!opened;
      }
      previous = interval;
      tree.push(leafHash(item.entry));
      for (const head of heads.filter((each) => each.size === tree.size)) {
        if (!head.root.equals(tree.root)) {
          throw rewritten(
            `the history in ${name} is not the one that the log signed for its first ${head.size} intervals.`,
          );
        }
        this.#ends.set(head, interval.end);
      }
    }
    if (tree.size < size) {
      throw withheld(
        `${name} stops after ${tree.size} intervals, and the checkpoint covers ${size}. An export must be made after its checkpoint.`,
      );
    }
  }

  /** A leaf for time that has yet to pass would vouch that nothing will happen in it. */
  #checkPast(origin: string, { end }: Interval): void {
    if (end <= this.#rules.now + SKEW_MS) return;
    throw malformedLog(`${origin} claims to reach ${date(end)}, which is still to come by this machine's clock.`);
  }

  #checkClosed(name: string, interval: Interval, { coverage }: Checked): void {
    const { since = 0, before = Infinity, now } = this.#rules;
    const expired = interval.expires <= now + LOG_SLACK_MS && coverage.from === undefined;
    if (interval.start < since * 1000 || interval.end > before * 1000) return;
    if (!expired) {
      throw withheld(
        `${name} leaves out the interval ${span(interval)}, whose records are to be kept until ${date(interval.expires)}. ${ASKED_FOR_PART}`,
      );
    }
    this.#gaps.add('expired');
  }

  #checkOpened(
    name: string,
    interval: Interval,
    item: ExportedInterval,
    records: Iterable<ExportedRecord>,
    checked: Checked,
  ): void {
    const salt = fromBase64(item.salt as string, HASH_BYTES);
    const tree = new IntervalTree(salt);
    let backdated: ExportedRecord | undefined;
    for (const record of records) {
      const digest = loggedDigest(record);
      tree.push(digest);
      this.seen.add(digest.toString('hex'), { digest: digest.toString('hex') });
      checked.signers.add(record.receipt?.signer);
      if (isBackdated(record, interval)) backdated ??= record;
      if (isLate(record, interval)) this.#gaps.add('late');
    }
    const { root, countHash } = tree.finish();
    const what = `the interval ${span(interval)}`;
    if (!countHash.equals(interval.countHash)) {
      const logged = countHashOf(salt, item.count).equals(interval.countHash) ? item.count : undefined;
      if (logged === undefined)
        throw withheld(`${name} misstates how many were logged in ${what}. Some are left out, or were added since.`);
      if (tree.count < logged) throw withheld(`${logged} were logged in ${what}, and ${name} has ${tree.count}.`);
      throw new TacetError(
        'RECORD_BACKDATED',
        `A record is backdated: ${name} has ${tree.count} in ${what}, when only ${logged} were logged.`,
      );
    }
    if (!root.equals(interval.root))
      throw rewritten(`those that ${name} has for ${what} are not the ones that were logged, in their order.`);
    if (backdated) throw backdating(backdated, interval);
    const { coverage } = checked;
    coverage.from ??= interval.start;
    coverage.to = interval.end;
    coverage.records += tree.count;
  }

  #noteLoose(record: ExportedRecord & { proof?: unknown }, source: number): void {
    const bytes = loggedDigest(record);
    const [digest, { signer = '', iat = 0 } = {}] = [bytes.toString('hex'), record.receipt];
    this.#signers.add(signer);
    const loose = { id: record.record_id, signer, time: iat * 1000, ...(!record.shown && { source }) };
    if (record.proof === undefined) {
      this.seen.add(digest, { digest, loose });
      return;
    }
    const { interval, checkpoint } = verifyRecordProof(bytes, String(record.proof));
    if (isBackdated(record, interval)) throw backdating(record, interval);
    if (isLate(record, interval)) this.#gaps.add('late');
    this.#checkPast(checkpoint.origin, interval);
    this.#noteProof(checkpoint);
    // Where there is an export to compare with, a proof from some other log must not excuse its lacking the record.
    this.seen.add(digest, { digest, loose: { ...loose, proved: true } });
  }

  #noteProof(checkpoint: SignedCheckpoint): void {
    const { origin, size, root } = checkpoint;
    const known = this.#proofs.get(`${origin} ${size}`);
    if (known && !known.root.equals(root)) {
      throw rewritten(`two proofs have different histories of the first ${size} intervals of ${origin}.`);
    }
    if (!known && this.#proofs.set(`${origin} ${size}`, checkpoint).size > MAX_PROOF_CHECKPOINTS) {
      throw malformedLog(`The proofs have over ${MAX_PROOF_CHECKPOINTS} checkpoints. Verify fewer at a time.`);
    }
  }

  #checkLoose({ id, signer, time, source }: NonNullable<SeenRecord['loose']>): void {
    for (const { coverage, whole, ...log } of this.#checked) {
      const { origin, from = Infinity, to = 0 } = coverage;
      const inside = time >= from + (whole ? 0 : LOG_SLACK_MS) && time < to - LOG_SLACK_MS;
      if (!inside || !(log.signers.has(signer) || log.source === source)) continue;
      const why = log.source === source ? 'It was backdated, or left out of the log.' : 'Its operator never logged it.';
      throw new TacetError(
        'RECORD_NOT_LOGGED',
        `Record ${quote(id)} is dated ${date(time)}, and ${origin} does not hold it. ${why}`,
      );
    }
  }
}

type LogHeader = z.output<typeof headerSchema>;
type ExportedInterval = z.output<typeof intervalSchema>;

function headersOf(source: Source): LogHeader[] {
  const headers: LogHeader[] = [];
  for (const value of source.list('logs')) {
    const added = headers.push(parseAs(headerSchema, value, 'LOG_INVALID', `A log in ${source.name}`));
    if (added > MAX_LOGS) throw malformedLog(`${source.name} has over ${MAX_LOGS} logs.`);
  }
  return headers;
}

const isBackdated = ({ receipt }: ExportedRecord, { start }: Interval): boolean =>
  receipt?.iat * 1000 < start - LOG_SLACK_MS;

/**
 * Whether a record was logged over an hour after its date, in the long interval that follows a stop. A crash leaves such
 * records, and so does an operator that stalls its log in order to backdate.
 */
const isLate = ({ receipt }: ExportedRecord, { end }: Interval): boolean =>
  receipt?.iat * 1000 < end - MAX_INTERVAL_MS - LOG_SLACK_MS;

const backdating = ({ record_id, receipt }: ExportedRecord, interval: Interval): TacetError =>
  new TacetError(
    'RECORD_BACKDATED',
    `Record ${quote(record_id)} is backdated: it says ${date(receipt.iat * 1000)}, but was logged in ${span(interval)}.`,
  );

/** An iterator whose next item can be looked at without taking it. */
class Lookahead {
  done = false;
  value: unknown;
  readonly #items: Iterator<unknown>;

  constructor(items: Iterable<unknown>) {
    this.#items = items[Symbol.iterator]();
    this.next();
  }

  next(): void {
    const { done = false, value } = this.#items.next();
    [this.done, this.value] = [done, value];
  }

  close(): void {
    this.#items.return?.();
  }
}
