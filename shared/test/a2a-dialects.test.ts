import { AgentCard } from '@a2a-js/sdk';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import * as a2a from '../src/a2a/index.ts';
import { A2A_METHODS } from '../src/call/index.ts';

const json = (text: string) => a2a.parseJson(text) as any;
const plain = (value: unknown) => JSON.parse(JSON.stringify(value));
const seeded = { seed: 7, numRuns: 150 };
const LEGACY = ['jsonrpc-0.3', 'rest-0.3'] as const;

const word = fc.stringMatching(/^[a-z][a-z0-9 %é]{0,6}$/);
const metadata = fc.dictionary(word, fc.jsonValue({ maxDepth: 2 }), { minKeys: 1, maxKeys: 2, noNullPrototype: true });
const optional = (required: object, others: object) =>
  fc.record({ ...required, ...others } as any, { requiredKeys: Object.keys(required), noNullPrototype: true });
const about = { filename: word, mediaType: word, metadata };
const part = fc.oneof(
  optional({ text: fc.string() }, { metadata }),
  optional({ data: fc.jsonValue({ maxDepth: 2 }) }, { metadata }),
  optional({ raw: fc.base64String({ minLength: 4 }) }, about),
  optional({ url: word }, about),
);
const parts = fc.array(part, { minLength: 1, maxLength: 3 });
const message = optional(
  { messageId: word, role: fc.constantFrom('ROLE_USER', 'ROLE_AGENT'), parts },
  { contextId: word, taskId: word, metadata, extensions: fc.array(word, { minLength: 1, maxLength: 2 }) },
);
const status = optional({ state: fc.constantFrom(...a2a.TASK_STATES) }, { message, timestamp: word });
const artifact = optional({ artifactId: word, parts }, { name: word, description: word, metadata });
const ids = { taskId: word, contextId: word };
const event = fc.oneof(
  fc.record({ message }),
  fc.record({
    task: optional(
      { id: word, contextId: word, status },
      { artifacts: fc.array(artifact, { maxLength: 2 }), history: fc.array(message, { maxLength: 2 }), metadata },
    ),
  }),
  fc.record({ statusUpdate: optional({ ...ids, status }, { metadata }) }),
  fc.record({ artifactUpdate: optional({ ...ids, artifact }, { append: fc.boolean(), lastChunk: fc.boolean() }) }),
);

describe('results in another dialect', () => {
  it.each(a2a.DIALECTS)('come back from %s as they were', (dialect) => {
    fc.assert(
      fc.property(event, (original: any) => {
        const written = plain(a2a.writeResult(dialect, 'SubscribeToTask', original));
        expect(plain(a2a.readResult(dialect, 'SubscribeToTask', written))).toEqual(plain(original));
      }),
      seeded,
    );
  });

  it.each(LEGACY)('keep every number as written in %s', (dialect) => {
    const text =
      '{"message":{"messageId":"m","role":"ROLE_AGENT","parts":[{"data":{"n":1234567890123456789,"f":1.0}}]}}';
    const written = a2a.stringifyJson(a2a.writeResult(dialect, 'SendMessage', json(text)));
    expect(a2a.stringifyJson(a2a.readResult(dialect, 'SendMessage', json(written)))).toBe(text);
  });

  it.each([
    ['input-required', true],
    ['input-required', false],
    ['completed', true],
    ['completed', false],
  ])('keep the final flag of a 0.3 update that is %s and %s, and show none in 1.0', (state, final) => {
    const update = { kind: 'status-update', taskId: 't', contextId: 'c', status: { state }, final };
    const read = a2a.readResult('jsonrpc-0.3', 'SubscribeToTask', update);
    expect(a2a.writeResult('jsonrpc-0.3', 'SubscribeToTask', read)).toEqual(update);
    expect(JSON.stringify(a2a.writeResult('jsonrpc-1.0', 'SubscribeToTask', read))).not.toMatch(/final|metadata/);
  });

  it('are read as the Python SDK reads them: nulls, no kind, names in snake case', () => {
    const file = { bytes: null, uri: 'https://files.example/a', mime_type: 'image/png', name: null };
    const artifacts = [{ artifact_id: 'a', parts: [{ file }, { text: 'hi', metadata: null }] }];
    const task = { id: 't', context_id: 'c', status: { state: 'completed', message: null }, artifacts, history: null };
    expect(a2a.readResult('jsonrpc-0.3', 'SendMessage', task)).toEqual({
      task: {
        id: 't',
        contextId: 'c',
        status: { state: 'TASK_STATE_COMPLETED' },
        artifacts: [{ artifactId: 'a', parts: [{ url: file.uri, mediaType: 'image/png' }, { text: 'hi' }] }],
      },
    });
  });

  it.each([
    ['SendMessage', {}, 'result'],
    ['SendMessage', null, 'result'],
    ['SendMessage', { message: {} }, 'result.message.parts'],
    ['SendMessage', { kind: 'answer', text: 'secret' }, 'result.kind'],
    ['SendMessage', { id: 't', status: { state: 'secret' } }, 'result.status.state'],
    ['SendMessage', { messageId: 'm', parts: [{ kind: 'video', video: 'secret' }] }, 'result.parts[0]'],
    ['SendMessage', { messageId: 'm', parts: [{ file: { name: 'secret' } }] }, 'result.parts[0].file'],
    ['GetTask', { task: 'secret' }, 'result.id'],
    ['ListTasks', { items: ['secret'] }, 'result.tasks'],
    ['GetTaskPushNotificationConfig', {}, 'result.pushNotificationConfig'],
  ] as const)('are never empty for %s of %j: the error names %s and quotes nothing', (method, result, path) => {
    for (const dialect of a2a.DIALECTS) {
      expect(() => a2a.readResult(dialect, method, result as any)).toThrow(
        expect.objectContaining({ path, message: expect.not.stringContaining('secret') }),
      );
    }
  });

  it('are a result or a named fault, whatever an agent sends', () => {
    const name = fc.constantFrom(
      ...'kind id status state task message parts file data bytes artifact configs'.split(' '),
    );
    const { node } = fc.letrec((tie) => ({
      node: fc.oneof(
        { maxDepth: 4 },
        fc.constantFrom(null, 1, 'task', 'message', 'data', 'working', true),
        fc.dictionary(name, tie('node'), { maxKeys: 4 }),
        fc.array(tie('node'), { maxLength: 2 }),
      ),
    }));
    fc.assert(
      fc.property(
        node,
        fc.constantFrom(...a2a.DIALECTS),
        fc.constantFrom(...A2A_METHODS),
        (value: any, dialect, method) => {
          try {
            a2a.writeResult(dialect, method, a2a.readResult(dialect, method, value));
          } catch (error) {
            expect(error).toBeInstanceOf(a2a.FieldError);
          }
        },
      ),
      { ...seeded, numRuns: 2000 },
    );
  });
});

