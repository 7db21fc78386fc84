import { type Logger, pino, stdTimeFunctions } from 'pino';
import { z } from 'zod';

export type { Logger };

export const logLevel = z
  .enum(['debug', 'info', 'warn', 'error', 'silent'])
  .default('info')
  .describe('How much to log.');

const ignore = (): void => {};

/** JSON lines on stderr. Log fixed texts and codes: never an address, identifier, secret or content. */
export function createLogger(level: z.output<typeof logLevel> = 'info'): Logger {
  // A line that a full disk or a closed pipe refuses is dropped.
  process.stderr.off('error', ignore).on('error', ignore);
  const formatters = { level: (label: string) => ({ level: label }) };
  return pino({ level, base: null, timestamp: stdTimeFunctions.isoTime, formatters }, process.stderr);
}

export const silentLogger: Logger = pino({ level: 'silent' }, { write: () => {} });

/** All of an error that is safe to log: its message may quote an address or content. */
export function faultOf(error: unknown): { code: string } {
  const { code, name } = Object(error) as { code?: unknown; name?: unknown };
  return { code: String(code ?? name ?? 'UNKNOWN') };
}
