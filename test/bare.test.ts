import { once } from 'node:events';
import { request } from 'node:http';
import { Aes128Gcm, CipherSuite, DhkemX25519HkdfSha256, HkdfSha256 } from '@hpke/core';
import { type Event, encodeRequest, ResponseDecoder } from '@tacet/shared/bhttp';
import { AeadId, ClientKey, decodeKeyList } from '@tacet/shared/ohttp';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { send, sends } from './support/calls.ts';
import { post, startMock } from './support/outer.ts';
import { startStack } from './support/stack.ts';

let stack: Awaited<ReturnType<typeof startStack>>;
let keyList: Buffer;
beforeAll(async () => {
  stack = await startStack({ gateway: { minProfile: 'bare' } });
  keyList = await keysAt(stack.relayUrl);
});
afterAll(() => stack.close());

const keysAt = async (url: string) =>
  Buffer.from(await (await fetch(url, { headers: { accept: 'application/ohttp-keys' } })).arrayBuffer());

// A standard client from RFC 9458 and RFC 9292, with none of tacet's code.
const sized = (bytes: Uint8Array | string) => {
  const value = Buffer.from(bytes);
  return Buffer.concat([Buffer.of(0x40 | (value.length >> 8), value.length & 0xff), value]);
};
const bhttp = (authority: string, body: Uint8Array, headers: string[] = ['date', new Date().toUTCString()]) =>
  Buffer.concat([
    Buffer.of(0),
    ...['POST', 'https', authority, '/', Buffer.concat(headers.map(sized)), body].map(sized),
  ]);

async function encapsulate(plaintext: Buffer, keys = keyList) {
  const suite = new CipherSuite({ kem: new DhkemX25519HkdfSha256(), kdf: new HkdfSha256(), aead: new Aes128Gcm() });
  const header = Buffer.of(keys[2]!, 0, 0x20, 0, 1, 0, 1);
  const recipientPublicKey = await suite.kem.deserializePublicKey(new Uint8Array(keys.subarray(5, 37)));
  const context = await suite.createSenderContext({
    recipientPublicKey,
    info: Buffer.concat([Buffer.from('message/bhttp request\0'), header]),
  });
  const enc = Buffer.from(context.enc);
  const bytes = Buffer.concat([header, enc, Buffer.from(await context.seal(plaintext))]);
  return async (url = stack.relayUrl) => {
    const outer = await post(url, bytes);
    expect([outer.status, outer.headers.get('content-type')]).toEqual([200, 'message/ohttp-res']);
    const sealed = Buffer.from(await outer.arrayBuffer());
    const secret = await crypto.subtle.importKey(
      'raw',
      await context.export(Buffer.from('message/bhttp response'), 16),
      'HKDF',
      false,
      ['deriveBits'],
    );
    const salt = Buffer.concat([enc, sealed.subarray(0, 16)]);
    const expand = (info: string, bits: number) =>
      crypto.subtle.deriveBits({ name: 'HKDF', hash: 'SHA-256', salt, info: Buffer.from(info) }, secret, bits);
    const aead = suite.aead.createEncryptionContext(await expand('key', 128));
    const inner = Buffer.from(await aead.open(await expand('nonce', 96), sealed.subarray(16), new Uint8Array(0)));
    return { framing: inner[0], status: inner.readUInt16BE(1) & 0x3fff, text: inner.toString() };
  };
}
const call = async (plaintext: Buffer) => (await encapsulate(plaintext))();

it.each([
  ['a date', undefined],
  ['no date', []],
])('a standard client calls the agent, and the replay of a request with %s does not run', async (name, headers) => {
  const exchange = await encapsulate(bhttp('demo', send(name).body!, headers));
  expect(await exchange()).toMatchObject({ status: 200, text: expect.stringContaining('TASK_STATE_COMPLETED') });
  expect(await exchange()).toMatchObject({ status: 409, text: expect.stringContaining('REPLAYED') });
  expect(sends(stack.agent, name)).toBe(1);
});

