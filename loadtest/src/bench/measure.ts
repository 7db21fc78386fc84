import { TacetError } from '@tacet/shared/errors';
import { CLIENTS, LoadCrowd, type LoadResult, type Shot } from './load.ts';
import { cpuDuring } from './proc.ts';
import { figure, type Target, under } from './rows.ts';
import type { Bench } from './scenario.ts';

export interface Cost<Name extends string> extends LoadResult {
  /** Each process's CPU microseconds for each answered request. */
  readonly micros: Record<Name, number>;
}

/** Lends out a crowd for as long as `use` runs. */
export async function withCrowd<T>(
  url: string,
  clients: number,
  use: (crowd: LoadCrowd) => Promise<T>,
  ca?: string,
): Promise<T> {
  const crowd = await LoadCrowd.open(url, clients, ca);
  try {
    return await use(crowd);
  } finally {
    await crowd.close();
  }
}

export async function costOf<Name extends string>(
  pids: Readonly<Record<Name, number>>,
  load: () => Promise<LoadResult>,
): Promise<Cost<Name>> {
  const { result, micros } = await cpuDuring(pids, load);
  const each = Object.entries<number>(micros).map(([name, total]) => [name, total / result.answered]);
  return { ...result, micros: Object.fromEntries(each) };
}

/** The cost of requests that may be repeated, once connections are open and the code is compiled. */
export function steadyCost<Name extends string>(
  bench: Bench,
  target: { url: string; clients: number; shots: readonly Shot[]; ca?: string | undefined },
  pids: Readonly<Record<Name, number>>,
): Promise<Cost<Name>> {
  return withCrowd(
    target.url,
    target.clients,
    async (crowd) => {
      await crowd.send(target.shots, bench.warmSeconds);
      return served(await costOf(pids, () => crowd.send(target.shots, bench.seconds)));
    },
    target.ca,
  );
}

class NotCarried extends TacetError {}

/** Passes a load of which 95% was carried. Figures from a server that shed it would describe a lighter one. */
export function served<Load extends LoadResult>(load: Load): Load {
  if (load.answered < 0.95 * load.sent)
    throw new NotCarried('BENCH_FAILED', `This machine could not carry the load: ${describeLoad(load)}.`);
  return load;
}

/** Measures with `clients`, or failing that with 70%, 40% or 20% of them: the load and both servers share one machine. */
export async function withFewerIfShed<T>(clients: number, measure: (clients: number) => Promise<T>): Promise<T> {
  for (const share of [1, 0.7, 0.4]) {
    try {
      return await measure(Math.round(share * clients));
    } catch (error) {
      if (!(error instanceof NotCarried)) throw error;
    }
  }
  return measure(Math.round(0.2 * clients));
}

/** The target for memory holds at the full load only. */
export function memoryTarget(clients: number): { target: Target } | { note: string } {
  return clients === CLIENTS ? { target: under(150) } : { note: `this machine could not carry ${CLIENTS}` };
}

/** For a row's note: the rate, and what was lost if anything was. */
export function describeLoad({ sent, answered, seconds }: LoadResult): string {
  return `${figure(answered / seconds)} a second${answered < sent ? `, ${sent - answered} of ${sent} shed` : ''}`;
}
