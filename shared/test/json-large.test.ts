import fc from 'fast-check';
import { expect, it } from 'vitest';
import { encodeJson, parseJson, RawData, readJson, salvageId, stringifyJson, writeJson } from '../src/a2a/index.ts';
import { STEP_BYTES } from '../src/steps/index.ts';

const numbers = (count: number) => `[${'1.0,'.repeat(count)}1234567890123456789]`;
const codeOf = (text: string) => readJson(text).then(String, (error) => error.code);
/** Puts the end of the first step `early` bytes into `text`. */
const straddling = (text: string, early: number) => ' '.repeat(STEP_BYTES - early) + text;

it('a document reads the same wherever a step ends in it, built or kept as data', () => {
  const values = fc.oneof(fc.jsonValue({ stringUnit: 'binary' }), fc.constant({ ['__proto__']: ['\ud800\n'] }));
  fc.assert(
    fc.property(values, fc.constantFrom('data', 'metadata', 'other'), fc.nat(60), (value, name, early) => {
      const text = JSON.stringify({ [name]: { inner: value } });
      expect(Buffer.from(encodeJson(parseJson(straddling(text, early)))).toString()).toBe(text);
    }),
    { numRuns: 300 },
  );
});

it("data that is not built is refused exactly where the engine's parser refuses it", () => {
  const pieces = fc.constantFrom(...'[ ] { } , : " \\ 0 1 - . e + true nul "a" "b": \\u00e9 \\u12 \n'.split(' '));
  fc.assert(
    fc.property(fc.array(pieces, { maxLength: 6 }), fc.nat(20), (inner, early) => {
      const text = straddling(`{"data":[${inner.join('')}]}`, early);
      const accepts = (parse: (text: string) => unknown) => {
        try {
          return parse(text) !== undefined;
        } catch {
          return false;
        }
      };
      expect(accepts(parseJson)).toBe(accepts(JSON.parse));
    }),
    { numRuns: 500 },
  );
});

it.each([
  ['a data part', `{"parts":[{"data":${numbers(1_100_000)}}]}`, (json: any) => json.parts[0].data],
  ['a member of one', `{"data":{"rows":${numbers(1_100_000)}}}`, (json: any) => json.data.rows],
  ['metadata', `{"metadata":{"big":{"a":1,"b":${numbers(1_100_000)}}}}`, (json: any) => json.metadata.big],
])('bulk numbers in %s are never built, and come out as they went in', async (_, text, bulkOf) => {
  const json = await readJson(Buffer.from(text));
  expect(bulkOf(json)).toBeInstanceOf(RawData);
  expect(Buffer.from(await writeJson(json)).toString() === text).toBe(true);
});

it('what tacet reads of a large message is built', () => {
  const text = `{"data":${numbers(100_000)},"metadata":{"chain":[{"depth":1}]},"error":{"data":[{"reason":"X"}]}}`;
  expect(parseJson(text)).toMatchObject({ metadata: { chain: [{ depth: 1 }] }, error: { data: [{ reason: 'X' }] } });
});

it('a member that stands twice is refused in bulk data too', async () => {
  expect(await codeOf(`{"data":[${numbers(100_000)},{"a":1,"\\u0061":2}]}`)).toBe('DUPLICATE_MEMBER');
  expect(await codeOf(`{"metadata":{"big":{"a":${numbers(200_000)},"a":2}}}`)).toBe('DUPLICATE_MEMBER');
});

it('a message whose own structure is over a million values is refused', async () => {
  expect(await codeOf(`{"parts":[${'{},'.repeat(1_000_000)}{}]}`)).toBe('TOO_LARGE');
});

it('bulk data with line breaks is written on one line, as an event needs', () => {
  const json = parseJson(straddling('{"data":[1.0,\r\n"a\\nb"]}', 0));
  expect([stringifyJson(json), String(encodeJson(json))]).toEqual(new Array(2).fill('{"data":[1.0,"a\\nb"]}'));
});

it('other work runs while a large message is read and written', async () => {
  const text = `x${'😀'.repeat(5 * STEP_BYTES)}`;
  let [turns, done] = [0, false];
  const turn = () => void (done || (++turns && setImmediate(turn)));
  turn();
  const json = await readJson(JSON.stringify({ text }));
  expect(turns).toBeGreaterThanOrEqual(19);
  const written = await writeJson(json);
  done = true;
  expect(turns).toBeGreaterThanOrEqual(27);
  expect(JSON.parse(String(written)).text === text).toBe(true);
});

it.each([`{"id":7,"params":${numbers(100_000)}x}`, `{"params":{"id":1,"a":${numbers(100_000)}x},"id":7,"method":"m"}`])(
  'the id of a large request that cannot be read is found at either end (%#)',
  (text) => expect(salvageId(Buffer.from(text))).toBe(7),
);