it('faults found after decrypting are sealed, with the status that RFC 9458 names', async () => {
  const body = send('refused').body!;
  expect(await call(bhttp('demo', body, ['date', 'Mon, 07 Feb 2022 00:28:05 GMT']))).toMatchObject({
    status: 400,
    text: expect.stringMatching(/no-store.*date.*GMT.*http-problem-types#date/s),
  });
  expect(await call(bhttp('demo', body, ['date', 'yesterday']))).toMatchObject({ status: 400 });
  expect(await call(bhttp('demo', body, ['expect', '100-continue']))).toMatchObject({ status: 417 });
  expect(await call(bhttp('demo', body).subarray(0, 30))).toMatchObject({ status: 400 });
  expect(await call(Buffer.from('00ffffffffffffffff', 'hex'))).toMatchObject({ status: expect.toBeOneOf([400, 413]) });
  expect(await call(bhttp('demo', Buffer.from('{"id":7,')))).toMatchObject({
    status: 200,
    text: expect.stringContaining('-32700'),
  });
  expect(sends(stack.agent, 'refused')).toBe(0);
});

it('a server that is not a configured agent cannot be named', async () => {
  let seen = 0;
  const unlisted = await startMock((_, response) => response.end(String(seen++)));
  onTestFinished(unlisted.close);
  for (const authority of [new URL(unlisted.url).host, 'other', 'constructor']) {
    expect(await call(bhttp(authority, send('hello').body!))).toMatchObject({ status: 403 });
  }
  expect(seen).toBe(0);
});

it.each([
  ['/tokens', 'TOKEN_NOT_NEEDED'],
  ['/.well-known/ca2a/channel?nonce=1', 'CA2A_NOT_OFFERED'],
])('%s is not found at a gateway that does not offer it', async (path, code) => {
  const head = { method: 'GET', scheme: 'https', authority: 'demo', path, headers: [] };
  const reply = await call(Buffer.from(encodeRequest({ ...head, content: new Uint8Array(0) })));
  expect(reply).toMatchObject({ status: 404, text: expect.stringContaining(code) });
});

it.each(Object.entries(AeadId))('a chunked request under %s streams its reply', async (_, aeadId) => {
  const sealer = new ClientKey(decodeKeyList(keyList)[0]!, aeadId).sealChunked();
  const content = send('stream 3 20', 'SendStreamingMessage').body!;
  const request = encodeRequest({
    method: 'POST',
    scheme: 'https',
    authority: 'demo',
    path: '/',
    headers: [],
    content,
  });
  const body = Buffer.concat([sealer.header, sealer.seal(request.subarray(0, 40)), sealer.final(request.subarray(40))]);
  const outer = await post(stack.relayUrl, body, 'message/ohttp-chunked-req');
  expect(outer.headers.get('incremental')).toBe('?1');
  const [opener, decoder] = [sealer.response(), new ResponseDecoder()];
  const chunks = [...opener.push(new Uint8Array(await outer.arrayBuffer())), opener.end()];
  const events: Event[] = [...chunks.flatMap((chunk) => decoder.push(chunk)), ...decoder.end()];
  const text = Buffer.concat(events.flatMap((event) => (event.type === 'content' ? [event.bytes] : []))).toString();
  expect(text.match(/artifactUpdate/g)).toHaveLength(3);
  expect(events.at(-1)?.type).toBe('end');
});

it('a gateway at the default profile runs no standard request, even one of the size of a cell', async () => {
  const strict = await startStack({ gateway: { cellUp: 1024 } });
  onTestFinished(strict.close);
  const plaintext = bhttp('demo', send('bare').body!);
  const padded = Buffer.concat([plaintext], 1024 - 55);
  const exchange = await encapsulate(padded, await keysAt(strict.relayUrl));
  expect((await exchange(strict.relayUrl)).text).toContain('PROFILE_REFUSED');
  expect(sends(strict.agent, 'bare')).toBe(0);
});

it.each([
  ['a stream', send('stream 3 20', 'SendStreamingMessage'), /(artifactUpdate.*){3}COMPLETED/s],
  ['a large answer', send('bytes 1500000'), /COMPLETED/],
])('%s to a request that is not chunked is known-length Binary HTTP', async (_, { body }, expected) => {
  const { framing, text } = await call(bhttp('demo', body!));
  expect(framing).toBe(1);
  expect(expected.test(text)).toBe(true);
});

it('the gateway serves a POST that offers to upgrade to h2c', async () => {
  const front = await startMock(async (incoming, response) => {
    const offer = { connection: 'Upgrade, HTTP2-Settings', upgrade: 'h2c', 'http2-settings': '' };
    const onward = request(stack.gateway.url, { method: 'POST', headers: { ...incoming.headers, ...offer } });
    const [answer] = await once(incoming.pipe(onward), 'response');
    answer.pipe(response.writeHead(answer.statusCode, answer.headers));
  });
  onTestFinished(() => front.close());
  const exchange = await encapsulate(bhttp('demo', send('offered').body!));
  expect(await exchange(front.url)).toMatchObject({ status: 200, text: expect.stringContaining('COMPLETED') });
});