describe('requests in another dialect', () => {
  const hook = {
    id: 'w 1',
    url: 'https://hook.example',
    token: 'k',
    authentication: { scheme: 'Bearer', credentials: 'x' },
  };
  const hello = { messageId: 'm', role: 'ROLE_USER', parts: [{ text: 'hi' }] };
  const configuration = { taskPushNotificationConfig: hook, historyLength: 2, returnImmediately: true };
  const requests = {
    SendMessage: { message: hello, configuration, metadata: { a: 1 } },
    SendStreamingMessage: { message: hello, configuration: { acceptedOutputModes: ['text'] } },
    GetTask: { id: 'a:b', historyLength: 0 },
    CancelTask: { id: 't' },
    SubscribeToTask: { id: 't' },
    CreateTaskPushNotificationConfig: { ...hook, taskId: 't' },
    GetTaskPushNotificationConfig: { taskId: 't', id: 'w 1' },
    ListTaskPushNotificationConfigs: { taskId: 't' },
    DeleteTaskPushNotificationConfig: { taskId: 't', id: 'w 1' },
    GetExtendedAgentCard: {},
  };
  const overRest = (dialect: any, method: any, params: any) => {
    const { verbs, path, body = {} } = a2a.writeRestRequest(dialect, method, params);
    const url = new URL(path, 'http://agent');
    const route = a2a.findRestRoute(verbs[0], url.pathname, '')!;
    expect(route).toMatchObject({ dialect, method });
    return a2a.readRestParams(route, url.searchParams, plain(body));
  };

  it.each(Object.entries(requests))('come back as they were: %s', (method: any, params: any) => {
    expect(a2a.methodNamed(a2a.METHODS[method as 'GetTask'].legacy!)).toEqual({ method, dialect: 'jsonrpc-0.3' });
    expect(a2a.readParams('jsonrpc-0.3', method, plain(a2a.writeParams('jsonrpc-0.3', method, params)))).toEqual(
      params,
    );
    expect(overRest('rest-0.3', method, params)).toEqual(params);
    expect(overRest('rest-1.0', method, { ...params, tenant: 'acme' })).toEqual({ ...params, tenant: 'acme' });
  });

  it('carry every filter of a list in the query', () => {
    const params = { contextId: 'c&d', status: 'TASK_STATE_WORKING', pageSize: 3, includeArtifacts: true };
    expect(overRest('rest-1.0', 'ListTasks', params)).toEqual(params);
  });

  it('wait as the servers of their dialect do', () => {
    const waits = (dialect: any, configuration?: object) =>
      !(a2a.readParams(dialect, 'SendMessage', plain({ message: hello, configuration })).configuration as any)
        ?.returnImmediately;
    expect(
      [undefined, { acceptedOutputModes: ['text'] }, { blocking: false }].map((c) => waits('jsonrpc-0.3', c)),
    ).toEqual([true, true, false]);
    expect([undefined, {}, { blocking: true }].map((c) => waits('rest-0.3', c))).toEqual([true, false, true]);
    for (const dialect of LEGACY) {
      expect(a2a.writeParams(dialect, 'SendMessage', { message: hello }).configuration).toMatchObject({
        blocking: true,
      });
    }
  });

  it('keep a context that is named in snake case, and name a field that cannot be read', () => {
    const send = (parts: any) =>
      a2a.readParams('jsonrpc-0.3', 'SendMessage', {
        message: { message_id: 'm', context_id: 'c', role: 'user', parts },
      });
    expect(send([{ text: 'hi' }])).toEqual({ message: { ...hello, contextId: 'c' } });
    expect(() => send([{ file: { bytes: 5 } }])).toThrow('params.message.parts[0].file.bytes must be a string');
  });

  it("let no body name another task than the path's", () => {
    const route = a2a.findRestRoute('POST', '/tasks/mine/pushNotificationConfigs', '1.0')!;
    expect(a2a.readRestParams(route, new URLSearchParams(), { task_id: 'other', url: 'u' })).toEqual({
      taskId: 'mine',
      url: 'u',
    });
  });
});

