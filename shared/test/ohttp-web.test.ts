import { randomBytes } from 'node:crypto';
import { expect, it } from 'vitest';
import { concat, utf8 } from '../src/bytes/index.ts';
import { AeadId, GatewayKey, generateSecretKey, openChunked } from '../src/ohttp/index.ts';
import { decodeKeyList, encodeKeyList, sealRequest, startChunkedExchange } from '../src/ohttp/web.ts';
import { flipBit, split, toHex } from './support/bytes.ts';

const gateway = new GatewayKey(1, generateSecretKey());
const [key] = decodeKeyList(encodeKeyList([gateway.config]));

async function through(stream: TransformStream<Uint8Array, Uint8Array>, pieces: Uint8Array[]) {
  const output: Uint8Array[] = [];
  for await (const bytes of (ReadableStream as any).from(pieces).pipeThrough(stream)) output.push(bytes);
  return concat(output);
}

async function chunkedExchange(request: Uint8Array[]) {
  const { seal, open } = await startChunkedExchange(key);
  const opener = openChunked(() => gateway);
  const received = [...opener.push(await through(seal, request)), opener.end()];
  return { received, sealer: opener.respond(), open };
}

it('the portable client and the gateway understand each other, once per request', async () => {
  const sealed = await sealRequest(key, Buffer.from('..ping').subarray(2));
  const opened = gateway.open(sealed.bytes);
  expect(opened.plaintext).toEqual(utf8('ping'));
  const reply = opened.respond(utf8('pong'));
  expect(await sealed.open(reply)).toEqual(utf8('pong'));
  await expect(sealed.open(reply)).rejects.toMatchObject({ code: 'MISUSE' });
});

it('an altered response is refused', async () => {
  const sealed = await sealRequest(key, utf8('ping'));
  const reply = flipBit(gateway.open(sealed.bytes).respond(utf8('pong')), 130);
  await expect(sealed.open(reply)).rejects.toMatchObject({ code: 'OHTTP_DECRYPT' });
});

it.each([
  ['without AES-128-GCM', { suites: [{ kdfId: 1, aeadId: AeadId.chaCha20Poly1305 }] }],
  ['of small order', { publicKey: new Uint8Array(32) }],
])('a key %s is refused', async (_, change) => {
  await expect(sealRequest({ ...key, ...change }, utf8('ping'))).rejects.toMatchObject({ code: 'OHTTP_KEY' });
});

it('chunks cross both ways, past the 256th and however they are split', async () => {
  const body = randomBytes(40_000);
  const { received, sealer, open } = await chunkedExchange([utf8('a'), new Uint8Array(0), body]);
  expect(received.map(({ length }) => length)).toEqual([1, 16_384, 16_384, 7232, 0]);
  expect(toHex(concat(received.slice(1)))).toBe(toHex(body));
  const reply = concat([sealer.header, ...split(body, [150]).map(sealer.seal), sealer.final(utf8('z'))]);
  expect(toHex(await through(open, split(reply, [5, 1000])))).toBe(`${toHex(body)}7a`);
});

it.each([
  ['before its final chunk', 17, 'MALFORMED'],
  ['inside its final chunk', 1, 'OHTTP_DECRYPT'],
])('a response that stops %s is an error', async (_, cut, code) => {
  const { sealer, open } = await chunkedExchange([]);
  const reply = concat([sealer.header, sealer.seal(utf8('a')), sealer.final(new Uint8Array(0))]);
  await expect(through(open, [reply.subarray(0, -cut)])).rejects.toMatchObject({ code });
});
