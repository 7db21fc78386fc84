import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { SendMessageRequest } from '@a2a-js/sdk';
import { ClientFactory } from '@a2a-js/sdk/client';
import { DEFAULT_CELL } from '@tacet/shared/directory';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test } from 'vitest';
import { scratchDir } from '../../test/support/scratch.ts';
import { startDemoAgent } from '../src/agent/index.ts';
import { listenOnLoopback } from '../src/rig/loopback.ts';
import { type ReadOptions, readWorkflows, type Workflow } from '../src/testbed/index.ts';
import { seededRandom } from '../src/testbed/random.ts';
import { describeRecording, recorderSchema, startRecorder } from '../src/testbed/recorder/index.ts';
import { compressedBytes, DISPATCH_MS, plainBytes } from '../src/testbed/simulate/overheads.ts';
import { simulate } from '../src/testbed/simulate/simulate.ts';
import { weighed } from '../src/testbed/workload/messages.ts';
import { textOf } from '../src/testbed/workload/text.ts';
import { parseWorkflows } from '../src/testbed/workload/trace-file.ts';

function read(content: string | Buffer, name = 'refund.json', options: ReadOptions = {}) {
  const path = join(scratchDir(), name);
  writeFileSync(path, content);
  return readWorkflows(path, options);
}

/** Each call's bodies, as a replay sends them. */
const bodies = async (workflow: Workflow) =>
  (await weighed(workflow)).calls.map((call) => [call, ...call.replies].map(plainBytes));
const iso = (seconds: number) => new Date(Date.UTC(2026, 4, 1) + 1000 * seconds).toISOString();

test('calls start and end in a replay when they did in the trace, however they overlapped', () => {
  const spans = fc.array(fc.tuple(fc.nat(20), fc.integer({ min: 1, max: 10 })), { minLength: 1, maxLength: 8 });
  fc.assert(
    fc.property(spans, (calls) => {
      const rows = calls.flatMap(([start, length], i) => [
        `w,a,${start},up,9,${i},p${i}`,
        `w,a,${start + length},down,9,${i},`,
      ]);
      const [workflow] = parseWorkflows(['workflow,label,time,direction,size,call,peer', ...rows].join('\n'));
      const settings = { profile: 'direct', rttMs: 0, loss: 0, cell: DEFAULT_CELL, epochMs: 1 } as const;
      const replay = simulate(workflow!, settings, seededRandom(1));
      const origin = Math.min(...calls.map(([start]) => start));
      expect(replay.calls).toHaveLength(calls.length);
      for (const { peer, at, endAt } of replay.calls!) {
        const [start, length] = calls[Number(peer.slice(1))]!;
        expect(Math.abs(at - replay.workStart - 1000 * (start - origin))).toBeLessThan(9 * DISPATCH_MS);
        expect(endAt - at).toBeCloseTo(1000 * length);
      }
    }),
    { seed: 1 },
  );
});

test('without a call column, a reply goes to the latest request to its peer', () => {
  const rows = ['0,up,1,a', '1,up,2,b', '2,down,3,a', '3,down,4,b', '5,up,5,a'].map((row) => `w,x,${row}`);
  expect(parseWorkflows(['workflow,label,time,direction,size,peer', ...rows].join('\n'))[0]!.calls).toEqual([
    { afterMs: 0, peer: 'a', size: 1, replies: [{ afterMs: 2000, size: 3 }] },
    { afterMs: 1000, waitsFor: [], peer: 'b', size: 2, replies: [{ afterMs: 2000, size: 4 }] },
    { afterMs: 2000, waitsFor: [0, 1], peer: 'a', size: 5, replies: [] },
  ]);
});

describe('ISO times', () => {
  const gap = (first: string, second: string) =>
    parseWorkflows(`workflow;label;time;direction;size\nw;x;${first};up;1\nw;x;${second};down;1`)[0]!.calls[0]!
      .replies[0]!.afterMs;

  test.each([
    ['2026-05-01T09:30:00Z', '2026-05-01T09:30:01.25Z'],
    ['2026-05-01 23:59:59.5', '2026-05-02 00:00:00,750'],
    ['2026-05-01T09:30:00+02:00', '2026-05-01T02:00:01.250000000-0530'],
  ])('%s is 1.25 s before %s', (first, second) => expect(gap(first, second)).toBe(1250));

  test.each([
    ['2026-02-30T09:30:00Z', /Line 3 .* not a number of seconds, or a time/],
    ['01/05/2026 09:30:00', /Line 3 .* not a number of seconds, or a time/],
    ['2026-05-01T09:30:01', /Line 3 .* only one has a time zone/],
  ])('%s is refused', (second, message) => expect(() => gap('2026-05-01T09:30:00Z', second)).toThrow(message));
});

