import { createHash } from 'node:crypto';
import { SendMessageRequest } from '@a2a-js/sdk';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import * as a2a from '../src/a2a/index.ts';
import { TacetError } from '../src/errors/index.ts';

const bytes = (text: string) => new TextEncoder().encode(text);
const codeOf = (run: () => unknown) => {
  try {
    run();
  } catch (error: any) {
    return error.code ?? error.error.code;
  }
};

describe('strict JSON', () => {
  it('reads and writes any document as the engine does', () => {
    fc.assert(
      fc.property(fc.json({ stringUnit: 'binary' }), (text) => {
        expect(a2a.stringifyJson(a2a.parseJson(bytes(text)))).toBe(JSON.stringify(JSON.parse(text)));
      }),
    );
  });

  it('keeps every number as it was written', () => {
    const number = fc.stringMatching(/^-?(0|[1-9]\d{0,24})(\.\d{1,24})?([eE][-+]?\d{1,3})?$/);
    fc.assert(
      fc.property(number, number, (a, b) => {
        const text = `{"__proto__":${a},"s":"${a}","list":[${b},{"n":${a}}]}`;
        expect(a2a.stringifyJson(a2a.parseJson(text))).toBe(text);
      }),
    );
    expect(a2a.stringifyJson(a2a.parseJson('-0'))).toBe('-0');
  });

  it('agrees with the engine on what is not JSON', () => {
    const text = fc.string({ unit: fc.constantFrom(...'{}[]",:\\1.0-e a'), maxLength: 12 });
    fc.assert(
      fc.property(text, (input) => {
        const valid = isJson(input);
        expect(codeOf(() => a2a.parseJson(input))).toBe(valid ? undefined : 'INVALID_JSON');
      }),
      { numRuns: 2000 },
    );
  });

  it.each(['{"a":1,"a":1}', '{"a":1,"\\u0061":2}', '[{"x":{"a":{"b":1},"a":0}}]', '{"__proto__":1,"__proto__":2}'])(
    'refuses the repeated member in %s',
    (text) => expect(codeOf(() => a2a.parseJson(text))).toBe('DUPLICATE_MEMBER'),
  );

  it('takes 256 levels and 17 MiB, and refuses what is past its limits', () => {
    const nested = (depth: number) => '['.repeat(depth) + ']'.repeat(depth);
    expect(codeOf(() => a2a.parseJson(nested(256)))).toBeUndefined();
    expect(codeOf(() => a2a.parseJson(nested(257)))).toBe('TOO_DEEP');
    expect(codeOf(() => a2a.parseJson('['.repeat(1e6)))).toBe('TOO_DEEP');
    expect(a2a.parseJson(`"${'\\"'.repeat(17 * 2 ** 19)}"`)).toHaveLength(17 * 2 ** 19);
    expect(codeOf(() => a2a.parseJson(new Uint8Array(32 * 2 ** 20 + 1)))).toBe('TOO_LARGE');
  });

  it('passes over a byte-order mark and refuses bytes that are not UTF-8', () => {
    expect(a2a.parseJson(bytes('\ufeff{"a":1}\r\n'))).toEqual({ a: 1 });
    expect(codeOf(() => a2a.parseJson(Uint8Array.of(0x22, 0xff, 0x22)))).toBe('INVALID_JSON');
  });
});

function isJson(text: string) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

describe('JSON-RPC', () => {
  it.each([
    ['{"params":{"id":"inner"},"id":7,"method":', 7],
    ['{"a":"id","b":"\\"id\\":1", "id" : "x\\"y"', 'x"y'],
    ['[{"id":1}]', null],
    ['{"id":{"id":1}}', null],
    ['', null],
  ])('finds the id in %s', (text, id) => expect(a2a.salvageId(bytes(text))).toEqual(id));

  it("tells a caller a TacetError's code, and nothing of any other error", () => {
    const { error } = a2a.errorResponse(1, new TacetError('NO_TOKENS', 'No tokens.'));
    expect(error).toMatchObject({
      code: -32603,
      message: 'No tokens.',
      data: [{ reason: 'NO_TOKENS', domain: 'tacet' }],
    });
    expect(JSON.stringify(a2a.errorResponse(1, new Error('secret')))).not.toContain('secret');
  });
});

