import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Answer, MAX_RESULT_BYTES } from '../src/mcp/answer.ts';
import { Catalog } from '../src/mcp/catalog.ts';
import { resultOf } from '../src/mcp/result.ts';
import { summaryOf } from '../src/mcp/tools.ts';
import { TurnTable } from '../src/mcp/turn.ts';

const status = (state: string, more = {}) => ({
  statusUpdate: { taskId: 't', status: { state: `TASK_STATE_${state}`, ...more } },
});
const chunk = (part: object, append = true, artifactId = 'a') => ({
  artifactUpdate: { taskId: 't', append, artifact: { artifactId, parts: [part] } },
});

function resultAfter(events: any[]): any {
  const answer = new Answer();
  for (const event of [status('WORKING'), ...events, status('COMPLETED')]) answer.take(event);
  return resultOf({ answer, finished: true, id: 'turn', agent: { tool: 'agent' } } as any);
}

test('however a text is cut into chunks, and whether or not a snapshot repeats them, the host gets it once', () => {
  fc.assert(
    fc.property(fc.array(fc.string(), { minLength: 1 }), fc.boolean(), (texts, repeats) => {
      const parts = texts.map((text) => ({ text }));
      const snapshot = { task: { id: 't', artifacts: [{ artifactId: 'a', parts }] } };
      const { content } = resultAfter([...parts.map((part) => chunk(part)), ...(repeats ? [snapshot] : [])]);
      expect(content.slice(0, -1)).toEqual([{ type: 'text', text: texts.join('') }]);
    }),
  );
});

test('whatever an agent sends, the result is JSON with no link in it', () => {
  const part = fc.dictionary(fc.constantFrom('text', 'raw', 'url', 'data', 'filename', 'mediaType'), fc.jsonValue());
  const event = fc.oneof(
    fc.tuple(part, fc.boolean(), fc.string()).map((args) => chunk(...args)),
    fc.dictionary(fc.constantFrom('task', 'message', 'statusUpdate', 'artifactUpdate'), fc.jsonValue()),
  );
  fc.assert(
    fc.property(fc.array(event), (events) => {
      for (const { type, resource } of JSON.parse(JSON.stringify(resultAfter(events))).content) {
        expect(type === 'text' || /^tacet:\/\/turn\/\d+\/[\w-][\w.-]*$/.test(resource.uri)).toBe(true);
      }
    }),
  );
});

test("a file's chunks are joined, and one that a host might render is plain text", () => {
  const part = (text: string) => ({ raw: btoa(text), filename: '../a.svg', mediaType: 'image/svg+xml' });
  expect(resultAfter([chunk(part('<svg')), chunk(part('/>'))]).content[0]).toEqual({
    type: 'resource',
    resource: { uri: 'tacet://turn/0/_a.svg', mimeType: 'text/plain', text: '<svg/>' },
  });
});

test.for([
  ['escapes', () => chunk({ text: '\u0001'.repeat(50_000) }), 40],
  ['files', (n) => chunk({ raw: 'A'.repeat(400_000), filename: `${n}` }), 40],
  ['numbers', () => chunk({ data: Array(20_000).fill(1e20) }), 15],
  ['artifacts', (n) => chunk({ text: '' }, false, `${n}`), 20_000],
] as const)('an answer of too many %s is cut to what a host can read, and says so', ([, event, length]) => {
  const result = resultAfter(Array.from({ length }, (_, n) => event(n)));
  expect(JSON.stringify(result).length).toBeLessThan(MAX_RESULT_BYTES);
  expect(result.structuredContent.note).toContain('left out');
});

test("a card's summary is short, and has nothing that only a model can see", () => {
  const skills = Array(100).fill({ name: 'Pay', description: 'x'.repeat(9000) });
  const summary = summaryOf({ description: 'Pays\u202e\u{e0041}\u001b\nbills.', skills });
  expect(summary).toMatch(/^Pays bills\.\nSkills:\n- Pay: x+…\n[\s\S]*- and \d+ more$/);
  expect(summary.length).toBeLessThan(2000);
});

const at = (key: string, agent = '') =>
  `https://relay.example/#gateway=${key.repeat(42)}A${agent && `&agent=${agent}`}`;

test("no name, and no gateway's list, takes another's tool", async () => {
  const session: any = Promise.resolve({
    agent: () => ({ card: async () => ({}) }),
    agents: async () => ['billing', 'No label', ''].map((name) => ({ name, address: at('B', name), card: {} })),
  });
  const addresses = [
    ['', at('B')],
    ['', at('A', 'billing')],
    ['tacet.get.task', at('A', 'x')],
  ] as const;
  const catalog = new Catalog({ session, addresses, warn() {} }, () => {});
  await catalog.refresh(1000);
  expect([...catalog.agents.values()].map(({ tool, address }) => [tool, address])).toEqual([
    ['billing', at('A', 'billing')],
    ['tacet_get_task_2', at('A', 'x')],
    ['billing_2', at('B', 'billing')],
  ]);
});

test("a tool of a gateway whose list is missing fails with the cause, and does not wait for another's list", async () => {
  const warnings: string[] = [];
  const lists = {
    [at('A')]: () => Promise.reject(new Error('No account.')),
    [at('B')]: () => new Promise(() => {}),
    [at('C')]: async () => [{ name: 'billing', address: at('C', 'billing'), card: {} }],
  };
  const session: any = Promise.resolve({ agents: (address) => lists[address]() });
  const addresses = ['A', 'B', 'C'].map((key) => [key, at(key)] as const);
  const catalog = new Catalog({ session, addresses, warn: (message) => warnings.push(message) }, () => {});
  expect(await catalog.find('C_billing', 3_600_000)).toMatchObject({ address: at('C', 'billing') });
  await expect(catalog.find('A_billing', 1)).rejects.toThrow('No account.');
  expect(warnings).toEqual([expect.stringContaining('No account.')]);
});

const names = { task: (_, id) => ({ id, context: '' }), restore: (id) => id };
const agentWith = (address = ''): any => ({
  address,
  card: { get: async () => ({ capabilities: { streaming: true } }) },
});
const turnsOf = (stream) =>
  new TurnTable({ session: Promise.resolve({ agent: () => ({ names: async () => names, stream }) } as any) });

test('an agent that never answers holds up only its own turns', () => {
  const turns = new TurnTable({ session: new Promise(() => {}) });
  const stuck = agentWith();
  for (let n = 0; n < 32; n++) turns.start(stuck, { send: {} });
  expect(() => turns.start(stuck, { send: {} })).toThrow('32 tasks are running');
  turns.start(agentWith('another'), { send: {} });
  turns.close();
});

test('the old question with which a continued task opens its stream is not taken for the answer', async () => {
  const turns = turnsOf(async function* () {
    yield {
      task: { id: 't', status: { state: 'TASK_STATE_INPUT_REQUIRED', message: { parts: [{ text: 'Which?' }] } } },
    };
    yield status('COMPLETED');
  });
  const turn = turns.start(agentWith(), { send: { taskId: 't' } });
  await turn.done;
  expect(resultOf(turn).structuredContent).toEqual({ state: 'completed', task: 't' });
});
