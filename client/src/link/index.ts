/** A link is the caller's handle on one destination and its lane: HTTP requests go in, and replies come out. */
import { Worker } from 'node:worker_threads';
import { ACCEPT_GZIP, CONTENT_GZIP, CodingError, gunzipStream, isGzipped } from '@tacet/runtime/gzip';
import { connectRpc, workerArguments, workerUrl } from '@tacet/runtime/threads';
import { type Event, encodeRequest, type Fields, ResponseDecoder, type ResponseHead } from '@tacet/shared/bhttp';
import { A2A_METHODS, MAX_CREDENTIAL_BYTES, NO_BYTES, type Operation, outcomeUnknown } from '@tacet/shared/call';
import type { Directory } from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';
import { linkClosed, type ReplyPart } from '../destination/destination.ts';
import type { LaneStatus } from '../lane/lane.ts';
import { type Lifecycle, lifecycleOf } from '../lifecycle.ts';
import { compressRequest } from './compress.ts';
import { type HostEvents, type HostOptions, hostLink, type LinkHost } from './host.ts';
import { PROGRESS_EVERY_MS, ProgressMeter, type TransferProgress } from './progress.ts';

export { compressRequest };

/** Where a transfer too large for the lane goes. Runs are fast, and show when it moved and roughly how large it was. */
export type Bulk = 'lane' | 'runs';

export interface LinkOptions extends HostOptions {
  /** By default `runs` under `interactive`, and `lane` under `cover`. */
  readonly bulk?: Bulk | undefined;
  readonly onWarning?: (message: string) => void;
}

export interface CallRequest {
  /** Empty for operations on the gateway itself. */
  readonly agent: string;
  readonly operation: Operation;
  /** Goes in the first frame: a token, or the secret that stands in for one. */
  readonly credential?: Uint8Array;
  readonly method: 'GET' | 'POST';
  readonly path: string;
  readonly headers?: Fields;
  readonly body?: Uint8Array;
  /** The request and its reply are an endpoint's, which were compressed and held to their limits before their sealing. */
  readonly sealed?: boolean;
  /** How the reply is fetched. A `mailbox` is polled rarely; a `tunnel` is refused under `cover`. */
  readonly expect?: 'reply' | 'stream' | 'mailbox' | 'tunnel';
  /** For a draw that someone is waiting for: it may also take lane cells that no call wants. */
  readonly urgent?: boolean;
  /** In place of the link's. */
  readonly bulk?: Bulk | undefined;
  readonly signal?: AbortSignal;
  /** Called each second of a long transfer. */
  readonly onProgress?: ((progress: TransferProgress) => void) | undefined;
}

export type LinkStatus = LaneStatus & { readonly transfers: readonly TransferProgress[] };

export interface CallReply {
  readonly status: number;
  readonly headers: Fields;
  /** Throws if the call breaks. Leaving it early aborts the call. */
  readonly body: AsyncIterable<Uint8Array>;
}

/** Shared by all of a gateway's agents. Faults are `TacetError`s. */
export interface Link extends Lifecycle {
  readonly profile: 'cover' | 'interactive';
  /** The latest verified directory. */
  readonly directory: Directory;
  /** Calls `listener` after each change of the directory, until the returned function is called. */
  onDirectory(listener: (directory: Directory) => void): () => void;
  /** Wakes a lane that sleeps, and resolves once `directory` is current. A call wakes it too. */
  wake(): Promise<void>;
  call(request: CallRequest): Promise<CallReply>;
  status(): Promise<LinkStatus>;
  /** Of a link opened with `hub`: a link to a gateway behind it, on the same lane. Closing that one leaves the lane as it is. */
  through(gatewayKey: string, witnessing?: HostOptions['witnessing']): Promise<Link>;
}

/**
 * Opens a link. The lane gets a thread of its own: on the caller's, every large message that the
 * program parsed would delay a cell, and so show.
 */
export function openLink(options: LinkOptions): Promise<Link> {
  return link(options, inThread);
}

