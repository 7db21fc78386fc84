/** OpenTelemetry traces in OTLP's JSON, as the Collector's file exporter and Tempo save them. A trace is a workflow. */
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { groupBy, sum } from '../numbers.ts';
import type { OnNote, TracedMessage } from './assemble.ts';
import { fetchesCard, withoutLoneCards } from './grouping.ts';
import {
  amount,
  fullySized,
  type ItemReader,
  isEmptyReply,
  isEmptyRequest,
  type Labelling,
  type MaybeSized,
  parseItem,
  text,
  tidy,
} from './json-items.ts';
import { checkCount } from './rows.ts';

/** Today's names first, and then those that older instrumentation still writes. */
const KEYS = {
  up: [
    'http.request.body.size',
    'http.request_content_length_uncompressed',
    'http.request_content_length',
    'http.request.header.content-length',
    'http.request.header.content_length',
    'http.request.size',
  ],
  down: [
    'http.response.body.size',
    'http.response_content_length_uncompressed',
    'http.response_content_length',
    'http.response.header.content-length',
    'http.response.header.content_length',
    'http.response.size',
  ],
  method: ['http.request.method', 'http.method', 'rpc.method'],
  status: ['http.response.status_code', 'http.status_code'],
  host: ['peer.service', 'server.address', 'net.peer.name'],
  port: ['server.port', 'net.peer.port'],
  url: ['url.full', 'http.url'],
  path: ['url.path', 'http.target'],
  eventType: ['rpc.message.type', 'message.type'],
  eventSize: ['rpc.message.uncompressed_size', 'message.uncompressed_size'],
  client: ['tacet.client'],
  service: ['service.name'],
} as const;
export const NO_SPANS = 'The trace file holds no resourceSpans. Export traces in OTLP’s JSON.';
const REMEDY = `Have your instrumentation set ${KEYS.up[0]} and ${KEYS.down[0]}, or keep every RPC message event.`;
/** Taken and dropped, so that a long run of them does not count as one item that is too large. */
const OTHER_SIGNALS = ['resourceMetrics', 'resourceLogs', 'resourceProfiles'];
const KINDS = new Map<unknown, 'server' | 'client'>([
  ['2', 'server'],
  ['SPAN_KIND_SERVER', 'server'],
  ['3', 'client'],
  ['SPAN_KIND_CLIENT', 'client'],
]);

/** An `AnyValue` as text. Of a list, such as a header's, the first. */
function plain(value: unknown): string | undefined {
  const [inner] = Object.values(Object(value));
  if (typeof inner === 'object') return inner ? plain((inner as { values?: unknown[] }).values?.[0]) : undefined;
  return inner === undefined ? undefined : String(inner).trim().normalize();
}

type AttributeLookup = (keys: readonly string[]) => string | undefined;

const attributes = z
  .array(z.object({ key: z.string(), value: z.unknown().optional() }))
  .nullish()
  .transform((list): AttributeLookup => {
    const values = new Map(list?.map(({ key, value }) => [key, plain(value)]));
    return (keys) => keys.map((key) => values.get(key)).find(Boolean);
  });
const nanoseconds = z.coerce
  .number()
  .positive()
  .transform((value) => value / 1e9);
/** Hex, in either case. */
const id = z.string().trim().toLowerCase();
const spanSchema = z.object({
  traceId: id.min(1),
  spanId: id.min(1),
  parentSpanId: id.nullish().transform((value) => value ?? undefined),
  name: text.transform(tidy),
  kind: text,
  startTimeUnixNano: nanoseconds,
  endTimeUnixNano: nanoseconds,
  attributes,
  events: z.array(z.object({ timeUnixNano: nanoseconds, attributes })).nullish(),
  droppedEventsCount: amount,
});

interface Labelled {
  label?: string | undefined;
  client?: string | undefined;
}

interface Resource extends Labelled {
  service?: string | undefined;
}

/** All that is kept of a span. */
interface KeptSpan extends Labelled {
  readonly position: number;
  readonly trace: string;
  readonly id: string;
  readonly parent: string | undefined;
  readonly name: string | undefined;
  readonly start: number;
  readonly resource: Resource;
  /** Set on an HTTP or RPC call. */
  readonly side: 'client' | 'server' | undefined;
  readonly peer: string;
  readonly card: boolean;
  /** The request and its replies. None if it is no call. */
  readonly messages: readonly MaybeSized<Pick<TracedMessage, 'seconds' | 'size'>>[];
}

