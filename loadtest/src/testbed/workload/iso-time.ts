const ISO = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:[.,](\d+))? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?$/i;

/** An ISO 8601 time as seconds since 1970, with all of its fraction. One with no zone is taken as UTC. */
export function isoSeconds(text: string): { seconds: number; zoned: boolean } | undefined {
  const [, date, clock, fraction = '0', zone] = ISO.exec(text.trim()) ?? [];
  const ms = date ? Date.parse(`${date}T${clock}Z`) : Number.NaN;
  // `Date.parse` would take 30 February for a day in March.
  if (Number.isNaN(ms) || !new Date(ms).toISOString().startsWith(date as string)) return undefined;
  const [, sign, hours = 0, minutes = 0] = /([+-])(\d\d):?(\d\d)?/.exec(zone ?? '') ?? [];
  const offset = (sign === '-' ? -60 : 60) * (60 * Number(hours) + Number(minutes));
  return { seconds: ms / 1000 - offset + Number(`0.${fraction}`), zoned: zone !== undefined };
}
