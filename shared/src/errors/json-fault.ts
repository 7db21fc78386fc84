/** In the order of their precedence at one place. Each is looked for outside strings. */
const HABITS: readonly (readonly [RegExp, string])[] = [
  [/,\s*[\]}]/, 'has a comma before a closing bracket. Remove it'],
  [/\/[/*]|#/, 'has a comment, which JSON does not allow'],
  [/[“”„‘’]/, 'has curly quotes. Use plain double quotes'],
  [/'/, 'has single quotes. Use double quotes'],
  [/[^\t\r\n -~]/, 'has a no-break space or another stray character'],
  [/```/, 'has a Markdown fence. Remove it'],
  [/\b(True|False|None|NaN|undefined)\b/, 'has a word that JSON lacks. It has true, false and null'],
];

/**
 * Says where and why a file that someone edited is not JSON, given the parser's error.
 * The engine's own message has no line, and may quote the text, which may be a key.
 */
export function jsonFault(text: string, error: unknown): string {
  if (!text.trim()) return 'It is empty.';
  let position: number;
  try {
    JSON.parse(text);
    // Only a stricter parser objects, as to a repeated member.
    return error instanceof Error ? error.message : String(error);
  } catch (cause) {
    const { message } = cause as Error;
    if (message.includes('end of JSON')) return 'It ends early. A closing bracket is missing, or the file was cut.';
    position = Number(/at position (\d+)/.exec(message)?.[1] ?? Number.POSITIVE_INFINITY);
  }
  const outside = text.replace(/"(?:[^"\\\n]|\\.){0,4096}"/g, (string) => '"'.repeat(string.length));
  const [
    first = { at: position, why: 'is not JSON. Look for a missing comma, quote or bracket there or just before' },
  ] = HABITS.map(([pattern, why]) => ({ at: outside.search(pattern), why }))
    .filter(({ at }) => at >= 0 && at <= position)
    .sort((a, b) => a.at - b.at);
  if (!Number.isFinite(first.at)) return 'It is not JSON.';
  return `Line ${text.slice(0, first.at).split(/\r\n?|\n/).length} ${first.why}.`;
}
