/** A proxy in front of real agents that writes a trace file: when each message passed and how large it was, and no content. */
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import http, { type IncomingHttpHeaders, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import https from 'node:https';
import { PassThrough } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { readAuthorities } from '@tacet/runtime/files';
import { checkUrl, listen, listenerSettings, loadTls, readBody } from '@tacet/runtime/net';
import { duration } from '@tacet/runtime/settings';
import { messageOf } from '@tacet/shared/errors';
import { z } from 'zod';
import { groupBy } from '../numbers.ts';
import {
  CARD_CALL,
  DEFAULT_GAP_MS,
  fetchesCard,
  NAMING_HEADERS,
  namedWorkflow,
  Stretches,
} from '../workload/grouping.ts';
import { readWorkflows } from '../workload/read.ts';
import { agentAt, redirectCard } from './card.ts';
import { TraceFile } from './trace-file.ts';
import { type Weight, weigh } from './weigh.ts';

const MAX_CONNECTIONS = 1024;
/** Pairs of a client and a label whose silences are followed. */
const MAX_CALLERS = 10_000;
const MAX_CARD_BYTES = 1024 * 1024;
/** Those of one hop, and ours. Without `Accept-Encoding` an agent answers in plain bytes, which can be measured. */
const NOT_PASSED = new Set<string>([
  ...['connection', 'keep-alive', 'proxy-connection', 'te', 'upgrade', 'expect', 'host', 'accept-encoding'],
  ...Object.values(NAMING_HEADERS),
]);

export const recorderSchema = z.strictObject({
  ...listenerSettings,
  out: z.string().min(1),
  agents: z.record(z.string(), z.string()).refine((all) => Object.keys(all).length > 0, 'needs an --agent NAME=URL'),
  label: z.string().trim().min(1).default('unlabelled'),
  gap: duration('s', 1, 3_600_000).default(DEFAULT_GAP_MS),
  ca: z.string().optional(),
});
type RecorderSettings = z.output<typeof recorderSchema>;

interface Recorder {
  /** What callers use in place of each agent's URL. */
  readonly urls: Readonly<Record<string, string>>;
  /** Rejects if the file can no longer be written. */
  readonly failed: Promise<never>;
  /** Cuts the calls that are open, and resolves to the number recorded. */
  close(): Promise<number>;
}

interface RecordedAgent {
  readonly name: string;
  readonly url: URL;
  port: number;
}

/** Each agent gets a port of its own, from `port` up, so that its paths stay as they are. */
export async function startRecorder(settings: RecorderSettings, warn: (message: string) => void): Promise<Recorder> {
  const { host, port, insecureHttp } = settings;
  const tls = loadTls(settings);
  const agents = Object.entries(settings.agents).map(
    ([name, url]): RecordedAgent => ({ name, url: checkUrl(url, `The URL of ${name}`, insecureHttp), port: 0 }),
  );
  const proxy = new RecordingProxy(settings, agents, warn);
  const servers: Server[] = [];
  const close = async (): Promise<number> => {
    for (const server of servers) server.close().closeAllConnections();
    return proxy.close();
  };
  try {
    const urls: [string, string][] = [];
    for (const [index, agent] of agents.entries()) {
      const server = tls ? https.createServer(tls) : http.createServer();
      server.maxConnections = MAX_CONNECTIONS;
      servers.push(server.on('request', (request, response) => proxy.serve(agent, request, response)));
      const bound = await listen(server, { host, port: port && port + index });
      agent.port = bound.port;
      urls.push([agent.name, bound.url + agent.url.pathname + agent.url.search]);
    }
    return { urls: Object.fromEntries(urls), failed: proxy.failed, close };
  } catch (error) {
    await close();
    throw error;
  }
}

/** What a recording holds, so that workflows that ran together for want of a silence show at once. */
export function describeRecording(path: string): string {
  try {
    const classes = groupBy(readWorkflows(path), ({ label }) => label);
    return `Workflows in the file: ${[...classes].map(([label, { length }]) => `${length} ${label}`).join(', ')}.`;
  } catch (error) {
    return messageOf(error);
  }
}

class RecordingProxy {
  readonly failed: Promise<never>;
  readonly #settings: RecorderSettings;
  readonly #agents: readonly RecordedAgent[];
  readonly #warn: (message: string) => void;
  readonly #ca: string | undefined;
  readonly #file: TraceFile;
  /** Sets this recording's workflows apart from those already in the file. */
  readonly #session = randomBytes(4).toString('hex');
  readonly #stretches = new Map<string, { number: number; own: Stretches }>();
  readonly #open = new Set<Promise<void>>();
  #callers = 0;
  #calls = 0;

  constructor(settings: RecorderSettings, agents: readonly RecordedAgent[], warn: (message: string) => void) {
    this.#settings = settings;
    this.#agents = agents;
    this.#warn = warn;
    this.#ca = settings.ca && readAuthorities(settings.ca);
    this.#file = new TraceFile(settings.out);
    this.failed = this.#file.failed;
  }

  serve(agent: RecordedAgent, request: IncomingMessage, response: ServerResponse): void {
    const { workflow, ended, ...names } = this.#namesOf(request.headers);
    const kind = fetchesCard(request.method, request.url) ? CARD_CALL : '';
    const row = { ...names, workflow, peer: agent.name, call: `${kind}${this.#session}-${++this.#calls}` };
    const served = this.#forward(agent, request, response, (direction, weight) =>
      this.#file.add({ ...row, direction, ...weight }),
    )
      .catch((error: unknown) => {
        if (response.headersSent || response.destroyed) return void response.destroy();
        this.#warn(`${agent.name} did not answer: ${messageOf(error)}`);
        response.writeHead(502, { 'content-type': 'text/plain' }).end('The recorder got no answer from the agent.\n');
      })
      .finally(() => {
        ended?.();
        this.#open.delete(served);
      });
    this.#open.add(served);
  }

  async close(): Promise<number> {
    await Promise.all(this.#open);
    this.#file.close();
    return this.#calls;
  }

  #namesOf(headers: IncomingHttpHeaders): Record<'workflow' | 'label' | 'client', string> & { ended?(): void } {
    const header = (name: string): string => textOf(String(headers[name] ?? ''));
    const [label, client] = [header(NAMING_HEADERS.label) || this.#settings.label, header(NAMING_HEADERS.client)];
    const named = namedWorkflow(header);
    if (named) return { label, client, workflow: `${this.#session}-${label}-${named}` };
    const key = JSON.stringify([client, label]);
    if (this.#stretches.size >= MAX_CALLERS && !this.#stretches.has(key)) this.#stretches.clear();
    const { number, own } = this.#stretches.get(key) ?? {
      number: ++this.#callers,
      own: new Stretches(this.#settings.gap),
    };
    this.#stretches.set(key, { number, own });
    const workflow = `${this.#session}-${number}.${own.begin(performance.now())}`;
    return { label, client, workflow, ended: () => own.end(performance.now()) };
  }

  async #forward(
    agent: RecordedAgent,
    request: IncomingMessage,
    response: ServerResponse,
    write: (direction: 'up' | 'down', weight: Weight) => void,
  ): Promise<void> {
    const { url } = agent;
    const [at, { method, url: path = '/' }] = [Date.now(), request];
    const isCard = fetchesCard(method, path);
    const headers = passed(request.headers);
    // A caller's copy of the card may be the agent's own, which leads past the recorder.
    if (isCard) for (const name of ['if-none-match', 'if-modified-since']) delete headers[name];
    // Only the path is the caller's, so nothing but this agent can be reached.
    const onward = (url.protocol === 'https:' ? https : http).request(url, { method, path, headers, ca: this.#ca });
    response.once('close', () => response.writableFinished || onward.destroy());
    onward.on('error', () => {});
    const answered = once(onward, 'response') as Promise<[IncomingMessage]>;
    const sent = pass(request.iterator({ destroyOnReturn: false }), onward, 'request', (weight) =>
      write('up', { ...weight, at }),
    );
    // The agent may answer, and stop reading, before the request is whole. Any other fault shows in the answer.
    const finished = sent.catch(() => {
      onward.destroy();
      request.resume();
    });
    try {
      const [answer] = await answered;
      // Rows are sorted by time, and the request's is written only when it has ended.
      await this.#answer(agent, request, answer, response, isCard, (weight) =>
        write('down', { ...weight, at: Math.max(weight.at, at + 1) }),
      );
    } finally {
      if (!onward.writableEnded) onward.destroy();
      await finished;
    }
  }

  async #answer(
    agent: RecordedAgent,
    request: IncomingMessage,
    answer: IncomingMessage,
    response: ServerResponse,
    isCard: boolean,
    write: (weight: Weight) => void,
  ): Promise<void> {
    const { statusCode = 502 } = answer;
    const fields = passed(answer.headers);
    if (fields.location && URL.canParse(fields.location)) {
      const to = new URL(fields.location);
      const origin = this.#detour(to, agent, request);
      if (origin) fields.location = origin + to.pathname + to.search + to.hash;
    }
    let body: AsyncIterable<Buffer> | Buffer[] = answer;
    if (isCard && statusCode === 200) {
      body = [this.#redirected(await readBody(answer, MAX_CARD_BYTES), agent, request)];
      for (const name of ['content-length', 'etag']) delete fields[name];
    }
    response.writeHead(statusCode, fields).flushHeaders();
    const streams = /^text\/event-stream/i.test(fields['content-type'] ?? '');
    await pass(body, response, streams ? 'events' : 'reply', write);
  }

  /** The recorder's origin for the agent at this URL, as this caller reaches it. */
  #detour(url: URL, own: RecordedAgent, { headers }: IncomingMessage): string | undefined {
    const agent = agentAt(url, this.#agents, own);
    const host = headers.host?.replace(/:\d+$/, '') ?? this.#settings.host;
    return agent && `${this.#settings.tlsCert ? 'https' : 'http'}://${host}:${agent.port}`;
  }

  #redirected(bytes: Buffer, agent: RecordedAgent, request: IncomingMessage): Buffer {
    const card = JSON.parse(new TextDecoder().decode(bytes));
    redirectCard(card, (url) => {
      const origin = this.#detour(url, agent, request);
      if (!origin) this.#warn(`A card sends callers to ${url.origin}, past the recorder. Give that as an --agent too.`);
      return origin;
    });
    return Buffer.from(JSON.stringify(card));
  }
}

function passed(headers: IncomingHttpHeaders): IncomingHttpHeaders {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !NOT_PASSED.has(name)));
}

/** Node reads a header as Latin-1, and people write UTF-8 in them. */
function textOf(value: string): string {
  const decoded = Buffer.from(value, 'latin1').toString();
  return (decoded.includes('\ufffd') ? value : decoded).trim().slice(0, 200);
}

/** Sends each chunk on before it is weighed, so that recording holds nothing up. */
async function pass(
  from: AsyncIterable<Buffer> | Buffer[],
  to: NodeJS.WritableStream,
  kind: Parameters<typeof weigh>[1],
  onWeight: (weight: Weight) => void,
): Promise<void> {
  const copy = new PassThrough();
  const weighing = (async () => {
    for await (const weight of weigh(copy, kind)) onWeight(weight);
  })();
  async function* copied(): AsyncGenerator<Buffer> {
    for await (const chunk of from) {
      yield chunk;
      if (!copy.write(chunk)) await once(copy, 'drain');
    }
  }
  try {
    await pipeline(copied(), to);
  } finally {
    copy.end();
    await weighing;
  }
}
