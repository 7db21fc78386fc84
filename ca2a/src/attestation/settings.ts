/** What the settings of an attester and of a policy have in common. */
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';

export const pathSchema = z.string().min(1);

/** A list of which YAML and flags may give a lone entry bare. */
export function oneOrMore<T extends z.ZodType>(entry: T): z.ZodType<z.output<T>[], z.input<T> | z.input<T>[]> {
  const list = z.preprocess((value) => (typeof value === 'string' ? [value] : value), z.array(entry).min(1));
  return list as z.ZodType<z.output<T>[], z.input<T> | z.input<T>[]>;
}

export const pcrsSchema = z
  .array(z.int().min(0).max(23))
  .min(1)
  .transform((pcrs) => [...new Set(pcrs)].sort((a, b) => a - b))
  .default([0, 1, 2, 3, 4, 5, 6, 7]);

export function parseSettings<Schema extends z.ZodType>(
  schema: Schema,
  what: string,
  value: unknown,
): z.output<Schema> {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  throw new TacetError('CONFIG_ERROR', `The ${what} is not valid:\n${z.prettifyError(parsed.error)}`);
}
