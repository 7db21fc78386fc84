import { TacetError } from '@tacet/shared/errors';
import type { Flag } from './command.ts';

export const CONFIG: Flag = {
  spec: '--config <file>',
  help: 'settings in YAML or JSON; flags and variables win over it',
};
export const JSON_OUTPUT: Flag = { spec: '--json', help: 'print JSON' };
export const DATA: Flag = { spec: '--data <dir>', help: "where state is kept (default: the user's data folder)" };
export const DATA_KEY: Flag = {
  spec: '--data-key-file <file>',
  help: 'the key that encrypts it (default: data.key in --data)',
};
export const VIA: Flag = { spec: '--via <hub-address>', help: 'reach gateways through this hub, over one lane' };
export const LOG_LEVEL: Flag = { spec: '--log-level <level>', help: 'debug, info, warn, error or silent' };
export const INSECURE_HTTP: Flag = { spec: '--insecure-http', help: 'allow plain HTTP beyond loopback' };

export const RPC: Flag = { spec: '--rpc <url>', help: 'the JSON-RPC URL of a chain node that you trust' };
export const TRUSTED_WITNESS: Flag = {
  spec: '--witness <key>',
  help: "a witness's verifier key; a majority of them must have cosigned; repeatable",
  repeat: true,
};

/** For servers, which keep transparency logs. */
export const LOGS: readonly Flag[] = [
  { spec: '--witness <key@url>', help: 'a witness that cosigns the logs; repeatable', key: 'witnesses', repeat: true },
  { spec: '--log-dir <dir>', help: 'keep the logs in this folder as static files, to be served' },
];

/** For commands that act on a gateway's store. `withState` in `run/state.ts` opens it. */
export const STATE: readonly Flag[] = [
  CONFIG,
  DATA,
  { spec: '--redis <url>', help: "the fleet's Redis; put a URL that holds a password in TACET_REDIS" },
  { spec: '--redis-may-lose-writes', help: 'accept a Redis that may lose writes, so that a call can run twice' },
  { spec: '--identity-file <file>', help: 'the long-term key (default: identity.pem in --data)' },
];

export const LISTENER: readonly Flag[] = [
  { spec: '--port <n>', help: 'the port to listen on (default: a free one)' },
  { spec: '--host <address>', help: 'the address to listen on (default: 127.0.0.1)' },
  { spec: '--tls-cert <file>', help: 'serve HTTPS with this PEM certificate chain' },
  { spec: '--tls-key <file>', help: "that certificate's PEM key" },
  INSECURE_HTTP,
];

/** Reads the values of a `NAME=URL` flag into a map. */
export function namedUrls(flag: string, values: readonly string[]): Record<string, string> {
  const entries = new Map<string, string>();
  for (const value of values) {
    const [, name, url] = /^([^=:/]+)=(.+)$/s.exec(value) ?? [];
    if (!name || !url)
      throw new TacetError('CONFIG_ERROR', `${flag} takes NAME=URL, as in billing=http://127.0.0.1:9000.`);
    if (entries.has(name)) throw new TacetError('CONFIG_ERROR', `${flag} names ${name} twice.`);
    entries.set(name, url);
  }
  return Object.fromEntries(entries);
}

/** Gives each named entry its new URL. What the file says of that name besides, such as whom to trust, stays. */
export function withUrls(urls: unknown, inFile: unknown): Record<string, unknown> {
  const entries = Object.entries(urls as object).map(([name, url]) => {
    const entry = Object.hasOwn(Object(inFile), name) ? (inFile as Record<string, unknown>)[name] : undefined;
    return [name, withUrl(url, entry)];
  });
  return Object.fromEntries(entries);
}

export const withUrl = (url: string, entry: unknown): unknown => (entry instanceof Object ? { ...entry, url } : url);

export const TELEMETRY: readonly Flag[] = [
  { spec: '--metrics-port <n>', help: 'the port of /healthz, /readyz and /metrics (default: a free one)' },
  { spec: '--metrics-host <address>', help: 'the address of that port (default: 127.0.0.1)' },
  { spec: '--otlp-url <url>', help: 'send spans to this OTLP/HTTP traces URL' },
];