export class OtlpReader implements ItemReader {
  readonly unit = 'Span';
  readonly paths = ['resourceSpans', 'batches', '*.resourceSpans']
    .flatMap((root) =>
      ['resource', 'scopeSpans.*.spans.*', 'instrumentationLibrarySpans.*.spans.*'].map(
        (rest) => `$.${root}.*.${rest}`,
      ),
    )
    .concat(OTHER_SIGNALS.flatMap((key) => [`$.${key}`, `$.*.${key}`]));
  readonly #labelling: Labelling;
  /** An exporter that retried has written some twice. */
  readonly #spans = new Map<string, KeptSpan>();
  /** By the object that holds a resource and its spans, which may come in either order. */
  readonly #resources = new WeakMap<object, Resource>();
  #count = 0;
  #messages = 0;

  constructor(labelling: Labelling) {
    this.#labelling = labelling;
  }

  take(item: unknown, key: unknown, parents: readonly object[]): void {
    if (OTHER_SIGNALS.includes(key as string)) return;
    const holder = parents.at(key === 'resource' ? -1 : -4) as object;
    const resource = this.#resources.get(holder) ?? {};
    this.#resources.set(holder, resource);
    const labelled = (get: AttributeLookup): Labelled => ({
      label: get([this.#labelling.labelFrom ?? 'tacet.label']),
      client: get(KEYS.client),
    });
    if (key === 'resource') {
      const get = parseItem(z.object({ attributes }), item ?? {}, `The resource after span ${this.#count}`).attributes;
      Object.assign(resource, labelled(get), { service: get(KEYS.service) });
      return;
    }
    const position = ++this.#count;
    const span = parseItem(spanSchema, item, `Span ${position}`);
    const { traceId: trace, spanId: id, parentSpanId: parent, name, startTimeUnixNano: start, attributes: get } = span;
    const kind = KINDS.get(span.kind);
    const side = hasSize(span) ? (kind ?? 'client') : get(KEYS.method) ? kind : undefined;
    const messages = side ? messagesOf(span, side === 'server') : [];
    this.#messages += Math.max(1, messages.length);
    checkCount(this.#messages);
    this.#spans.set(`${trace} ${id}`, {
      ...{ position, trace, id, parent, name, start, resource, messages, ...labelled(get) },
      side,
      peer: peerOf(get),
      card: fetchesCard(get(KEYS.method), get(KEYS.url) ?? get(KEYS.path)),
    });
  }

  end(note: OnNote): TracedMessage[] {
    if (this.#count === 0) throw new TacetError('TRACE_INVALID', NO_SPANS);
    const all = [...groupBy(this.#spans.values(), ({ trace }) => trace)].flatMap(([workflow, spans]) => {
      const ids = new Set(spans.map(({ id }) => id));
      const root =
        spans.sort((a, b) => a.start - b.start).find(({ parent = '' }) => !ids.has(parent)) ?? (spans[0] as KeptSpan);
      const calls = callsOf(spans, root);
      if (calls.length === 0) return [];
      const named = (name: keyof Labelled): string | undefined =>
        [root, root.resource, ...spans].find((each) => each[name])?.[name];
      const label = calls.every(({ card }) => card) ? '' : this.#labelOf(root, named('label'));
      const names = { workflow, label, client: named('client'), recorded: true };
      return calls.flatMap(({ position, id, peer, card, messages }) =>
        messages.map((message, i) => ({ ...names, ...message, position, call: id, peer, card, up: i === 0 })),
      );
    });
    if (all.length === 0) {
      throw new TacetError(
        'TRACE_INVALID',
        `No client or server span has a size. ${REMEDY} Or use tacet testbed record.`,
      );
    }
    return fullySized(withoutLoneCards(all, note), this.unit, REMEDY, note);
  }

  #labelOf(root: KeptSpan, given: string | undefined): string {
    const { labelFrom, fileLabel, inFolder } = this.#labelling;
    if (given || !labelFrom) return given ?? ((!inFolder && root.name) || fileLabel);
    throw new TacetError(
      'TRACE_INVALID',
      `Span ${root.position} of the trace file: its trace has no ${labelFrom} attribute.`,
    );
  }
}

/** The calls that the root's service made, or if it made none, those that it served. Other services' calls cross other links. */
function callsOf(spans: readonly KeptSpan[], root: KeptSpan): KeptSpan[] {
  const own = spans.filter(({ resource }) => resource.service === root.resource.service);
  const side = own.some((span) => span.side === 'client') ? 'client' : 'server';
  const outerOf = nestingOf(own, side);
  // An SDK's span and the HTTP client's within it are one call. The inner ones stand for it, unless only it has sizes.
  const innerSized = new Map<KeptSpan | undefined, boolean>();
  const standing = new Set<KeptSpan>();
  for (const [span, outer] of [...outerOf].reverse()) {
    const [inner, sized] = [innerSized.get(span), span.messages.every(({ size }) => size !== undefined)];
    if (inner === undefined || (sized && !inner)) standing.add(span);
    innerSized.set(outer, (innerSized.get(outer) ?? true) && (inner || sized));
  }
  const doubles = new Set<KeptSpan>();
  for (const [span, outer] of outerOf) if (outer && (standing.has(outer) || doubles.has(outer))) doubles.add(span);
  return own.filter((span) => standing.has(span) && !doubles.has(span));
}

/** Each call of one side, outer ones first, and the nearest that it is within. Past a span of the other side, a call is a new one. */
function nestingOf(spans: readonly KeptSpan[], side: KeptSpan['side']): Map<KeptSpan, KeptSpan | undefined> {
  const ids = new Set(spans.map(({ id }) => id));
  const children = groupBy(spans, ({ parent = '' }) => (ids.has(parent) ? parent : ''));
  const outerOf = new Map<KeptSpan, KeptSpan | undefined>(children.get('')?.map((span) => [span, undefined]));
  for (const [span, outer] of outerOf) {
    const within = span.side === side ? span : span.side ? undefined : outer;
    for (const child of children.get(span.id) ?? []) outerOf.set(child, within);
  }
  const lost = spans.find((span) => !outerOf.has(span));
  if (lost)
    throw new TacetError('TRACE_INVALID', `Span ${lost.position} of the trace file: its parents form a circle.`);
  return new Map([...outerOf].filter(([span]) => span.side === side));
}

function peerOf(get: AttributeLookup): string {
  const url = get(KEYS.url) ?? '';
  return [get(KEYS.host), get(KEYS.port)].filter(Boolean).join(':') || (URL.canParse(url) ? new URL(url).host : '');
}

function hasSize({ attributes: get, events }: z.output<typeof spanSchema>): boolean {
  const sizes = [get(KEYS.up), get(KEYS.down), ...(events ?? []).map(({ attributes: of }) => of(KEYS.eventSize))];
  return sizes.some((size) => amount.parse(size) !== undefined);
}

function messagesOf(span: z.output<typeof spanSchema>, served: boolean): KeptSpan['messages'] {
  const { startTimeUnixNano: start, endTimeUnixNano: end, attributes: get } = span;
  /** Nothing, unless they tell of every message. */
  const events = (type: string): Pick<TracedMessage, 'seconds' | 'size'>[] | undefined => {
    const all = (span.events ?? []).filter(({ attributes: of }) => of(KEYS.eventType) === type);
    const sized = all.flatMap(({ timeUnixNano, attributes: of }) => {
      const size = amount.parse(of(KEYS.eventSize));
      return size === undefined ? [] : [{ seconds: Math.max(start, timeUnixNano), size }];
    });
    return all.length > 0 && sized.length === all.length && !span.droppedEventsCount ? sized : undefined;
  };
  const [method, status] = [get(KEYS.method), amount.parse(get(KEYS.status))];
  // An RPC that is named Get or Delete has a body all the same.
  const verb = get(['rpc.method']) ? undefined : method;
  // A call in a replay has one request, so a streamed one is sent whole.
  const parts = events(served ? 'RECEIVED' : 'SENT')?.map(({ size }) => size);
  const up = amount.parse(get(KEYS.up)) ?? (parts && sum(parts)) ?? (isEmptyRequest(verb) ? 0 : undefined);
  const down = amount.parse(get(KEYS.down)) ?? (isEmptyReply(verb, status) ? 0 : undefined);
  const replies = events(served ? 'SENT' : 'RECEIVED') ?? [{ seconds: Math.max(start, end), size: down }];
  return [{ seconds: start, size: up }, ...replies];
}
