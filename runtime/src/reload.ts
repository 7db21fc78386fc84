/**
 * How every server takes new settings while it runs. A reload applies all of them or none. Certificates have a way of
 * their own, so that a renewal neither waits for a signal nor applies a configuration that is still being edited.
 */
import { X509Certificate } from 'node:crypto';
import { stat } from 'node:fs/promises';
import { isDeepStrictEqual } from 'node:util';
import { metrics, type ObservableCallback } from '@opentelemetry/api';
import { messageOf, TacetError } from '@tacet/shared/errors';

/** What a reload may do to each key. One that is not listed needs a restart, so a new setting is never silently ignored. */
export type Reloadable<Config> = {
  /** `if set` may take another value, but may not be added or removed. */
  readonly [Key in keyof Config]?: 'always' | 'if set';
};

/** What a reload may change of `listenerSettings`. */
export const LISTENER_RELOADS = { tlsCert: 'if set', tlsKey: 'if set' } as const;

/** The keys whose change needs a restart. */
export function restartKeys<Config extends object>(running: Config, next: Config, rules: Reloadable<Config>): string[] {
  const keys = [...new Set([...Object.keys(running), ...Object.keys(next)])] as (keyof Config & string)[];
  return keys.filter((key) => {
    if (rules[key] === 'if set') return (running[key] === undefined) !== (next[key] === undefined);
    return rules[key] !== 'always' && !isDeepStrictEqual(running[key], next[key]);
  });
}

/** Throws if there are any such keys. It names no value, since one may be a secret. */
export function refuseRestart(keys: readonly string[]): void {
  if (keys.length === 0) return;
  throw new TacetError('CONFIG_ERROR', `The change to ${keys.join(', ')} needs a restart. Undo it to reload the rest.`);
}

export interface ReloadLog {
  info(message: string): void;
  error(message: string): void;
}

export interface Certificates {
  /** The files that the settings in force name. */
  files(): readonly (string | undefined)[];
  /** Reads them again and puts them to use, or throws and changes nothing. Returns whether any differed. */
  renew(): boolean | Promise<boolean>;
  /** The PEM chain that the listener shows now. */
  shown?(): string | undefined;
}

const LOOK_EVERY_MS = 1000;
/** A key and its certificate are replaced one after the other, so a fault is told only once it has lasted this long. */
const LOOKS_BEFORE_FAULT = 5;

/**
 * Renews certificates when their files have changed and come to rest. It looks by the clock, and through symbolic links:
 * change events miss the swap of a link higher in the path, as Kubernetes does it, and anything on a network mount.
 */
export function followCertificates(
  certificates: Certificates,
  log: ReloadLog,
  everyMs: number = LOOK_EVERY_MS,
): { lookAgain(): void; close(): void } {
  let seen: string | undefined;
  let unchangedLooks = 0;
  let fault: string | undefined;
  let closed = false;

  async function look(): Promise<void> {
    const stamp = await stampOf(certificates.files());
    unchangedLooks = stamp === seen ? unchangedLooks + 1 : 0;
    seen = stamp;
    if (stamp === undefined || closed) return;
    if (unchangedLooks === 1) {
      try {
        if (await certificates.renew()) log.info('The certificates are renewed.');
        fault = undefined;
      } catch (error) {
        fault = messageOf(error);
      }
    } else if (unchangedLooks === LOOKS_BEFORE_FAULT && fault) {
      log.error(`The certificates were not renewed: ${fault} The last good ones stay.`);
    }
  }
  const timer = setTimeout(() => look().then(() => closed || timer.refresh()), everyMs).unref();

  const expiry = metrics.getMeter('tacet').createObservableGauge('tacet_certificate_expiry_timestamp_seconds', {
    description: 'When the certificate that the listener shows expires.',
  });
  const read: ObservableCallback = (result) => {
    const chain = certificates.shown?.();
    if (chain) result.observe(Date.parse(new X509Certificate(chain).validTo) / 1000);
  };
  expiry.addCallback(read);
  return {
    lookAgain(): void {
      seen = undefined;
    },
    close(): void {
      closed = true;
      clearTimeout(timer);
      expiry.removeCallback(read);
    },
  };
}

/** Differs after any write, rename or swap. Nothing if there is no file, or one is a pipe, which can be read only once. */
async function stampOf(named: readonly (string | undefined)[]): Promise<string | undefined> {
  const files = [...new Set(named)].filter((file) => file !== undefined);
  const found = await Promise.all(files.map((file) => stat(file).catch(() => undefined)));
  if (files.length === 0 || found.some((each) => each?.isFIFO() || each?.isCharacterDevice())) return undefined;
  return JSON.stringify([files, found.map((each) => each && [each.dev, each.ino, each.size, each.ctimeMs])]);
}
