import { hash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { SpanStatusCode, trace } from '@opentelemetry/api';
import { Faults, type RelayFault } from '@tacet/runtime/forwarding/answer';
import { documentPool, fetchDocument } from '@tacet/runtime/forwarding/fetch';
import type { Logger } from '@tacet/runtime/log';
import { RelayRule } from '@tacet/shared/consistency';
import { MediaType } from '@tacet/shared/http';
import type { Pool } from 'undici';
import type { HostedPlan } from './plan.ts';

/** How long past its time a copy is served while the gateway is down. */
const STALE_MS = 5 * 60_000;
const RETRY_MS = 1000;

export type DocumentType = typeof MediaType.directory | typeof MediaType.keys;

/** A directory or key list, the gateway's refusal to give one, or the relay's failure to ask. */
export type Document = Copy | { readonly status: number } | { readonly fault: RelayFault };

export type GetDocument = (path: string, type: DocumentType) => Promise<Document>;

/**
 * One copy of a document for all clients. The gateway's cache fields are ignored: were it asked once for each
 * client, it could give each a key of its own (RFC 9540 §7.1).
 */
export class SharedCopy {
  readonly #fetch: () => Promise<Document>;
  readonly #floorMs: number;
  readonly #now: () => number;
  #current: Promise<Document> | undefined;
  #until = 0;
  #lastGood: { document: Document; until: number } | undefined;

  constructor(fetch: () => Promise<Document>, floorMs: number, now = (): number => performance.now()) {
    this.#fetch = fetch;
    this.#floorMs = floorMs;
    this.#now = now;
  }

  get(): Promise<Document> {
    if (this.#current && this.#now() < this.#until) return this.#current;
    this.#until = Number.POSITIVE_INFINITY;
    this.#current = this.#refresh();
    return this.#current;
  }

  async #refresh(): Promise<Document> {
    const document = await this.#fetch();
    const now = this.#now();
    if ('body' in document) {
      this.#until = now + this.#floorMs;
      this.#lastGood = { document, until: this.#until + STALE_MS };
      return document;
    }
    this.#until = now + Math.min(this.#floorMs, RETRY_MS);
    const isDown = 'fault' in document || document.status >= 500;
    return isDown && this.#lastGood && now < this.#lastGood.until ? this.#lastGood.document : document;
  }
}

interface DocumentSource {
  readonly plan: HostedPlan;
  readonly pool: Pool;
  readonly directory: ServedDirectory;
  readonly copies: Readonly<Record<DocumentType, SharedCopy>>;
}

/** Every gateway's directory and key list. A relay has one of these, however many workers it has. */
export class Documents {
  readonly #sources = new Map<string, DocumentSource>();
  readonly #logger: Logger;

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  /** Clients keep their keys through a reload, so what was served at a path is remembered while the path stays. */
  configure(gateways: readonly HostedPlan[]): void {
    const earlier = new Map(this.#sources);
    for (const [path, { plan, pool }] of this.#sources) {
      if (gateways.some((wanted) => isDeepStrictEqual(wanted, plan))) continue;
      this.#sources.delete(path);
      void pool.close();
    }
    for (const plan of gateways) {
      if (this.#sources.has(plan.path)) continue;
      const before = earlier.get(plan.path);
      const directory = before?.directory ?? new ServedDirectory(plan.name, this.#logger);
      if (before && before.plan.url !== plan.url) directory.gatewayMoved();
      this.#sources.set(plan.path, openSource(plan, directory));
    }
  }

  readonly get: GetDocument = async (path, type) => {
    const source = this.#sources.get(path);
    if (!source) return { fault: Faults.notFound };
    const document = await source.copies[type].get();
    return type === MediaType.directory && 'body' in document ? source.directory.serve(document.body) : document;
  };

  async close(): Promise<void> {
    await Promise.all([...this.#sources.values()].map(({ pool }) => pool.destroy()));
  }
}

function openSource(plan: HostedPlan, directory: ServedDirectory): DocumentSource {
  const pool = documentPool(plan);
  const copyOf = (type: DocumentType): SharedCopy =>
    new SharedCopy(async () => {
      const attributes = { 'tacet.gateway': plan.name, 'tacet.document': type };
      const span = trace.getTracer('tacet').startSpan('relay.fetch_document', { root: true, attributes });
      const document = await fetchDocument(pool, plan, type, type === MediaType.keys ? plan.keysPath : undefined);
      span.setStatus({ code: 'body' in document ? SpanStatusCode.OK : SpanStatusCode.ERROR }).end();
      if (type === MediaType.directory && 'body' in document) directory.offer(document.body);
      return document;
    }, plan.cacheFloorMs);
  const copies = { [MediaType.directory]: copyOf(MediaType.directory), [MediaType.keys]: copyOf(MediaType.keys) };
  return { plan, pool, directory, copies };
}

const WARNINGS = {
  replaces: 'The gateway has retired its keys. Its clients wait until none can be calling under the old ones.',
  'goes back':
    'The gateway sent a directory with keys that it had retired, so clients get the earlier one. ' +
    'If it was restored from a backup, or two gateways answer at its URL, its operator should run `tacet keys retire`.',
  contradicts:
    'The gateway sent other keys for a time that it had already published, so clients get the earlier directory. ' +
    'Its operator can start afresh with `tacet keys retire`.',
  untimely: "The gateway's directory has no key for now. Its clock or this relay's is wrong.",
};

export interface Copy {
  readonly body: Uint8Array;
  /** The body's hash, by which a client that has it already says so. */
  readonly tag?: string;
  /** How long calls under a directory must still wait, if the relay knows. */
  readonly waitMs?: number | undefined;
}

/** The directory that a gateway's clients get: the last one that did not go back on what they were given before. */
class ServedDirectory {
  readonly #rule = new RelayRule();
  readonly #name: string;
  readonly #logger: Logger;
  readonly #unreadable = new WeakSet<Uint8Array>();
  #accepted: Copy | undefined;
  #warned: string | undefined;

  constructor(name: string, logger: Logger) {
    this.#name = name;
    this.#logger = logger;
  }

  gatewayMoved(): void {
    this.#rule.gatewayMoved();
  }

  /** Takes what the gateway sent. It is decoded as a client decodes it, so that both read the same thing. */
  offer(body: Uint8Array): void {
    const now = Date.now();
    const standing = this.#rule.offer(new TextDecoder().decode(body), now);
    if (standing === 'unreadable') this.#unreadable.add(body);
    if (standing === 'follows' || standing === 'replaces')
      this.#accepted = { body, tag: `"${hash('sha256', body, 'base64url')}"` };
    const news = standing === 'follows' && !this.#rule.isCurrent(now) ? 'untimely' : standing;
    const warning = (WARNINGS as Record<string, string>)[news];
    if (warning && warning !== this.#warned) this.#logger.warn({ gateway: this.#name }, warning);
    this.#warned = warning;
  }

  /** What a client gets in place of a body that was offered. */
  serve(offered: Uint8Array): Copy {
    if (!this.#accepted || this.#unreadable.has(offered)) return { body: offered };
    return { ...this.#accepted, waitMs: this.#rule.serve(Date.now()) };
  }
}
