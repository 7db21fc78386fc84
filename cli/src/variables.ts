import { Option } from 'commander';
import type { Flag } from './command.ts';

const variableNamed = (name: string): string => `TACET_${name.replace(/[A-Z]/g, '_$&').toUpperCase()}`;

/** `TACET_RELAY_URL` for `--relay-url`, and `TACET_RUNS` for `--no-runs`. */
export const variableOf = ({ spec }: Flag): string => variableNamed(new Option(spec).attributeName());

/** The `TACET_*` variables that are set and are no flag's. Most are harmless: Kubernetes sets some for a service. */
export function strayVariables(flags: readonly Flag[]): string[] {
  const known = new Set(['TACET_ACCOUNT', 'TACET_DEBUG', ...flags.map(variableOf)]);
  return Object.keys(process.env).filter((name) => /^TACET_/i.test(name) && !known.has(name));
}

/** Whether a variable is this flag's but for a typing slip, the name of its key in a file, or a missing `_FILE`. */
export function looksMeantFor(variable: string, flag: Flag): boolean {
  const letters = (name: string): string => name.slice('TACET_'.length).toUpperCase().replace(/[_.-]/g, '');
  const [typed, meant] = [letters(variable), letters(variableOf(flag))];
  if (`${typed}FILE` === meant || typed === `${meant}FILE` || typed === `NO${meant}`) return true;
  if (flag.key && typed === letters(variableNamed(flag.key))) return true;
  const shorter = Math.min(typed.length, meant.length);
  let [head, tail] = [0, 0];
  while (head < shorter && typed[head] === meant[head]) head++;
  while (head + tail < shorter && typed.at(-1 - tail) === meant.at(-1 - tail)) tail++;
  const [got = '', wanted = ''] = [typed, meant].map((name) => name.slice(head, name.length - tail));
  // One letter more, fewer or different, or two swapped. Any looser, and TACET_HOME would be TACET_HOST.
  const swapped = got.length === 2 && wanted === `${got[1]}${got[0]}`;
  return swapped || Math.max(got.length, wanted.length) <= (meant.length < 4 ? 0 : 1);
}
