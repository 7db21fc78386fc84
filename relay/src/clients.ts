import type { IncomingHttpHeaders } from 'node:http';
import type { Socket } from 'node:net';
import {
  type AddressRange,
  clientKey,
  forwardedClient,
  inRanges,
  isPrivateAddress,
  parseRange,
} from '@tacet/runtime/forwarding/addresses';
import { RateLimiter } from '@tacet/runtime/limits';
import type { Logger } from '@tacet/runtime/log';
import { OpenCounts } from './counters.ts';
import type { ClientPlan } from './plan.ts';

const REMEMBERED_HEADER = 128;

const PROXY_FAULTS = {
  unnamed:
    'A trusted proxy named no client, so its clients share the limits of one address. Have it set X-Forwarded-For.',
  untrusted:
    'A private address sent X-Forwarded-For, which was ignored. If it is your balancer, its clients share the limits of one address until it is in trustedProxies.',
  noHeader:
    'A trusted proxy sent no valid PROXY header, so its connection was closed. Have it send one, or turn proxyProtocol off.',
} as const;

export interface Arrival {
  readonly socket: Socket;
  readonly headers: IncomingHttpHeaders;
}

const endsOf = (socket: Socket): string => `${socket.remoteAddress} ${socket.remotePort} ${socket.localAddress}`;

/** The limits on each client address. Addresses stay in this object's memory, and only while they count. */
export class Clients {
  #plan: ClientPlan;
  #trusted: readonly AddressRange[];
  #peers = new WeakMap<Socket, { key: string; trusted: boolean }>();
  /** This second's `X-Forwarded-For` values, so that each is parsed once and not for every cell. */
  readonly #forwarded = new Map<string, string>();
  /** What each PROXY header said, by the connection's ends, which are the same seen through TLS and HTTP/2. */
  readonly #sources = new Map<string, { readonly source: string | undefined }>();
  readonly #requests = new RateLimiter();
  readonly #connections = new OpenCounts();
  readonly #streams = new OpenCounts();

  readonly #logger: Logger;
  readonly #warned = new Set<keyof typeof PROXY_FAULTS>();

  constructor(plan: ClientPlan, logger: Logger) {
    this.#logger = logger;
    this.#plan = plan;
    this.#trusted = plan.trustedProxies.map(parseRange);
  }

  configure(plan: ClientPlan): void {
    this.#plan = plan;
    this.#trusted = plan.trustedProxies.map(parseRange);
    this.#peers = new WeakMap();
    this.#warned.clear();
  }

  nextSecond(): void {
    this.#requests.sweep();
    this.#forwarded.clear();
  }

  admitRequest(request: Arrival): boolean {
    return this.#plan.rate === 0 || this.#requests.admit(this.#plan.rate, this.#keyOf(request));
  }

  /** Tells the host of a balancer whose clients count as one. Not for a GET, which may be the balancer's health check. */
  checkForwarding({ socket, headers }: Arrival): void {
    if (this.#plan.rate === 0 || this.#plan.proxyProtocol) return;
    const named = headers['x-forwarded-for'] !== undefined;
    const peer = this.#peerOf(socket);
    // An address that cannot be parsed has no key.
    if (named === peer.trusted || !peer.key) return;
    if (!named) this.warnOfProxy('unnamed');
    else if (socket.remoteAddress && isPrivateAddress(socket.remoteAddress)) this.warnOfProxy('untrusted');
  }

  /** Once for each start or reload, so that the lines are no record of traffic. */
  warnOfProxy(fault: keyof typeof PROXY_FAULTS): void {
    if (this.#warned.has(fault)) return;
    this.#warned.add(fault);
    this.#logger.warn({}, PROXY_FAULTS[fault]);
  }

  sendsHeader(socket: Socket): boolean {
    return this.#plan.proxyProtocol && inRanges(socket.remoteAddress ?? '', this.#trusted);
  }

  admitConnection(socket: Socket, header?: { readonly source: string | undefined }): boolean {
    if (header) {
      const ends = endsOf(socket);
      this.#sources.set(ends, header);
      socket.once('close', () => this.#sources.get(ends) === header && this.#sources.delete(ends));
    }
    if (this.#plan.rate === 0) return true;
    const { key, trusted } = this.#peerOf(socket);
    return trusted || this.#countConnection(key, socket);
  }

  /** A trusted proxy's connection is not counted until an upgrade makes it one client's own. */
  admitForwardedConnection(request: Arrival): boolean {
    if (this.#plan.rate === 0 || !this.#peerOf(request.socket).trusted) return true;
    return this.#countConnection(this.#keyOf(request), request.socket);
  }

  /** Counts a stream against its address. Returns the way to give it back, or nothing at the limit. */
  admitStream(request: Arrival): (() => void) | undefined {
    if (this.#plan.rate === 0) return () => {};
    const key = this.#keyOf(request);
    return this.#streams.take(key, this.#plan.streams) ? () => this.#streams.release(key) : undefined;
  }

  #countConnection(key: string, socket: Socket): boolean {
    if (!this.#connections.take(key, this.#plan.connections)) return false;
    socket.once('close', () => this.#connections.release(key));
    return true;
  }

  #keyOf({ socket, headers }: Arrival): string {
    const peer = this.#peerOf(socket);
    if (!peer.trusted) return peer.key;
    const header = String(headers['x-forwarded-for'] ?? '');
    const known = this.#forwarded.get(header);
    if (known !== undefined) return known;
    const client = forwardedClient(header, this.#trusted);
    if (client === undefined) return peer.key;
    const key = clientKey(client, this.#plan.ipv6Prefix);
    if (header.length <= REMEMBERED_HEADER) this.#forwarded.set(header, key);
    return key;
  }

  #peerOf(socket: Socket): { key: string; trusted: boolean } {
    let peer = this.#peers.get(socket);
    if (!peer) {
      const header = this.#sources.get(endsOf(socket));
      const address = header?.source ?? socket.remoteAddress ?? '';
      // A balancer that passes TCP on leaves X-Forwarded-For as the client wrote it.
      const trusted = !header && !this.#plan.proxyProtocol && inRanges(address, this.#trusted);
      peer = { key: clientKey(address, this.#plan.ipv6Prefix), trusted };
      this.#peers.set(socket, peer);
    }
    return peer;
  }
}
