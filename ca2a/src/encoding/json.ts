import { readFileSync, statSync } from 'node:fs';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { z } from 'zod';
import { quote } from './quote.ts';

const MAX_FILE_BYTES = 256 * 2 ** 20;

/** Checks `value` against `schema`, and names the first fault under `code`. */
export function parseAs<S extends z.ZodType>(schema: S, value: unknown, code: string, what: string): z.output<S> {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const place = issue?.path.length ? ` at ${quote(issue.path.join('.'))}` : '';
  // Zod's own text for this case repeats the names, which are the sender's and may be of any length.
  const fault = issue?.code === 'unrecognized_keys' ? `unknown member ${firstName(issue.keys)}` : issue?.message;
  throw new TacetError(code, `${what} is malformed${place}: ${fault}.`);
}

function firstName([name = '']: readonly string[]): string {
  return quote(name.slice(0, 64));
}

/** `JSON.parse`, but a repeated member is an error: two readers could disagree on which one was signed. */
export function parseJson(text: string): unknown {
  const value: unknown = JSON.parse(text);
  const open: Set<string>[] = [];
  let start = 0;
  let end = 0;
  for (let at = 0; at < text.length; at++) {
    const character = text[at];
    if (character === '{') open.push(new Set());
    else if (character === '}') open.pop();
    else if (character === '"') {
      start = at++;
      while (text[at] !== '"') at += text[at] === '\\' ? 2 : 1;
      end = at + 1;
    } else if (character === ':') {
      const name: string = JSON.parse(text.slice(start, end));
      if (open.at(-1)?.has(name)) throw new SyntaxError(`the member ${firstName([name])} appears twice`);
      open.at(-1)?.add(name);
    }
  }
  return value;
}

/** Reads UTF-8 text, less any byte-order mark. Every fault has `code`. */
export function readTextFile(path: string, code: string): string {
  try {
    if (statSync(path).size > MAX_FILE_BYTES) throw new Error('it is larger than 256 MiB');
    return new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(path));
  } catch (cause) {
    throw new TacetError(code, `Cannot read ${path}: ${messageOf(cause)}.`, { cause });
  }
}

export function readJsonFile(path: string, code: string): unknown {
  const text = readTextFile(path, code);
  try {
    return parseJson(text);
  } catch (cause) {
    throw new TacetError(code, `${path} is not valid JSON: ${messageOf(cause)}.`, { cause });
  }
}

/** The list in a document that is either `{"<name>": [...]}` or the bare list. */
export function unwrapList(document: unknown, name: string, code: string): unknown[] {
  const list = Array.isArray(document) ? document : (document as Record<string, unknown> | null)?.[name];
  if (!Array.isArray(list)) throw new TacetError(code, `The document must be a list or {"${name}": [...]}.`);
  return list;
}
