import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { defaultDataDir } from '@tacet/runtime/files';
import ts from 'typescript';
import { expect, it } from 'vitest';
import { commands } from '../cli/src/commands/index.ts';
import { ExitCode } from '../cli/src/output.ts';
import { jsonSchemaOf } from '../cli/src/run/schema.ts';
import manifest from '../package.json' with { type: 'json' };
import { CONFIGURED, commandReference, configurationReference, keysOf } from './support/reference.ts';

const schemas = Object.fromEntries(await Promise.all(CONFIGURED.map(async (name) => [name, await jsonSchemaOf(name)])));

/** The values and types that a source file exports. */
function exportsOf(file: URL) {
  const { statements } = ts.createSourceFile(fileURLToPath(file), readFileSync(file, 'utf8'), ts.ScriptTarget.Latest);
  return statements.flatMap((statement: any) => {
    if (ts.isExportDeclaration(statement)) {
      const { exportClause, moduleSpecifier } = statement as any;
      return exportClause?.elements.map(({ name }) => name.text) ?? exportsOf(new URL(moduleSpecifier.text, file));
    }
    if (!statement.modifiers?.some(({ kind }) => kind === ts.SyntaxKind.ExportKeyword)) return [];
    return (statement.declarationList?.declarations ?? [statement]).map(({ name }) => name.text);
  });
}

/** Whether a command takes all that it took: an argument may become optional or gain choices, and optional ones may follow. */
function takesAll(today: string, released: string) {
  const parse = (line: string) => ({
    name: line.replace(/ [<[].*/, ''),
    args: [...line.matchAll(/([<[])(.+?)(\.\.\.)?[>\]]/g)].map(([, bracket, choices, more]) => ({
      optional: bracket === '[',
      choices: choices.split('|'),
      more,
    })),
  });
  const [now, then] = [parse(today), parse(released)];
  const widens = (arg, old) =>
    old
      ? (arg.optional || !old.optional) && (arg.more || !old.more) && old.choices.every((c) => arg.choices.includes(c))
      : arg.optional;
  return (
    now.name === then.name &&
    now.args.length >= then.args.length &&
    now.args.every((arg, index) => widens(arg, then.args[index]))
  );
}

it.each([
  ['command a [x]', 'command a <x>', true],
  ['command a <x|y|z> [w]', 'command a <x|z>', true],
  ['command a <x>', 'command a [x]', false],
  ['command a <x>', 'command a <x|z>', false],
  ['command a [x]', 'command a [x...]', false],
  ['command a <x> <y>', 'command a <x>', false],
  ['command a', 'command a <x>', false],
  ['command a b', 'command a', false],
])('whether `%s` takes all that `%s` took: %s', (today, released, expected) => {
  expect(takesAll(today, released)).toBe(expected);
});

// A line leaves this list only with an upgrade step in CHANGELOG.md.
it("every name that the release's manual shows is still there", () => {
  const released = readFileSync(new URL('fixtures/released-names.txt', import.meta.url), 'utf8')
    .trim()
    .split('\n');
  const lines = [
    ...Object.entries(manifest.exports).flatMap(([path, target]) => {
      if (typeof target === 'string') return [];
      const source = new URL(target.default.replace('./dist/', '../').replace(/js$/, 'ts'), import.meta.url);
      return exportsOf(source).map((name) => `export tacet${path.slice(1)} ${name}`);
    }),
    ...commands.flatMap(({ name, args, flags }) => [
      `command ${name} ${args ?? ''}`.trim(),
      ...flags.map(({ spec }) => `flag ${name} ${spec.split(' ')[0]}`),
    ]),
    ...CONFIGURED.flatMap((name) => keysOf(schemas[name]).map(({ key }) => `key ${name} ${key}`)),
    ...Object.entries(ExitCode).map(([name, code]) => `exit ${code} ${name}`),
  ];
  const kept = (name: string) => lines.some((line) => line === name || takesAll(line, name));
  expect(released.filter((name) => !kept(name))).toEqual([]);
});

it('docs/commands.md is what the commands declare', async () => {
  await expect(commandReference(commands)).toMatchFileSnapshot('../docs/commands.md');
});

it('docs/configuration.md is what the schemas accept', async () => {
  await expect(configurationReference(schemas)).toMatchFileSnapshot('../docs/configuration.md');
});

it.each(CONFIGURED)('docs/schema/%s.json is what `tacet schema` prints', async (name) => {
  await expect(`${JSON.stringify(schemas[name], null, 2)}\n`).toMatchFileSnapshot(`../docs/schema/${name}.json`);
});

it('a schema gives each default as a user would write it', () => {
  const { recordRetention, tick, cellDown, insecureHttp } = schemas.gateway.properties;
  expect([recordRetention, tick, cellDown, insecureHttp].map((key) => key.default)).toEqual([
    '30d',
    '175ms',
    1152,
    false,
  ]);
});

it('a schema holds no path of the machine that printed it', () => {
  expect(JSON.stringify(schemas)).not.toContain(defaultDataDir());
});

it("a default that a gateway's or relay's help states is the schema's", () => {
  for (const { name, flags } of commands.filter(({ name }) => name === 'gateway' || name === 'relay')) {
    for (const {
      spec,
      help,
      key = /[\w-]+/.exec(spec.slice(2))![0].replace(/-./g, (s) => s[1].toUpperCase()),
    } of flags) {
      const stated = /\(default: (\S+)\)/.exec(help)?.[1];
      const actual = keysOf(schemas[name]).find((entry) => entry.key === key)?.node.default;
      if (stated && actual !== undefined) expect([stated, `${stated}ms`], `${name} ${spec}`).toContain(String(actual));
    }
  }
});
