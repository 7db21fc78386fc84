import { concat, Reader } from '@tacet/shared/bytes';
import { decodeFrame, encodeFrame, NO_BYTES } from '@tacet/shared/call';
import type { GatewayState } from '../../state/index.ts';
import type { Fetch, Poll } from '../edge/protocol.ts';

const LEASE_MS = 6000;
const RENEW_MS = 1000;
/** Taken off a request's wait, for the answer's way back. */
const HOP_MS = 3;
/** How long past its wait an answer is still expected. */
const GRACE_MS = 2000;
const MODES = ['held', 'run', 'resume', 'store'] as const;
const ANSWER = 0xff;

type Serve = (request: Poll | Fetch) => Promise<Uint8Array>;

/**
 * Carries a frame to the node that holds its call, through the store's channels, so that any node serves any cell.
 * Messages are sealed under the identity key: Redis sees no call id and no content. Each names its recipient, or
 * whoever can write to Redis could hand one caller's answer to another node's request of the same number.
 */
export class Fleet {
  readonly #state: Pick<GatewayState, 'store' | 'identity'>;
  readonly #node: string;
  readonly #asked = new Map<number, (answer: Uint8Array | undefined) => void>();
  #nextId = 0;
  #leave: () => void = () => {};

  constructor(state: Pick<GatewayState, 'store' | 'identity'>, node: string) {
    this.#state = state;
    this.#node = node;
  }

  /** Takes this node's lease, and answers other nodes' requests with `serve`. */
  async join(serve: Serve): Promise<void> {
    const { store } = this.#state;
    const renew = (): Promise<void> =>
      store.put('markers', leaseOf(this.#node), Uint8Array.of(1), Date.now() + LEASE_MS);
    // A message that cannot be read or answered is a lost frame, which its client sends again.
    const stop = await store.subscribe(
      channelOf(this.#node),
      (message) => void this.#hear(message, serve).catch(() => {}),
    );
    const timer = setInterval(() => void renew().catch(() => {}), RENEW_MS);
    this.#leave = (): void => {
      clearInterval(timer);
      stop();
    };
    await renew();
  }

  /** The holder's answer; empty if it did not come; nothing if that node's lease has ended. */
  async forward(holder: string, request: Poll | Fetch): Promise<Uint8Array | undefined> {
    const { capacity, until } = request;
    const { mode, frame } = 'frame' in request ? request : encodeFetch(request);
    const id = this.#nextId++ >>> 0;
    // Relative, since the nodes' clocks differ by more than a reply is held.
    const waitMs = Math.max(0, Math.round(until - Date.now() - HOP_MS));
    const head = Buffer.alloc(21);
    head.writeUInt8(MODES.indexOf(mode), 0);
    head.writeUInt32BE(id, 1);
    head.writeUInt32BE(capacity, 5);
    head.writeUInt32BE(waitMs, 9);
    head.write(this.#node, 13, 'hex');
    let timer: NodeJS.Timeout | undefined;
    const answered = new Promise<Uint8Array | undefined>((resolve) => {
      this.#asked.set(id, resolve);
      timer = setTimeout(resolve, waitMs + GRACE_MS, undefined).unref();
    });
    try {
      const answer = (await this.#send(holder, head, frame)) ? await answered : undefined;
      return answer ?? ((await this.#state.store.get('markers', leaseOf(holder))) && NO_BYTES);
    } finally {
      clearTimeout(timer);
      this.#asked.delete(id);
    }
  }

  async close(): Promise<void> {
    this.#leave();
    // If the store is down, the lease runs out by itself.
    await this.#state.store.delete('markers', leaseOf(this.#node)).catch(() => {});
  }

  async #hear(message: Uint8Array, serve: Serve): Promise<void> {
    const reader = new Reader(this.#state.identity.unwrap(message));
    if (Buffer.from(reader.bytes(8)).toString('hex') !== this.#node) return;
    const mode = MODES[reader.u8()];
    const id = reader.u32();
    if (!mode) return this.#asked.get(id)?.(new Uint8Array(reader.rest()));
    const [capacity, until, asker] = [
      reader.u32(),
      Date.now() + reader.u32(),
      Buffer.from(reader.bytes(8)).toString('hex'),
    ];
    const frame = new Uint8Array(reader.rest());
    const answer = await serve(
      mode === 'run' || mode === 'resume'
        ? { ...decodeFetch(frame), first: mode === 'run', capacity, until }
        : { mode, frame, capacity, until },
    );
    const head = Buffer.alloc(5, ANSWER);
    head.writeUInt32BE(id, 1);
    await this.#send(asker, head, answer);
  }

  #send(node: string, head: Uint8Array, body: Uint8Array): Promise<boolean> {
    return this.#state.store.publish(
      channelOf(node),
      this.#state.identity.wrap(concat([Buffer.from(node, 'hex'), head, body])),
    );
  }
}

/** Between nodes, a fetch has the layout of a frame with no slice. */
function encodeFetch({ callId, stream, first, offset, ack }: Fetch): { mode: 'run' | 'resume'; frame: Uint8Array } {
  const fields = { callId, poll: stream, ack, gap: { offset, length: 0 } };
  const frame = encodeFrame({ ...fields, abort: false, offset: 0, data: NO_BYTES });
  return { mode: first ? 'run' : 'resume', frame };
}

function decodeFetch(bytes: Uint8Array): Pick<Fetch, 'callId' | 'stream' | 'offset' | 'ack'> {
  const { callId = NO_BYTES, poll = 0, ack = 0, gap } = decodeFrame(bytes) ?? {};
  return { callId, stream: poll, ack, offset: gap?.offset ?? 0 };
}

const leaseOf = (node: string): string => `lease:${node}`;
const channelOf = (node: string): string => `node:${node}`;
