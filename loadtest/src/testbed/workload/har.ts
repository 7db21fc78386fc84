/** HTTP Archives (HAR 1.2), as browsers and proxies save them. */
import { gzipSync } from 'node:zlib';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { groupBy, sum } from '../numbers.ts';
import type { OnNote, TracedMessage } from './assemble.ts';
import { fetchesCard, NAMING_HEADERS, namedWorkflow, Stretches, withoutLoneCards } from './grouping.ts';
import { isoSeconds } from './iso-time.ts';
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

const headers = z.array(z.object({ name: text.transform(tidy), value: text.transform(tidy) })).nullish();
const entrySchema = z.object({
  pageref: text,
  startedDateTime: z.string().refine(isoSeconds, 'not an ISO 8601 time'),
  time: amount,
  timings: z.record(z.string(), z.unknown()).nullish(),
  request: z.object({
    method: z.string(),
    url: z.string(),
    headers,
    bodySize: amount,
    postData: z.object({ text }).nullish(),
  }),
  response: z
    .object({
      status: amount,
      headers,
      bodySize: amount,
      content: z.object({ size: amount, mimeType: text, text, encoding: text }).nullish(),
    })
    .nullish(),
});
type HarEntry = z.output<typeof entrySchema>;

type BodySize = MaybeSized<Pick<TracedMessage, 'size' | 'compressed'>>;

/** All that is kept of an entry. */
interface HarCall extends Pick<TracedMessage, 'position' | 'peer' | 'client' | 'card'> {
  readonly workflow: string | undefined;
  readonly label: string | undefined;
  readonly start: number;
  readonly messages: readonly (BodySize & { readonly seconds: number })[];
}

export class HarReader implements ItemReader {
  readonly unit = 'Entry';
  readonly paths = ['$.log.entries.*'];
  readonly #labelling: Labelling;
  readonly #calls: HarCall[] = [];
  #entries = 0;
  #messages = 0;

  constructor(labelling: Labelling) {
    this.#labelling = labelling;
  }

  take(item: unknown): void {
    const position = ++this.#entries;
    const entry = parseItem(entrySchema, item, `Entry ${position}`);
    if (!isCall(entry)) return;
    const { request, pageref } = entry;
    const header = (name: string): string | undefined => headerOf(request, name);
    const messages = messagesOf(entry);
    this.#messages += messages.length;
    checkCount(this.#messages);
    this.#calls.push({
      position,
      peer: new URL(request.url).host,
      card: fetchesCard(request.method, request.url),
      workflow: namedWorkflow(header) ?? (pageref || undefined),
      label: header(this.#labelling.labelFrom ?? NAMING_HEADERS.label),
      client: header(NAMING_HEADERS.client),
      start: messages[0]?.seconds ?? 0,
      messages,
    });
  }

  end(note: OnNote): TracedMessage[] {
    const { fileLabel, gapMs, labelFrom } = this.#labelling;
    if (this.#calls.length === 0) {
      throw new TacetError('TRACE_INVALID', 'The HAR file has no answered POST, and no answer in JSON or in events.');
    }
    const others = this.#entries - this.#calls.length;
    if (others > 0)
      note(`HAR entries that are no calls, such as pages, images and failed requests, are left out: ${others}.`);
    const stretches = new Map<string, Stretches>();
    const workflows = groupBy(
      this.#calls.sort((a, b) => a.start - b.start),
      ({ workflow, client, label, start, messages }) => {
        if (workflow) return workflow;
        const key = `${client ?? ''}/${label ?? ''}`;
        const own = stretches.get(key) ?? new Stretches(gapMs);
        stretches.set(key, own);
        const number = own.begin(1000 * start);
        own.end(1000 * (messages.at(-1)?.seconds ?? start));
        return `${key}/${number}`;
      },
    );
    const all = [...workflows].flatMap(([workflow, calls]) => {
      const labelled = calls.some(({ label }) => label);
      if (labelFrom && !labelled && !calls.every(({ card }) => card)) {
        throw new TacetError(
          'TRACE_INVALID',
          `Entry ${calls[0]?.position} of the trace file: its workflow has no ${labelFrom} header.`,
        );
      }
      return calls.flatMap(({ position, peer, client, card, label = labelled ? '' : fileLabel, messages }) => {
        const common = { position, workflow, label, peer, client, card, call: String(position), recorded: true };
        return messages.map((message, i) => ({ ...common, ...message, up: i === 0 }));
      });
    });
    return fullySized(withoutLoneCards(all, note), this.unit, 'Save the HAR with content.', note);
  }
}

function headerOf(message: HarEntry['request' | 'response'], name: string): string | undefined {
  return message?.headers?.find((field) => field.name?.toLowerCase() === name.toLowerCase())?.value;
}

function requestSize({ request }: HarEntry): number | undefined {
  const stated = request.bodySize || (amount.parse(headerOf(request, 'content-length')) ?? request.bodySize);
  return stated ?? (isEmptyRequest(request.method) ? 0 : undefined);
}

function replySize({ request, response }: HarEntry): number | undefined {
  const stated = response?.content?.size || response?.bodySize;
  if (stated) return stated;
  if (isEmptyReply(request.method, response?.status)) return 0;
  // JSON is never empty, nor is an agent's stream: there a 0 stands for a body that the tool did not capture.
  const hasBody = /json|event-stream/i.test(response?.content?.mimeType ?? '');
  return amount.parse(headerOf(response, 'content-length')) ?? (hasBody ? undefined : stated);
}

function isCall({ request, response }: HarEntry): boolean {
  if (!response?.status || !/^https?:/i.test(request.url) || !URL.canParse(request.url)) return false;
  return request.method.toUpperCase() === 'POST' || /json|event-stream/i.test(response.content?.mimeType ?? '');
}

function bodyOf(bytes: Buffer | undefined, stated: number | undefined): BodySize {
  if (!bytes?.length) return { size: stated };
  // Some tools cut a long body short, and still give its size.
  const size = Math.max(bytes.length, stated ?? 0);
  return { size, compressed: Math.round(size * Math.min(1, gzipSync(bytes).length / bytes.length)) };
}

/** The request, and then the replies. A HAR times only the first and last byte, so events are spread evenly between. */
function messagesOf(entry: HarEntry): HarCall['messages'] {
  const { startedDateTime, time, timings, request, response } = entry;
  const ms = (...phases: string[]): number => sum(phases.map((phase) => amount.parse(timings?.[phase]) ?? 0));
  const sent = (isoSeconds(startedDateTime)?.seconds ?? 0) + ms('blocked', 'dns', 'connect') / 1000;
  const last = sent + (ms('send', 'wait', 'receive') || (time ?? 0)) / 1000;
  const first = last - ms('receive') / 1000;

  const { mimeType = '', text: content, encoding } = response?.content ?? {};
  const bytes = Buffer.from(content ?? '', encoding === 'base64' ? 'base64' : 'utf8');
  const whole = bodyOf(bytes, replySize(entry));
  const events = /event-stream/i.test(mimeType) ? bytes.toString('latin1').split(/(?<=\n\r?\n)/) : [];
  const shares = events.length > 1 ? events.map(({ length }) => length / bytes.length) : [1];
  return [
    { seconds: sent, ...bodyOf(Buffer.from(request.postData?.text ?? ''), requestSize(entry)) },
    ...shares.map((share, i) => ({
      seconds: shares.length === 1 ? last : first + ((last - first) * i) / (shares.length - 1),
      size: whole.size && Math.round(whole.size * share),
      compressed: whole.compressed && Math.round(whole.compressed * share),
    })),
  ];
}
