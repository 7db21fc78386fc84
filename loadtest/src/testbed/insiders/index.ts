/** Observers who are not on the wire but part of the system: a gateway that guesses, and a relay that probes. */

import { OVERLOADED_MS } from '../live/lateness.ts';
import { mean } from '../numbers.ts';
import { FOLDS } from '../observe/folds.ts';
import {
  accountFromBurst,
  accountFromGaps,
  clientFromPhase,
  clientWithoutPhase,
  type GatewayLog,
} from '../observe/gateway.ts';
import { MIN_WORKFLOWS, type Score, score, type Unscored } from '../observe/score.ts';
import { interval } from '../observe/statistics.ts';
import { type Random, seededRandom } from '../random.ts';
import type { Insider, RunSettings } from '../results.ts';
import { leakyCrowd } from './leaky-crowd.ts';
import { type Probed, probeGateway } from './probe.ts';
import { SCRIPT, watchCrowd } from './watch.ts';

const CROWD_SIZE = 48;
/** A full run makes this many times the trials of a quick one. */
const FULL_FACTOR = 3;
const PROBING = { pairs: 64, repeats: 3, copies: 400 };
/** Trials share their candidates. With no leak, the variance of a score is up to 1.2 times the binomial. */
const SHARED_CANDIDATES_INFLATION = 1.5;

const GATEWAY_OBSERVERS = [
  { name: 'gateway: account, from gaps in polls', guess: accountFromGaps, leaks: true },
  { name: 'gateway: account, from draws after a burst', guess: accountFromBurst, leaks: true },
  { name: 'gateway: client, with phase', guess: clientFromPhase, leaks: true },
  { name: 'gateway: client, without phase', guess: clientWithoutPhase, leaks: false },
];
/** The gateway's intervals and the relay's all hold at once. */
const FAMILY = GATEWAY_OBSERVERS.length + 2;

export interface InsiderOptions {
  readonly settings: RunSettings;
  readonly quick: boolean | undefined;
  readonly signal: AbortSignal | undefined;
  onProgress(done: number): void;
  note(text: string): void;
}

export async function watchAsGateway(options: InsiderOptions): Promise<Insider[]> {
  const { settings, quick, signal, onProgress, note } = options;
  const { cell, seed } = settings;
  const random = seededRandom(seed, 'crowd');
  const crowds = quick ? 1 : FULL_FACTOR;
  const [live, leaky]: [GatewayLog[], GatewayLog[]] = [[], []];
  for (let done = 0; done < crowds; done++) {
    leaky.push(leakyCrowd(CROWD_SIZE, cell.tickMs, SCRIPT, random));
    const crowd = { size: CROWD_SIZE, cell, random, signal };
    const log = await watchCrowd(crowd, SCRIPT, (share) => onProgress((done + share) / crowds));
    live.push(log);
    if (log.lateMs > OVERLOADED_MS) {
      note(
        `The machine was overloaded: the gateway’s clients ran ${log.lateMs} ms late on average. That blurs their ` +
          'timing, and can hide a leak of phase. Run again on a quiet machine.',
      );
    }
  }
  return scoreGateway(live, leaky, random);
}

export function scoreGateway(live: readonly GatewayLog[], leaky: readonly GatewayLog[], random: Random): Insider[] {
  return GATEWAY_OBSERVERS.map(({ name, guess, leaks }) => {
    const scoreOn = (logs: readonly GatewayLog[]): Score | Unscored => {
      const guesses = logs.map((log) => guess(log, random));
      const hits = guesses.flatMap((each) => each.hits);
      if (hits.length < MIN_WORKFLOWS) {
        return { unscored: `Too few trials for “${name}”: ${hits.length}, where ${MIN_WORKFLOWS} are needed.` };
      }
      const [accuracy, chance] = [mean(hits), guesses[0]?.chance as number];
      return {
        accuracy,
        ...interval(accuracy, hits.length / SHARED_CANDIDATES_INFLATION, FAMILY),
        chance,
        workflows: hits.length,
      };
    };
    return { name, live: scoreOn(live), ...(leaks && { control: scoreOn(leaky) }) };
  });
}

export async function probeAsRelay({ settings, quick, signal, onProgress }: InsiderOptions): Promise<Insider[]> {
  const { cell, seed, trees } = settings;
  const random = seededRandom(seed, 'probing');
  const pairs = PROBING.pairs * (quick ? 1 : FULL_FACTOR);
  const probing = { ...PROBING, pairs: { repeated: pairs, heldBack: pairs, planted: MIN_WORKFLOWS } };
  const { repeated, heldBack, planted } = await probeGateway({ cell, random, signal }, probing, onProgress);
  const scoreOn = ({ features, labels }: Probed): Score | Unscored => {
    // Labels alternate, so each fold gets both alike.
    const folds = labels.map((_, i) => Math.floor(i / 2) % FOLDS);
    return score({ features, labels, folds }, { trees, random, family: FAMILY });
  };
  return [
    { name: 'relay: real or cover, by repeating a cell', live: scoreOn(repeated), control: scoreOn(planted) },
    { name: 'relay: real or cover, by holding cells back', live: scoreOn(heldBack) },
  ];
}
