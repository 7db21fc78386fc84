import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '@tacet/runtime/log';
import { decodeUtf8, utf8 } from '@tacet/shared/bytes';
import { messageOf } from '@tacet/shared/errors';
import { NEVER, type Store } from '../store/store.ts';
import type { EndpointLink } from './link.ts';

const AGAIN_MS = { known: 60_000, unknown: 500 };

const entryOf = (name: string): string => `endpoint-key.v1:${name}`;

/** The key that an agent's endpoint last gave, for its address. */
export async function readEndpointKey(store: Store, name: string): Promise<string | undefined> {
  const stored = await store.get('settings', entryOf(name));
  return stored && decodeUtf8(stored);
}

/** Follows one endpoint's key. The gateway only prints it: a client trusts the key in its own address. */
export class KeyWatch {
  key: string | undefined;
  /** Resolves after the first try, whatever came of it. */
  readonly started: Promise<void>;
  readonly #stop = new AbortController();

  constructor(link: EndpointLink, store: Store, logger: Logger) {
    const { signal } = this.#stop;
    let fault: string | undefined;
    const look = async (): Promise<void> => {
      try {
        this.key ??= await readEndpointKey(store, link.name);
        const key = await link.key();
        if (key !== this.key) {
          await store.put('settings', entryOf(link.name), utf8(key), NEVER);
          if (this.key)
            logger.warn({ agent: link.name }, 'The endpoint has a new key, so its callers need a new address.');
        }
        [this.key, fault] = [key, undefined];
      } catch (error) {
        if (!signal.aborted && fault !== messageOf(error)) logger.warn({ agent: link.name }, messageOf(error));
        fault = messageOf(error);
      }
    };
    this.started = look();
    void this.started.then(async () => {
      while (await sleep(fault ? AGAIN_MS.unknown : AGAIN_MS.known, true, { signal, ref: false }).catch(() => false)) {
        await look();
      }
    });
  }

  close(): void {
    this.#stop.abort();
  }
}
