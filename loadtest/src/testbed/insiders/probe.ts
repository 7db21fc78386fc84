/** The experiment for the probing relay: it sends many recorded cells at once, and times the gateway. */
import { randomFillSync } from 'node:crypto';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { TacetError } from '@tacet/shared/errors';
import { TRUNK_PROTOCOL } from '@tacet/shared/http';
import { decodeTrunkReply, encodeTrunkCell, type TrunkReply } from '@tacet/shared/trunk';
import { WebSocket } from 'ws';
import type { Features } from '../model.ts';
import { mean, quantile, range } from '../numbers.ts';
import { pick, shuffled } from '../random.ts';
import { type CrowdOptions, withCrowd } from './crowd.ts';

/** One cell sent many times; many cells that were held back and never delivered; and a planted difference in cost. */
const KINDS = ['repeated', 'heldBack', 'planted'] as const;
type Kind = (typeof KINDS)[number];

export interface Probing {
  /** Each pair is a real cell and cover, and is one trial. */
  readonly pairs: Readonly<Record<Kind, number>>;
  /** How often each cell of a pair is probed, in turns. */
  readonly repeats: number;
  /** How many cells make one probe. */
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
/** So many clients make a call, and as many are idle. */
const CALLERS = 4;
const PATIENCE_MS = 60_000;

/** Records the cells of calls and of cover, and probes the gateway with them once the calls have ended. */
export function probeGateway(
  options: Omit<CrowdOptions, 'size'>,
  { pairs, repeats, copies }: Probing,
  onProgress: (done: number) => void,
): Promise<Record<Kind, Probed>> {
  const { cell, random, signal } = options;
  const kinds = shuffled(
    random,
    KINDS.flatMap((kind) => range(pairs[kind]).map(() => kind)),
  );
  return withCrowd({ ...options, size: 2 * CALLERS }, async (crowd) => {
    const callMs = Math.ceil((cell.tickMs * kinds.length) / CALLERS);
    await Promise.all(range(CALLERS).map((index) => crowd.clients.call('wait', index, callMs)));
    const { cells } = await crowd.disperse();
    const real = cells.filter(({ frame }) => frame);
    const cover = cells.filter(({ frame }) => !frame);
    const prober = await Prober.connect(crowd.gatewayUrl);
    const empty = (): Probed => ({ features: [], labels: [] });
    const outcome = { repeated: empty(), heldBack: empty(), planted: empty() };
    try {
      for (const [done, kind] of kinds.entries()) {
        signal?.throwIfAborted();
        onProgress(done / kinds.length);
        const { features, labels } = outcome[kind];
        const planted = kind === 'planted';
        const pair = [
          { cell: pick(random, planted ? cover : real), extra: planted ? copies * PLANTED_COST : 0 },
          { cell: pick(random, cover), extra: 0 },
        ].map((side) => ({ ...side, timings: [] as Features[] }));
        for (let turn = 0; turn < repeats; turn++) {
          for (const {
            cell: { sealed, reseal },
            extra,
            timings,
          } of shuffled(random, pair)) {
            const probe = range(copies).map(() => (kind === 'heldBack' ? reseal() : sealed));
            const garbage = range(extra).map(() => randomFillSync(new Uint8Array(sealed), HEADER_BYTES));
            timings.push(await prober.time([...probe, ...garbage], copies));
          }
        }
        const swapped = labels.length % 2 === 1;
        const [first = [], second = []] = (swapped ? pair.toReversed() : pair).map(({ timings }) => timings);
        features.push(compare(first, second));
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
