import { decodeCell, decodeReplyFrame, encodeCell, encodeFrame, type Flight, NO_BYTES } from '@tacet/shared/call';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { decodeHubReply, encodeHubRequest, type HubReply, roomIn } from '@tacet/shared/hub';
import type { CellContent, LaneKeys } from './cells.ts';
import { Silence } from './silence.ts';

/** While calls want every cell, requests for directories get one in this many. */
const ONE_CELL_IN = { routine: 8, urgent: 2 };
/** A request is given up once it has lost this many cells, over at least this long. */
const PATIENCE = { cells: 16, ms: 10_000 };

/** The keys of a gateway behind the lane's hub. */
export interface GatewayKeys extends LaneKeys {
  readonly gatewayKey: string;
}

interface SliceRequest {
  readonly gatewayKey: string;
  readonly offset: number;
  /** Whether a caller is waiting for it. */
  urgent(): boolean;
  readonly since: number;
  tries: number;
  resolve(reply: HubReply): void;
  reject(error: TacetError): void;
}

const LATE = new TacetError('GATEWAY_UNREACHABLE', 'The gateway does not answer the hub in time.');

const COVER: CellContent = { bytes: NO_BYTES, deliver: (reply) => void decodeHubReply(reply), end: () => {} };

/**
 * Fills the cells of a lane to a hub: with a call's cell for its gateway, with a request for a slice of a directory,
 * or with cover. What a gateway does reaches only that gateway's calls and keys, and never the lane.
 */
export class HubCells {
  /** By gateway, in the order of their turns, so that one long directory holds up no other. */
  readonly #waiting = new Map<string, SliceRequest[]>();
  /** By gateway, for each one that left its latest cell unanswered. */
  readonly #silences = new Map<string, Silence>();
  readonly #now: () => number;
  #cellsSinceClaim = 0;

  constructor(now: () => number) {
    this.#now = now;
  }

  /** Resolves with the hub's answer, which may be a refusal. */
  askSlice(gatewayKey: string, offset: number, urgent: () => boolean): Promise<HubReply> {
    return new Promise((resolve, reject) =>
      this.#queue({ gatewayKey, offset, urgent, since: this.#now(), tries: 0, resolve, reject }),
    );
  }

  /** Why each gateway that is not answering is not, by its key. */
  get faults(): Record<string, string> {
    const all = [...this.#silences].map(([key, silence]) => [key, silence.describe(this.#now())]);
    return Object.fromEntries(all.filter(([, fault]) => fault));
  }

  isFailing(gatewayKey: string, now: number): boolean {
    return this.#silences.get(gatewayKey)?.lasts(now) ?? false;
  }

  failWaiting(error: TacetError): void {
    for (const request of [...this.#waiting.values()].flat()) request.reject(error);
    this.#waiting.clear();
  }

  /** Asked once for each of the lane's cells: whether to keep it from the calls. Requests also take any that is spare. */
  claimsCell(): boolean {
    if (++this.#cellsSinceClaim < ONE_CELL_IN.urgent || this.#waiting.size === 0) return false;
    if (this.#cellsSinceClaim < ONE_CELL_IN.routine && !this.#urgent) return false;
    this.#cellsSinceClaim = 0;
    return true;
  }

  /** Fills a cell that no call has taken: with a waiting request for a directory, or else with cover. */
  spare(mayAsk: boolean): CellContent {
    const [gatewayKey, requests] = this.#urgent ?? this.#waiting.entries().next().value ?? [];
    if (!mayAsk || !gatewayKey || !requests) return COVER;
    const request = requests.shift() as SliceRequest;
    this.#waiting.delete(gatewayKey);
    if (requests.length > 0) this.#waiting.set(gatewayKey, requests);
    let reply: HubReply | undefined;
    return {
      bytes: encodeHubRequest({ kind: 'directory', gatewayKey, offset: request.offset }),
      deliver: (bytes) => {
        reply = decodeHubReply(bytes);
      },
      end: (fault) => {
        if (reply) request.resolve(reply);
        else if (++request.tries < PATIENCE.cells || this.#now() - request.since < PATIENCE.ms) this.#queue(request);
        else request.reject(fault ?? new TacetError('GATEWAY_UNREACHABLE', 'The hub does not answer in time.'));
      },
    };
  }

  /** The ordinary cell that a direct client would send, behind its gateway's key. */
  wrap(flight: Flight, keys: GatewayKeys, hub: LaneKeys, at: number): CellContent {
    const { key, cell } = keys.at(at);
    let sealed: ReturnType<typeof key.seal>;
    try {
      if (cell.up > roomIn(hub.at(at).cell).up) throw new Error("Its cells do not fit the hub's.");
      sealed = key.seal(encodeCell('up', encodeFrame(flight.frames[0]), cell.up - key.requestOverhead));
    } catch (error) {
      const fault = new TacetError('HUB_MISFIT', `No cell can be made for the gateway. ${messageOf(error)}`);
      return { ...COVER, end: () => flight.end(this.#now(), fault) };
    }
    let cause: TacetError | undefined;
    return {
      bytes: encodeHubRequest({ kind: 'cell', gatewayKey: keys.gatewayKey, cell: sealed.bytes }),
      deliver: (bytes) => {
        const reply = decodeHubReply(bytes);
        if (!reply) return this.#heard(keys, LATE);
        try {
          if (reply.kind === 'refusal') throw TacetError.passOn(reply.code, reply.message);
          const frame = decodeReplyFrame(
            decodeCell('down', sealed.open(reply.kind === 'cell' ? reply.cell : NO_BYTES)),
          );
          if (frame) flight.deliver(frame, this.#now());
        } catch (error) {
          cause =
            reply.kind === 'refusal'
              ? (error as TacetError)
              : new TacetError('BAD_REPLY', `The reply through the hub is not the gateway's. ${messageOf(error)}`);
        }
        // The link's rate follows the load, so this is worth a long wait. For any later frame it is a loss: the
        // gateway's own deferral would settle an abort, and renew the call's patience for ever.
        if (cause?.code === 'OVERLOADED' && flight.frames[0]?.opening) {
          flight.deliver({ kind: 'retry', cause }, this.#now());
        }
        keys.report(key, cause);
        this.#heard(keys, cause);
      },
      end: (fault) => flight.end(this.#now(), fault ?? cause),
    };
  }

  #heard({ gatewayKey }: GatewayKeys, fault: TacetError | undefined): void {
    const silence = this.#silences.get(gatewayKey) ?? new Silence();
    silence.report(fault, this.#now());
    if (fault) this.#silences.set(gatewayKey, silence);
    else this.#silences.delete(gatewayKey);
  }

  get #urgent(): [string, SliceRequest[]] | undefined {
    for (const entry of this.#waiting) if (entry[1][0]?.urgent()) return entry;
    return undefined;
  }

  #queue(request: SliceRequest): void {
    const others = this.#waiting.get(request.gatewayKey);
    if (others) others.push(request);
    else this.#waiting.set(request.gatewayKey, [request]);
  }
}
