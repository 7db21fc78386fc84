/** Reads a large JSON file one item at a time, so that only one entry's content is ever in memory. */
import { JSONParser } from '@streamparser/json';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { OnNote, TracedMessage } from './assemble.ts';

const MAX_ITEM_BYTES = 64 * 1024 * 1024;

/** Where a format that has no column for them gets its labels and workflows. */
export interface Labelling {
  readonly labelFrom: string | undefined;
  /** From the name of the file, or of its folder. */
  readonly fileLabel: string;
  readonly inFolder: boolean;
  readonly gapMs: number;
}

export interface ItemReader {
  readonly unit: 'Entry' | 'Span';
  readonly paths: readonly string[];
  /** `parents` run from the document down. They hold only what is still being read. */
  take(item: unknown, key: unknown, parents: readonly object[]): void;
  end(note: OnNote): TracedMessage[];
}

/** Tools write what they do not know as -1, as null or not at all, and some write numbers as text. */
export const amount = z
  .unknown()
  .optional()
  .transform((value) => {
    const number =
      typeof value === 'number' || (typeof value === 'string' && value.trim()) ? Number(value) : Number.NaN;
    return number >= 0 && Number.isFinite(number) ? number : undefined;
  });
export const text = z
  .union([z.string(), z.number().transform(String)])
  .nullish()
  .transform((value) => value ?? undefined);

/** A name, the same however it was typed. */
export const tidy = (name: string | undefined): string | undefined => name?.trim().normalize() || undefined;

export function parseItem<S extends z.ZodType>(schema: S, item: unknown, where: string): z.output<S> {
  const { data, error } = schema.safeParse(item);
  if (!error) return data;
  const [{ path, message }] = error.issues as [z.core.$ZodIssue];
  throw new TacetError('TRACE_INVALID', `${where} of the trace file: ${path.join('.') || 'it'} is wrong (${message}).`);
}

/** A message whose size the file may not give. */
export type MaybeSized<T extends { size: number }> = Omit<T, 'size'> & { readonly size: number | undefined };

/** Leaves out each workflow that lacks a size: replayed with less than it sent, it would understate a leak. */
export function fullySized(
  messages: readonly MaybeSized<TracedMessage>[],
  unit: ItemReader['unit'],
  remedy: string,
  note: OnNote,
): TracedMessage[] {
  const unsized = messages.filter(({ size }) => size === undefined);
  const leftOut = new Set(unsized.map(({ workflow }) => workflow));
  const kept = messages.filter((message): message is TracedMessage => !leftOut.has(message.workflow));
  const [first] = unsized;
  if (!first) return kept;
  const cause = `${unit} ${first.position} of the trace file gives no size for its ${first.up ? 'request' : 'reply'}.`;
  const advice = `${cause} ${remedy} Or use tacet testbed record.`;
  if (kept.length === 0) throw new TacetError('TRACE_INVALID', `Every workflow has a body of unknown size. ${advice}`);
  note(`Workflows with a body of unknown size are left out: ${leftOut.size}. ${advice}`);
  return kept;
}

/** HTTP gives these no body, so they need no size. */
export const isEmptyRequest = (method = ''): boolean => /^(GET|HEAD|OPTIONS|DELETE)$/i.test(method);
export const isEmptyReply = (method = '', status = 0): boolean =>
  /^HEAD$/i.test(method) || [204, 205, 304].includes(status);

/** The file may hold several documents, one after another. */
export function readItems(chunks: Iterable<string>, reader: ItemReader): void {
  const parser = new JSONParser({ paths: [...reader.paths], keepStack: false, separator: '' });
  let [items, pending] = [0, 0];
  parser.onValue = ({ value, key, parent, stack }) => {
    reader.take(value, key, [...stack.slice(1).map((level) => level.value), parent] as object[]);
    [items, pending] = [items + 1, 0];
  };
  try {
    for (const chunk of chunks) {
      pending += chunk.length;
      if (pending > MAX_ITEM_BYTES)
        throw new TacetError('TRACE_INVALID', 'The trace file has an entry of over 64 MiB.');
      parser.write(chunk);
    }
    if (!parser.isEnded) parser.end();
  } catch (error) {
    if (error instanceof TacetError) throw error;
    const cause = messageOf(error).slice(0, 100);
    throw new TacetError(
      'TRACE_INVALID',
      `The trace file is cut short or not valid JSON after ${items} items (${cause}).`,
    );
  }
}
