import { gunzipSync, gzipSync } from 'node:zlib';
import { decodeResponse, encodeRequest, field } from '@tacet/shared/bhttp';
import { Limits } from '@tacet/shared/http';
import { expect, test, vi } from 'vitest';
import { answer, startNode } from './support/call-node.ts';

const requestOf = (content: Uint8Array, headers = [['content-encoding', 'gzip']]) =>
  encodeRequest({ method: 'POST', scheme: 'https', authority: 'a', path: '/', headers, content });

/** The first frame that has bytes or an error. */
async function outcomeOf(call) {
  let frame = await call.open();
  await vi.waitFor(async () => {
    if (frame.kind === 'data' && frame.data.length === 0) frame = await call.send({}, 16_000);
    expect(frame.kind === 'error' || frame.data.length > 0).toBe(true);
  }, 10_000);
  return frame;
}

test.each([
  ['gzip', 'gzip'],
  ['br, GZIP;q=0.5', 'gzip'],
  ['gzip;q=0', undefined],
  ['*', undefined],
  [undefined, undefined],
])('a reply to Accept-Encoding %s is in %s', async (accepted, coding) => {
  const node = startNode({ handle: async () => answer(900) });
  const { data } = await outcomeOf(
    node.call(requestOf(new Uint8Array(), accepted ? [['accept-encoding', accepted]] : [])),
  );
  const { headers, content } = decodeResponse(data);
  expect(field(headers, 'content-encoding')).toBe(coding);
  expect((coding ? gunzipSync(content) : content).length).toBe(900);
});

test('a compressed request reaches its handler inflated, and is charged for that size', async () => {
  const seen = {};
  const node = startNode({
    handle: async ({ body }) => {
      Object.assign(seen, { length: body.length, held: node.table.heldBytes });
      return answer();
    },
  });
  await outcomeOf(node.call(requestOf(gzipSync(Buffer.alloc(2 ** 20)))));
  expect(seen.length).toBe(2 ** 20);
  expect(seen.held).toBeGreaterThanOrEqual(3 * 2 ** 20);
  expect(node.table.heldBytes).toBeLessThan(1000);
});

const megabyte = gzipSync(Buffer.alloc(2 ** 20));

test.each([
  ['is over the limit once inflated', 'TOO_LARGE', requestOf(gzipSync(Buffer.alloc(Limits.requestBytes + 1))), {}],
  ['holds more than it declares', 'MALFORMED', requestOf(Buffer.concat(Array(1000).fill(megabyte))), {}],
  ['is in another coding', 'MALFORMED', requestOf(megabyte, [['content-encoding', 'br']]), {}],
  ['has not paid', 'MALFORMED', requestOf(megabyte), { operation: 'GetChannelOffer' }],
])('a compressed request that %s never runs', async (_, code, request, changes) => {
  const handle = vi.fn();
  const call = startNode({ handle }).call(request, changes);
  let offset = 16_000;
  await call.open(request.subarray(0, offset));
  for (; offset < request.length; offset += 16_000) {
    await call.send({ offset, data: request.subarray(offset, offset + 16_000) });
  }
  await vi.waitFor(async () => {
    expect(await call.send()).toMatchObject({ kind: 'error', code });
  }, 10_000);
  expect(handle).not.toHaveBeenCalled();
});

test('a stream that compresses well waits for its reader, who need not acknowledge the last byte', async () => {
  let taken = 0;
  async function* events() {
    for (; taken < 5; taken++) yield new Uint8Array(9 * 2 ** 20);
  }
  const node = startNode({ handle: async () => ({ status: 200, headers: [], body: events() }) });
  const call = node.call(requestOf(new Uint8Array(), [['accept-encoding', 'gzip']]));
  await call.open();
  let fetched = 0;
  await vi.waitFor(async () => {
    const { offset, data } = await call.send({}, 16_000);
    fetched = offset + data.length;
    expect(fetched).toBeGreaterThan(5000);
  }, 10_000);
  expect(taken).toBe(0);
  await call.send({ ack: fetched - 100 });
  await vi.waitFor(() => expect(taken).toBe(1), 10_000);
});
