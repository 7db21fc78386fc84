/** The experiment for the probing relay: it sends a recorded cell again many times, and times the gateway. */
import { randomFillSync } from 'node:crypto';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { TacetError } from '@tacet/shared/errors';
import { TRUNK_PROTOCOL } from '@tacet/shared/http';
import { decodeTrunkReply, encodeTrunkCell, type TrunkReply } from '@tacet/shared/trunk';
import { WebSocket } from 'ws';
import type { Features } from '../model.ts';
import { mean, quantile, range } from '../numbers.ts';
import { shuffled } from '../random.ts';
import { type CrowdOptions, withCrowd } from './crowd.ts';

export interface Probing {
  /** Each pair is a real cell and cover, and is one trial. */
  readonly pairs: number;
  readonly controlPairs: number;
  /** How often each cell of a pair is probed, in turns. */
  readonly repeats: number;
  /** How many copies make one probe. */
  readonly copies: number;
}

/** For each pair, the first cell's timings less the second's, and which of the two was real. */
export interface Probed {
  readonly features: Features[];
  readonly labels: string[];
}

/** The control makes one cell of a pair cost as much more as opening this share of its copies again. */
const PLANTED_COST = 0.1;
/** A request's key id and suite, which are all that a gateway reads before it starts to decrypt. */
const HEADER_BYTES = 7;
const PATIENCE_MS = 60_000;

/** Records the cells of calls and of cover, and probes the gateway with them once the calls have ended. */
export function probeGateway(
  options: Omit<CrowdOptions, 'size'>,
  { pairs, controlPairs, repeats, copies }: Probing,
  onProgress: (done: number) => void,
): Promise<{ live: Probed; control: Probed }> {
  const { cell, random, signal } = options;
  const size = 8;
  return withCrowd({ ...options, size }, async (crowd) => {
    const busy = size / 2;
    const callMs = Math.ceil((2 * cell.tickMs * (pairs + controlPairs)) / busy);
    await Promise.all(range(busy).map((index) => crowd.clients.call('wait', index, callMs)));
    const recorded = shuffled(random, (await crowd.disperse()).cells);
    const real = recorded.filter(({ frame }) => frame).map(({ sealed }) => sealed);
    const cover = recorded.filter(({ frame }) => !frame).map(({ sealed }) => sealed);
    const next = (cells: Uint8Array[]): Uint8Array => {
      cells.push(cells.shift() as Uint8Array);
      return cells[0] as Uint8Array;
    };
    const repeated = (sealed: Uint8Array): Uint8Array[] => range(copies).map(() => sealed);
    const burdened = (sealed: Uint8Array): Uint8Array[] => [
      ...repeated(sealed),
      ...range(copies * PLANTED_COST).map(() => randomFillSync(new Uint8Array(sealed), HEADER_BYTES)),
    ];

    const prober = await Prober.connect(crowd.gatewayUrl);
    const outcome = { live: { features: [], labels: [] } as Probed, control: { features: [], labels: [] } as Probed };
    try {
      const kinds = shuffled(random, [...range(pairs).map(() => 'live'), ...range(controlPairs).map(() => 'control')]);
      for (const [done, kind] of kinds.entries()) {
        signal?.throwIfAborted();
        onProgress(done / kinds.length);
        const { features, labels } = kind === 'live' ? outcome.live : outcome.control;
        const pair = [kind === 'live' ? repeated(next(real)) : burdened(next(cover)), repeated(next(cover))];
        const swapped = labels.length % 2 === 1;
        if (swapped) pair.reverse();
        const timings: [Features[], Features[]] = [[], []];
        for (let turn = 0; turn < repeats; turn++) {
          for (const side of shuffled(random, [0, 1] as const)) {
            timings[side].push(await prober.time(pair[side] as Uint8Array[], copies));
          }
        }
        features.push(compare(...timings));
        labels.push(swapped ? 'second' : 'first');
      }
    } finally {
      prober.close();
    }
    return outcome;
  });
}

/** Other work only ever adds time, so the least of several timings is the cleanest. Ratios cancel a slow spell. */
function compare(first: readonly Features[], second: readonly Features[]): Features {
  const entries = Object.keys(first[0] ?? {}).flatMap((name) => {
    const logs = (timings: readonly Features[]): number[] => timings.map((timing) => Math.log1p(timing[name] ?? 0));
    const [a, b] = [logs(first), logs(second)];
    return [
      [`${name}, least`, Math.min(...a) - Math.min(...b)],
      [`${name}, mean`, mean(a) - mean(b)],
    ];
  });
  return Object.fromEntries(entries);
}

/** A relay's trunk to the gateway. */
class Prober {
  readonly #trunk: WebSocket;
  readonly #socket: Socket;
  readonly #waiting = new Map<number, (reply: TrunkReply & { at: number }) => void>();
  #ids = 0;

  static async connect(gatewayUrl: string): Promise<Prober> {
    const trunk = new WebSocket(gatewayUrl, TRUNK_PROTOCOL);
    const [[{ socket }]] = await Promise.all([once(trunk, 'upgrade'), once(trunk, 'open')]);
    return new Prober(trunk, socket);
  }

  private constructor(trunk: WebSocket, socket: Socket) {
    this.#trunk = trunk;
    this.#socket = socket;
    trunk.on('error', () => trunk.terminate());
    trunk.on('message', (message: Buffer, binary) => {
      if (!binary) return;
      const reply = decodeTrunkReply(message);
      this.#waiting.get(reply.id)?.({ ...reply, at: performance.now() });
      this.#waiting.delete(reply.id);
    });
  }

  /** Sends the cells at once. Only the replies to the first `counted` of them are looked at. */
  async time(cells: readonly Uint8Array[], counted: number): Promise<Features> {
    let timer: NodeJS.Timeout | undefined;
    const silence = new Promise<never>((_, reject) => {
      timer = setTimeout(reject, PATIENCE_MS, new TacetError('TESTBED_FAILED', 'The gateway did not answer a probe.'));
    });
    return Promise.race([this.#measure(cells, counted), silence]).finally(() => clearTimeout(timer));
  }

  close(): void {
    this.#trunk.terminate();
  }

  async #measure(cells: readonly Uint8Array[], counted: number): Promise<Features> {
    // A cell of the wrong size is refused without being held, so its answer shows when the gateway got to it.
    const stub = (cells[0] as Uint8Array).subarray(0, HEADER_BYTES);
    this.#socket.cork();
    const pending = cells.map((cell) => this.#send(cell));
    const behind = this.#send(stub);
    const start = performance.now();
    this.#socket.uncork();
    const first = await behind;
    // This one waits for whatever work the copies left to be done later.
    const second = await this.#send(stub);
    const replies = (await Promise.all(pending)).slice(0, counted);
    const times = replies.map(({ at }) => at - start).sort((a, b) => a - b);
    return {
      refusal: first.at - start,
      'second refusal': second.at - start,
      'between refusals': second.at - first.at,
      'mean reply': mean(times),
      'late replies': quantile(times, 0.9),
      'not served': replies.filter(({ status }) => status !== 200).length,
    };
  }

  #send(cell: Uint8Array): Promise<TrunkReply & { at: number }> {
    const id = this.#ids++;
    this.#trunk.send(encodeTrunkCell(id, cell));
    return new Promise((resolve) => this.#waiting.set(id, resolve));
  }
}