describe('HAR', () => {
  const prose = textOf('prose', seededRandom(1));
  const entry = (start: number, headers = {}, content: object = { size: 3000, mimeType: 'application/json' }) => ({
    startedDateTime: iso(start),
    time: 1020,
    timings: { blocked: 20, dns: -1, connect: -1, send: 0, wait: 400, receive: 600 },
    request: {
      method: 'POST',
      url: 'https://bank.example/a2a',
      bodySize: 900,
      headers: Object.entries(headers).map(([name, value]) => ({ name, value })),
    },
    response: { status: 200, bodySize: -1, content },
  });
  const har = (...entries: object[]) => JSON.stringify({ log: { version: '1.2', entries } }, null, 1);
  const image = {
    ...entry(0),
    request: { method: 'GET', url: 'https://bank.example/a.png' },
    response: { status: 200 },
  };

  test('silences part workflows, the file’s name labels them, and what is no call is left out and said', async () => {
    const notes: string[] = [];
    const text = `\ufeff${har(entry(30), image, entry(0), entry(0.5)).replaceAll('\n', '\r\n')}`;
    const [first, second] = read(text, 'refund.har', { onNote: (note) => notes.push(note) });
    expect([first!.label, second!.label, second!.calls.length]).toEqual(['refund', 'refund', 1]);
    expect(first!.calls[1]).toMatchObject({
      afterMs: 500,
      waitsFor: [],
      peer: 'bank.example',
      replies: [{ afterMs: 1000 }],
    });
    expect(await bodies(second!)).toEqual([[900, 3000]]);
    expect(notes).toEqual([expect.stringMatching(/left out: 1/)]);
  });

  test('headers name workflows, labels and clients, and an event stream is cut into its events', async () => {
    const text = [500, 600, 700].map((size) => `data: ${prose(size - 8)}\n\n`).join('');
    const content = { mimeType: 'text/event-stream', encoding: 'base64', text: Buffer.from(text).toString('base64') };
    const named = { 'Tacet-Workflow': 'w', 'X-Kind': 'audit', 'tacet-client': 'alice' };
    const workflows = read(har(entry(0, named, content), entry(99, { 'tacet-workflow': 'w' })), 'x', {
      labelFrom: 'x-kind',
    });
    expect(workflows).toMatchObject([{ id: 'w', label: 'audit', client: 'alice' }]);
    expect(workflows[0]!.calls[0]!.replies.map(({ afterMs }) => afterMs)).toEqual([400, 300, 300]);
    expect((await bodies(workflows[0]!))[0]).toEqual([900, 500, 600, 700]);
  });

  test.each([prose(8000), 'abcdefghijklmnop'.repeat(200) + prose(3000)])(
    'a replayed body compresses as the real one did (%#)',
    async (text) => {
      const [workflow] = read(har(entry(0, {}, { text })));
      const [reply] = (await weighed(workflow!)).calls[0]!.replies;
      expect(Math.abs(compressedBytes(reply!) / gzipSync(text).length - 1)).toBeLessThan(0.06);
    },
  );

  test.each([
    entry(1, {}, {}),
    entry(1, {}, { size: 0, mimeType: 'text/event-stream' }),
    { ...entry(1), request: { ...entry(1).request, bodySize: -1 } },
  ])('a workflow with a body of unknown size is left out whole, and counted (%#)', (unsized) => {
    const notes: string[] = [];
    expect(read(har(entry(0), unsized, entry(60)), 'x', { onNote: (note) => notes.push(note) })).toHaveLength(1);
    expect(notes).toEqual([expect.stringMatching(/unknown size are left out: 1\. Entry 2 .* with content/)]);
    expect(() => read(har(entry(0), unsized))).toThrow(/Entry 2 .* with content/);
  });

  test('Content-Length gives a size, and a GET or a 204 needs none', async () => {
    const { request, response } = entry(0, { 'Content-Length': '700' });
    const posted = { ...entry(0), request: { ...request, bodySize: 0 }, response: { status: 204 } };
    const got = { ...entry(2), request: { method: 'GET', url: request.url }, response };
    const [first, second] = await bodies(read(har(posted, got))[0]!);
    expect([first![0], second![1]]).toEqual([700, 3000]);
  });

  test('a card’s fetch counts within a workflow, and is none by itself', () => {
    const request = { method: 'GET', url: 'https://bank.example/.well-known/agent-card.json' };
    const card = (start: number) => ({ ...entry(start), request });
    const notes: string[] = [];
    const reading = { labelFrom: 'kind', onNote: (note: string) => notes.push(note) };
    const [work, named] = [entry(61, { kind: 'audit' }), { pageref: 'page' }];
    const workflows = read(har(card(0), { ...card(60), ...named }, { ...work, ...named }), 'x', reading);
    expect(workflows).toMatchObject([{ label: 'audit', calls: [{}, {}] }]);
    expect(notes).toEqual(['Workflows that only fetch agent cards are left out: 1.']);
    expect(() => read(har(card(0)))).toThrow(/agent cards, and no call/);
    const folder = scratchDir();
    writeFileSync(join(folder, 'card.har'), har(card(0)));
    expect(() => readWorkflows(folder)).toThrow('file with a call');
    writeFileSync(join(folder, 'refund.har'), har(work));
    expect(readWorkflows(folder, reading)).toHaveLength(1);
    expect(notes).toContain('card.har: It only fetches agent cards, and is left out.');
  });

  test('a folder’s files and subfolders are its classes', () => {
    const folder = scratchDir();
    mkdirSync(join(folder, 'audit'));
    for (const name of ['audit/1.har', 'audit/2.HAR', 'refund.har', '.DS_Store', 'notes.txt']) {
      writeFileSync(join(folder, name), har(entry(0)));
    }
    const workflows = readWorkflows(folder);
    expect(workflows.map(({ label }) => label)).toEqual(['audit', 'audit', 'refund']);
    expect(new Set(workflows.map(({ client }) => client)).size).toBe(3);
  });

  test.each<[string | Buffer, RegExp]>([
    [har(entry(0), entry(1)).slice(0, -30), /cut short or not valid JSON after 1 items/],
    [har(entry(0), { ...entry(1), startedDateTime: 'noon' }), /Entry 2 .* startedDateTime/],
    [`// May\n${har(entry(0))}`, /not valid JSON after 0 items/],
    [har(image), /no answered POST/],
    [har(entry(0, {}, { size: 5e6 })), /Entry 1 .* over the limit/],
    [gzipSync(har(entry(0))), /Unpack it/],
    [Buffer.from(`\ufeff${har(entry(0))}`, 'utf16le'), /Save it as UTF-8/],
  ])('a fault is named (%#)', (content, message) => expect(() => read(content)).toThrow(message));
});

