export interface Target {
  readonly bound: 'at most' | 'under' | 'at least';
  readonly value: number;
}

/** One figure. `value` is null if it was not measured, and `note` then says why. */
export interface Row {
  readonly id: string;
  readonly measure: string;
  readonly value: number | null;
  readonly unit: string;
  readonly target: Target | null;
  readonly met: boolean | null;
  readonly note: string;
}

export const atMost = (value: number): Target => ({ bound: 'at most', value });
export const under = (value: number): Target => ({ bound: 'under', value });
export const atLeast = (value: number): Target => ({ bound: 'at least', value });

export function row(
  id: string,
  measure: string,
  measured: number | null,
  unit: string,
  { target, note = '' }: { target?: Target; note?: string } = {},
): Row {
  const value = measured !== null && Number.isFinite(measured) ? measured : null;
  const met = value === null || !target ? null : meets(value, target);
  return { id, measure, value, unit, target: target ?? null, met, note };
}

function meets(value: number, target: Target): boolean {
  if (target.bound === 'at least') return value >= target.value;
  return target.bound === 'under' ? value < target.value : value <= target.value;
}

/** Three significant digits: rounds differ by more than that. */
export const figure = (value: number): string => value.toLocaleString('en-US', { maximumSignificantDigits: 3 });

export function quantile(values: readonly number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(share * values.length))] ?? Number.NaN;
}

export const median = (values: readonly number[]): number => quantile(values, 0.5);

/** How much more a cell or a call costs after a change of scale. */
export function rise(id: string, change: string, before: number, after: number, per = 'cell'): Row {
  return row(id, `rise in gateway CPU per ${per}, ${change}`, 100 * (after / before - 1), '%', {
    target: atMost(20),
    note: `${figure(before)} to ${figure(after)} µs`,
  });
}
