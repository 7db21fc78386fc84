import { isUtf8 } from 'node:buffer';
import { readFileSync, statSync } from 'node:fs';
import { parseJson } from '@tacet/shared/a2a';
import { type ErrorCode, jsonFault, messageOf, TacetError } from '@tacet/shared/errors';
import type { z } from 'zod';
import { quote } from './quote.ts';

const MAX_FILE_BYTES = 256 * 2 ** 20;

/** Checks `value` against `schema`, and names the first fault under `code`. */
export function parseAs<S extends z.ZodType>(schema: S, value: unknown, code: ErrorCode, what: string): z.output<S> {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const issue = nearest(result.error.issues[0]);
  const place = issue?.path.length ? ` at ${quote(issue.path.join('.'))}` : '';
  // Zod's own text for this case repeats the names, which are the sender's and may be of any length.
  const fault =
    issue?.code === 'unrecognized_keys'
      ? `unknown member ${quote(String(issue.keys[0]).slice(0, 64))}`
      : issue?.message;
  throw new TacetError(code, `${what} is malformed${place}: ${fault}.`);
}

/** Of a union's faults, one from the form that the value comes closest to. */
function nearest(issue: z.core.$ZodIssue | undefined): z.core.$ZodIssue | undefined {
  if (issue?.code !== 'invalid_union') return issue;
  const distance = (faults: z.core.$ZodIssue[]): number =>
    faults.some(({ code, path }) => code === 'invalid_type' && path.length === 0) ? Infinity : faults.length;
  const inner = issue.errors.toSorted((a, b) => distance(a) - distance(b))[0]?.[0];
  return inner ? nearest({ ...inner, path: [...issue.path, ...inner.path] }) : issue;
}

/** Reads UTF-8 text, less any byte-order mark. Every fault has `code`. */
export function readTextFile(path: string, code: ErrorCode): string {
  try {
    if (statSync(path).size > MAX_FILE_BYTES) throw new Error('it is larger than 256 MiB');
    const bytes = readFileSync(path);
    if (!isUtf8(bytes)) throw new Error('it is not UTF-8 text. Save it as UTF-8');
    return new TextDecoder().decode(bytes);
  } catch (cause) {
    throw new TacetError(code, `Cannot read ${path}: ${messageOf(cause)}.`, { cause });
  }
}

/** A repeated member is an error, since two readers could disagree on which one was signed. */
export function readJsonFile(path: string, code: ErrorCode): unknown {
  const text = readTextFile(path, code);
  try {
    // The engine's reading takes 1.0 for 1. The strict one only has to pass.
    const value: unknown = JSON.parse(text);
    parseJson(text, { bytes: MAX_FILE_BYTES });
    return value;
  } catch (cause) {
    throw new TacetError(code, `${path} is not valid JSON. ${jsonFault(text, cause)}`, { cause });
  }
}

/** The list in a document that is either `{"<name>": [...]}` or the bare list. */
export function unwrapList(document: unknown, name: string, code: ErrorCode): unknown[] {
  const list = Array.isArray(document) ? document : (document as Record<string, unknown> | null)?.[name];
  if (!Array.isArray(list)) throw new TacetError(code, `The document must be a list or {"${name}": [...]}.`);
  return list;
}