/** A link whose lane runs on the calling thread. That suits only load that has nothing to hide. */
export function openLocalLink(options: LinkOptions): Promise<Link> {
  return link(options, (events) => ({ host: hostLink({ ...events, asleep: () => {} }, false), release: () => {} }));
}

type StartHost = (events: Omit<HostEvents, 'asleep'>) => { readonly host: LinkHost; release(): unknown };

const inThread: StartHost = (events) => {
  const entry = workerUrl('./host.worker', import.meta.url);
  const worker = new Worker(entry, { execArgv: workerArguments(entry) });
  // The thread keeps the program running only while the lane is awake or an answer is awaited.
  let [asleep, awaited] = [false, 0];
  const hold = (): void => (asleep && awaited === 0 ? worker.unref() : worker.ref());
  const held =
    <A extends unknown[], R>(ask: (...args: A) => Promise<R>) =>
    (...args: A): Promise<R> => {
      awaited++;
      hold();
      return ask(...args).finally(() => {
        awaited--;
        hold();
      });
    };
  const handedOver: ArrayBuffer[] = [];
  const remote = connectRpc<LinkHost>(
    {
      post: (message) => worker.postMessage(message, handedOver.splice(0)),
      listen: (listener) => worker.on('message', listener),
    },
    {
      ...events,
      asleep(value: boolean): void {
        asleep = value;
        hold();
      },
    },
  );
  // Handed over whole: copying a large request on the lane's thread would delay a cell.
  const open: LinkHost['open'] = (handle, call, id) => {
    const request = new Uint8Array(call.request);
    handedOver.push(request.buffer);
    return remote.open(handle, { ...call, request }, id);
  };
  worker.on('error', (error) => events.warning(`The pacer failed: ${messageOf(error)}`));
  worker.on('exit', () => {
    remote.$close(linkClosed());
    events.stopped();
  });
  const host = new Proxy(remote, {
    get: (_, name: keyof LinkHost) => held((name === 'open' ? open : remote[name]) as () => Promise<unknown>),
  });
  return { host, release: held(() => worker.terminate()) };
};

async function link({ onWarning, bulk, ...options }: LinkOptions, startHost: StartHost): Promise<Link> {
  if (options.relays.length === 0) throw new TacetError('CONFIG_ERROR', 'A link needs at least one relay.');
  const own: LinkState = { listeners: new Set(), stopped: false };
  const behind = new Map<number | undefined, LinkState>();
  let ids = 0;
  const { host, release } = startHost({
    directory: (next, id) => {
      const state = id === undefined ? own : behind.get(id);
      if (state) state.directory = next;
      for (const listener of state?.listeners ?? []) listener(next);
    },
    warning: (message) => onWarning?.(message),
    stopped: () => {
      own.stopped = true;
      void lifecycle.close();
    },
  });
  // The thread may end before it answers, which is what was asked of it.
  const lane = { close: host.close, destroy: () => host.destroy().catch(() => {}) };
  const lifecycle = lifecycleOf({ parts: () => (own.stopped ? [] : [lane]), after: release });
  const { profile, directory } = await host.start(options).catch(async (error: unknown) => {
    await release();
    throw error;
  });
  own.directory = directory;
  const runs = options.runs !== false && !options.hub;
  const usual = bulk ?? (profile === 'cover' || options.hub ? 'lane' : 'runs');
  const shared = { host, profile, runs, usual, status: await host.status(), through };

  async function through(gatewayKey: string, witnessing?: HostOptions['witnessing']): Promise<Link> {
    const id = ids++;
    const state: LinkState = { listeners: new Set(), stopped: false };
    behind.set(id, state);
    const detach = async (): Promise<void> => {
      state.stopped = true;
      if (behind.delete(id) && !own.stopped) await host.detach(id).catch(() => {});
    };
    const first = await host.attach(id, gatewayKey, witnessing).catch((error: unknown) => {
      behind.delete(id);
      throw error;
    });
    state.directory ??= first;
    const attached = lifecycleOf({ parts: () => [], after: detach });
    void lifecycle.closed.then(attached.close);
    return {
      ...attached,
      ...callsOver(shared, state, id),
      get directory(): Directory {
        return state.directory as Directory;
      },
    };
  }
  return {
    ...lifecycle,
    ...callsOver(shared, own),
    get directory(): Directory {
      return own.directory as Directory;
    },
  };
}

