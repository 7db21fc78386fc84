import * as sdk from '@a2a-js/sdk';
import { A2AService } from '@a2a-js/sdk/server/grpc';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { A2A_METHODS, FieldError, parseJson, REQUEST_LIMITS, stringifyJson } from '../src/a2a/index.ts';
import { TacetError } from '../src/errors/index.ts';
import { decodeMessage, encodeMessage, type MessageName, RPCS, readStatus, writeStatus } from '../src/grpc/index.ts';
import { ENUMS, FIELDS } from '../src/grpc/schema.ts';

const encode = (type: MessageName, value: any, limit = 2 ** 26) => encodeMessage(type, value, 'it', limit);
const decode = (type: MessageName, bytes: Uint8Array, limits = REQUEST_LIMITS) =>
  decodeMessage(type, bytes, 'it', limits);
const there = async (type: MessageName, value: any) => decode(type, await encode(type, value));

const SAMPLES: Record<string, unknown> = {
  bytes: '+/8A/w==',
  bool: true,
  int32: -7,
  Timestamp: '2026-01-31T12:00:00.250Z',
  Struct: { list: [1, -2.5, null, 'é', { no: false }], '': {} },
  Value: [[], 'value'],
};
const ONE_OF: Record<string, number> = {
  Part: 4,
  SendMessageResponse: 2,
  StreamResponse: 4,
  SecurityScheme: 5,
  OAuthFlows: 5,
};

/** A message with every field set, each string to its own name. `turn` picks the members of its oneofs. */
function full(type: string, turn: number, name = ''): any {
  if (!FIELDS.has(type)) return type === 'string' ? name : (SAMPLES[type] ?? ENUMS[type]![2]);
  const choices = ONE_OF[type] ?? 0;
  const fields = FIELDS.get(type)!.filter((_, index) => index >= choices || index === turn % choices);
  return Object.fromEntries(
    fields.map((field) => {
      const value = full(field.type, choices ? Math.floor(turn / choices) : turn, field.name);
      return [field.name, { one: value, list: [value, value], map: { key: value } }[field.shape]];
    }),
  );
}

test.for(A2A_METHODS)('every field of %s is on the wire as the official SDK has it', async (method) => {
  const rpc = Object.values(A2AService).find(({ path }) => path.endsWith(`/${method}`)) as any;
  for (const [index, side] of ['request', 'response'].entries()) {
    const type = RPCS[method][index]!;
    const codec = type === 'Empty' ? { toJSON: Object, fromJSON: Object } : (sdk as any)[type];
    for (let turn = 0; turn < 25; turn++) {
      const json = full(type, turn);
      const read = rpc[`${side}Deserialize`](Buffer.from(await encode(type, json)));
      expect(codec.toJSON(read)).toEqual(json);
      expect(await decode(type, rpc[`${side}Serialize`](read))).toEqual(json);
      // A field that tacet lacked would be missing here.
      if (type !== 'Empty')
        expect(JSON.stringify(read, (_, value) => value ?? (value === null ? null : 'UNSET'))).not.toContain('UNSET');
    }
  }
});

test('any data comes back as it was', async () => {
  const same = async (data: unknown) => {
    const text = JSON.stringify({ data });
    expect(stringifyJson(await there('Part', parseJson(text)))).toBe(stringifyJson(parseJson(text)));
  };
  await fc.assert(fc.asyncProperty(fc.jsonValue({ stringUnit: 'binary' }), same), { seed: 19, numRuns: 200 });
  await same(JSON.parse('{"__proto__": {"a": "\\"\\\\"}}'));
  await same({ long: '€🙂'.repeat(200_000), many: Array.from({ length: 50_000 }, (_, index) => index / 4) });
});

test('a text or a file of several steps comes back whole', async () => {
  const text = `x${'🙂'.repeat(300_000)}`;
  expect((await there('Part', { text })).text === text).toBe(true);
  const raw = Buffer.from(text).toString('base64');
  expect((await there('Part', { raw: raw.replace(/.{76}/g, '$&\r\n') })).raw === raw).toBe(true);
});

