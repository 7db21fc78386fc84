import { type Directory, type KeyPeriod, periodAt } from '@tacet/shared/directory';

/** The period whose tokens to spend now. For a clock just outside the directory, it is the one that overlaps. */
export function spendingPeriod({ periods, overlapMs }: Directory): KeyPeriod | undefined {
  const now = Date.now();
  return periodAt(periods, now) ?? periods.find(({ start, end }) => start - overlapMs <= now && now < end + overlapMs);
}
