import { ERROR_CODES, isFinal } from '@tacet/shared/errors';
/** What a caller tells the agent. */
export interface Instruction {
  /** Names the call. */
  readonly ran: string;
  readonly token?: string;
  readonly delegated?: boolean;
  /** The answer, or all of a stream after its first chunk, waits until the drill releases it. */
  readonly held?: boolean;
  /** The answer is a message and starts no task, which costs the gateway least. */
  readonly brief?: boolean;
  /** The size of the answer, or of each chunk. */
  readonly bytes?: number;
}

/** What the agent writes down before it acts, or once the gateway has acknowledged an event. */
export type JournalEntry = (Instruction & { readonly record?: string }) | { readonly acknowledged: string };

/** An error from outside the table counts as a denial too, unless it is one of the drill's own ways to stop a call. */
const deniesRunning = (code: string): boolean =>
  code in ERROR_CODES ? isFinal(code) : code !== 'AbortError' && code !== 'TimeoutError';

export interface SeenStream {
  readonly chunks: readonly string[];
  readonly completed: boolean;
  /** Whether the caller was told that it broke. */
  readonly threw: boolean;
}

/** What was seen at the edges of the system. Nothing here is the gateway's own account of itself. */
export interface Evidence {
  readonly journal: readonly JournalEntry[];
  /** The labels of the tokens that were offered for more than one call. */
  readonly reusedTokens: ReadonlySet<string>;
  /** The code with which each failed call ended. */
  readonly failures: ReadonlyMap<string, string>;
  readonly stoppedByOthers: Figure;
  readonly streams: readonly SeenStream[];
  readonly eventsReceived: ReadonlySet<string>;
  readonly recordsStored: ReadonlySet<string>;
  readonly recordsDelivered: ReadonlySet<string>;
}

/** `count` went wrong, out of `of` that could have. */
export interface Figure {
  readonly count: number;
  readonly of: number;
}

export const FIGURES = {
  callsRunTwice: 'calls run twice',
  callsRunThoughRefused: 'failed calls that ran, though their error said not',
  stoppedByOthers: "calls stopped by another caller's heavy use",
  tokensSpentTwice: 'tokens spent twice',
  eventsLost: 'acknowledged mailbox events lost',
  recordsLost: 'records lost',
  streamsFalselyWhole: 'broken streams that ended as if whole',
} as const;
export type Figures = Record<keyof typeof FIGURES, Figure>;

export const STREAM_CHUNKS = ['0', '1', '2', '3', '4', '5'];

export function tally(evidence: Evidence): Figures {
  const { journal, reusedTokens, streams, eventsReceived, recordsStored, recordsDelivered } = evidence;
  const runs = journal.filter((entry) => 'ran' in entry);
  const events = journal.filter((entry) => 'acknowledged' in entry);
  const tokenOfCall = new Map(runs.map(({ ran, token }) => [ran, token]));
  const isWhole = ({ chunks, completed }: SeenStream): boolean => completed && `${chunks}` === `${STREAM_CHUNKS}`;
  return {
    callsRunTwice: { count: repeated(runs.map(({ ran }) => ran)), of: tokenOfCall.size },
    callsRunThoughRefused: figure([...evidence.failures], ([ran, code]) => tokenOfCall.has(ran) && deniesRunning(code)),
    stoppedByOthers: evidence.stoppedByOthers,
    tokensSpentTwice: { count: repeated([...tokenOfCall.values()].filter(Boolean)), of: reusedTokens.size },
    eventsLost: figure(events, ({ acknowledged }) => !eventsReceived.has(acknowledged)),
    recordsLost: figure(
      runs.filter(({ delegated }) => delegated),
      ({ record = '' }) => !recordsStored.has(record) || !recordsDelivered.has(record),
    ),
    streamsFalselyWhole: figure(
      streams.filter((stream) => !isWhole(stream)),
      ({ threw }) => !threw,
    ),
  };
}

/** A figure that had no chance to go wrong shows nothing. */
export function passes(figures: Figures): boolean {
  return Object.values(figures).every(({ count, of }) => count === 0 && of > 0);
}

function figure<T>(cases: readonly T[], isWrong: (each: T) => boolean): Figure {
  return { count: cases.filter(isWrong).length, of: cases.length };
}

function repeated<T>(values: readonly T[]): number {
  const seen = new Set<T>();
  return new Set(values.filter((value) => seen.has(value) || !seen.add(value))).size;
}