/** What the host's events change of one link. */
interface LinkState {
  directory?: Directory;
  readonly listeners: Set<(directory: Directory) => void>;
  stopped: boolean;
}

/** What the links on one lane have in common. */
interface SharedLane extends Pick<Link, 'profile' | 'through'> {
  readonly host: LinkHost;
  readonly runs: boolean;
  readonly usual: Bulk;
  status: LaneStatus;
}

type HostedCalls = Pick<LinkHost, 'open' | 'read' | 'abort'>;

/** The calls to one destination: the lane's far end, or with `id` a gateway behind that. */
function callsOver(lane: SharedLane, state: LinkState, id?: number): Omit<Link, keyof Lifecycle | 'directory'> {
  const { host, profile, runs, usual, through } = lane;
  const calls: HostedCalls = {
    open: (handle, call) => host.open(handle, call, id),
    read: (handle) => host.read(handle, id),
    abort: (handle) => host.abort(handle, id),
  };
  let handles = 0;
  const meter = new ProgressMeter();
  let sampler: NodeJS.Timeout | undefined;
  // It stops with the last call, so that a link that sleeps does nothing.
  const sample = async (): Promise<void> => {
    if (!meter.idle)
      await host.transfers(id).then(
        (open) => meter.sample(open, performance.now()),
        () => {},
      );
    sampler = meter.idle || state.stopped ? undefined : sampler?.refresh();
  };
  async function call(request: CallRequest): Promise<CallReply> {
    if (state.stopped) throw linkClosed();
    const directory = state.directory as Directory;
    const [handle, { agent, onProgress, bulk = usual }] = [handles++, request];
    const couldUseRuns = bulk === 'lane' && runs && directory.minProfile !== 'cover';
    const ended = WALLET.includes(request.operation)
      ? (): void => {}
      : meter.watch(handle, { agent, onProgress, couldUseRuns });
    sampler ??= setTimeout(sample, PROGRESS_EVERY_MS).unref();
    return makeCall(calls, handle, { ...request, bulk }, directory.codings, ended).catch((error: unknown) => {
      ended(false);
      throw error;
    });
  }

  return {
    profile,
    onDirectory: (listener) => {
      state.listeners.add(listener);
      return () => state.listeners.delete(listener);
    },
    // A link that has stopped says so at the call.
    wake: async () => (profile === 'cover' ? undefined : host.wake(id).catch(() => {})),
    call,
    status: async () => {
      lane.status = await host.status().catch(() => ({ ...lane.status, openCalls: 0 }));
      return { ...lane.status, transfers: meter.transfers };
    },
    through,
  };
}

/** The user did not ask for these, so they are not reported as transfers. */
const WALLET: readonly Operation[] = ['IssueTokens', 'ChangeVoucher'];
/** These operations' answers are random or too short to shrink, and a probe must see each piece as it was written. */
const UNCOMPRESSED: readonly Operation[] = [...WALLET, 'AckMailbox', 'Probe'];

/** Makes one call: encodes the request as Binary HTTP, and decodes the reply as its bytes arrive. */
export async function makeCall(
  host: HostedCalls,
  handle: number,
  call: CallRequest,
  codings: readonly string[] = [],
  ended: (whole: boolean) => void = () => {},
): Promise<CallReply> {
  const { agent, operation, credential = NO_BYTES, expect, signal } = call;
  if (credential.length > MAX_CREDENTIAL_BYTES) {
    throw new TacetError('CONFIG_ERROR', 'The account secret is far too long to be one. Check TACET_ACCOUNT.');
  }
  await host.open(handle, {
    agent,
    operation,
    credential: new Uint8Array(credential),
    request: await encodeCall(call, codings),
    expect,
    urgent: call.urgent,
    bulk: call.bulk === 'runs',
  });
  return replyOf(host, handle, ended, signal);
}

