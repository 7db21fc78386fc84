import { encodeCell, NO_BYTES } from '@tacet/shared/call';
import { hasCode, messageOf, TacetError } from '@tacet/shared/errors';
import { decodeHubRequest, encodeHubReply, type HubReply, type HubRequest } from '@tacet/shared/hub';
import type { Clock, Random } from '@tacet/shared/pacing';
import { CachedDirectory } from './directory.ts';
import { allowanceMs, type HubShape, misfit } from './fit.ts';
import { LinkSchedule, type ScheduleSettings } from './schedule.ts';

/** Cells that one gateway may leave unanswered. Past this its slots go unused, so a hung one holds little. */
const MAX_IN_FLIGHT = 1024;
const MAX_QUEUE = 4096;
/** The directory is fetched no more often than this, whatever the gateway answers. */
const MIN_REFRESH_MS = 500;

/** One gateway as a link reaches it. Each method calls back once, with the bytes or the fault. */
export interface GatewayWire {
  cell(cell: Uint8Array, done: (reply: Uint8Array | TacetError) => void): void;
  directory(done: (body: Uint8Array | TacetError) => void): void;
}

export interface GatewayLinkOptions {
  readonly gatewayKey: string;
  readonly wire: GatewayWire;
  readonly schedule: ScheduleSettings;
  shape(): HubShape;
  /** Steady time, for slots and deadlines. */
  readonly clock: Clock;
  /** Unix milliseconds, for keys. */
  date(): number;
  /** For the slots alone. */
  readonly random: Random;
  /** Hears each change of what is wrong with the gateway, and nothing once it is mended. */
  report(fault: string | undefined): void;
}

type SendHubReply = (reply: HubReply) => void;

interface QueuedCell {
  readonly cell: Uint8Array;
  readonly leaveBy: number;
  readonly until: number;
  readonly answer: SendHubReply;
}

const refuse = (code: TacetError['code'], message: string): HubReply => ({ kind: 'refusal', code, message });
const UNKNOWN = refuse(
  'NOT_AT_HUB',
  "The hub does not serve this gateway. Check the address, or ask the hub's operator.",
);
const BUSY = refuse('OVERLOADED', "The hub's link to this gateway is full.");
const OLD_SHAPE = refuse('STALE_KEY', "The cell is not of a size in the gateway's directory.");

/**
 * The hub's link to one gateway: its directory, its queue, and slots that carry a queued cell or else cover. It shares
 * nothing with other links and has no I/O, so tests and the simulator run it as it is.
 */
export class GatewayLink {
  readonly counts = { forwarded: 0, cover: 0, dropped: 0, late: 0, failed: 0 };
  readonly schedule: LinkSchedule;
  /** A reload may replace it. What was served of the directory is remembered. */
  wire: GatewayWire;
  /** Settles once the first fetch of the directory has ended, either way. */
  readonly started: Promise<void>;
  readonly #options: GatewayLinkOptions;
  readonly #cache: CachedDirectory;
  readonly #queue: QueuedCell[] = [];
  #inFlight = 0;
  #fetchFault: string | undefined;
  #reported: string | undefined;
  #fetchedAt = 0;
  #cancelSlot: () => void;
  /** Unset while a fetch is under way. */
  #cancelRefresh: (() => void) | undefined;
  #closed = false;