describe('errors in another dialect', () => {
  it.each(a2a.DIALECTS)('keep their code and message in %s', (dialect) => {
    for (const reason of Object.keys(a2a.A2A_ERRORS)) {
      const { error } = a2a.a2aError(reason as a2a.A2AReason, 'No.');
      const { status, body } = a2a.writeError(dialect, error);
      const answer = dialect.startsWith('rest') ? body : { jsonrpc: '2.0', error: body };
      expect(a2a.readError(dialect, status, answer)).toMatchObject({ code: error.code, message: 'No.' });
    }
  });

  it("keep a 0.3 agent's own data, and add none", () => {
    for (const error of [
      { code: -32001, message: 'No.' },
      { code: -32603, message: 'No.', data: [1] },
      { code: 7, message: '', data: { a: 1 } },
    ]) {
      expect(a2a.writeError('jsonrpc-0.3', a2a.readError('jsonrpc-0.3', 200, { jsonrpc: '2.0', error })!).body).toEqual(
        error,
      );
    }
  });
});

describe('cards in another dialect', () => {
  const flow = { tokenUrl: 'https://auth.example/token', scopes: { read: 'Read' } };
  const old = {
    protocolVersion: '0.3.0',
    name: 'Billing',
    description: '',
    version: '1',
    url: 'https://agent.example/rpc',
    preferredTransport: 'JSONRPC',
    additionalInterfaces: [{ url: 'https://agent.example/rest', transport: 'HTTP+JSON' }],
    capabilities: { streaming: false, extensions: [{ uri: 'urn:x', required: true, params: { a: [] } }] },
    supportsAuthenticatedExtendedCard: true,
    securitySchemes: {
      o: { type: 'oauth2', flows: { clientCredentials: flow, password: flow } },
      k: { type: 'apiKey', in: 'header', name: 'X-Key' },
      m: { type: 'mutualTLS' },
    },
    security: [{ o: ['read'], m: [] }, { k: [] }],
    defaultInputModes: ['text'],
    defaultOutputModes: [],
    skills: [{ id: 's', name: 'S', description: '', tags: [], security: [{ o: ['read'] }] }],
  };

  it('come back from 1.0 as they were, and are in 1.0 what the official SDK reads', () => {
    const { fields, dropped } = a2a.readAgentCard(old);
    expect(dropped).toEqual([]);
    expect(plain(AgentCard.toJSON(AgentCard.fromJSON(fields)))).toEqual(fields);
    expect(a2a.legacyCard(fields)).toEqual(old);
    expect(a2a.dualCard(fields)).toMatchObject(old);
    expect(fields).toMatchObject(a2a.readAgentCard(a2a.dualCard(fields)).fields);
  });

  it.each([
    { securityRequirements: [{ schemes: { o: { list: ['read'] } } }] },
    { securityRequirements: [{ schemes: { o: ['read'] } }] },
    { security_requirements: [{ o: ['read'] }] },
    { security: [{ o: ['read'] }] },
    { security: [{ schemes: { o: { list: ['read'] } } }] },
  ])('keep the requirements %j', (written) => {
    const { fields } = a2a.readAgentCard({ name: 'A', supportedInterfaces: [{ url: '/' }], ...written } as any);
    expect(fields.securityRequirements).toEqual([{ schemes: { o: { list: ['read'] } } }]);
  });

  it('lose only the field that cannot be read, and name it', () => {
    const { fields, dropped } = a2a.readAgentCard({ name: 'A', version: 2, securitySchemes: { x: { type: 'magic' } } });
    expect(fields).toEqual({ name: 'A', version: '2' });
    expect(dropped).toEqual([expect.stringContaining('card.securitySchemes.x')]);
  });
});