describe('normalised params', () => {
  const either = (name: string, value: fc.Arbitrary<unknown>) =>
    fc
      .tuple(
        fc.constantFrom(
          name,
          name.replace(/[A-Z]/g, (c) => `_${c.toLowerCase()}`),
          'unknown',
        ),
        fc.option(value),
      )
      .map(([key, each]) => ({ [key]: each }));
  const object = (fields: Record<string, fc.Arbitrary<unknown>>) =>
    fc
      .tuple(...Object.entries(fields).map(([name, value]) => either(name, value)))
      .map((all) => Object.assign({}, ...all));
  const struct = fc.dictionary(fc.string(), fc.jsonValue());
  const word = fc.string({ minLength: 1 });
  const send = fc.record({
    message: object({
      messageId: fc.string(),
      taskId: fc.string(),
      contextId: fc.string(),
      role: fc.constantFrom(0, 1, 'ROLE_USER', 'ROLE_AGENT'),
      parts: fc.array(
        fc
          .tuple(
            fc.oneof(fc.record({ text: fc.string() }), fc.record({ data: fc.jsonValue() })),
            object({ mediaType: fc.string() }),
          )
          .map(([content, rest]) => ({ ...content, ...rest })),
      ),
      metadata: struct,
      referenceTaskIds: fc.array(word),
    }),
    configuration: object({
      historyLength: fc.oneof(fc.nat(9), fc.nat(9).map(String)),
      returnImmediately: fc.boolean(),
      taskPushNotificationConfig: object({ taskId: fc.string(), url: fc.string() }),
    }),
  });

  it('mean to the official SDK what the original meant, and do not change again', () => {
    fc.assert(
      fc.property(send, (params) => {
        const normal = a2a.normaliseParams('SendMessage', params);
        expect(SendMessageRequest.fromJSON(normal)).toEqual(SendMessageRequest.fromJSON(params));
        expect(a2a.stringifyJson(a2a.normaliseParams('SendMessage', normal))).toBe(a2a.stringifyJson(normal));
      }),
    );
  });

  it('name every id that the official SDK would read', () => {
    fc.assert(
      fc.property(send, (params) => {
        const { message, configuration } = SendMessageRequest.fromJSON(params);
        const tasks = [
          message!.taskId,
          configuration?.taskPushNotificationConfig?.taskId,
          ...message!.referenceTaskIds,
        ];
        const ids = a2a.idsInParams('SendMessage', a2a.normaliseParams('SendMessage', params));
        expect(new Set(ids.tasks)).toEqual(new Set(tasks.filter(Boolean)));
        expect(ids.contexts).toEqual([message!.contextId].filter(Boolean));
      }),
    );
  });

  it('keep nulls inside metadata and data, and an empty text', () => {
    const params = { message: { parts: [{ text: '' }, { data: null }, { data: [null] }], metadata: { a: null } } };
    expect(a2a.normaliseParams('SendMessage', params)).toEqual(params);
  });

  it.each([
    { message: { taskId: ['x'] } },
    { message: { taskId: 1 } },
    { message: { taskId: 'a', task_id: 'b' } },
    { message: { taskId: '', task_id: 'b' } },
    { message: { contextId: '\ud800' } },
    { message: { referenceTaskIds: 'x' } },
    { message: { role: 'user' } },
    { message: { parts: [{ text: 'a', url: 'b' }] } },
    { message: { parts: [{ text: 'See this' }, { kind: 'file', file: { name: 'a.txt', bytes: 'aGk=' } }] } },
    { message: { parts: [{ txt: 'a' }] } },
    { message: { content: [{ text: 'a' }] } },
    { message: { parts: [], text: 'a' } },
    { message: { parts: [{ text: null, filename: 'a.txt' }] } },
    { message: {}, configuration: { historyLength: 1.5 } },
    {},
  ])('refuse %j', (params) => expect(codeOf(() => a2a.normaliseParams('SendMessage', params as any))).toBe(-32602));
});

