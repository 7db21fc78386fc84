import { Option, Command as Parser } from 'commander';
import type { Command, Flag, Invocation } from './command.ts';
import { GROUPS } from './commands/groups.ts';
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
  for (const command of commands) declare(program, command);
  for (const group of program.commands.filter((each) => !each.description())) {
    const members = commands.filter(({ name }) => name.startsWith(`${group.name()} `));
    const words = members.map(({ name }) => name.slice(group.name().length + 1));
    group.description(`${GROUPS[group.name()]}: ${words.join(', ')}`);
    group.addHelpText('after', `\nExamples:\n${members.map(({ example }) => `  ${example}`).join('\n')}`);
  }
  return program;
}

function declare(program: Parser, command: Command): void {
  const parser = command.name
    .split(' ')
    .reduce((parent, word) => parent.commands.find((each) => each.name() === word) ?? parent.command(word), program);
  parser.description(command.summary).addHelpText('after', `\nExample:\n  ${command.example}`);
  if (command.args) parser.arguments(command.args);
  const options = command.flags.map((flag) => {
    const option = new Option(flag.spec, flag.help);
    if (flag.repeat) option.argParser((value, earlier: string[] = []) => [...earlier, value]);
    parser.addOption(option);
    return { flag, option };
  });
  parser.action(async () => {
    const allGiven = (): Given[] => options.map(({ flag, option }) => given(parser, flag, option));
    const invocation: Invocation = {
      args: parser.args,
      settings: async (schema) => (await import('./settings.ts')).resolveSettings(schema, allGiven()),
      async applying<T>(step: () => T | Promise<T>): Promise<T> {
        try {
          return await step();
        } catch (error) {
          throw (await import('./settings.ts')).namingFile(error, allGiven(), parser.args);
        }
      },
    };
    process.exitCode = (await (await command.load())(invocation)) ?? 0;
  });
}

function given(parser: Parser, flag: Flag, option: Option): Given {
  const name = option.attributeName();
  const variable = `TACET_${name.replace(/[A-Z]/g, '_$&').toUpperCase()}`;
  const fromVariable = process.env[variable]?.trim() || undefined;
  const onLine = parser.getOptionValueSource(name) === 'cli';
  const raw = onLine ? parser.getOptionValue(name) : flag.repeat ? fromVariable?.split(/\s+/) : fromVariable;
  return {
    key: flag.key ?? name,
    source: onLine || raw === undefined ? (option.long ?? name) : variable,
    value: raw !== undefined && flag.parse ? flag.parse(raw) : raw,
  };
}