  constructor(options: GatewayLinkOptions) {
    const { gatewayKey, wire, schedule, random, clock } = options;
    this.#options = options;
    this.wire = wire;
    this.#cache = new CachedDirectory(gatewayKey);
    this.schedule = new LinkSchedule(schedule, random, clock.now());
    this.#cancelSlot = clock.at(this.schedule.at, () => this.#fire());
    this.started = new Promise((resolve) => this.#refresh(resolve));
  }

  /** Whether it has a directory that fits, and its last fetch of one worked. */
  get up(): boolean {
    return !this.#refusal() && !this.#fetchFault;
  }

  /** Calls `answer` at most once. It may do so after `waitMs`, when the hub's reply has left without it. */
  serve(request: HubRequest, capacity: number, waitMs: number, answer: SendHubReply): void {
    const refusal = this.#refusal();
    if (refusal) answer(refusal);
    else if (request.kind === 'cell') this.#enqueue(request.cell, waitMs, answer);
    else answer(this.#cache.slice(request.offset, capacity, this.#options.date()));
  }

  close(): void {
    this.#closed = true;
    this.#cancelSlot();
    this.#cancelRefresh?.();
  }

  #refusal(): Extract<HubReply, { kind: 'refusal' }> | undefined {
    const current = this.#cache.at(this.#options.date());
    if (!current) {
      const message = `The hub has no directory for this gateway. ${this.#fetchFault ?? 'It is fetching one.'}`;
      return { kind: 'refusal', code: 'GATEWAY_UNREACHABLE', message };
    }
    const fault = misfit(this.#options.shape(), current.cell, this.schedule.settings.rate);
    return fault
      ? { kind: 'refusal', code: 'HUB_MISFIT', message: `The hub refuses this gateway. ${fault}` }
      : undefined;
  }

  #enqueue(cell: Uint8Array, waitMs: number, answer: SendHubReply): void {
    // A cell of another size would stand out on the link.
    const period = this.#cache.directory?.periods.find((each) => each.cell.up === cell.length);
    if (!period) {
      answer(OLD_SHAPE);
      return;
    }
    const now = this.#options.clock.now();
    this.schedule.count(now);
    const queued = {
      cell,
      leaveBy: now + allowanceMs(this.#options.shape(), period.cell),
      until: now + waitMs,
      answer,
    };
    if (this.#queue.length < MAX_QUEUE) this.#queue.push(queued);
    else this.#drop(queued);
  }

  #drop({ answer }: QueuedCell): void {
    this.counts.dropped++;
    answer(BUSY);
  }

  #fire(): void {
    const { clock, shape } = this.#options;
    const now = Math.max(clock.now(), this.schedule.at);
    while (this.schedule.at <= now) {
      while ((this.#queue[0]?.leaveBy ?? Infinity) < this.schedule.at) this.#drop(this.#queue.shift() as QueuedCell);
      if (this.#inFlight < MAX_IN_FLIGHT && !this.#refusal()) this.#send();
      this.schedule.advance(now, shape().cell.tickMs);
    }
    this.#cancelSlot = clock.at(this.schedule.at, () => this.#fire());
  }

  #send(): void {
    const { clock, date } = this.#options;
    const { key, cell } = this.#cache.at(date()) as NonNullable<ReturnType<CachedDirectory['at']>>;
    let cover: Uint8Array;
    try {
      // Sealed for every slot, so that a real cell leaves no sooner than cover would.
      cover = key.seal(encodeCell('up', NO_BYTES, cell.up - key.requestOverhead)).bytes;
    } catch {
      // A gateway can publish a key that nothing can be sealed to.
      this.counts.failed++;
      return;
    }
    const real = this.#queue.shift();
    this.counts[real ? 'forwarded' : 'cover']++;
    this.#inFlight++;
    this.wire.cell(real?.cell ?? cover, (reply) => {
      this.#inFlight--;
      if (reply instanceof TacetError) this.counts.failed++;
      else if (real && clock.now() > real.until) this.counts.late++;
      // Only cover earns a fetch. A client can cause the key error at will, and a fetch shows on the link.
      if (!real && hasCode(reply, 'STALE_KEY')) this.#refreshAt(this.#fetchedAt + MIN_REFRESH_MS);
      real?.answer(reply instanceof TacetError ? refuse(reply.code, reply.message) : { kind: 'cell', cell: reply });
    });
  }

  /** By the clock, and never for a client: the gateway could give each a directory of its own, and the link would show the interest. */
  #refresh(then?: () => void): void {
    const { clock, date, report } = this.#options;
    this.#cancelRefresh = undefined;
    this.wire.directory((body) => {
      try {
        if (body instanceof TacetError) throw body;
        this.#cache.offer(body, date());
        this.#fetchFault = undefined;
      } catch (error) {
        this.#fetchFault = messageOf(error);
      }
      then?.();
      if (this.#closed) return;
      const fault = this.#fetchFault ?? this.#refusal()?.message;
      if (fault !== this.#reported) report(fault);
      this.#reported = fault;
      this.#fetchedAt = clock.now();
      const waitMs = Math.max(MIN_REFRESH_MS, this.#cache.refreshMs);
      this.#cancelRefresh = clock.at(this.#fetchedAt + waitMs, () => this.#refresh());
    });
  }

  #refreshAt(time: number): void {
    if (!this.#cancelRefresh || this.#closed) return;
    this.#cancelRefresh();
    this.#cancelRefresh = this.#options.clock.at(time, () => this.#refresh());
  }
}

/** Answers what one of the hub's cells held, as a `FrameReceiver` asks. The links are by their gateways' keys. */
export function route(
  links: Pick<ReadonlyMap<string, GatewayLink>, 'get'>,
  frame: Uint8Array,
  capacity: number,
  waitMs: number,
  answer: (bytes: Uint8Array) => void,
): void {
  const reply: SendHubReply = (value) => {
    const bytes = encodeHubReply(value, capacity);
    // Whatever a gateway sends, the hub's own cell keeps its size.
    if (bytes.length <= capacity) answer(bytes);
    else reply(refuse('BAD_REPLY', "The gateway's reply is larger than its cell."));
  };
  let request: HubRequest;
  try {
    request = decodeHubRequest(frame);
  } catch (error) {
    reply(refuse('MALFORMED', messageOf(error)));
    return;
  }
  const link = links.get(request.gatewayKey);
  if (link) link.serve(request, capacity, waitMs, reply);
  else reply(UNKNOWN);
}