describe('results', () => {
  const task = {
    id: 't',
    contextId: 'c',
    status: { message: { taskId: 's' } },
    history: [{ referenceTaskIds: ['r'] }],
  };

  it('are about their own ids and not those they refer to', () => {
    expect(a2a.idsInResult('SendMessage', { task })).toEqual({ tasks: ['t'], contexts: ['c'] });
    expect(a2a.idsInEvent({ status_update: { task_id: 't', context_id: 'c' } })).toEqual({
      tasks: ['t'],
      contexts: ['c'],
    });
    expect(a2a.idsInResult('GetTaskPushNotificationConfig', { id: 'hook' })).toEqual({ tasks: [], contexts: [] });
  });

  it('are visited down to the messages of a status and a history', () => {
    const kinds: string[] = [];
    a2a.visitResult('ListTasks', { tasks: [task] }, (_, kind) => kinds.push(kind));
    expect(kinds).toEqual(['task', 'message', 'message']);
  });
});

describe('server-sent events', () => {
  async function* cut(all: Uint8Array, size: number) {
    for (let at = 0; at < all.length; at += size) yield all.subarray(at, at + size);
  }
  const readAll = async (text: string, size = 1, limit?: number) => {
    const events = [];
    for await (const event of a2a.readSse(cut(bytes(text), size), limit)) events.push(event);
    return events;
  };

  it('arrive whole however they are cut, with any line ending and with keep-alives between them', () => {
    const data = fc.string({ unit: fc.constantFrom(...'a: \né😀'), minLength: 1 });
    return fc.assert(
      fc.asyncProperty(
        fc.array(data),
        fc.constantFrom('\n', '\r\n', '\r'),
        fc.integer({ min: 1, max: 9 }),
        async (all, end, size) => {
          const events = all.map((each) => a2a.encodeSse(bytes(each.replaceAll('\n', '\ndata: '))));
          const text = Buffer.concat(events.flatMap((event) => [event, a2a.SSE_KEEP_ALIVE])).toString();
          expect((await readAll(text.replaceAll('\n', end), size)).map((event) => event.data)).toEqual(all);
        },
      ),
    );
  });

  it('keep their type, and other fields make no event', async () => {
    expect(await readAll('\ufeffid: 1\nretry: 5\n\nevent: error\ndata:x\n\ndata: y\n\n')).toEqual([
      { type: 'error', data: 'x' },
      { type: 'message', data: 'y' },
    ]);
  });

  it.each(['da', 'data: {"a"', 'data: {}\n', 'event: error\n'])('end in an error when cut at %j', (text) =>
    expect(readAll(`data: 1\n\n${text}`)).rejects.toMatchObject({ code: 'STREAM_BROKEN' }),
  );

  it('are bounded, in one line or in many', async () => {
    await expect(readAll(`data: ${'x'.repeat(200)}`, 7, 100)).rejects.toMatchObject({ code: 'TOO_LARGE' });
    await expect(readAll('data:\n'.repeat(50), 7, 100)).rejects.toMatchObject({ code: 'TOO_LARGE' });
    expect(await readAll('data: 12345\n\n'.repeat(50), 7, 100)).toHaveLength(50);
  });
});

describe('secrets', () => {
  it('a claim has one spelling', () => {
    const claim = a2a.newClaim();
    expect(a2a.parseClaims(`${claim}, ${claim}`)).toEqual([claim, claim]);
    for (const header of [`${claim}==`, claim.slice(1), `${'A'.repeat(21)}B`, Array(257).fill(claim).join()]) {
      expect(codeOf(() => a2a.parseClaims(header))).toBe('INVALID_CLAIM');
    }
  });

  it("a mailbox's secrets follow from its read secret as the specification says", () => {
    const sha256 = (label: string, value: Uint8Array) =>
      createHash('sha256')
        .update(Buffer.concat([bytes(label), value]))
        .digest();
    const read = a2a.newMailbox();
    const write = a2a.writeSecretOf(read);
    expect(write).toEqual(sha256('tacet mailbox write', read));
    expect(a2a.mailboxIdOf(write)).toBe(sha256('tacet mailbox id', write).toString('base64url'));
    expect(a2a.parseMailboxUrl(a2a.mailboxUrl(write))).toEqual(write);
    expect(a2a.parseMailboxUrl(a2a.mailboxUrl(write).replace('tacet', 'https'))).toBeUndefined();
  });
});
