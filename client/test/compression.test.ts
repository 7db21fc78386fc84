import { createHash, randomBytes } from 'node:crypto';
import { gunzipSync, gzipSync } from 'node:zlib';
import { gunzipBody, gunzipStream, gzipBody, gzipStream, MAX_WINDOWS } from '@tacet/runtime/gzip';
import { readBody } from '@tacet/runtime/net';
import { decodeRequest, encodeResponse, field } from '@tacet/shared/bhttp';
import { expect, test } from 'vitest';
import { compressRequest } from '../src/link/compress.ts';
import { makeCall } from '../src/link/index.ts';

const noise = (bytes: number, seed = '') => createHash('shake256', { outputLength: bytes }).update(seed).digest();
const words = (count: number) => Buffer.from([...noise(count)].map((byte) => (byte * 7919).toString(36)).join(' '));
const base64 = (bytes: number) => Buffer.from(noise(bytes).toString('base64'));
const token = (i: number) =>
  Buffer.from(
    `data: {"jsonrpc":"2.0","id":1804289383,"result":{"artifactUpdate":{"taskId":"${noise(18, 't').toString('hex')}",` +
      `"contextId":"${noise(18, 'c').toString('hex')}","artifact":{"artifactId":"answer","parts":[{"text":` +
      `"${noise(4, `${i}`).toString('base64url')}"}]},"append":true}}}\n\n`,
  );
async function* from(pieces) {
  yield* pieces;
}
async function all(source) {
  const pieces = [];
  for await (const piece of source) pieces.push(piece);
  return pieces;
}

test.each([500, 16_384, 16_385, 98_304, 600_000])('a body of %i bytes is standard gzip, both ways', async (size) => {
  for (const body of [words(size).subarray(0, size), base64(size).subarray(0, size)]) {
    for (const compress of [gzipBody, compressRequest]) {
      const compressed = await compress(body);
      expect(compressed.length).toBeLessThan(0.9 * size);
      expect(gunzipSync(compressed).equals(body)).toBe(true);
      expect(body.equals(await gunzipBody(compressed))).toBe(true);
      expect(body.equals(await readBody(gunzipStream(from([compressed])), size))).toBe(true);
    }
  }
});

test('what does not compress is sent as it is', async () => {
  for (const body of [Buffer.alloc(100), randomBytes(1000), randomBytes(300_000)]) {
    expect([await gzipBody(body), await compressRequest(body)]).toEqual([undefined, undefined]);
  }
});

test('every client makes the same bytes of one request, whatever its Node', async () => {
  const digest = createHash('sha256');
  for (const body of [words(300), words(50_000), base64(3000), base64(500_000)])
    digest.update(await compressRequest(body));
  expect(digest.digest('hex').slice(0, 16)).toMatchInlineSnapshot(`"176778974b689fe7"`);
});

test('each event of a stream can be read before the next is written, and a token costs under 25 bytes', async () => {
  let [written, wire, read] = [0, 0, 0];
  async function* events() {
    while (written < 300) {
      yield token(written++);
      expect(read).toBe(written * token(0).length);
    }
  }
  async function* counted() {
    for await (const piece of gzipStream(events())) {
      wire += 1 + piece.length;
      yield piece;
    }
  }
  for await (const bytes of gunzipStream(counted())) read += bytes.length;
  expect(wire / written).toBeLessThan(25);
});

test('a silent stream gives up its window to newer ones, and stays readable', async () => {
  const silent = gzipStream([0, 1, 2, 3].map(token));
  const pieces = [(await silent.next()).value, (await silent.next()).value];
  const others = Array.from({ length: MAX_WINDOWS }, () => gzipStream([token(0)]));
  for (const other of others) await other.next();
  pieces.push(...(await all(silent)));
  for (const other of others) await other.return(undefined);
  expect(pieces.slice(0, 4).map((piece) => piece.length > 100)).toEqual([true, false, true, false]);
  expect(gunzipSync(Buffer.concat(pieces))).toEqual(Buffer.concat([0, 1, 2, 3].map(token)));
});

test('a body that is cut, garbled or followed by more never passes for whole', async () => {
  const whole = Buffer.concat(await all(gzipStream([0, 1, 2].map(token))));
  const cuts = Array.from(whole, (_, length) => [whole.subarray(0, length)]);
  const garbled = [40, whole.length - 6, whole.length - 4].map((at) => [whole.map((b, i) => (i === at ? b ^ 1 : b))]);
  const followed = [Buffer.alloc(9), Buffer.from('more')].flatMap((more) => [
    [whole, more],
    [Buffer.concat([whole, more])],
  ]);
  for (const pieces of [...cuts, ...garbled, ...followed]) {
    await expect(all(gunzipStream(from(pieces)))).rejects.toMatchObject({ code: 'MALFORMED' });
  }
  for (const [body] of [...cuts, ...garbled]) {
    const small = body.length < 4 || Buffer.from(body).readUInt32LE(body.length - 4) < 2 ** 24;
    if (small) await expect(gunzipBody(body)).rejects.toMatchObject({ code: 'MALFORMED' });
  }
});

test('the events before a break are delivered, and then the break', async () => {
  async function* breaking() {
    yield* [token(0), token(1)];
    throw new Error('broke');
  }
  const seen = [];
  const read = async () => {
    for await (const event of gunzipStream(gzipStream(breaking()))) seen.push(event);
  };
  await expect(read()).rejects.toThrow('broke');
  expect(seen).toEqual([token(0), token(1)]);
});

function call(content: Uint8Array, { coding = 'gzip', codings = ['gzip'], sent = [] } = {}) {
  const bytes = encodeResponse({ status: 200, headers: [['content-encoding', coding]], content });
  const host = {
    open: async (_, { request }) => sent.push(decodeRequest(request)),
    read: async () => ({ bytes, done: true }),
    abort: async () => {},
  };
  const headers = [['Accept-Encoding', 'br']];
  const request = { agent: 'a', operation: 'SendMessage', method: 'POST', path: '/', headers, body: words(500) };
  return makeCall(host, 1, request, codings);
}

test('a request is compressed only for a gateway that lists the coding', async () => {
  const sent = [];
  for (const codings of [['gzip'], []]) await all((await call(gzipSync('{}'), { codings, sent })).body);
  expect(sent.map(({ headers }) => field(headers, 'content-encoding'))).toEqual(['gzip', undefined]);
  expect(sent.map(({ headers }) => field(headers, 'accept-encoding'))).toEqual(['gzip', 'gzip']);
});

test('a reply that cannot be inflated leaves the outcome unknown', async () => {
  const unknown = { code: 'OUTCOME_UNKNOWN' };
  await expect(all((await call(gzipSync('{}').subarray(0, -1))).body)).rejects.toMatchObject(unknown);
  await expect(call(gzipSync('{}'), { coding: 'br' })).rejects.toMatchObject(unknown);
});

test('a reply of four gigabytes is given up at the limit', async () => {
  const { body } = await call(Buffer.concat(Array(4096).fill(gzipSync(Buffer.alloc(2 ** 20)))));
  await expect(readBody(body, 2 ** 20)).rejects.toMatchObject({ code: 'TOO_LARGE' });
});