/** A request in Binary HTTP, compressed if one of `codings` shortens it. */
export async function encodeCall(call: CallRequest, codings: readonly string[]): Promise<Uint8Array> {
  const { agent, operation, method, path, headers = [], body = NO_BYTES, sealed, signal } = call;
  signal?.throwIfAborted();
  if (body.length > Limits.requestBytes && !sealed) {
    throw new TacetError('TOO_LARGE', `The request is over the limit of ${Limits.requestBytes / 1024 / 1024} MiB.`);
  }
  const mayCompress = !sealed && codings.includes('gzip') && A2A_METHODS.some((name) => name === operation);
  const compressed = mayCompress ? await compressRequest(body) : undefined;
  signal?.throwIfAborted();
  return encodeRequest({
    method,
    scheme: 'https',
    authority: agent || '_',
    path,
    headers: [
      // These two are the link's own, and the same for every client.
      ...headers.filter(([name]) => !/^(accept|content)-encoding$/i.test(name)),
      ...(sealed || UNCOMPRESSED.includes(operation) ? [] : [ACCEPT_GZIP]),
      ...(compressed ? [CONTENT_GZIP] : []),
    ],
    content: compressed ?? body,
  });
}

/** Decodes a reply as its bytes arrive, and resolves once its head has. */
export async function replyOf(
  host: Omit<HostedCalls, 'open'>,
  handle: number,
  ended: (whole: boolean) => void,
  signal?: AbortSignal,
): Promise<CallReply> {
  const parts = inflated(readResponse(host, handle, ended, signal), signal);
  const head = (await parts.next()).value as ResponseHead;
  // The generator has started, so leaving it early, even unread, runs its clean-up.
  return { status: head.status, headers: head.headers, body: parts as AsyncIterable<Uint8Array> };
}

/** The same parts, with the content as it was before any coding. */
async function* inflated(
  parts: AsyncGenerator<ResponseHead | Uint8Array>,
  signal?: AbortSignal,
): AsyncGenerator<ResponseHead | Uint8Array> {
  try {
    const head = (await parts.next()).value as ResponseHead;
    const content = parts as AsyncIterable<Uint8Array>;
    const gzipped = isGzipped(head.headers);
    yield { ...head, headers: head.headers.filter(([name]) => name !== 'content-encoding') };
    for await (const bytes of gzipped ? gunzipStream(content) : content) {
      signal?.throwIfAborted();
      yield bytes;
    }
  } catch (error) {
    throw error instanceof CodingError ? outcomeUnknown(error) : error;
  } finally {
    await parts.return(undefined);
  }
}

/** The head, and then the content. */
async function* readResponse(
  host: Omit<HostedCalls, 'open'>,
  handle: number,
  ended: (whole: boolean) => void,
  signal?: AbortSignal,
): AsyncGenerator<ResponseHead | Uint8Array> {
  // A link that has stopped has no call left to abort.
  const abort = (): void => {
    ended(false);
    host.abort(handle).catch(() => {});
  };
  signal?.addEventListener('abort', abort);
  const decoder = new ResponseDecoder();
  let done = false;
  try {
    while (!done) {
      signal?.throwIfAborted();
      const progress = await host.read(handle).catch(throwUnknown);
      signal?.throwIfAborted();
      done = progress.done;
      if (done) ended(!progress.error);
      for (const event of decode(decoder, progress)) {
        if (event.type === 'head') yield event.head;
        else if (event.type === 'content') yield event.bytes;
      }
      if (progress.error) throw TacetError.passOn(progress.error.code, progress.error.message);
    }
  } finally {
    signal?.removeEventListener('abort', abort);
    if (!done) abort();
  }
}

function decode(decoder: ResponseDecoder, { bytes, done, error }: ReplyPart): Event[] {
  try {
    return [...decoder.push(bytes), ...(done && !error ? decoder.end() : [])];
  } catch (fault) {
    return throwUnknown(fault);
  }
}

/** For a fault on this side after the call was handed to the lane, which must not pass for a refusal. */
function throwUnknown(fault: unknown): never {
  throw outcomeUnknown(fault instanceof TacetError ? fault : 'The link failed.');
}
