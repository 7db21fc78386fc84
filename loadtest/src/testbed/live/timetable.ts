/** The order in which the clients of a live run start, and how many the machine can run at once. */
import { availableParallelism } from 'node:os';
import { GROUPS, PROFILE_NAMES, type ProfileName, type Sample, type Workflow } from '../model.ts';
import { mean, sum } from '../numbers.ts';
import type { Plan } from '../plan.ts';
import { seededRandom } from '../random.ts';
import type { MachineLoad } from '../results.ts';

export interface Start {
  readonly profile: ProfileName;
  readonly group: keyof Sample;
  readonly workflow: Workflow;
  /** No observer is set on it, so it leaves as soon as its work is done. */
  readonly priceOnly?: boolean;
  /** Its lane gets a thread of its own, as in a deployment. */
  readonly ownThread?: boolean;
}

interface Timetable {
  /** In an order picked at random, so whatever the run's load does to timing falls on every class alike. */
  readonly crowd: Start[];
  /** After the crowd, one list at a time: a heavy workflow under each of its profiles. */
  readonly heavy: Start[][];
}

/** A thread for each of hundreds of lanes would swamp the machine, so the others share one. */
const OWN_THREAD_EVERY = 20;
const LEAST_SPREAD = 1 / 3;

/**
 * The share of the order over which a sample starts. One that is smaller than `cover`'s starts sooner, so that a run
 * cut short can still score it. A profile's idle and busy clients are spread alike, or the load would tell them apart.
 */
function spreadOf({ profile, group, priceOnly }: Start, profiles: Plan['profiles']): number {
  if (priceOnly || profile === 'direct') return 1;
  const sample = profiles[profile][group === 'meddled' ? 'meddled' : 'busy'];
  return Math.max(LEAST_SPREAD, sample.length / profiles.cover.busy.length);
}

export function timetable({ settings, profiles, workloads }: Plan): Timetable {
  const observed = PROFILE_NAMES.flatMap((profile) =>
    GROUPS.flatMap((group) => profiles[profile][group].map((workflow): Start => ({ profile, group, workflow }))),
  );
  const priced = (heavy: boolean): Start[][] =>
    workloads
      .filter((workload) => Boolean(workload.heavy) === heavy)
      .flatMap(({ workflows, live, profiles: own }) =>
        workflows
          .slice(0, live)
          .map((workflow) =>
            (['direct', ...own] as const).map(
              (profile): Start => ({ profile, group: 'busy', workflow, priceOnly: true }),
            ),
          ),
      );
  const random = seededRandom(settings.seed, 'timetable');
  const crowd = [...observed, ...priced(false).flat()]
    .map((start) => ({ start, place: random() * spreadOf(start, profiles) }))
    .sort((a, b) => a.place - b.place)
    .map(({ start }) => start);
  // Picked by their place in that order, which says nothing of their class.
  const lanes = crowd.filter(
    ({ profile, priceOnly }) => !priceOnly && (profile === 'cover' || profile === 'interactive'),
  );
  const threaded = new Set(lanes.filter((_, place) => place % OWN_THREAD_EVERY === 0));
  return {
    crowd: crowd.map((start) => (threaded.has(start) ? { ...start, ownThread: true } : start)),
    heavy: priced(true),
  };
}

/** About how long a client of the crowd stays, on average. */
export function meanStayMs(crowd: readonly Start[], epochMs: number): number {
  const stays = crowd.map(({ profile, workflow, priceOnly }) => {
    const workMs = sum(workflow.calls.flatMap((call) => [call, ...call.replies].map(({ afterMs }) => afterMs)));
    return priceOnly || profile === 'direct' || profile === 'bare' ? workMs : Math.max(workMs, epochMs);
  });
  return mean(stays);
}

/** Above these shares, cells begin to wait for one another. */
const HEADROOM = { cores: 0.6, thread: 0.55 };
/** How many clients run at once. It never falls below `least`, so that a run ends on any machine. */
export const AT_ONCE = { least: 24, first: 64, most: 400 };

/** The number of clients that would leave the headroom, if each cost what those of `load` did. */
export function fitted({ clients, cores, thread }: MachineLoad): number {
  const fullness = Math.max(cores / HEADROOM.cores, thread / HEADROOM.thread);
  return Math.round(Math.min(AT_ONCE.most, Math.max(AT_ONCE.least, clients / fullness || 0)));
}

const WINDOW_SECONDS = 10;

/** Measures the run's load every second, and fits the number of clients at once to the last ten. */
export class CrowdSizer {
  atOnce: number = AT_ONCE.first;
  readonly #loads: MachineLoad[] = [];
  readonly #timer: NodeJS.Timeout;

  constructor(running: () => number) {
    let [cpu, loop] = [process.cpuUsage(), performance.eventLoopUtilization()];
    this.#timer = setInterval(() => {
      const { user, system } = process.cpuUsage(cpu);
      const { idle, active, utilization } = performance.eventLoopUtilization(loop);
      [cpu, loop] = [process.cpuUsage(), performance.eventLoopUtilization()];
      // The run has four busy threads, so further cores are of no use to it.
      const cores = (user + system) / 1000 / (idle + active) / Math.min(4, availableParallelism());
      this.#loads.push({ clients: running(), cores, thread: utilization });
      if (this.#loads.length >= WINDOW_SECONDS) this.atOnce = fitted(meanOf(this.#loads.slice(-WINDOW_SECONDS)));
    }, 1000);
  }

  /** Returns the mean load since the start. */
  stop(): MachineLoad {
    clearInterval(this.#timer);
    return meanOf(this.#loads);
  }
}

function meanOf(loads: readonly MachineLoad[]): MachineLoad {
  const of = (key: keyof MachineLoad): number => mean(loads.map((load) => load[key]));
  return { clients: of('clients'), cores: of('cores'), thread: of('thread') };
}
