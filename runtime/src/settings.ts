/** Pieces for settings schemas. Each takes the text of a flag or variable as well as the value in a file. */
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';

type SettingSchema<Output, Input> = z.ZodType<Output, Input>;

export function integer(
  min: number,
  max: number = Number.MAX_SAFE_INTEGER,
  error = `must be a whole number ${max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`}`,
): SettingSchema<number, number | string> {
  return z
    .union(
      [
        z.number(),
        z
          .string()
          .trim()
          .regex(/^-?\d+$/, { error }),
      ],
      { error },
    )
    .transform(Number)
    .pipe(z.int({ error }).min(min, { error }).max(max, { error }));
}

/** A count of milliseconds would pass for a time in thousands of years, so `max` stops short of those. */
export function unixSeconds(max = 99_999_999_999): SettingSchema<number, number | string> {
  return integer(0, max, 'must be a Unix time in seconds, as `date +%s` prints it');
}

export const port = integer(0, 65535);

export const flag: SettingSchema<boolean, boolean | string> = z.union([z.boolean(), z.stringbool()], {
  error: 'must be true or false',
});

const UNIT_MS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const DURATION = /^(\d+(?:\.\d+)?) ?(ms|s|m|h|d)?$/;

/** `250ms`, `30s`, `5m`, `6h` or `7d`, as milliseconds. A bare number counts in `unit`. */
export function duration(
  unit: keyof typeof UNIT_MS = 'ms',
  minMs = 0,
  maxMs = 2 ** 31 - 1,
): SettingSchema<number, number | string> {
  const error = 'must be a duration such as 500ms, 30s, 5m or 6h';
  const range = `must be from ${formatDuration(minMs)} to ${formatDuration(maxMs)}`;
  return z
    .union([z.number().nonnegative({ error }), z.string().trim().regex(DURATION, { error })], { error })
    .transform((value, context) => {
      const [, amount = '', named] = DURATION.exec(String(value)) ?? [];
      const refuse = (message: string): void => context.addIssue({ code: 'custom', message, input: value });
      if (!named && /^[1-9]\d{0,2}\.\d{3}$/.test(amount)) refuse('has a dot that could mark thousands. Add a unit');
      // Round numbers of milliseconds are multiples of 5,000, and round numbers of seconds hardly ever are.
      if (!named && unit !== 'ms' && Number(amount) > 0 && Number(amount) % 5000 === 0) {
        refuse(`could mean ${amount}ms or ${amount}${unit}. Write one of those`);
      }
      return Math.round(Number(amount) * UNIT_MS[(named ?? unit) as keyof typeof UNIT_MS]);
    })
    .pipe(z.number({ error }).min(minMs, { error: range }).max(maxMs, { error: range }));
}

export function formatDuration(ms: number): string {
  const [unit, size] = Object.entries(UNIT_MS).findLast(([, each]) => ms >= each) ?? ['ms', 1];
  return `${Math.floor((ms / size) * 10) / 10}${unit}`;
}

/** Says where a setting came from, given its path. */
export type Locate = (path: readonly PropertyKey[]) => string;

const ABSENT = new Map<unknown, string>([
  [undefined, 'is required'],
  [null, 'has no value. Give one, or remove the key.'],
  ['', 'is empty. Give a value, or remove the key.'],
]);

const MAP = 'keys and values, as in "name: value"';
const KINDS: Record<string, string> = {
  record: MAP,
  object: MAP,
  array: 'a list, as in [one, two]',
  string: 'text. Put it in quotes if it looks like anything else.',
};

/** Zod's own messages are in a programmer's terms. */
const inPlainWords: z.core.$ZodErrorMap = (issue) => {
  if (ABSENT.has(issue.input)) return ABSENT.get(issue.input);
  if (issue.code === 'invalid_value')
    return `must be ${issue.values.length > 1 ? 'one of ' : ''}${issue.values.join(', ')}`;
  return issue.code === 'invalid_type' && KINDS[issue.expected] ? `must be ${KINDS[issue.expected]}` : undefined;
};

/** Checks settings, or throws a `CONFIG_ERROR` with one line for each fault. */
export function parseSettings<S extends z.ZodType>(
  schema: S,
  input: unknown,
  locate: Locate = (path) => path.join('.') || 'options',
): z.output<S> {
  const result = schema.safeParse(input, { error: inPlainWords, reportInput: true });
  const lines = result.success
    ? blanksIn(result.data, []).map((path) => `${locate(path)}: ${ABSENT.get('')}`)
    : result.error.issues.flatMap((issue) => explain(issue, [], locate));
  if (result.success && lines.length === 0) return result.data;
  throw new TacetError('CONFIG_ERROR', lines.join('\n'));
}

/** The one key whose text may be empty, as it is by default. */
const MAY_BE_EMPTY = 'prefix';

/**
 * An unset variable in a template leaves empty text, which code would take for "not asked for".
 * The rule is kept here, so that no schema has to remember it.
 */
function blanksIn(value: unknown, path: readonly string[]): (readonly string[])[] {
  if (typeof value === 'string') return value.trim() || path.at(-1) === MAY_BE_EMPTY ? [] : [path];
  if (!Array.isArray(value) && value?.constructor !== Object) return [];
  return Object.entries(value).flatMap(([key, inner]) => blanksIn(inner, [...path, key]));
}

function explain(issue: z.core.$ZodIssue, parent: readonly PropertyKey[], locate: Locate): string[] {
  const path = [...parent, ...issue.path];
  if (issue.code === 'unrecognized_keys') {
    return issue.keys.map((key) => {
      const fix = /[a-z][-_][a-z]/i.test(key)
        ? 'Keys are in camel case, as in tlsCert.'
        : 'Check its spelling, or remove it.';
      return `${locate([...path, key])}: is not a known key. ${fix}`;
    });
  }
  if (issue.code === 'invalid_key') return issue.issues.flatMap((inner) => explain(inner, path, locate));
  if (issue.code === 'invalid_union') {
    // The form whose type fits is the one that the user meant.
    const meant = issue.errors.filter((form) => !form.some((e) => e.code === 'invalid_type' && e.path.length === 0));
    if (meant.length === 1) return meant.flat().flatMap((inner) => explain(inner, path, locate));
  }
  return [`${locate(path)}: ${issue.input === null ? ABSENT.get(null) : issue.message}`];
}

// Slips of the hand that would otherwise be taken at their word. No message here repeats the text: it may be a secret.

const NO_VARIABLES = 'Variables are not expanded here. Write the value, name a file that holds it, or use TACET_*.';

const SLIPS: readonly (readonly [RegExp, string])[] = [
  [/\$\{[^}]*\}|\$\([^)]*\)|\{\{.*\}\}/, NO_VARIABLES],
  // Only where a word starts, since a password may have a $ within it.
  [/(^|[\s/\\:=@])\$([A-Z_][A-Z0-9_]*\b|env:|[a-z_]+($|[/\\]))/, NO_VARIABLES],
  [/(^|[\s/\\:=@])%[A-Z_]{3,}%($|[\s/\\:@])/i, NO_VARIABLES],
  [/^~([/\\]|$)/, 'Only a shell expands ~. Give the full path.'],
  [/(^|\s)[“‘„«]|[”’“»]$/, 'Curly quotes, as a word processor types them, would be part of the value. Use plain ones.'],
  [
    /[\u200b\u2060\ufeff\u00ad\u200e\u200f]/,
    'There is an invisible character, as pasted text may have. Type it again.',
  ],
];

/** What is wrong with a value that no shell has read, and the cure. */
export function slipIn(text: string): string | undefined {
  return SLIPS.find(([pattern]) => pattern.test(text))?.[1];
}

const SECRET_SLIPS: readonly (readonly [RegExp, string])[] = [
  [/[\r\n]/, 'has more than one line'],
  [/^(["'`]).*\1$|^[“‘„«]/, 'is in quotes'],
  [/^(export +\w+|TACET_\w+|([A-Z0-9]+_)*(SECRET|TOKEN|KEY|ACCOUNT|PASSWORD)) *=[^=]/, 'is written as NAME=value'],
  [/^\$(\{[^}]*\}|[A-Z_][A-Z0-9_]*)$/, 'names a variable, which is not expanded'],
  [/[^\t\x20-\x7e]/, 'has a character that is not printable ASCII, perhaps an invisible one'],
];

/** Why a trimmed text is more than a secret, as in "is in quotes". */
export function slipInSecret(text: string): string | undefined {
  return SECRET_SLIPS.find(([pattern]) => pattern.test(text))?.[1];
}
