import { isObject, type Json, type JsonObject, RawNumber } from './json.ts';

/** A field that cannot be read. It names the field and never quotes its value, so it is safe to log. */
export class FieldError extends Error {
  override name = 'FieldError';
  readonly path: string;

  constructor(path: string, rule: string) {
    super(`${path} ${rule}`);
    this.path = path;
  }
}

/** Reads one field. Nothing means that the field is left out. */
export type FieldReader = (value: Json, path: string) => Json | undefined;

// Nothing is coerced: an agent that reads ["x"] as "x" would otherwise see an id that was never checked.
export const anyString: FieldReader = (value, path) => {
  if (typeof value !== 'string') throw new FieldError(path, 'must be a string');
  return value;
};

export const anyBoolean: FieldReader = (value, path) => {
  if (typeof value !== 'boolean') throw new FieldError(path, 'must be true or false');
  return value;
};

export const anyValue: FieldReader = (value) => value;

export const int32: FieldReader = (value, path) => {
  const written = value instanceof RawNumber ? value.text : value;
  const number = typeof written === 'string' && written.trim() !== '' ? Number(written) : written;
  if (typeof number !== 'number' || (number | 0) !== number) throw new FieldError(path, 'must be a 32-bit integer');
  return number | 0;
};

export function struct(value: Json | undefined, path: string): JsonObject {
  if (!isObject(value)) throw new FieldError(path, 'must be an object');
  return value;
}

export function anyListOf(item: FieldReader): FieldReader {
  return (value, path) => {
    if (!Array.isArray(value)) throw new FieldError(path, 'must be a list');
    return value.map((each, index) => item(each, `${path}[${index}]`)).filter((each) => each !== undefined);
  };
}

/** Leaves out `""`, `false` and `[]`, as ProtoJSON does. */
function unlessDefault(read: FieldReader): FieldReader {
  return (value, path) => {
    const field = read(value, path);
    return field === '' || field === false || (Array.isArray(field) && field.length === 0) ? undefined : field;
  };
}

export const string: FieldReader = unlessDefault(anyString);
export const boolean: FieldReader = unlessDefault(anyBoolean);

export function listOf(item: FieldReader): FieldReader {
  return unlessDefault(anyListOf(item));
}

export interface MessageOptions {
  readonly required?: readonly string[];
  /** Other names under which a field may come, besides its name in snake case. */
  readonly aliases?: Readonly<Record<string, readonly string[]>>;
  /** Whether members that have no reader stay. */
  readonly keepUnknown?: boolean;
}

export type MessageReader = (value: Json | undefined, path: string) => JsonObject;

/** Reads an object's fields under any of their names, as ProtoJSON and the Python SDK do. Null stands for absent. */
export function messageOf(
  readers: Record<string, FieldReader>,
  { required = [], aliases = {}, keepUnknown = false }: MessageOptions = {},
): MessageReader {
  const fields = Object.entries(readers).map(([name, read]) => ({
    name,
    read,
    spellings: [...new Set([name, ...(aliases[name] ?? [])].flatMap((each) => [each, snakeCase(each)]))],
  }));
  const known = new Set(fields.flatMap(({ spellings }) => spellings));
  return (value, path) => {
    const written = struct(value, path);
    const normal: JsonObject = {};
    for (const { name, read, spellings } of fields) {
      const [spelling = name, other] = spellings.filter((each) => written[each] != null);
      if (other !== undefined && written[other] !== written[spelling]) {
        throw new FieldError(`${path}.${spelling}`, `is also given as ${other}`);
      }
      const given = written[spelling];
      // Null is a value only in a google.protobuf.Value.
      if (given === undefined || (given === null && read !== anyValue)) continue;
      const field = read(given, `${path}.${spelling}`);
      if (field !== undefined) normal[name] = field;
    }
    const missing = required.find((name) => normal[name] === undefined);
    if (missing) throw new FieldError(`${path}.${missing}`, 'is required');
    if (!keepUnknown) return normal;
    return { ...normal, ...Object.fromEntries(Object.entries(written).filter(([name]) => !known.has(name))) };
  };
}

export function snakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}

/** The object without its undefined members. */
export function defined(object: JsonObject): JsonObject {
  return Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined));
}