describe('OpenTelemetry', () => {
  const attributes = (values: object) =>
    Object.entries(values).map(([key, value]) => ({
      key,
      value: typeof value === 'number' ? { intValue: String(value) } : { stringValue: value },
    }));
  const span = (spanId: string, parentSpanId: string, kind: unknown, [start, end]: number[], values = {}) => ({
    ...{ traceId: 'ab', spanId, parentSpanId, kind, name: `span ${spanId}`, attributes: attributes(values) },
    startTimeUnixNano: `17776278${start}000000000`,
    endTimeUnixNano: `17776278${end}000000000`,
  });
  const line = (service: string, ...spans: object[]) =>
    JSON.stringify({
      resourceSpans: [{ scopeSpans: [{ spans }], resource: { attributes: attributes({ 'service.name': service }) } }],
    });
  const sizes = { 'http.request.body.size': 900, 'http.response.body.size': 3000, 'server.address': 'bank' };
  const old = {
    'http.request_content_length': 500,
    'http.response_content_length': 700,
    'http.url': 'http://books:81/',
  };
  const calls = line('caller', span('2', '1', 3, [11, 14], sizes), span('3', '1', 'SPAN_KIND_CLIENT', [12, 13], old));
  const agent = line('bank', span('4', '2', 2, [11, 14], sizes), span('5', '4', 3, [12, 13], sizes));
  const root = (values = {}) =>
    line('caller', span('1', '', 1, [10, 20], values), span('6', '1', 3, [15, 16], { 'db.system': 'redis' }));

  test('a trace is a workflow of its root service’s calls, though its spans come in pieces and twice', async () => {
    const workflows = read([calls, agent, calls, root(), ''].join('\n'));
    expect(workflows).toMatchObject([
      { label: 'span 1', calls: [{ peer: 'bank' }, { peer: 'books:81', afterMs: 1000, waitsFor: [] }] },
    ]);
    expect(await bodies(workflows[0]!)).toEqual([
      [900, 3000],
      [500, 700],
    ]);
  });

  test('a list of exports, with ids in either case, reads the same', () => {
    expect(read(`[${calls.replaceAll('"ab"', '"AB"')}, ${root()}]`)).toEqual(read(`${calls}\n${root()}`));
  });

  const rpc = (kind: number, ...messages: [string, number?][]) => ({
    ...span('2', '1', kind, [11, 14], { 'rpc.method': 'Send' }),
    events: messages.map(([type, size]) => ({
      timeUnixNano: '1777627812000000000',
      attributes: attributes({ 'rpc.message.type': type, ...(size && { 'rpc.message.uncompressed_size': size }) }),
    })),
  });
  const bodiesOf = async (...spans: object[]) => bodies(read(line('caller', ...spans))[0]!);
  const post = { 'http.request.method': 'POST' };

  test.each([
    span('2', '1', 3, [11, 14], { 'http.request.body.size': 900 }),
    span('2', '1', 3, [11, 14], { 'http.response.body.size': 900 }),
    span('2', '1', 3, [11, 14], post),
    rpc(3, ['SENT', 900], ['RECEIVED', 900], ['RECEIVED']),
    { ...rpc(3, ['SENT', 900], ['RECEIVED', 900]), droppedEventsCount: 3 },
  ])('a trace with a body of unknown size is left out whole, and counted (%#)', (unsized) => {
    const notes: string[] = [];
    const text = line('caller', unsized, span('3', '1', 3, [15, 16], sizes));
    const both = `${text}\n${calls.replaceAll('"ab"', '"cd"')}`;
    expect(read(both, 'x', { onNote: (note) => notes.push(note) })).toMatchObject([{ id: 'cd' }]);
    expect(notes).toEqual([expect.stringMatching(/unknown size are left out: 1\. Span 1 /)]);
    expect(() => read(text)).toThrow(/Span 1 .* http.response.body.size/);
  });

  test('a trace that only fetches a card is no workflow', () => {
    const get = { ...sizes, 'http.request.method': 'GET', 'url.full': 'http://bank/.well-known/agent-card.json' };
    const card = line('caller', { ...span('1', '', 3, [10, 11], get), traceId: 'cd' });
    const text = [card, calls, root({ task: 'audit' })].join('\n');
    expect(read(text, 'x', { labelFrom: 'task' })).toMatchObject([{ id: 'ab' }]);
  });

  test('a GET needs no request size', async () => {
    const get = { 'http.request.method': 'GET', 'http.response.body.size': 3000 };
    expect(await bodiesOf(span('2', '1', 3, [11, 14], get))).toEqual([[expect.any(Number), 3000]]);
  });

  test.each<[string, number, object, object, number[][]]>([
    ['an internal span', 1, {}, old, [[500, 700]]],
    ['an unsized call', 3, post, old, [[500, 700]]],
    ['an internal span, above half a size', 1, {}, { 'http.request.body.size': 500 }, [[900, 3000]]],
    [
      'a server, which makes them two',
      2,
      post,
      old,
      [
        [900, 3000],
        [500, 700],
      ],
    ],
  ])('nested client spans are counted rightly across %s', async (_, kind, between, inner, expected) => {
    const spans = [span('1', '', 3, [10, 20], sizes), span('2', '1', kind, [11, 19], between)];
    expect(await bodiesOf(...spans, span('3', '2', 3, [12, 18], inner))).toEqual(expected);
  });

  test('a span that is its own ancestor is refused', () => {
    expect(() => read(line('caller', span('1', '1', 3, [10, 20], sizes)))).toThrow(/Span 1 .* circle/);
  });

  test.each([
    [3, 'SENT', 'RECEIVED'],
    [2, 'RECEIVED', 'SENT'],
  ])('a streamed request keeps all its bytes (kind %i)', async (kind, up, down) => {
    expect(await bodiesOf(rpc(kind, [up, 900], [up, 600], [down, 700]))).toEqual([[1500, 700]]);
  });

  test.each(['resourceMetrics', 'resourceLogs'])('spans are found after many %s', (key) => {
    const others = `${JSON.stringify({ [key]: [{ resource: {} }] })}\n`.repeat(3000);
    expect(read(others + calls)).toEqual(read(calls));
    expect(() => read(others)).toThrow(/holds no resourceSpans/);
  });

  test('an attribute gives the label, and spans without sizes are refused', () => {
    const text = `${calls}\n${root({ task: 'audit' })}`;
    expect(read(text, 'x', { labelFrom: 'task' })[0]!.label).toBe('audit');
    expect(() => read(text, 'x', { labelFrom: 'kind' })).toThrow(/has no kind attribute/);
    expect(() => read(root())).toThrow(/No client or server span has a size/);
  });
});

