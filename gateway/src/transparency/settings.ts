import { checkUrl } from '@tacet/runtime/net';
import { TacetError } from '@tacet/shared/errors';
import { formatKey, type NoteKey, parseWitnesses } from '@tacet/shared/tlog';
import { z } from 'zod';

export const logSettings = {
  witnesses: z
    .array(z.string())
    .optional()
    .describe(
      'Witnesses that cosign the logs, each as KEY@URL. Addresses then name them, and clients need a majority.',
    ),
  logDir: z.string().min(1).optional().describe('A folder in which the logs are kept as static files, to be served.'),
};

export interface LogConfig {
  readonly witnesses?: readonly string[] | undefined;
  readonly logDir?: string | undefined;
  readonly insecureHttp?: boolean | undefined;
}

export interface Witness {
  readonly key: NoteKey;
  /** Where checkpoints are posted. */
  readonly url: URL;
}

export function witnessesOf({ witnesses = [], insecureHttp }: LogConfig): Witness[] {
  const given = witnesses.map((text) => {
    const [, key, prefix] = /^(.+?)@(https?:.+)$/s.exec(text.trim()) ?? [];
    if (key && prefix) return { key, url: checkUrl(prefix, "A witness's URL", insecureHttp) };
    throw new TacetError('CONFIG_ERROR', 'Give each witness as KEY@URL: its verifier key, and its submission prefix.');
  });
  const keys = parseWitnesses(given.map(({ key }) => key));
  if (keys.length < given.length) throw new TacetError('CONFIG_ERROR', 'A witness is listed twice. List each once.');
  return given.map(({ url }, at) => {
    url.pathname = url.pathname.replace(/\/?(add-checkpoint)?$/, '/add-checkpoint');
    return { key: keys[at] as NoteKey, url };
  });
}

/** As an address names them. */
export const witnessKeys = (config: LogConfig): string[] => witnessesOf(config).map(({ key }) => formatKey(key));
