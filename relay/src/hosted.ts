import { randomInt } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { type ClientAnswer, type Exchange, Faults, type RelayFault } from '@tacet/runtime/forwarding/answer';
import { Poster, RESPONSE_BYTES, type StreamedBody } from '@tacet/runtime/forwarding/post';
import { Trunk } from '@tacet/runtime/forwarding/trunk';
import type { WaitingCell } from '@tacet/runtime/forwarding/trunk-socket';
import { Budget, RateLimiter, type Share } from '@tacet/runtime/limits';
import type { Logger } from '@tacet/runtime/log';
import type { HostedPlan } from './plan.ts';
import { samplesOf, Usage, type UsageSample } from './usage.ts';

/** No one gateway can leave the others without room for the largest reply. */
const LARGE_REPLY_BYTES = { each: 2 * RESPONSE_BYTES, all: 3 * RESPONSE_BYTES };
const WARN_EVERY_MS = 60_000;
/** Cells leave for a gateway at most this often, so that under load one write and one wake-up serve many. */
const BATCH_MS = 4;

/** One gateway, with connections and limits that it shares with no other. */
export class HostedGateway {
  readonly plan: HostedPlan;
  readonly usage: Usage;
  /** For trunk replies that are larger than a cell, while they arrive or wait for a slow client. */
  readonly room: Share;
  readonly #logger: Logger;
  readonly #poster: Poster;
  readonly #trunk: Trunk | undefined;
  readonly #warned = new Set<string>();
  #warnedSince = performance.now();
  readonly #requests = new RateLimiter();
  #batch: WaitingCell[] = [];
  #flushedAt = 0;

  constructor(plan: HostedPlan, usage: Usage, largeReplies: Budget, logger: Logger) {
    this.plan = plan;
    this.usage = usage;
    this.room = largeReplies.share(this, LARGE_REPLY_BYTES.each);
    this.#logger = logger;
    this.#poster = new Poster(plan);
    this.#trunk = plan.trunkSockets > 0 ? new Trunk(plan, usage, this.room) : undefined;
  }

  /** Why a request cannot be taken, judged from its head alone. */
  refusal(chunked: boolean, length: number | undefined): RelayFault | undefined {
    if (chunked && !this.plan.chunked) return Faults.chunkedRefused;
    if (length === 0) return Faults.empty;
    if (length !== undefined && length > this.plan.maxBodyBytes) return Faults.tooLarge;
    if (this.plan.rate > 0 && !this.#requests.admit(this.plan.rate)) return Faults.gatewayRate;
    return undefined;
  }

  /** Takes a place for a cell, which the caller gives back by lowering `usage.cellsInFlight`. */
  admitCell(): boolean {
    if (this.usage.cellsInFlight >= this.plan.maxInFlight) return false;
    this.usage.cellsInFlight++;
    return true;
  }

  get hasRoomForStream(): boolean {
    return this.usage.streams < this.plan.maxStreams;
  }

  sendCell(cell: Uint8Array, answer: ClientAnswer): void {
    this.usage.requests.cell++;
    this.usage.bytesUp += cell.length;
    if (this.#batch.push({ cell, answer }) > 1) return;
    const waitMs = Math.round(this.#flushedAt + BATCH_MS - performance.now());
    if (waitMs > 0) setTimeout(this.#flush, Math.min(waitMs, BATCH_MS));
    else setImmediate(this.#flush);
  }

  sendStream(kind: 'stream' | 'tunnel', upload: StreamedBody, answer: ClientAnswer): Exchange {
    this.usage.requests[kind]++;
    return this.#poster.stream(upload, answer);
  }

  noteFault(fault: RelayFault): void {
    this.usage.countFault(fault);
    if (fault.status > 501) this.#warn(fault.detail);
  }

  noteStatus(status: number): void {
    if (status !== 401 && status !== 403) return;
    const { secret, tls } = this.plan;
    const shown = [secret && 'secret', tls.cert && 'certificate'].filter(Boolean).join(' or ');
    const credentials = shown
      ? `it refuses the relay's ${shown}`
      : 'it takes requests only from a relay that it knows, and this one has no credentials for it';
    // Some gateways give these statuses where RFC 9458 §5.3 has the key problem, and a relay cannot tell which is meant.
    const key = 'a client sealed its request to a key id that the gateway does not hold, and needs the current keys';
    this.#warn(
      `The gateway answered ${status}. Either ${shown ? `${credentials}, or ${key}` : `${key}, or ${credentials}`}.`,
    );
  }

  nextSecond(): void {
    this.#trunk?.tick();
    if (performance.now() - this.#warnedSince < WARN_EVERY_MS) return;
    this.#warned.clear();
    this.#warnedSince = performance.now();
  }

  close(): Promise<void> {
    this.#trunk?.close();
    return this.#poster.close();
  }

  /** Shuffled, because cells that were read from one client's socket together would otherwise be neighbours. */
  readonly #flush = (): void => {
    const batch = this.#batch;
    this.#batch = [];
    this.#flushedAt = performance.now();
    for (let last = batch.length - 1; last > 0; last--) {
      const picked = randomInt(last + 1);
      [batch[last], batch[picked]] = [batch[picked] as WaitingCell, batch[last] as WaitingCell];
    }
    if (!this.#trunk?.send(batch)) for (const { cell, answer } of batch) this.#poster.cell(cell, answer);
  };

  // A line for each request would be a record of traffic.
  #warn(message: string): void {
    if (this.#warned.has(message)) return;
    this.#warned.add(message);
    this.#logger.warn({ gateway: this.plan.name }, message);
  }
}

/** The gateways by path, across reloads. */
export class HostedGateways {
  readonly #logger: Logger;
  readonly #largeReplies = new Budget(LARGE_REPLY_BYTES.all);
  readonly #byPath = new Map<string, HostedGateway>();
  /** Changed or removed gateways, each with the time at which its open requests are cut. */
  readonly #leaving = new Map<HostedGateway, number>();
  /** Counts outlive a gateway's settings, so that a reload loses nothing billable. */
  readonly #usage = new Map<string, Usage>();

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  /** Keeps each gateway whose settings are unchanged, along with its connections. */
  configure(gateways: readonly HostedPlan[], graceMs: number): void {
    for (const [path, hosted] of this.#byPath) {
      if (gateways.some((plan) => isDeepStrictEqual(plan, hosted.plan))) continue;
      this.#byPath.delete(path);
      this.#leaving.set(hosted, performance.now() + graceMs);
    }
    for (const plan of gateways) {
      if (this.#byPath.has(plan.path)) continue;
      this.#byPath.set(plan.path, new HostedGateway(plan, this.usage(plan.name), this.#largeReplies, this.#logger));
    }
  }

  find(target = ''): HostedGateway | undefined {
    return this.#byPath.get(target) ?? this.#byPath.get(target.split('?', 1)[0] ?? '');
  }

  usage(name: string): Usage {
    const usage = this.#usage.get(name) ?? new Usage();
    this.#usage.set(name, usage);
    return usage;
  }

  get busy(): boolean {
    return [...this.#usage.values()].some((usage) => usage.cellsInFlight + usage.streams > 0);
  }

  samples(): UsageSample[] {
    return [...this.#usage].flatMap(([name, usage]) => samplesOf(name, usage));
  }

  nextSecond(): void {
    for (const hosted of this.#byPath.values()) hosted.nextSecond();
    for (const [hosted, cutAt] of this.#leaving) {
      if (performance.now() < cutAt) continue;
      this.#leaving.delete(hosted);
      void hosted.close();
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.#byPath.values(), ...this.#leaving.keys()].map((hosted) => hosted.close()));
  }
}
