import type { z } from 'zod';

export interface Flag {
  /** As help shows it: `--port <n>`, `--json` or `--no-runs`. The variable `TACET_PORT` stands in for `--port`. */
  readonly spec: string;
  readonly help: string;
  /** The setting it fills, with dots for depth. By default the flag's name in camel case. */
  readonly key?: string;
  /** Takes several values, by repeating the flag; a variable separates them with white space. */
  readonly repeat?: boolean;
  /** Turns the values of a repeated flag into the setting. May throw a `CONFIG_ERROR`. */
  readonly parse?: (values: string[]) => unknown;
  /** Joins the setting with the file's. By default it replaces that. */
  readonly over?: (value: unknown, inFile: unknown) => unknown;
}

export interface Invocation {
  /** The positional arguments, in order. */
  readonly args: readonly string[];
  /**
   * The `--config` file, under the variables, under the flags, checked by `schema`. Each call reads the file again.
   * A strict schema has to list every flag's key, `json` included, but not `config`.
   */
  settings<S extends z.ZodType>(schema: S): Promise<z.output<S>>;
  /** Runs a step that puts the settings to use. If it finds a fault in them, the error names the `--config` file. */
  applying<T>(step: () => T | Promise<T>): Promise<T>;
  /** How another command would be invoked with this `--config` file, under the same variables. */
  of(command: string): Invocation;
}

/** Resolves to the exit code, 0 if none. A thrown `TacetError` is printed without a stack: see `exitCodeOf`. */
// biome-ignore lint/suspicious/noConfusingVoidType: most commands return nothing
export type Run = (invocation: Invocation) => Promise<number | void>;

/** A command's declaration. It must be cheap to load, since `tacet --help` loads them all. */
export interface Command {
  /** With its group, if any: `account add`. */
  readonly name: string;
  /** As help shows them: `<address> [text]`. */
  readonly args?: string;
  readonly summary: string;
  readonly example: string;
  readonly flags: readonly Flag[];
  /** As in `async () => (await import('../run/account.ts')).add`. */
  load(): Promise<Run>;
}
