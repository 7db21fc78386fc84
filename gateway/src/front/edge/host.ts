import { type ChildProcess, fork } from 'node:child_process';
import { createServer } from 'node:net';
import { Worker } from 'node:worker_threads';
import { steadyNow, timerClock } from '@tacet/runtime/clock';
import { listen, originOf } from '@tacet/runtime/net';
import { type Channel, connectRpc, type Remote, workerArguments, workerUrl } from '@tacet/runtime/threads';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { FrameReceiver } from './crossing.ts';
import type { EdgeKeys } from './keys.ts';
import type { Core, Edge, EdgeAccess, EdgeSettings, EdgeStats } from './protocol.ts';

const ENTRY = workerUrl('./edge.worker', import.meta.url);
/**
 * A third of the edge's young generation. A cell's buffers are freed only when that is collected, so V8's default of 16
 * keeps more of them, and pauses for longer.
 */
const SEMI_SPACE_MIB = 8;

interface EdgeWorker {
  readonly edge: Remote<Edge>;
  readonly child?: ChildProcess;
  stop(): unknown;
}

/**
 * Runs the edge: in a thread, or in several processes that accept from one socket. Threads cannot share a port.
 * Either way there is one core, so the embedded store needs nothing more.
 */
export class Edges {
  /** Rejects if an edge dies. The gateway does not carry on without one. */
  readonly failed: Promise<never>;
  readonly #members: EdgeWorker[];
  #closing = false;
  #fail: (error: TacetError) => void = () => {};

  constructor(core: Core, workers: number) {
    this.failed = new Promise((_, reject) => {
      this.#fail = reject;
    });
    this.failed.catch(() => {});
    this.#members = workers === 1 ? [this.#thread(core)] : Array.from({ length: workers }, () => this.#process(core));
  }

  /** Resolves to the origin. */
  async start(settings: EdgeSettings, keys: EdgeKeys, at: { host: string; port: number }): Promise<string> {
    const children = this.#members.flatMap(({ child }) => child ?? []);
    let [port = 0] = await this.#all((edge) => edge.start(settings, keys, children.length ? undefined : at));
    if (children.length > 0) port = await this.#share(children, at);
    return originOf(at.host, port, settings.tls !== undefined);
  }

  setKeys(keys: EdgeKeys): void {
    this.#all((edge) => edge.setKeys(keys)).catch(() => {});
  }

  async setAccess(access: EdgeAccess): Promise<void> {
    await this.#all((edge) => edge.setAccess(access));
  }

  stats(): Promise<EdgeStats[]> {
    return this.#all((edge) => edge.stats());
  }

  async drain(): Promise<void> {
    await this.#all((edge) => edge.drain());
  }

  async settle(): Promise<void> {
    await this.#all((edge) => edge.settle());
  }

  async close(): Promise<void> {
    this.#closing = true;
    await Promise.all(this.#members.map((member) => member.stop()));
  }

  /** This thread keeps no part in accepting, or a new connection would wait for whatever the core is working on. */
  async #share(children: readonly ChildProcess[], at: { host: string; port: number }): Promise<number> {
    const listener = createServer((socket) => socket.destroy());
    const { port } = await listen(listener, at);
    try {
      for (const child of children) child.send('listener', listener, () => {});
      // Messages keep their order, so an edge that answers has the socket.
      await this.stats();
    } finally {
      listener.close();
    }
    return port;
  }

  #all<T>(call: (edge: Remote<Edge>) => Promise<T>): Promise<T[]> {
    return Promise.all(this.#members.map(({ edge }) => call(edge)));
  }

  #thread(core: Core): EdgeWorker {
    const worker = new Worker(ENTRY, {
      execArgv: workerArguments(ENTRY),
      resourceLimits: { maxYoungGenerationSizeMb: 3 * SEMI_SPACE_MIB },
    });
    const edge = connectEdge(
      { post: (message, giveUp) => worker.postMessage(message, giveUp), listen: (on) => worker.on('message', on) },
      core,
    );
    worker.on('error', (error) => this.#ended(edge, messageOf(error))).on('exit', () => this.#ended(edge, 'it exited'));
    return { edge, stop: () => worker.terminate() };
  }

  #process(core: Core): EdgeWorker {
    const child = fork(ENTRY, {
      execArgv: [...workerArguments(ENTRY), `--max-semi-space-size=${SEMI_SPACE_MIB}`],
      serialization: 'advanced',
    });
    const post = (message: unknown): unknown => child.send(message as object, () => {});
    const edge = connectEdge({ post, listen: (on) => child.on('message', on) }, core);
    const exited = new Promise((resolve) => child.on('error', resolve).on('exit', resolve));
    void exited.then(() => this.#ended(edge, 'it exited'));
    return { edge, child, stop: () => child.kill('SIGKILL') && exited };
  }

  #ended(edge: Remote<Edge>, why: string): void {
    const error = new TacetError('INTERNAL', `The gateway's listener stopped: ${why}.`);
    edge.$close(error);
    if (!this.#closing) this.#fail(error);
  }
}

/** `post` may move the buffers in `giveUp` to the edge, where a thread can. */
interface EdgeChannel extends Channel {
  post(message: unknown, giveUp?: ArrayBuffer[]): void;
}

/** Batches of frames and answers travel as bare bytes, beside the calls that the two sides make of each other. */
function connectEdge(channel: EdgeChannel, core: Core): Remote<Edge> {
  // With only cover to serve this thread seldom collects garbage, so it hands every batch on to the edge, which does.
  const spent: ArrayBuffer[] = [];
  const frames = new FrameReceiver(
    timerClock(steadyNow),
    (frame, capacity, waitMs, answer) =>
      void core.answer({ frame, capacity, until: Date.now() + Math.floor(waitMs), mode: 'held' }).then(answer),
    (batch) => channel.post(batch, [batch.buffer as ArrayBuffer, ...spent.splice(0)]),
  );
  const listen: Channel['listen'] = (listener) =>
    channel.listen((message) => {
      if (!(message instanceof Uint8Array)) return listener(message);
      frames.hear(message);
      spent.push(message.buffer as ArrayBuffer);
    });
  return connectRpc<Edge>({ post: channel.post, listen }, core);
}
