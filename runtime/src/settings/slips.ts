/** Slips of the hand that would otherwise be taken at their word. No message here repeats the text: it may be a secret. */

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
