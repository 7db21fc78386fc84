import { periodAt } from '../directory/directory.ts';
import { parseDirectory } from '../directory/signed.ts';
import { KeyHistory, keyTimes, type Standing } from './history.ts';

/**
 * What a relay knows of one gateway's directories. Only the relay can tell a client that has just started whether
 * others may still be calling under earlier keys: the gateway could lie about anything it signs.
 */
export class RelayRule {
  readonly #history = new KeyHistory();
  #servedAt: number | undefined;
  /** When every lease on what has been served so far is over. */
  #leasesEndAt = 0;
  #settlesAt = 0;
  /** Until then the relay cannot say what it served before it started. */
  #knowsFrom = Number.POSITIVE_INFINITY;
  #moved = false;

  /** The operator has pointed the relay elsewhere, so the next directory may differ in any way. It still waits. */
  gatewayMoved(): void {
    this.#moved = true;
  }

  /**
   * Judges a fetched document. The relay serves it unless it is `behind`, `goes back` or `contradicts`.
   * One that does not parse is of no use to any client here, and changes nothing.
   */
  offer(signed: string, now: number): Standing | 'unreadable' {
    const directory = parseDirectory(signed);
    if (!directory) return 'unreadable';
    let standing = this.#history.judge(directory, now);
    if (this.#moved && standing !== 'follows') standing = 'replaces';
    if (standing !== 'follows' && standing !== 'replaces') return standing;
    this.#moved = false;
    this.#followClock(now);
    this.#history.accept(directory, now, standing === 'replaces');
    if (standing === 'replaces') this.#settlesAt = this.#leasesEndAt;
    this.#knowsFrom = Math.min(this.#knowsFrom, now + (standing === 'replaces' ? 0 : keyTimes(directory).delayMs));
    return standing;
  }

  /**
   * Notes that a client is given the directory now. Returns how long that client must wait before it calls, or
   * nothing if the relay is too new to know.
   */
  serve(now: number): number | undefined {
    const { last } = this.#history;
    if (!last) return undefined;
    this.#followClock(now);
    this.#servedAt = now;
    this.#leasesEndAt = Math.max(this.#leasesEndAt, now + keyTimes(last).delayMs);
    return now < this.#knowsFrom ? undefined : Math.max(0, Math.ceil(this.#settlesAt - now));
  }

  /** Whether the directory being served has a key for now. */
  isCurrent(now: number): boolean {
    return periodAt(this.#history.last?.periods ?? [], now) !== undefined;
  }

  /** A clock that is set back must not stretch a wait. */
  #followClock(now: number): void {
    const back = (this.#servedAt ?? now) - now;
    if (back <= 0) return;
    this.#servedAt = now;
    this.#leasesEndAt -= back;
    this.#settlesAt -= back;
    this.#knowsFrom -= back;
  }
}
