import { readText } from '@tacet/runtime/files';
import { parseSettings } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { LineCounter, parseDocument } from 'yaml';
import type { z } from 'zod';

type Tree = Record<string, unknown>;

/** A setting that a flag or a variable may give. */
export interface Given {
  readonly key: string;
  /** The flag or variable, for errors. */
  readonly source: string;
  readonly value: unknown;
}

const isTree = (value: unknown): value is Tree => typeof value === 'object' && value !== null && !Array.isArray(value);

/** Lays flags and variables over the configuration file, and checks the result. */
export function resolveSettings<S extends z.ZodType>(schema: S, given: readonly Given[]): z.output<S> {
  const file = given.find(({ key }) => key === 'config')?.value as string | undefined;
  const tree = file === undefined ? {} : readConfig(file);
  for (const { key, value } of given) {
    if (key !== 'config' && value !== undefined) assign(tree, key.split('.'), value);
  }
  return parseSettings(schema, tree, (path) => {
    const dotted = path.join('.');
    const flag = given.find(({ key }) => dotted === key || dotted.startsWith(`${key}.`));
    if (flag && (flag.value !== undefined || file === undefined)) {
      return `${flag.source} ${dotted.slice(flag.key.length + 1)}`.trim();
    }
    return [file, dotted].filter(Boolean).join(': ') || 'settings';
  });
}

function assign(tree: Tree, [key = '', ...rest]: readonly string[], value: unknown): void {
  if (rest.length === 0) {
    tree[key] = value;
    return;
  }
  if (!isTree(tree[key])) tree[key] = {};
  assign(tree[key] as Tree, rest, value);
}

/** JSON is YAML, so one parser reads both. */
function readConfig(file: string): Tree {
  const lineCounter = new LineCounter();
  // The parser's own pretty errors quote the line, which may hold a secret.
  const document = parseDocument(readText(file, 'configuration'), { lineCounter, prettyErrors: false });
  const [fault] = document.errors;
  if (fault) {
    throw new TacetError('CONFIG_ERROR', `${file}, line ${lineCounter.linePos(fault.pos[0]).line}: ${fault.message}`);
  }
  const tree: unknown = document.toJS() ?? {};
  if (!isTree(tree)) throw new TacetError('CONFIG_ERROR', `${file} must hold keys and values, as in "port: 8443".`);
  const { $schema: _editorHint, ...settings } = tree;
  return settings;
}
