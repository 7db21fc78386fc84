import { readConfig } from '@tacet/runtime/config-file';
import { type Locate, parseSettings, slipIn } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import type { z } from 'zod';
import { ExitCode, exitCodeOf } from './output.ts';

type SettingsTree = Record<string, unknown>;

/** A setting that a flag or a variable may give. */
export interface Given {
  readonly key: string;
  /** The flag or variable, for errors. */
  readonly source: string;
  readonly value: unknown;
  /** Joins the value with the file's, where it does not simply replace that. */
  readonly over?: (value: unknown, inFile: unknown) => unknown;
  /** A variable that is set, is no flag's, and was perhaps meant for this one. */
  readonly lookalike?: { readonly name: string; readonly meant: string };
}

const isTree = (value: unknown): value is SettingsTree =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

const fileIn = (given: readonly Given[]): string | undefined =>
  given.find(({ key }) => key === 'config')?.value as string | undefined;

/** Lays flags and variables over the configuration file, and checks the result. */
export function resolveSettings<S extends z.ZodType>(schema: S, given: readonly Given[]): z.output<S> {
  for (const each of given) refuseSlips(each);
  const file = fileIn(given);
  const tree = file === undefined ? {} : readConfig(file);
  for (const { key, value, over, lookalike } of given) {
    const inFile = key.split('.').reduce<unknown>((node, name) => (isTree(node) ? node[name] : undefined), tree);
    // A file may name a variable of any name as the place of a secret.
    if (lookalike && (value ?? inFile) === undefined && !JSON.stringify(tree).includes(`"${lookalike.name}"`)) {
      throw new TacetError('CONFIG_ERROR', `${lookalike.name} means nothing. Set ${lookalike.meant}, or unset it.`);
    }
    if (key !== 'config' && value !== undefined) assign(tree, key.split('.'), over ? over(value, inFile) : value);
  }
  const locate: Locate = (path) => {
    const dotted = path.join('.');
    const flag = given.find(({ key }) => dotted === key || dotted.startsWith(`${key}.`));
    if (flag && (flag.value !== undefined || file === undefined)) {
      // A value's place in a list is nothing that the user typed.
      const within = path.slice(flag.key.split('.').length).filter((step) => typeof step !== 'number');
      return `${flag.source} ${within.join('.')}`.trim();
    }
    return [file, dotted].filter(Boolean).join(': ') || 'settings';
  };
  return parseSettings(schema, tree, locate);
}

function refuseSlips({ key, source, value }: Given): void {
  const variable = !source.startsWith('-');
  for (const text of [value].flat().filter((each) => typeof each === 'string')) {
    let slip: string | undefined;
    if (!text.trim()) slip = `is empty. Give a value, or ${variable ? 'unset it' : 'leave it out'}.`;
    // An unset shell variable leaves a flag to swallow the next one, which is then not in force.
    else if (/^--[a-z][a-z-]*(=|$)/.test(text)) slip = `has no value, and would take ${text.split('=')[0]} for one.`;
    else if (variable && /^(["']).*\1$/.test(text)) slip = 'has quotes in its value, as from an env file. Remove them.';
    // A shell has read a flag, and a wrong path is found missing. But a wrong folder for data would be made.
    else if (variable || key === 'data') slip = slipIn(text);
    if (slip) throw new TacetError('CONFIG_ERROR', `${source}: ${slip}`);
  }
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
  return TacetError.passOn(error.code, `${where}: ${error.message}`, { cause: error });
}

function assign(tree: SettingsTree, [key = '', ...rest]: readonly string[], value: unknown): void {
  if (rest.length === 0) {
    tree[key] = value;
    return;
  }
  // A copy, since a YAML anchor may share this map with another key.
  tree[key] = isTree(tree[key]) ? { ...tree[key] } : {};
  assign(tree[key] as SettingsTree, rest, value);
}
