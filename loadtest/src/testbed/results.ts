import type { CellShape } from '@tacet/shared/directory';
import type { Network, ProfileName } from './model.ts';
import type { LinkingScore } from './observe/linking.ts';
import type { PaperRow } from './observe/paper.ts';
import type { Breakdown, Score, Unscored } from './observe/score.ts';
import type { Price } from './price.ts';
import type { SweepPoint } from './simulate/sweep.ts';

export type Mode = 'live' | 'simulated';

/** How one profile or shaper fared. */
export interface Evaluation extends Price {
  /** The link observer's; `null` with too few workflows, and `observers.link` says why. */
  readonly accuracy: number | null;
  readonly low: number | null;
  readonly high: number | null;
  /** The capture ratio from the first fifth of each trace. */
  readonly kappa: number | null;
  /** The least true accuracy that the link observer would have been found to have four times in five. */
  readonly detectable: number | null;
  /** Their intervals all hold at once with 95% confidence. */
  readonly observers: Readonly<Record<string, Score | Unscored>>;
  /** For the link observer, and for each other that beats chance. */
  readonly breakdowns: Readonly<Record<string, Breakdown>>;
  readonly causes: readonly LeakCause[];
  readonly byFraction: readonly (Score & { readonly fraction: number })[];
  readonly linking?: readonly LinkingScore[] | Unscored;
  readonly queries?: QueryReading;
  /** The first workflow's traffic: the bytes each way in each second. */
  readonly timeline: readonly { readonly up: number; readonly down: number }[];
}

/** What lets observers win, and the setting that would stop it. */
export interface LeakCause {
  readonly cause: string;
  readonly remedy: string;
}

/** What the registry had to go on. */
export interface QueryReading {
  readonly read: number;
  /** How many an identifier tied to one client. Only a live run has identifiers to find. */
  readonly tied: number;
  /** How well one query's content tells the class of the work behind it, though not whose work that is. */
  readonly lone: Score | Unscored;
}

/** What one of the other workloads costs under one profile. */
export interface WorkloadPrice {
  readonly workload: string;
  readonly profile: ProfileName;
  readonly simulated: Price;
  /** Its clients leave when their work is done, so it says nothing of the whole session. */
  live?: Pick<Price, 'seconds' | 'bytes' | 'timeRatio' | 'bytesRatio'> & { readonly workflows: number };
  /** The link observer on the simulated traces, where the workload has classes. */
  readonly link?: Score | Unscored;
  /** The share of the simulated workflows that took longer than an epoch. */
  readonly outlasting: number;
}

/** The settings of a `cover` client that the frontier varies. */
export interface Variant {
  /** Cells in each tick. */
  readonly rate: number;
  readonly epochMs: number;
  readonly hub: boolean;
  /** The mean of the client's wait before each call. */
  readonly callDelayMs: number;
}

export interface FrontierPoint
  extends Variant,
    Pick<Price, 'seconds' | 'timeRatio' | 'bytesRatio' | 'sessionBytesRatio'> {
  /** The share of workflows that need more than one epoch. */
  readonly outlasting: number;
  readonly link: Score | Unscored;
  readonly linking: readonly LinkingScore[] | Unscored;
}

/** What the run took of the machine over some seconds. */
export interface MachineLoad {
  /** The mean number of clients. */
  readonly clients: number;
  /** The share of the machine's cores that the process used. */
  readonly cores: number;
  /** The share of the time in which the clients' thread was at work, or waited for a core. */
  readonly thread: number;
}

/** What the crowd of a live run took of the machine, on average, and how late its clients ran. */
export interface LiveLoad extends MachineLoad {
  readonly lateMs: number;
  /** How many clients' lanes had a thread of their own. */
  readonly ownThreads: number;
}

/** A check of the testbed itself. */
export interface Control {
  readonly name: string;
  readonly expected: 'chance' | 'caught';
  readonly observers: Readonly<Record<string, Score | Unscored>>;
  /** `null` if nothing could be scored. */
  readonly passed: boolean | null;
}

/** An observer inside the system, on the real clients and gateway under `cover`. */
export interface Insider {
  readonly name: string;
  /** Its `workflows` are the trials. The intervals of all insiders hold at once with 95% confidence. */
  readonly live: Score | Unscored;
  /** With the leak that it looks for planted, where it must be above chance. */
  readonly control?: Score | Unscored;
  /** It works from what the design lets its party see, so a score above chance is a measure and no fault. */
  readonly conceded?: boolean;
}

export interface RunSettings extends Network {
  readonly mode: Mode;
  readonly seed: number;
  /** How many seeds, from `seed` up, the workflows came from. */
  readonly seeds: number;
  readonly workload: string;
  /** The mean of a paced client's wait before each call. */
  readonly callDelayMs?: number | undefined;
  readonly cell: CellShape;
  readonly epochMs: number;
  readonly trees: number;
}

/** The content of `results.json`. */
export interface Results {
  readonly version: 1;
  /** False while the run goes on, and if it was cut short. */
  complete: boolean;
  readonly settings: RunSettings;
  readonly machine: string;
  readonly chance: number;
  /** In the run's mode. */
  readonly profiles: Partial<Record<ProfileName, Evaluation>>;
  /** In a live run: the same workflows in virtual time, for comparison. For the frontier alone: `direct`, to test its observer. */
  readonly simulated: Partial<Record<ProfileName, Evaluation>>;
  readonly shapers: (Evaluation & { readonly name: string })[];
  readonly workloads: WorkloadPrice[];
  load?: LiveLoad;
  readonly insiders: Insider[];
  readonly controls: Control[];
  readonly paper: PaperRow[];
  /** Cover with other settings of the client, simulated. */
  readonly frontier: FrontierPoint[];
  /** The price of other cell shapes. */
  readonly sweep: SweepPoint[];
  /** Whatever else bears on the figures, such as workflows that failed. */
  readonly notes: string[];
}

type Scores = Evaluation['observers'];

function namesOf(observers: Scores, holds: (score: Score) => boolean): string[] {
  return Object.entries(observers).flatMap(([name, score]) => ('low' in score && holds(score) ? [name] : []));
}

/** The observers whose whole interval lies above chance. */
export function aboveChance(observers: Scores): string[] {
  return namesOf(observers, ({ low, chance }) => low > chance);
}

/** Those for which it would still do so if it reached twice as far down. */
export function farAboveChance(observers: Scores): string[] {
  return namesOf(observers, ({ accuracy, low, chance }) => low - chance > accuracy - low);
}

/** An observer that is reliably wrong is not guessing either. */
export function belowChance(observers: Scores): string[] {
  return namesOf(observers, ({ high, chance }) => high < chance);
}
