import { silentLogger } from '@tacet/runtime/log';
import fc from 'fast-check';
import { expect, it, onTestFinished } from 'vitest';
import { clientKey, forwardedClient, isPrivateAddress, parseRange } from '../src/addresses.ts';
import { Documents } from '../src/documents.ts';
import { checkRelay, relaySchema } from '../src/index.ts';
import { makePlan } from '../src/plan.ts';
import { startServer } from '../src/server.ts';
import { mockGateway, outcome, post } from './support.ts';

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

it('a name that leads to a private address is refused when connecting', async () => {
  const gateway = await mockGateway();
  let connections = 0;
  gateway.server.on('connection', () => connections++);
  const plan = makePlan(relaySchema.parse({ gateway: `http://localhost:${gateway.port}/` }));
  const gateways = plan.gateways.map((each) => ({ ...each, publicOnly: true }));
  const documents = new Documents();
  documents.configure(gateways);
  const server = await startServer({ ...plan, gateways }, documents.get, silentLogger);
  onTestFinished(() => server.close(0).then(() => documents.close()));
  expect(await outcome(post(`${server.url}/ohttp`))).toBe('502 destination_ip_prohibited');
  expect(await outcome(fetch(`${server.url}/ohttp`))).toBe('502 destination_ip_prohibited');
  expect(connections).toBe(0);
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
