import { type ClientAnswer, Faults, type RelayFault } from '@tacet/runtime/forwarding/answer';
import { documentPool, fetchDocument } from '@tacet/runtime/forwarding/fetch';
import { Poster } from '@tacet/runtime/forwarding/post';
import { Trunk } from '@tacet/runtime/forwarding/trunk';
import type { Upstream } from '@tacet/runtime/forwarding/upstream';
import { TacetError } from '@tacet/shared/errors';
import { Limits, MediaType, ProblemType } from '@tacet/shared/http';
import type { Pool } from 'undici';
import type { GatewayWire } from './link.ts';

type Done = (result: Uint8Array | TacetError) => void;

/** A hub passes on only cells, so a gateway gets no room for anything larger. */
const NO_ROOM = { take: (): boolean => false, release: (): void => {} };

/** The connections to one gateway. They are a relay's: a trunk where the gateway offers one, and otherwise posts. */
export class Connections implements GatewayWire {
  readonly upstream: Upstream;
  readonly #documents: Pool;
  readonly #poster: Poster;
  readonly #trunk: Trunk | undefined;
  readonly #timer: NodeJS.Timeout;

  constructor(upstream: Upstream) {
    this.upstream = upstream;
    this.#documents = documentPool(upstream);
    this.#poster = new Poster(upstream);
    if (upstream.trunkSockets > 0) this.#trunk = new Trunk(upstream, { trunkCells: 0, trunkSockets: 0 }, NO_ROOM);
    this.#timer = setInterval(() => this.#trunk?.tick(), 1000);
  }

  cell(cell: Uint8Array, done: Done): void {
    const answer = collect(done);
    if (!this.#trunk?.send([{ cell, answer }])) this.#poster.cell(cell, answer);
  }

  directory(done: Done): void {
    void fetchDocument(this.#documents, this.upstream, MediaType.directory).then((fetched) => {
      if ('body' in fetched) done(fetched.body);
      else done('fault' in fetched ? unreachable(fetched.fault) : refusedWith(fetched.status));
    });
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    this.#trunk?.close();
    await Promise.all([this.#poster.close(), this.#documents.destroy()]);
  }
}

function collect(done: Done): ClientAnswer {
  const parts: Uint8Array[] = [];
  let [status, length] = [0, 0];
  const whole = (code: number, _: unknown, body: Uint8Array): void =>
    done(code === 200 ? body : refusedWith(code, body));
  return {
    whole,
    start(code): void {
      status = code;
    },
    write(bytes, exchange): boolean {
      length += bytes.length;
      if (length > Limits.cellBytes) exchange.abort(Faults.answerTooLarge);
      else parts.push(bytes);
      return true;
    },
    end: () => whole(status, undefined, Buffer.concat(parts)),
    fail: (fault) => done(unreachable(fault)),
  };
}

const unreachable = (fault: RelayFault): TacetError =>
  new TacetError('GATEWAY_UNREACHABLE', `The hub gets no answer from the gateway (${fault.error}).`, { cause: fault });

/** None of the gateway's own words are passed on. */
function refusedWith(status: number, problem: Uint8Array = new Uint8Array()): TacetError {
  if (Buffer.from(problem).includes(ProblemType.key)) {
    return new TacetError('STALE_KEY', 'The gateway does not hold the key in its directory.');
  }
  const suspect = status === 404 ? 'URL' : (status === 401 || status === 403) && 'secret or certificate';
  const cure = suspect ? ` Check the hub's ${suspect} for it.` : '';
  const code = status === 429 || status === 503 ? 'OVERLOADED' : 'GATEWAY_UNREACHABLE';
  return new TacetError(code, `The gateway answers the hub with ${status}.${cure}`);
}
