/** Checks that a server's settings can be put to without starting it. */
import { accessSync, constants, existsSync, statSync } from 'node:fs';
import { createServer } from 'node:net';
import { dirname, resolve } from 'node:path';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { listen } from './net/index.ts';

export interface Finding {
  readonly check: string;
  readonly result: 'ok' | 'failed' | 'skipped';
  readonly detail: string;
}

/** Runs one check. It passes with the text that `work` gives, and fails with its error. */
export function finding(check: string, work: () => Promise<string | Omit<Finding, 'check'>>): Promise<Finding> {
  return work().then(
    (outcome) => (typeof outcome === 'string' ? { check, result: 'ok', detail: outcome } : { check, ...outcome }),
    (error: unknown) => ({ check, result: 'failed', detail: messageOf(error) }),
  );
}

/** Names that RFC 2606 keeps for examples. */
export const isPlaceholder = (url: string): boolean => /(^|\.)example(\.(com|net|org))?$/.test(new URL(url).hostname);

/**
 * Refuses a host that is not this machine's and a port that is named twice. A port that cannot be had now is reported
 * and is no fault, since the server itself may hold it, or be started with the right to a low one.
 */
export async function checkListeners(listeners: Record<string, { host: string; port: number }>): Promise<Finding[]> {
  const findings: Finding[] = [];
  const earlier: [string, { host: string; port: number }][] = [];
  for (const [key, at] of Object.entries(listeners)) {
    const meets = (host: string): boolean =>
      host === at.host || [host, at.host].some((h) => /^(0\.0\.0\.0|::)$/.test(h));
    const [other] = earlier.find(([, { host, port }]) => port !== 0 && port === at.port && meets(host)) ?? [];
    if (other) throw new TacetError('CONFIG_ERROR', `${other} and ${key} are both ${at.port}. Change one.`);
    earlier.push([key, at]);
    await tryListening(at.host, 0);
    await tryListening(at.host, at.port, key).catch((error) => {
      const detail = `${messageOf(error)} This would stop a start, unless it is this server that holds the port.`;
      findings.push({ check: key, result: 'skipped', detail });
    });
  }
  return findings;
}

async function tryListening(host: string, port: number, key?: string): Promise<void> {
  const server = createServer((socket) => socket.destroy());
  await listen(server, { host, port }, key && `the setting ${key}`).finally(() => server.close());
}

/** Refuses a folder that this user could neither write in nor make. */
export function checkDataFolder(folder: string): void {
  let nearest = resolve(folder);
  while (!existsSync(nearest) && nearest !== dirname(nearest)) nearest = dirname(nearest);
  const refuse = (cause: string): never => {
    throw new TacetError('CONFIG_ERROR', `The data folder ${folder} cannot be used: ${cause}.`);
  };
  if (!statSync(nearest).isDirectory()) refuse(`${nearest} is a file`);
  try {
    accessSync(nearest, constants.W_OK | constants.X_OK);
  } catch {
    refuse(`this user may not write in ${nearest}`);
  }
}
