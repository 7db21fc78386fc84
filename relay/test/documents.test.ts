import { hash } from 'node:crypto';
import { Faults } from '@tacet/runtime/forwarding/answer';
import { DEFAULT_CELL, signDirectory } from '@tacet/shared/directory';
import { KEYS_WAIT_FIELD, Limits, MediaType } from '@tacet/shared/http';
import { expect, it } from 'vitest';
import { type Document, SharedCopy } from '../src/documents.ts';
import { mockGateway, outcome, relayFor } from './support.ts';

const countingGateway = async () => {
  const gateway = await mockGateway(({ url, headers }, response) =>
    response
      .writeHead(200, { 'content-type': headers.accept, 'cache-control': 'no-store', etag: '"you"' })
      .end(`${headers.accept} ${url} ${gateway.seen.length}`),
  );
  return gateway;
};

it('all clients get one copy, whatever the gateway says of caching', async () => {
  const gateway = await countingGateway();
  const { ohttp } = await relayFor({ gateway: gateway.url });
  const responses = [...(await Promise.all([fetch(ohttp), fetch(ohttp), fetch(`${ohttp}?fresh`)])), await fetch(ohttp)];
  for (const response of responses) {
    expect(await response.text()).toBe(`${MediaType.directory} /any/path?x=1 1`);
    expect([response.headers.get('content-type'), response.headers.get('etag')]).toEqual([MediaType.directory, null]);
  }
});

it('the key list is chosen by Accept, and may live at another path', async () => {
  const gateway = await countingGateway();
  const { ohttp } = await relayFor({ gateway: { url: gateway.url, keysPath: '/keys' }, cacheFloor: 0 });
  for (const count of [1, 2]) {
    const response = await fetch(ohttp, { headers: { accept: `${MediaType.keys}, */*;q=0.1` } });
    expect(await response.text()).toBe(`${MediaType.keys} /keys ${count}`);
  }
});

it('an oversized document is refused', async () => {
  const gateway = await mockGateway((_, response) =>
    response.setHeader('content-type', MediaType.directory).end(Buffer.alloc(Limits.directoryBytes + 1)),
  );
  expect(await outcome(fetch((await relayFor({ gateway: gateway.url })).ohttp))).toBe('502 http_response_body_size');
});

it('the last good copy covers a short outage, but not a long one or a refusal', async () => {
  const [first, second] = [{ body: Uint8Array.of(1) }, { body: Uint8Array.of(2) }];
  const down = { fault: Faults.refused };
  let [now, next]: [number, Document] = [0, first];
  const copy = new SharedCopy(
    async () => next,
    30_000,
    () => now,
  );
  const steps: [seconds: number, gatewaySays: Document, clientGets: Document][] = [
    [0, first, first],
    [29, second, first],
    [30, down, first],
    [30.5, second, first],
    [40, { status: 503 }, first],
    [50, { status: 404 }, { status: 404 }],
    [330, down, down],
    [331, second, second],
  ];
  for (const [seconds, gatewaySays, clientGets] of steps) {
    [now, next] = [seconds * 1000, gatewaySays];
    expect(await copy.get(), `at ${seconds} s`).toEqual(clientGets);
  }
});

it('a reload keeps what was served, and a client that holds the directory is sent only the wait', async () => {
  const signed = (generation: number) => {
    const period = { start: 0, end: 2 ** 50, generation, keyConfig: 'AA', cell: DEFAULT_CELL, tokenKeys: [] };
    const directory = { version: 1, minProfile: 'cover', tokens: 'off', overlapMs: 0, periods: [period] } as const;
    return signDirectory(directory, () => new Uint8Array(64));
  };
  let sends = signed(2);
  const gateway = await mockGateway((_, response) =>
    response.setHeader('content-type', MediaType.directory).end(sends),
  );
  const relay = await relayFor({ gateway: gateway.url, cacheFloor: 0 });
  const served = async (holding = '') => {
    const response = await fetch(relay.ohttp, {
      headers: { 'if-none-match': `"${hash('sha256', holding, 'base64url')}"` },
    });
    return [response.status, await response.text(), Number(response.headers.get(KEYS_WAIT_FIELD)) > 30_000];
  };
  expect(await served()).toEqual([200, signed(2), false]);
  relay.reload({ gateway: gateway.url, cacheFloor: 0, timeout: 5 });
  sends = signed(1);
  expect(await served()).toEqual([200, signed(2), false]);
  // An operator may point the relay at another gateway, whose keys then wait like any others.
  relay.reload({ gateway: `${gateway.url}&other`, cacheFloor: 0 });
  expect(await served(signed(2))).toEqual([200, signed(1), true]);
  expect(await served(signed(1))).toEqual([304, '', true]);
});