describe('the recorder', () => {
  const start = async (out: string, url: string, warnings: string[] = []) =>
    startRecorder(recorderSchema.parse({ out, agents: { demo: url }, label: 'usual' }), (text) => warnings.push(text));
  const saying = (text: string) =>
    SendMessageRequest.fromJSON({ message: { messageId: crypto.randomUUID(), role: 'ROLE_USER', parts: [{ text }] } });

  test('stands between the SDK and an agent, and keeps sizes and overlaps but no content', async () => {
    const agent = await startDemoAgent();
    onTestFinished(() => agent.close());
    const out = join(scratchDir(), 'traces.csv');
    const recorder = await start(out, agent.url);
    const client = await new ClientFactory().createFromUrl(recorder.urls.demo!);
    const options = { serviceParameters: { 'Tacet-Workflow': 'w', 'Tacet-Label': 'refund' } };
    let events = 0;
    for await (const _ of client.sendMessageStream(saying('stream 3 150'), options)) {
      if (events++ === 0) await client.sendMessage(saying(`reply ${'SECRET '.repeat(500)}`), options);
    }
    expect(await recorder.close()).toBe(3);
    const again = await start(out, agent.url);
    await (await fetch(`${again.urls.demo}.well-known/agent-card.json`)).text();
    await (await fetch(again.urls.demo!, { method: 'POST', body: '{}' })).text();
    await again.close();

    expect(readFileSync(out, 'utf8')).not.toMatch(/SECRET|well-known/);
    expect(JSON.stringify(agent.received.map(({ headers }) => headers))).not.toMatch(/tacet-/);
    const workflows = readWorkflows(out);
    expect(workflows.map(({ label, calls }) => `${label} ${calls.length}`)).toEqual(['refund 2', 'usual 2']);
    expect(describeRecording(out)).toBe('Workflows in the file: 1 refund, 1 usual.');
    const [stream, within] = (await weighed(workflows[0]!)).calls;
    expect(stream!.replies).toHaveLength(events);
    expect(within!.waitsFor).toEqual([]);
    expect(plainBytes(within!)).toBe(Number(agent.received.at(-3)!.headers['content-length']));
    expect(compressedBytes(within!)).toBeLessThan(400);
  });

  test('passes on an answer that comes before a large request has been read', async () => {
    const agent = createServer((_, response) => response.writeHead(401).end('no'));
    const out = join(scratchDir(), 'traces.csv');
    const recorder = await start(out, `http://${await listenOnLoopback(agent)}/`);
    onTestFinished(() => agent.close().closeAllConnections());
    const { status } = await fetch(recorder.urls.demo!, { method: 'POST', body: Buffer.alloc(3e6) });
    await recorder.close();
    expect([status, readWorkflows(out)[0]!.calls[0]!.replies.length]).toEqual([401, 1]);
  });

  test('keeps apart two agents on one server, whose cards lead each to its own port', async () => {
    const agent = createServer(({ url }, response) =>
      response.end(JSON.stringify({ url: `${origin}/${url!.split('/')[1]}/rpc` })),
    );
    const origin = `http://${await listenOnLoopback(agent)}`;
    onTestFinished(() => agent.close().closeAllConnections());
    const agents = { bank: `${origin}/bank/`, books: `${origin}/books/` };
    const out = join(scratchDir(), 'traces.csv');
    const { urls, close } = await startRecorder(recorderSchema.parse({ out, agents }), () => {});
    onTestFinished(async () => void (await close()));
    for (const url of Object.values(urls)) {
      expect(await (await fetch(`${url}.well-known/agent-card.json`)).json()).toEqual({ url: `${url}rpc` });
    }
  });

  test('answers 502 for an agent that is down, and never writes into a file that is not a recording', async () => {
    const agent = await startDemoAgent();
    await agent.close();
    const [out, warnings] = [join(scratchDir(), 'traces.csv'), [] as string[]];
    const recorder = await start(out, agent.url, warnings);
    expect((await fetch(recorder.urls.demo!, { method: 'POST', body: '{}' })).status).toBe(502);
    await recorder.close();
    expect(warnings).toEqual([expect.stringContaining('demo did not answer')]);
    writeFileSync(out, 'mine\n');
    await expect(start(out, agent.url)).rejects.toThrow('something other than a recording');
    expect(readFileSync(out, 'utf8')).toBe('mine\n');
  });
});
