import { readText } from '@tacet/runtime/files';
import { type Locate, parseSettings } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { LineCounter, parseDocument, visit } from 'yaml';
import type { z } from 'zod';
import { ExitCode, exitCodeOf } from './exit-codes.ts';

type Tree = Record<string, unknown>;

/** A setting that a flag or a variable may give. */
export interface Given {
  readonly key: string;
  /** The flag or variable, for errors. */
  readonly source: string;
  readonly value: unknown;
}

const isTree = (value: unknown): value is Tree => typeof value === 'object' && value !== null && !Array.isArray(value);

const fileIn = (given: readonly Given[]): string | undefined =>
  given.find(({ key }) => key === 'config')?.value as string | undefined;

/** Lays flags and variables over the configuration file, and checks the result. */
export function resolveSettings<S extends z.ZodType>(schema: S, given: readonly Given[]): z.output<S> {
  const file = fileIn(given);
  const tree = file === undefined ? {} : readConfig(file);
  for (const { key, value } of given) {
    if (key !== 'config' && value !== undefined) assign(tree, key.split('.'), value);
  }
  const locate: Locate = (path) => {
    const dotted = path.join('.');
    const flag = given.find(({ key }) => dotted === key || dotted.startsWith(`${key}.`));
    if (flag && (flag.value !== undefined || file === undefined)) {
      return `${flag.source} ${dotted.slice(flag.key.length + 1)}`.trim();
    }
    return [file, dotted].filter(Boolean).join(': ') || 'settings';
  };
  // Any other path would be found missing. This one would be made, and keep keys in a folder named "~".
  if (typeof tree.data === 'string' && /^~(\/|$)/.test(tree.data)) {
    throw new TacetError('CONFIG_ERROR', `${locate(['data'])}: only a shell expands ~. Give the full path.`);
  }
  return parseSettings(schema, tree, locate);
}

/** Flags that say how to run a command, and set nothing that a file could. */
const NOT_SETTINGS = ['config', 'json', 'for'];

/** Puts the file, and whatever was laid over it, before a fault that its schema could not see. */
export function namingFile(error: unknown, given: readonly Given[], args: readonly string[]): unknown {
  const file = fileIn(given);
  if (file === undefined || !(error instanceof TacetError) || exitCodeOf(error) !== ExitCode.usage) return error;
  const over = given.filter(({ key, value }) => value !== undefined && !NOT_SETTINGS.includes(key));
  const others = [...over.map(({ source }) => source), ...(args.length > 0 ? ['the arguments'] : [])];
  const where = others.length > 0 ? `${file} with ${others.join(', ')}` : file;
  return new TacetError(error.code, `${where}: ${error.message}`, { cause: error });
}

function assign(tree: Tree, [key = '', ...rest]: readonly string[], value: unknown): void {
  if (rest.length === 0) {
    tree[key] = value;
    return;
  }
  if (!isTree(tree[key])) tree[key] = {};
  assign(tree[key] as Tree, rest, value);
}

const NO_VARIABLES = 'Variables are not expanded here. Write the value, name a file that holds it, or use TACET_*.';

/** Where the parser's own words are meant for a programmer, or quote the text. */
const YAML_FAULTS: Record<string, string> = {
  MULTIPLE_DOCS: 'A second document starts here. Remove the --- line.',
  TAG_RESOLVE_FAILED: 'Tags such as !env are not supported. If the value is text that starts with !, quote it.',
};

/** JSON is YAML, so one parser reads both. */
function readConfig(file: string): Tree {
  const lineCounter = new LineCounter();
  // The parser does not end a line at a lone CR, so a first comment would swallow the file.
  const text = readText(file, 'configuration').replace(/\r\n?/g, '\n');
  // The parser's own pretty errors quote the line, which may hold a secret.
  const document = parseDocument(text, { lineCounter, prettyErrors: false, merge: true });
  const refuse = (offset: number | undefined, message: string): never => {
    throw new TacetError('CONFIG_ERROR', `${file}, line ${lineCounter.linePos(offset ?? 0).line}: ${message}`);
  };
  const pasted = /^[^#"'\n]*\u00a0/m.exec(text);
  if (pasted) refuse(pasted.index, 'This line has a no-break space, as text from a web page may. Type a plain one.');
  const slashes = document.errors.length > 0 ? /^ *\/[/*]/m.exec(text) : null;
  if (slashes) refuse(slashes.index, 'A comment starts with #, in JSON too.');
  // The parser only warns of a tag such as `!env NAME`, and would take the name for the value.
  const [fault] = [...document.errors, ...document.warnings.filter(({ code }) => code in YAML_FAULTS)];
  if (fault) refuse(fault.pos[0], YAML_FAULTS[fault.code] ?? fault.message);
  visit(document, {
    Alias(_, alias): void {
      if (!alias.resolve(document)) refuse(alias.range?.[0], 'This * refers to no anchor. If it is text, quote it.');
    },
    Scalar(_, { value, range }): void {
      if (typeof value === 'string' && /\$\{[A-Z_][A-Z0-9_]*(:?-[^}]*)?\}/.test(value))
        refuse(range?.[0], NO_VARIABLES);
    },
  });
  const tree: unknown = document.toJS() ?? {};
  if (!isTree(tree)) throw new TacetError('CONFIG_ERROR', `${file} must hold keys and values, as in "port: 8443".`);
  const { $schema: _editorHint, ...settings } = tree;
  return settings;
}
