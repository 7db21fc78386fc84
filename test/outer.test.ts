import { randomBytes } from 'node:crypto';
import { request } from 'node:http';
import { openLink } from '@tacet/client/link';
import { encodeVarint } from '@tacet/shared/bytes';
import { encodeCell, NO_BYTES } from '@tacet/shared/call';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { send, textOf } from './support/calls.ts';
import { cellClient, post, startMock, startRecorder } from './support/outer.ts';
import { INTERACTIVE, startStack } from './support/stack.ts';

const KEY_PROBLEM = 'https://iana.org/assignments/http-problem-types#ohttp-key';
const CHUNKED = 'message/ohttp-chunked-req';

let stack: Awaited<ReturnType<typeof startStack>>;
let client: Awaited<ReturnType<typeof cellClient>>;
beforeAll(async () => {
  stack = await startStack();
  client = await cellClient(stack.relayUrl, stack.link.gatewayKey);
});
afterAll(() => stack.close());

const changed = (bytes: Uint8Array, at: number) => bytes.map((byte, index) => (index === at ? byte ^ 0x80 : byte));

describe('a request that does not decrypt is refused in the clear, and the next one works', () => {
  const opening = () => client.key.sealChunked().header;
  it.each<[string, () => Uint8Array, number, (string | undefined)?, string?]>([
    ['a short cell', () => client.key.seal(encodeCell('up', NO_BYTES, client.size - 1)).bytes, 400],
    ['a long cell', () => client.key.seal(encodeCell('up', NO_BYTES, client.size + 1)).bytes, 400],
    ['an oversized message', () => randomBytes(20_000), 413],
    ['an unknown key', () => changed(client.seal().bytes, 0), 400, KEY_PROBLEM],
    ['an unknown cipher', () => changed(client.seal().bytes, 6), 400, KEY_PROBLEM],
    ['bad ciphertext', () => changed(client.seal().bytes, 200), 400, KEY_PROBLEM],
    ['a small-order enc', () => client.seal().bytes.fill(0, 7, 39), 400, KEY_PROBLEM],
    ['another content type', () => client.seal().bytes, 415, undefined, 'application/json'],
    ['a run under an unknown key', () => changed(opening(), 0), 400, KEY_PROBLEM, CHUNKED],
    ['a run cut after its header', opening, 400, undefined, CHUNKED],
    [
      'a chunk that declares 1 GiB',
      () => Buffer.concat([opening(), encodeVarint(2 ** 30), randomBytes(10)]),
      413,
      undefined,
      CHUNKED,
    ],
  ])('%s', async (_, body, status, problem, type) => {
    for (const url of [stack.gateway.url, stack.relayUrl]) {
      const response = await post(url, body(), type);
      expect([response.status, response.headers.get('content-type')]).toEqual([status, 'application/problem+json']);
      expect(((await response.json()) as { type?: string }).type).toBe(problem);
      expect(await client.exchange(client.seal(), url)).toBeUndefined();
    }
  });

  it('an absurd Content-Length, before any of its body', async () => {
    const headers = { 'content-type': 'message/ohttp-req', 'content-length': 2 ** 40 };
    const status = await new Promise((resolve, reject) => {
      request(stack.gateway.url, { method: 'POST', headers }, (response) => resolve(response.resume().statusCode))
        .on('error', reject)
        .flushHeaders();
    });
    expect(status).toBe(413);
  });
});

describe('a client names the cause', () => {
  const open = (changes: object) => openLink({ ...stack.link, ...INTERACTIVE, ...changes });

  it('of a wrong key in the address', async () => {
    await expect(open({ gatewayKey: randomBytes(32).toString('base64url') })).rejects.toMatchObject({
      code: 'WRONG_GATEWAY_KEY',
    });
  });

  it('of a relay that answers with a web page, or has stopped', async () => {
    const page = await startMock((_, response) =>
      response.writeHead(200, { 'content-type': 'text/html' }).end('<p>Hi'),
    );
    await expect(open({ relays: [page.url] })).rejects.toThrow(new RegExp(`relay ${page.url}.*text/html`));
    page.close();
    await expect(open({ relays: [page.url] })).rejects.toMatchObject({
      code: 'RELAY_UNREACHABLE',
      message: expect.stringContaining(page.url),
    });
  });

  it('of a gateway that has stopped', async () => {
    const other = await startStack();
    onTestFinished(other.close);
    await other.gateway.close();
    await expect(open(other.link)).rejects.toMatchObject({ code: 'GATEWAY_UNREACHABLE' });
  });

  it('of plain HTTP beyond loopback, without connecting', async () => {
    await expect(open({ relays: ['http://relay.example/ohttp'] })).rejects.toMatchObject({ code: 'INSECURE_HTTP' });
  });
});

it('a forged key error earns one refresh of the directory, with no call open, and cover goes on', async () => {
  const recorder = await startRecorder(stack.relayUrl);
  const forger = await startMock(async (incoming, response) => {
    if (incoming.resume().method === 'GET') return void response.end(await (await fetch(recorder.url)).text());
    response.writeHead(400, { 'content-type': 'application/problem+json' }).end(JSON.stringify({ type: KEY_PROBLEM }));
  });
  const link = await openLink({ ...stack.link, relays: [forger.url], profile: 'cover' });
  onTestFinished(() => link.destroy().then(forger.close).then(recorder.close));
  await vi.waitFor(async () => expect((await link.status()).cellsLost).toBeGreaterThan(60), 20_000);
  expect(recorder.exchanges).toHaveLength(2);
});

it('a relay that refuses runs is used with cells', async () => {
  const other = await startStack({ relay: { chunked: false } });
  const link = await openLink({ ...other.link, ...INTERACTIVE });
  onTestFinished(() => link.destroy().then(other.close));
  expect((await textOf(link.call(send('stream 3', 'SendStreamingMessage')))).match(/artifactUpdate/g)).toHaveLength(3);
});
