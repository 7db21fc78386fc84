/** OpenTelemetry traces in OTLP's JSON, as the Collector's file exporter and Tempo save them. A trace is a workflow. */
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { groupBy } from '../numbers.ts';
import type { OnNote, TracedMessage } from './assemble.ts';
import { amount, type ItemReader, type Labelling, parseItem, text, tidy } from './json-items.ts';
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
  host: ['peer.service', 'server.address', 'net.peer.name'],
  port: ['server.port', 'net.peer.port'],
  url: ['url.full', 'http.url'],
  eventType: ['rpc.message.type', 'message.type'],
  eventSize: ['rpc.message.uncompressed_size', 'message.uncompressed_size'],
  client: ['tacet.client'],
  service: ['service.name'],
} as const;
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
  /** The request and its replies, if their sizes are given. */
  readonly messages: readonly Pick<TracedMessage, 'seconds' | 'size'>[];
}

export class OtlpReader implements ItemReader {
  readonly unit = 'Span';
  readonly paths = ['resourceSpans', 'batches', '*.resourceSpans'].flatMap((root) =>
    ['resource', 'scopeSpans.*.spans.*', 'instrumentationLibrarySpans.*.spans.*'].map((rest) => `$.${root}.*.${rest}`),
  );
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
    const side = KINDS.get(span.kind);
    const messages = messagesOf(span, side === 'server');
    this.#messages += Math.max(1, messages.length);
    checkCount(this.#messages);
    this.#spans.set(`${trace} ${id}`, {
      ...{ position, trace, id, parent, name, start, resource, messages, ...labelled(get) },
      side: messages.length > 0 ? (side ?? 'client') : get(KEYS.method) ? side : undefined,
      peer: peerOf(get),
    });
  }

  end(note: OnNote): TracedMessage[] {
    let unsized = 0;
    const all = [...groupBy(this.#spans.values(), ({ trace }) => trace)].flatMap(([workflow, spans]) => {
      const ids = new Set(spans.map(({ id }) => id));
      const root =
        spans.sort((a, b) => a.start - b.start).find(({ parent = '' }) => !ids.has(parent)) ?? (spans[0] as KeptSpan);
      const calls = callsOf(spans, root);
      const sized = calls.filter(({ messages }) => messages.length > 0);
      unsized += calls.length - sized.length;
      if (sized.length === 0) return [];
      const named = (name: keyof Labelled): string | undefined =>
        [root, root.resource, ...spans].find((each) => each[name])?.[name];
      const names = { workflow, label: this.#labelOf(root, named('label')), client: named('client'), recorded: true };
      return sized.flatMap(({ position, id, peer, messages }) =>
        messages.map((message, i) => ({ ...names, ...message, position, call: id, peer, up: i === 0 })),
      );
    });
    if (all.length === 0) {
      const cause = `No client or server span has a size. Have your instrumentation set ${KEYS.up[0]} and ${KEYS.down[0]}.`;
      throw new TacetError('TRACE_INVALID', `${cause} Or use tacet testbed record.`);
    }
    if (unsized > 0) note(`Spans of calls that give no size are left out: ${unsized}.`);
    return all;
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
  const sent = own.filter(({ side }) => side === 'client');
  const calls = sent.length > 0 ? sent : own.filter(({ side }) => side === 'server');
  // An SDK's span and the HTTP client's within it are one call. The inner one stands for it, unless it lacks sizes.
  const byId = new Map(calls.map((span) => [span.id, span]));
  const doubles = new Set<KeptSpan>();
  for (const span of calls) {
    const outer = byId.get(span.parent ?? '');
    if (outer) doubles.add(span.messages.length > 0 ? outer : span);
  }
  return calls.filter((span) => !doubles.has(span));
}

function peerOf(get: AttributeLookup): string {
  const url = get(KEYS.url) ?? '';
  return [get(KEYS.host), get(KEYS.port)].filter(Boolean).join(':') || (URL.canParse(url) ? new URL(url).host : '');
}

function messagesOf(span: z.output<typeof spanSchema>, served: boolean): KeptSpan['messages'] {
  const { startTimeUnixNano: start, endTimeUnixNano: end, attributes: get } = span;
  const events = (type: string): KeptSpan['messages'] =>
    (span.events ?? []).flatMap(({ timeUnixNano, attributes: of }) => {
      const size = amount.parse(of(KEYS.eventSize));
      return size !== undefined && of(KEYS.eventType) === type
        ? [{ seconds: Math.max(start, timeUnixNano), size }]
        : [];
    });
  const up = amount.parse(get(KEYS.up)) ?? events(served ? 'RECEIVED' : 'SENT')[0]?.size;
  const down = amount.parse(get(KEYS.down));
  const replies = events(served ? 'SENT' : 'RECEIVED');
  if (up === undefined && down === undefined && replies.length === 0) return [];
  const whole = { seconds: Math.max(start, end), size: down ?? 0 };
  return [{ seconds: start, size: up ?? 0 }, ...(replies.length > 0 ? replies : [whole])];
}
