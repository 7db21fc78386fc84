/** What `verify-dag` adds to an audit from checkpoints, callers' proofs, witnesses and anchors. */
import { auditLogs, type Gap, type Source } from '@tacet/ca2a/audit';
import { flag, unixSeconds } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { checkpointDigest, LOG_SLACK_MS, parseWitnesses, type SignedCheckpoint } from '@tacet/shared/tlog';
import { z } from 'zod';
import { isoDate } from '../output.ts';
import { readCheckpoint, requireQuorum } from './checkpoints.ts';

export const anchorShape = {
  anchor: z.array(z.string()).optional(),
  rpc: z.string().optional(),
  insecureHttp: flag.optional(),
};
export const logShape = {
  checkpoint: z.array(z.string()).optional(),
  witness: z.array(z.string()).optional(),
  since: unixSeconds().optional(),
  before: unixSeconds().optional(),
  timestamp: z.array(z.string()).optional(),
  tsaCa: z.string().optional(),
  ...anchorShape,
};
type LogFlags = z.output<z.ZodObject<typeof logShape>>;

interface LogFindings {
  /** For the line of JSON, and for a person. */
  readonly facts: object;
  readonly lines: readonly string[];
  readonly notChecked: readonly Gap[];
}

const hasProof = ({ document, list }: Source): boolean =>
  document !== undefined && [...list('records')].some((record) => Object(record).proof !== undefined);

export async function verifyLogs(
  sources: readonly Source[],
  flags: LogFlags,
  gaps: readonly Gap[],
): Promise<LogFindings> {
  if (!flags.checkpoint && !sources.some(hasProof)) {
    const idle = (['witness', 'since', 'before', 'timestamp', 'anchor'] as const).find(
      (name) => flags[name] !== undefined,
    );
    if (idle) throw new TacetError('CONFIG_ERROR', `--${idle} needs --checkpoint.`);
    return { facts: {}, lines: [], notChecked: gaps };
  }
  const witnesses = flags.witness && parseWitnesses(flags.witness);
  const given = (flags.checkpoint ?? []).map(readCheckpoint);
  if (given.some(({ kind }) => kind !== 'records')) {
    throw new TacetError(
      'CONFIG_ERROR',
      "That checkpoint is a key log's. `tacet records checkpoint` prints the record log's.",
    );
  }
  const report = auditLogs(sources, { checkpoints: given, since: flags.since, before: flags.before, now: Date.now() });
  const checkpoints = [...given, ...report.proofs];
  const dated =
    flags.timestamp || flags.anchor
      ? await (await import('./anchors.ts')).datesOf(checkpoints.map(checkpointDigest), flags)
      : [];

  const datesOn = (checkpoint: SignedCheckpoint): { by: string; time: number }[] => {
    const dates = [
      ...(witnesses ? [{ by: 'witnesses', time: requireQuorum(checkpoint, witnesses) }] : []),
      ...dated.filter(({ value }) => value.equals(checkpointDigest(checkpoint))),
    ];
    const end = report.ends.get(checkpoint) ?? 0;
    const early = dates.find(({ time }) => time < end - LOG_SLACK_MS);
    if (!early) return dates;
    throw new TacetError(
      'LOG_INVALID',
      `The log claims to reach ${isoDate(end)}, but by its ${early.by} it existed at ${isoDate(early.time)}.`,
    );
  };
  const shown = checkpoints.map((checkpoint) => ({
    origin: checkpoint.origin,
    size: checkpoint.size,
    existed_by: Object.fromEntries(datesOn(checkpoint).map(({ by, time }) => [by, isoDate(time)])),
  }));
  const logs = report.logs.map(({ origin, records, from, to }) => ({
    origin,
    records,
    ...(from !== undefined && to !== undefined && { complete_from: isoDate(from), complete_to: isoDate(to) }),
  }));
  const lines = [
    ...logs.map(({ origin, records, complete_from: from, complete_to: to }) =>
      from
        ? `${origin} logged ${records} from ${from} to ${to}, and none is missing.`
        : `${origin} covers none of these records.`,
    ),
    ...shown.map(({ origin, size, existed_by: dates }) => {
      const words = Object.entries(dates).map(([by, time]) => `existed by ${time} (${by})`);
      return `The first ${size} intervals of ${origin} ${words.join(', ') || 'are dated by the log alone'}.`;
    }),
  ];
  const open: Gap[] = [
    ...gaps.filter((gap) => gap !== 'completeness' || !report.complete),
    ...report.gaps,
    ...(witnesses ? [] : (['witnesses'] as const)),
    ...(shown.some(({ existed_by }) => Object.keys(existed_by).length === 0) ? (['outside_time'] as const) : []),
  ];
  return { facts: { logs, checkpoints: shown, unlogged: report.unlogged }, lines, notChecked: open };
}
