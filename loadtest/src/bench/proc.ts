/** What Linux's /proc says of a process together with its threads and descendants. */
import { readdirSync, readFileSync } from 'node:fs';
import { sum } from '../testbed/numbers.ts';

export const MiB = 1024 * 1024;

/** A thread or a child may end between being listed and being read. */
function whileAlive<T>(read: () => T, otherwise: T): T {
  try {
    return read();
  } catch {
    return otherwise;
  }
}

const read = (path: string): string => whileAlive(() => readFileSync(path, 'utf8'), '');

function threadsOf(pid: number): string[] {
  return whileAlive(() => readdirSync(`/proc/${pid}/task`), []).map((id) => `/proc/${pid}/task/${id}`);
}

function family(pid: number): number[] {
  const children = threadsOf(pid).flatMap((thread) => read(`${thread}/children`).match(/\d+/g) ?? []);
  return [pid, ...children.map(Number).flatMap(family)];
}

/** User and system time. `schedstat` counts nanoseconds, where `stat` counts hundredths of a second. */
export function cpuMicros(pid: number): number {
  const threads = family(pid).flatMap(threadsOf);
  return sum(threads.map((thread) => Number(read(`${thread}/schedstat`).split(' ')[0]))) / 1000;
}

function memory(pid: number, line: RegExp): number {
  return sum(family(pid).map((each) => Number(line.exec(read(`/proc/${each}/status`))?.[1] ?? 0))) * 1024;
}

export const residentBytes = (pid: number): number => memory(pid, /^VmRSS:\s*(\d+)/m);
export const anonymousBytes = (pid: number): number => memory(pid, /^RssAnon:\s*(\d+)/m);
export const peakResidentBytes = (pid: number): number => memory(pid, /^VmHWM:\s*(\d+)/m);

/** Runs `work`, and says what CPU time each named process spent meanwhile. */
export async function cpuDuring<Name extends string, T>(
  pids: Readonly<Record<Name, number>>,
  work: () => Promise<T>,
): Promise<{ result: T; micros: Record<Name, number> }> {
  const before = Object.entries<number>(pids).map(([name, pid]) => ({ name, pid, at: cpuMicros(pid) }));
  const result = await work();
  const micros = Object.fromEntries(before.map(({ name, pid, at }) => [name, cpuMicros(pid) - at]));
  return { result, micros: micros as Record<Name, number> };
}

/** The CPU time that this process spends on `work`, in microseconds. */
export async function ownCpu(work: () => unknown): Promise<number> {
  const before = process.cpuUsage();
  await work();
  const { user, system } = process.cpuUsage(before);
  return user + system;
}
