import { Readable } from 'node:stream';
import { type Fault, Faults } from './faults.ts';
import type { Tenant } from './tenant.ts';

interface Sender {
  pause(): unknown;
  resume(): unknown;
}

/**
 * A request body on its way through. It slows the sender to the gateway's pace, and gives up on one that
 * sends too much or falls silent. The gateway sees it end only if `finish` is called.
 */
export class UploadBody extends Readable {
  readonly #sender: Sender;
  readonly #tenant: Tenant;
  readonly #refuse: (fault: Fault) => void;
  readonly #silence: NodeJS.Timeout;
  #bytes = 0;
  #senderPaused = false;

  constructor(sender: Sender, tenant: Tenant, readTimeoutMs: number, refuse: (fault: Fault) => void) {
    super({ highWaterMark: 64 * 1024 });
    this.#sender = sender;
    this.#tenant = tenant;
    this.#refuse = refuse;
    this.#silence = setTimeout(() => this.#senderPaused || refuse(Faults.slowSender), readTimeoutMs);
    // undici destroys the body with the exchange's error, which it also reports to the handler.
    this.on('error', () => {});
  }

  add(bytes: Uint8Array): void {
    if (this.destroyed) return;
    this.#bytes += bytes.length;
    if (this.#bytes > this.#tenant.plan.maxBodyBytes) {
      this.#refuse(Faults.tooLarge);
      return;
    }
    this.#tenant.usage.bytesUp += bytes.length;
    this.#silence.refresh();
    if (this.push(bytes)) return;
    this.#senderPaused = true;
    this.#sender.pause();
  }

  finish(): void {
    clearTimeout(this.#silence);
    if (this.#bytes === 0) this.#refuse(Faults.empty);
    else this.push(null);
  }

  override _read(): void {
    if (!this.#senderPaused) return;
    this.#senderPaused = false;
    this.#silence.refresh();
    this.#sender.resume();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    clearTimeout(this.#silence);
    this.#sender.resume();
    done(error);
  }
}
