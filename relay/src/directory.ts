import { hash } from 'node:crypto';
import type { Logger } from '@tacet/runtime/log';
import { RelayRule } from '@tacet/shared/consistency';

const WARNINGS = {
  replaces: 'The gateway has retired its keys. Its clients wait until none can be calling under the old ones.',
  'goes back':
    'The gateway sent a directory with keys that it had retired, so clients get the earlier one. ' +
    'If it was restored from a backup, or two gateways answer at its URL, its operator should run `tacet keys retire`.',
  contradicts:
    'The gateway sent other keys for a time that it had already published, so clients get the earlier directory. ' +
    'Its operator can start afresh with `tacet keys retire`.',
  untimely: "The gateway's directory has no key for now. Its clock or this relay's is wrong.",
};

export interface Copy {
  readonly body: Uint8Array;
  /** The body's hash, by which a client that has it already says so. */
  readonly tag?: string;
  /** How long calls under a directory must still wait, if the relay knows. */
  readonly waitMs?: number | undefined;
}

/** The directory that a gateway's clients get: the last one that did not go back on what they were given before. */
export class ServedDirectory {
  readonly #rule = new RelayRule();
  readonly #name: string;
  readonly #logger: Logger;
  readonly #unreadable = new WeakSet<Uint8Array>();
  #accepted: Copy | undefined;
  #warned: string | undefined;

  constructor(name: string, logger: Logger) {
    this.#name = name;
    this.#logger = logger;
  }

  gatewayMoved(): void {
    this.#rule.gatewayMoved();
  }

  /** Takes what the gateway sent. It is decoded as a client decodes it, so that both read the same thing. */
  offer(body: Uint8Array): void {
    const now = Date.now();
    const standing = this.#rule.offer(new TextDecoder().decode(body), now);
    if (standing === 'unreadable') this.#unreadable.add(body);
    if (standing === 'follows' || standing === 'replaces')
      this.#accepted = { body, tag: `"${hash('sha256', body, 'base64url')}"` };
    const news = standing === 'follows' && !this.#rule.isCurrent(now) ? 'untimely' : standing;
    const warning = (WARNINGS as Record<string, string>)[news];
    if (warning && warning !== this.#warned) this.#logger.warn({ gateway: this.#name }, warning);
    this.#warned = warning;
  }

  /** What a client gets in place of a body that was offered. */
  serve(offered: Uint8Array): Copy {
    if (!this.#accepted || this.#unreadable.has(offered)) return { body: offered };
    return { ...this.#accepted, waitMs: this.#rule.serve(Date.now()) };
  }
}
