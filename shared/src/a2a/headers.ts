/** What a caller may say to an agent outside the body. Any other header could tell one caller from another. */
export const REQUEST_HEADERS: readonly string[] = ['a2a-extensions', 'authorization'];

/** What an agent may say to a caller outside the body. */
export const REPLY_HEADERS: readonly string[] = ['a2a-extensions', 'www-authenticate', 'retry-after'];

/** The allowed headers, each once and in lower case, with the 0.3 name of `A2A-Extensions` read as the 1.0 name. */
export function pickHeaders(
  fields: Iterable<readonly [string, string | readonly string[] | undefined]>,
  allowed: readonly string[],
): [string, string][] {
  const picked = new Map<string, string>();
  for (const [written, value] of fields) {
    const lower = written.toLowerCase();
    const name = lower === 'x-a2a-extensions' ? 'a2a-extensions' : lower;
    if (value === undefined || !allowed.includes(name)) continue;
    picked.set(name, [picked.get(name) ?? [], value].flat().join(', '));
  }
  return [...picked];
}