test('damaged bytes are read or refused, and never crash the reader', async () => {
  const bytes = await encode('Task', full('Task', 3));
  const damage = fc.array(fc.tuple(fc.nat(bytes.length - 1), fc.nat(255)), { minLength: 1, maxLength: 4 });
  const property = fc.asyncProperty(damage, async (changes) => {
    const damaged = bytes.slice();
    for (const [at, byte] of changes) damaged[at] = byte;
    const outcome = await decode('Task', damaged).then(
      () => 'read',
      (error) => error,
    );
    expect(outcome).toSatisfy((it) => it === 'read' || it instanceof FieldError || it instanceof TacetError);
  });
  await fc.assert(property, { seed: 19, numRuns: 300 });
  await expect(decode('Task', bytes.subarray(0, -1))).rejects.toThrow('it is not well-formed');
});

test.for([
  ['2026-01-31T12:00:00.123456789Z', '2026-01-31T12:00:00.123456789Z'],
  ['2026-01-31T12:00:00.123456', '2026-01-31T12:00:00.123456Z'],
  ['2026-01-31T14:00:00+02:00', '2026-01-31T12:00:00Z'],
  ['1969-12-31T23:59:59.5Z', '1969-12-31T23:59:59.500Z'],
])('the time %s keeps its instant', async ([timestamp, read]) => {
  expect(await there('TaskStatus', { timestamp })).toEqual({ timestamp: read });
});

test('what one form cannot hold is refused by name, and so is what passes a limit', async () => {
  await expect(encode('Part', { raw: 'not base64!' })).rejects.toThrow('it.raw must be base64');
  await expect(encode('Part', parseJson('{"data": [1e999]}'))).rejects.toThrow('it.data holds a number');
  await expect(encode('TaskStatus', { timestamp: 'noon' })).rejects.toThrow('it.timestamp must be a time');
  await expect(decode('Part', Buffer.from('0a01ff', 'hex'))).rejects.toThrow('it.text must be valid UTF-8');
  await expect(decode('Part', Buffer.from('220911000000000000f87f', 'hex'))).rejects.toThrow('it.data holds a number');

  await expect(encode('Part', { data: Array(100).fill(1) }, 1000)).rejects.toMatchObject({ code: 'TOO_LARGE' });
  const escaped = await encode('Part', { text: '\0'.repeat(300_000) });
  await expect(decode('Part', escaped, { bytes: 400_000, depth: 9 })).rejects.toMatchObject({ code: 'TOO_LARGE' });
  const deep = await encode('Part', { data: JSON.parse('['.repeat(300) + ']'.repeat(300)) });
  await expect(decode('Part', deep)).rejects.toMatchObject({ code: 'TOO_DEEP' });
});

const detail = (type: string, fields: object) => ({ '@type': `type.googleapis.com/google.rpc.${type}`, ...fields });
const info = detail('ErrorInfo', { reason: 'TASK_NOT_FOUND', domain: 'a2a-protocol.org', metadata: { a: 'b' } });

test('an error keeps its code, text and details', async () => {
  const data = [info, detail('RetryInfo', { retryDelay: '1.500s' }), detail('BadRequest', full('BadRequest', 0))];
  const error = { code: -32001, message: '100% naïve\r\n🙂', data };
  const trailers = await writeStatus(error);
  expect(trailers['grpc-status']).toBe('5');
  expect(await readStatus(trailers)).toEqual({ error, httpStatus: 200 });
});

test('every status that an agent gives reaches a gRPC caller', async () => {
  for (let code = 1; code <= 16; code++) {
    const read = await readStatus({ 'grpc-status': `${code}`, 'grpc-message': 'a%2', 'grpc-status-details-bin': '//' });
    expect(await writeStatus(read!.error, read!.httpStatus)).toMatchObject({
      'grpc-status': `${code}`,
      'grpc-message': 'a%252',
    });
  }
});

test('trailers stay within what every gRPC client takes, and keep the reason', async () => {
  const data = [{ ...info, metadata: { a: 'x'.repeat(9000) } }, ...Array(99).fill(detail('Help', full('Help', 0)))];
  const trailers = await writeStatus({ code: -32001, message: '🙂'.repeat(9000), data });
  expect(Object.entries(trailers).flat().join('').length).toBeLessThan(7600);
  expect((await readStatus(trailers))?.error.code).toBe(-32001);
});
