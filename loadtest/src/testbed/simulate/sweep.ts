import type { CellShape } from '@tacet/shared/directory';
import type { Recording, Workflow } from '../model.ts';
import { priceOf } from '../price.ts';
import { seededRandom } from '../random.ts';
import { type Simulation, simulate } from './simulate.ts';

export interface SweepPoint extends CellShape {
  readonly timeRatio: number;
  readonly bytesRatio: number;
}

const GRIDS = {
  coarse: { ticks: [100, 150, 200, 250], ups: [640, 896, 1280], downs: [768, 1024, 1536] },
  fine: {
    ticks: [50, 100, 125, 150, 175, 200, 225, 250, 300],
    ups: [640, 768, 896, 1024, 1280, 1536],
    downs: [768, 1024, 1280, 1536, 1792, 2048, 3072],
  },
};

export function sweepShapes(grid: keyof typeof GRIDS): CellShape[] {
  const { ticks, ups, downs } = GRIDS[grid];
  return ticks.flatMap((tickMs) => ups.flatMap((up) => downs.map((down) => ({ tickMs, up, down }))));
}

/** The price of `cover` with one cell shape. Nothing after the work counts towards it, so none of that is simulated. */
export function sweepPoint(
  workflows: readonly Workflow[],
  direct: readonly Recording[],
  simulation: Omit<Simulation, 'profile'>,
  seed: number,
): SweepPoint {
  const random = seededRandom(seed, 'sweep');
  const settings: Simulation = { ...simulation, profile: 'cover', fault: 'stops with the work' };
  const busy = workflows.map((workflow) => simulate(workflow, settings, random));
  const { timeRatio, bytesRatio } = priceOf({ busy, idle: [] }, direct);
  return { ...simulation.cell, timeRatio, bytesRatio };
}

/** The points that no other beats on both time and bytes, fastest first. */
export function unbeaten(points: readonly SweepPoint[]): SweepPoint[] {
  const beaten = (point: SweepPoint): boolean =>
    points.some((other) => other.timeRatio < point.timeRatio && other.bytesRatio < point.bytesRatio);
  return points.filter((point) => !beaten(point)).sort((a, b) => a.timeRatio - b.timeRatio);
}
