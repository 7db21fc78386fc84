/** A gateway that writes down when each frame came, and tries to tell whose call it belongs to. */
import { groupBy, mean, range, sum } from '../numbers.ts';
import { type Random, shuffled } from '../random.ts';
import { credit } from './statistics.ts';

/** How many accounts or calls the gateway chooses among. */
const CANDIDATES = 8;
/** An account is a candidate for a call if this many of its frames came while the call was open. */
const MIN_DRAW_FRAMES = 2;
const PHASE_STEPS = 64;
/** The evidence against a phase from each slot that it would give two frames, as a logarithm. Jitter causes some. */
const COLLISION_COST = 1;

export interface LoggedCall {
  /** The truth, which scores a guess and has no part in making it. */
  readonly client: number;
  /** When each frame came, in order. */
  readonly frames: readonly number[];
}

/** What a gateway saw of one crowd. Each client has its own account, under the same number. */
export interface GatewayLog {
  readonly tickMs: number;
  /** The long calls, in order of their start. A client makes one at a time. */
  readonly calls: readonly LoggedCall[];
  /** For each account, when the frames of the calls that named it came. */
  readonly draws: readonly (readonly number[])[];
  /** When half of the clients began a burst of calls, and the truth of which they were. */
  readonly burst: { readonly at: number; readonly clients: readonly number[] };
}

/** Each trial's share of a hit, and what a blind guess would get. */
interface Guesses {
  readonly hits: readonly number[];
  readonly chance: number;
}

/** One trial: the truth among others picked at random. None if there are too few of them. */
function trial<T>(truth: T, others: readonly T[], scoreOf: (candidate: T) => number, random: Random): number[] {
  const candidates = [truth, ...shuffled(random, others).slice(0, CANDIDATES - 1)];
  return candidates.length < CANDIDATES ? [] : [credit(candidates.map(scoreOf), 0)];
}

/** If a draw takes its turns from the client's call, its frames fall in the longest gaps between that call's polls. */
export function accountFromGaps({ calls, draws }: GatewayLog, random: Random): Guesses {
  const hits = calls.flatMap(({ client, frames }) => {
    const gaps = frames.slice(1).map((at, i) => at - (frames[i] as number));
    // An unrelated instant falls in a gap in proportion to the gap's length.
    const usual = sum(gaps.map((gap) => gap * Math.log(gap || 1))) / sum(gaps);
    const excesses = draws.map((times) =>
      times.flatMap((time) => {
        const gap = gaps[frames.findIndex((at) => at > time) - 1];
        return gap === undefined ? [] : [Math.log(gap) - usual];
      }),
    );
    const own = excesses[client] ?? [];
    if (own.length < MIN_DRAW_FRAMES) return [];
    const others = excesses.filter((excess) => excess !== own && excess.length >= MIN_DRAW_FRAMES);
    return trial(own, others, (excess) => mean(excess) * Math.sqrt(excess.length), random);
  });
  return { hits, chance: 1 / CANDIDATES };
}

/** If spending brings on a draw, the accounts that draw most after a burst of calls are those that made it. */
export function accountFromBurst({ draws, burst }: GatewayLog, random: Random): Guesses {
  const drawn = draws.map((times) => times.filter((at) => at >= burst.at).length);
  const ranked = shuffled(random, range(draws.length)).sort((a, b) => (drawn[b] as number) - (drawn[a] as number));
  const hits = ranked.map((account, rank) => Number(rank < burst.clients.length === burst.clients.includes(account)));
  return { hits, chance: 0.5 };
}

/** How likely each phase is, for a client that sends one cell in each tick of its own clock. */
function phaseOdds(frames: readonly number[], tickMs: number): number[] {
  const odds = range(PHASE_STEPS).map((step) => {
    const slots = new Set(frames.map((at) => Math.floor(at / tickMs - step / PHASE_STEPS)));
    return Math.exp(-COLLISION_COST * (frames.length - slots.size));
  });
  const total = sum(odds);
  return odds.map((odd) => odd / total);
}

/** If slots are tied to the clock, a client's latency and clock offset give all of its calls one phase. */
export function clientFromPhase({ calls, tickMs }: GatewayLog, random: Random): Guesses {
  const clients = [...groupBy(calls, ({ client }) => client).values()].map((own) =>
    own.map(({ frames }) => phaseOdds(frames, tickMs)),
  );
  const hits = clients.flatMap((own) =>
    own.slice(1).flatMap((next, i) => {
      const others = clients.filter((other) => other !== own).flatMap((other) => other.slice(i + 1, i + 2));
      const fit = (odds: number[]): number => sum(odds.map((odd, step) => odd * (own[i]?.[step] ?? 0)));
      return trial(next, others, fit, random);
    }),
  );
  return { hits, chance: 1 / CANDIDATES };
}

/** The same observer, with each call moved by a random part of a tick. All that it loses is the phase. */
export function clientWithoutPhase(log: GatewayLog, random: Random): Guesses {
  const calls = log.calls.map(({ client, frames }) => {
    const shift = random() * log.tickMs;
    return { client, frames: frames.map((at) => at + shift) };
  });
  return clientFromPhase({ ...log, calls }, random);
}
