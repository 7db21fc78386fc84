import { InvalidArgumentError, Option, Command as Parser } from 'commander';
import type { Command, Flag, Invocation } from './command.ts';
import { GROUPS } from './commands/index.ts';
import type { Given } from './settings.ts';

/** Builds the argument parser. A command's code loads only when it is chosen. */
export function createProgram(commands: readonly Command[], version: string): Parser {
  const program = new Parser('tacet')
    .description('Carries A2A calls so that nobody on the path learns who calls which agent, when, or how much.')
    .version(version)
    .enablePositionalOptions()
    .showHelpAfterError('(add --help for usage and an example)')
    .exitOverride()
    .addHelpText('after', '\nEvery flag has a variable: TACET_DATA stands in for --data.\n\nExample:\n  tacet demo');
  for (const command of commands) declare(program, command, commands);
  for (const group of program.commands.filter((each) => !each.description())) {
    const members = commands.filter(({ name }) => name.startsWith(`${group.name()} `));
    const words = members.map(({ name }) => name.slice(group.name().length + 1));
    group.description(`${GROUPS[group.name()]}: ${words.join(', ')}`);
    group.addHelpText('after', `\nExamples:\n${members.map(({ example }) => `  ${example}`).join('\n')}`);
  }
  return program;
}

function declare(program: Parser, command: Command, commands: readonly Command[]): void {
  const parser = command.name
    .split(' ')
    .reduce((parent, word) => parent.commands.find((each) => each.name() === word) ?? parent.command(word), program);
  parser.description(command.summary).addHelpText('after', `\nExample:\n  ${command.example}`);
  if (command.args) parser.arguments(command.args);
  for (const flag of command.flags) {
    const option = new Option(flag.spec, flag.help);
    if (flag.repeat) option.argParser((value, earlier: string[] = []) => [...earlier, value]);
    else if (flag.spec.endsWith('<file>')) option.argParser(onlyFile);
    parser.addOption(option);
  }
  const invocationOf = ({ flags }: Command, onLine: (name: string) => unknown): Invocation => {
    const allGiven = (): Given[] => {
      const strays = strayVariables(commands.flatMap((each) => each.flags));
      return flags.map((flag) => given(flag, onLine, strays));
    };
    return {
      args: parser.args,
      settings: async (schema) => (await import('./settings.ts')).resolveSettings(schema, allGiven()),
      async applying<T>(step: () => T | Promise<T>): Promise<T> {
        try {
          return await step();
        } catch (error) {
          throw (await import('./settings.ts')).namingFile(error, allGiven(), parser.args);
        }
      },
      of: (other) =>
        invocationOf(commands.find(({ name }) => name === other) as Command, (name) =>
          name === 'config' ? onLine(name) : undefined,
        ),
    };
  };
  parser.action(async () => {
    const invocation = invocationOf(command, (name) =>
      parser.getOptionValueSource(name) === 'cli' ? parser.getOptionValue(name) : undefined,
    );
    process.exitCode = (await (await command.load())(invocation)) ?? 0;
  });
}

/** The last one would win, and what the first file asks for would not be in force. */
function onlyFile(file: string, earlier: string | undefined): string {
  if (earlier === undefined || earlier === file) return file;
  throw new InvalidArgumentError('This flag takes one file, and was given two.');
}

function given(flag: Flag, onLine: (name: string) => unknown, strays: readonly string[]): Given {
  const option = new Option(flag.spec);
  const [name, variable] = [option.attributeName(), variableOf(flag)];
  const fromVariable = process.env[variable]?.trim();
  const typed = onLine(name);
  const raw = typed ?? (flag.repeat ? fromVariable?.split(/\s+/) : fromVariable);
  const stray = strays.find((each) => looksMeantFor(each, flag));
  return {
    key: flag.key ?? name,
    source: typed !== undefined || raw === undefined ? (option.long ?? name) : variable,
    value: raw !== undefined && flag.parse ? flag.parse(raw as string[]) : raw,
    over: flag.over,
    lookalike: stray === undefined ? undefined : { name: stray, meant: variable },
  };
}

const variableNamed = (name: string): string => `TACET_${name.replace(/[A-Z]/g, '_$&').toUpperCase()}`;

/** `TACET_RELAY_URL` for `--relay-url`, and `TACET_RUNS` for `--no-runs`. */
const variableOf = ({ spec }: Flag): string => variableNamed(new Option(spec).attributeName());

/** The `TACET_*` variables that are set and are no flag's. Most are harmless: Kubernetes sets some for a service. */
function strayVariables(flags: readonly Flag[]): string[] {
  const known = new Set(['TACET_ACCOUNT', 'TACET_DEBUG', ...flags.map(variableOf)]);
  return Object.keys(process.env).filter((name) => /^TACET_/i.test(name) && !known.has(name));
}

/** Whether a variable is this flag's but for a typing slip, the name of its key in a file, or a missing `_FILE`. */
function looksMeantFor(variable: string, flag: Flag): boolean {
  const letters = (name: string): string => name.slice('TACET_'.length).toUpperCase().replace(/[_.-]/g, '');
  const [typed, meant] = [letters(variable), letters(variableOf(flag))];
  if (`${typed}FILE` === meant || typed === `${meant}FILE` || typed === `NO${meant}`) return true;
  if (flag.key && typed === letters(variableNamed(flag.key))) return true;
  const shorter = Math.min(typed.length, meant.length);
  let [head, tail] = [0, 0];
  while (head < shorter && typed[head] === meant[head]) head++;
  while (head + tail < shorter && typed.at(-1 - tail) === meant.at(-1 - tail)) tail++;
  const [got = '', wanted = ''] = [typed, meant].map((name) => name.slice(head, name.length - tail));
  // One letter more, fewer or different, or two swapped. Any looser, and TACET_HOME would be TACET_HOST.
  const swapped = got.length === 2 && wanted === `${got[1]}${got[0]}`;
  return swapped || Math.max(got.length, wanted.length) <= (meant.length < 4 ? 0 : 1);
}
