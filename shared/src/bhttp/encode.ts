import { varintSize, writeVarint } from '../bytes/index.ts';
import {
  checkControlData,
  checkFields,
  checkStatus,
  type Fields,
  Framing,
  type Request,
  type RequestHead,
  type Response,
  type ResponseHead,
} from './message.ts';

/** A number is written as a varint; text and bytes follow their length. */
type Item = number | string | Uint8Array;
type Section = (fields: Fields, section: 'headers' | 'trailers') => Item[];

/** A known-length request (§3.1). */
export function encodeRequest(request: Request): Uint8Array {
  return write([Framing.request, ...requestHead(request, knownLength), ...body(request)]);
}

/** A known-length response (§3.1). */
export function encodeResponse(response: Response): Uint8Array {
  return write([Framing.response, ...responseHead(response, knownLength), ...body(response)]);
}

/** `encodeResponse` in three parts, of which the second is the content itself and no copy. */
export function encodeResponseParts(head: ResponseHead, content: Uint8Array): Uint8Array[] {
  return [write([Framing.response, ...responseHead(head, knownLength), content.length]), content, write([0])];
}

/** Starts an indeterminate-length request (§3.2). Content pieces and `END_OF_MESSAGE` follow. */
export function encodeRequestHead(head: RequestHead): Uint8Array {
  return write([Framing.request | Framing.indeterminate, ...requestHead(head, indeterminate)]);
}

/** Starts an indeterminate-length response (§3.2). Content pieces and `END_OF_MESSAGE` follow. */
export function encodeResponseHead(head: ResponseHead): Uint8Array {
  return write([Framing.response | Framing.indeterminate, ...responseHead(head, indeterminate)]);
}

/** Empty input gives empty output, since a zero length would end the content. */
export function encodeContentPiece(bytes: Uint8Array): Uint8Array {
  return write(bytes.length === 0 ? [] : [bytes]);
}

/** Ends the content of an indeterminate-length message, and its empty trailers. */
export const END_OF_MESSAGE: Uint8Array = Uint8Array.of(0, 0);

function requestHead(head: RequestHead, section: Section): Item[] {
  checkControlData(head);
  return [head.method, head.scheme, head.authority, head.path, ...section(head.headers, 'headers')];
}

function responseHead(head: ResponseHead, section: Section): Item[] {
  const items: Item[] = [];
  for (const { status, headers } of head.informational ?? []) {
    checkStatus(status, 100, 199);
    items.push(status, ...section(headers, 'headers'));
  }
  checkStatus(head.status, 200, 599);
  return [...items, head.status, ...section(head.headers, 'headers')];
}

function body({ content, trailers = [] }: Request | Response): Item[] {
  return [content, ...knownLength(trailers, 'trailers')];
}

const knownLength: Section = (fields, section): Item[] => {
  const lines = fieldLines(fields, section);
  return [sizeOf(lines), ...lines];
};

const indeterminate: Section = (fields, section): Item[] => [...fieldLines(fields, section), 0];

function fieldLines(fields: Fields, section: 'headers' | 'trailers'): Item[] {
  checkFields(fields, section);
  const lines: Item[] = [];
  for (const [name, value] of fields) lines.push(name.toLowerCase(), value);
  return lines;
}

function sizeOf(items: readonly Item[]): number {
  let size = 0;
  for (const item of items) size += typeof item === 'number' ? varintSize(item) : varintSize(item.length) + item.length;
  return size;
}

function write(items: readonly Item[]): Uint8Array {
  const bytes = new Uint8Array(sizeOf(items));
  let at = 0;
  for (const item of items) {
    if (typeof item === 'number') {
      at = writeVarint(bytes, at, item);
      continue;
    }
    at = writeVarint(bytes, at, item.length);
    if (typeof item === 'string') for (let i = 0; i < item.length; i++) bytes[at + i] = item.charCodeAt(i);
    else bytes.set(item, at);
    at += item.length;
  }
  return bytes;
}
