import { TacetError } from '../errors/index.ts';

/** Names are lower case once decoded. Each character of a value is one byte, as in `fetch` and `node:http`. */
export type Fields = readonly (readonly [string, string])[];

export interface RequestHead {
  readonly method: string;
  readonly scheme: string;
  readonly authority: string;
  /** With the query. */
  readonly path: string;
  readonly headers: Fields;
}

/** A 1xx response (§3.5.1). */
export interface Informational {
  readonly status: number;
  readonly headers: Fields;
}

export interface ResponseHead {
  readonly status: number;
  readonly headers: Fields;
  readonly informational?: readonly Informational[];
}

interface Body {
  readonly content: Uint8Array;
  readonly trailers?: Fields;
}

export type Request = RequestHead & Body;
export type Response = ResponseHead & Body;

/** The framing indicator (§3.3). */
export const Framing = { request: 0, response: 1, indeterminate: 2 } as const;

/** The value of a field, with repeated lines joined as RFC 9110 §5.3 and, for cookies, §3.6 say. */
export function field(fields: Fields, name: string): string | undefined {
  const wanted = name.toLowerCase();
  let joined: string | undefined;
  for (const [key, value] of fields) {
    if (key.toLowerCase() !== wanted) continue;
    joined = joined === undefined ? value : `${joined}${wanted === 'cookie' ? ';' : ','} ${value}`;
  }
  return joined;
}

export function invalid(reason: string): TacetError {
  return new TacetError('MALFORMED', `The Binary HTTP message is invalid: ${reason}.`);
}

const TOKEN = /^[!#$%&'*+.^_`|~0-9A-Za-z-]+$/;
const SCHEME = /^(?:[A-Za-z][A-Za-z0-9+.-]*)?$/;
const VISIBLE = /^[!-~\x80-\xff]*$/;
/** RFC 9113 §8.2.1, and any character that is not one byte. */
const BAD_VALUE = /[\0\r\n\u0100-\uffff]|^[ \t]|[ \t]$/;
const CONTROL_DATA = new Set([':method', ':scheme', ':authority', ':path', ':status']);

/** §3.4. */
export function checkControlData({ method, scheme, authority, path }: Omit<RequestHead, 'headers'>): void {
  if (!TOKEN.test(method)) throw invalid('the method is not a token');
  if (!SCHEME.test(scheme)) throw invalid('the scheme is not a URI scheme');
  if (!VISIBLE.test(authority)) throw invalid('the authority holds a character that is not allowed');
  if (!VISIBLE.test(path)) throw invalid('the path holds a character that is not allowed');
}

/** §3.5. */
export function checkStatus(status: number, lowest: number, highest: number): void {
  if (!Number.isInteger(status) || status < lowest || status > highest) throw invalid('the status is out of range');
}

/** §3.6. */
export function checkFields(fields: Fields, section: 'headers' | 'trailers'): void {
  let pseudoAllowed = section === 'headers';
  for (const [name, value] of fields) {
    const pseudo = name.startsWith(':');
    if (!TOKEN.test(pseudo ? name.slice(1) : name)) throw invalid('a field name is not a token');
    if (pseudo && (!pseudoAllowed || CONTROL_DATA.has(name.toLowerCase()))) {
      throw invalid('a pseudo-field is not allowed where it stands');
    }
    if (BAD_VALUE.test(value)) throw invalid('a field value holds a character that is not allowed');
    pseudoAllowed &&= pseudo;
  }
}
