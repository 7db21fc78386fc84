import dns from 'node:dns';
import { clientKey, forwardedClient, isPrivateAddress, parseRange } from '@tacet/runtime/forwarding/addresses';
import fc from 'fast-check';
import { expect, it, onTestFinished, vi } from 'vitest';
import { checkRelay } from '../src/index.ts';
import { mockGateway, outcome, post, relayFor } from './support.ts';

it('only ordinary public addresses count as public', () => {
  const inside =
    '0.0.0.0 10.1.2.3 100.64.0.1 127.9.9.9 169.254.1.1 172.31.0.1 192.168.0.1 224.0.0.1 :: ::1 fd00::1 fe80::1';
  const embedded = '::ffff:10.0.0.1 ::a00:1 64:ff9b::a00:1 2002:a00:1::';
  expect(`${inside} ${embedded}`.split(' ').filter((address) => !isPrivateAddress(address))).toEqual([]);
  expect(['172.32.0.1', '::ffff:172.32.0.1', '2600::1'].filter(isPrivateAddress)).toEqual([]);
});

it('a public relay needs an allowance for a private gateway, however it is spelt', () => {
  const listener = { host: '0.0.0.0', insecureHttp: true };
  for (const url of ['http://localhost/', 'http://0x7f.1/', 'http://2130706433/', 'http://[::ffff:127.0.0.1]/']) {
    expect(() => checkRelay({ ...listener, gateways: { acme: url } })).toThrow(/gateways.acme.*allowPrivate/);
    checkRelay({ ...listener, gateways: { acme: { url, allowPrivate: true } } });
  }
});

/** Answers every name with loopback, once `answer` has resolved. */
function mockNames(answer: (name: string) => unknown = () => {}) {
  const lookup = vi.spyOn(dns.promises, 'lookup').mockImplementation(async (name) => {
    await answer(name);
    return [{ address: '127.0.0.1', family: 4 }] as never;
  });
  onTestFinished(() => lookup.mockRestore());
  return lookup;
}

it('a name that leads to a private address is refused when connecting, also by a relay on loopback that asks', async () => {
  mockNames();
  const gateway = await mockGateway();
  let connections = 0;
  gateway.server.on('connection', () => connections++);
  const url = `http://moved.test:${gateway.port}/`;
  const { ohttp } = await relayFor({ gateway: url, insecureHttp: true, allowPrivate: false });
  for (const size of [1, 20_000]) {
    expect(await outcome(post(ohttp, Buffer.alloc(size)))).toBe('502 destination_ip_prohibited');
  }
  expect(await outcome(fetch(ohttp))).toBe('502 destination_ip_prohibited');
  expect(connections).toBe(0);
});

it("a gateway's silent name server has one lookup waiting, however many cells come", async () => {
  let answer = () => {};
  const silence = new Promise<void>((resolve) => {
    answer = resolve;
  });
  const lookup = mockNames((name) => name === 'silent.test' && silence);
  const { port } = await mockGateway();
  const gateways = {
    silent: { url: `http://silent.test:${port}/`, maxInFlight: 5 },
    fine: `http://fine.test:${port}/`,
  };
  const { ohttp } = await relayFor({ gateways, insecureHttp: true });
  const waiting = Array.from({ length: 6 }, () => outcome(post(`${ohttp}/silent`)));
  expect(await Promise.race(waiting)).toBe('503 connection_limit_reached');
  expect(await outcome(post(`${ohttp}/fine`))).toBe('200');
  expect(lookup.mock.calls.filter(([name]) => name === 'silent.test')).toHaveLength(1);
  answer();
  expect(await Promise.all(waiting)).toContain('200');
});

it('IPv6 clients count by prefix, and mapped IPv4 as IPv4', () => {
  expect(clientKey('2001:db8:0:100::1', 56)).toBe(clientKey('2001:DB8:0:1ff:1:2:3:4', 56));
  expect(clientKey('2001:db8:0:100::1', 56)).not.toBe(clientKey('2001:db8:0:200::1', 56));
  expect(clientKey('::ffff:192.0.2.1', 56)).toBe(clientKey('192.0.2.1', 56));
  expect(clientKey('::ffff:192.0.2.1', 56)).not.toBe(clientKey('::ffff:192.0.2.2', 56));
});

it('nothing that a client writes in X-Forwarded-For changes who it is', () => {
  const trusted = ['198.51.100.0/24', '::1'].map(parseRange);
  fc.assert(
    fc.property(fc.oneof(fc.string(), fc.ipV4(), fc.ipV6()), (written) => {
      expect(forwardedClient(`${written}, 192.0.2.1:4711, 198.51.100.7,[::1]:80`, trusted)).toBe('192.0.2.1');
    }),
  );
  expect(forwardedClient('192.0.2.1, unknown', trusted)).toBeUndefined();
});
