import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { silentLogger } from '@tacet/runtime/log';
import { trusting } from '@tacet/runtime/net';
import { expect, it } from 'vitest';
import { describeWith } from '../../test/support/needs.ts';
import { startRedisSentinel } from '../../test/support/redis.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { openRecordBook } from '../src/back/audit/book.ts';
import { createIdentity } from '../src/state/identity.ts';
import { openState } from '../src/state/index.ts';
import { parseRedisUrl } from '../src/store/redis-url.ts';
import { bytes, eventually, generationOf, inAnHour, makeKeys } from './fixtures/store-support.ts';

const spend = ({ store }, token) => store.putIfAbsent('spent', token, bytes('x'), inAnHour());

it("reads a Sentinel URL, and keeps the servers' password apart from the sentinels'", () => {
  expect(parseRedisUrl('rediss+sentinel://app:pw@a.example,b.example:5/my%20set/3?sentinelAuth=watch:p:%26')).toEqual({
    cluster: false,
    sentinel: { name: 'my set', username: 'watch', password: 'p:&' },
    nodes: [
      { host: 'a.example', port: 26379 },
      { host: 'b.example', port: 5 },
    ],
    access: { username: 'app', password: 'pw', db: 3, tls: { servername: 'a.example', secureContext: trusting() } },
    label: 'a.example:26379,b.example:5',
  });
  for (const url of ['redis+sentinel://a', 'redis+sentinel://a/main?password=x', 'redis://a/main'])
    expect(() => parseRedisUrl(url)).toThrow('redis+sentinel://host');
});

describeWith(['redis-server', 'redis-sentinel'], 'a Redis under Sentinel', () => {
  async function fleet({ onTestFinished }) {
    const closing = async (opening) => {
      const opened = await opening;
      onTestFinished(() => opened.close());
      return opened;
    };
    const redis = await closing(startRedisSentinel());
    const identityFile = `${scratchDir()}/identity.pem`;
    await createIdentity(identityFile);
    const open = (url = redis.url) =>
      closing(openState({ redis: url, identityFile, data: scratchDir() }, silentLogger));
    return { ...redis, open, closing };
  }

  it.concurrent('keeps its writes, keys, messages and audit queue when the primary dies', async (test) => {
    const { url, primary, sentinels, open, closing } = await fleet(test);
    await expect(open(url.replace('/main', '/other'))).rejects.toThrow('watch "other"');
    await expect(open(`redis://:s%2Fcret@127.0.0.1:${sentinels[0].port}`)).rejects.toThrow('Use redis+sentinel://');
    const [a, b] = [await open(), await open()];
    const generation = await makeKeys(a);
    const [heard, delivered, webhook] = [[], new Set(), { up: false }];
    await b.store.subscribe('node', (message) => heard.push(String(message)));
    const server = createServer(async (request, response) => {
      const { when } = JSON.parse(await text(request));
      if (webhook.up) delivered.add(when);
      response.writeHead(webhook.up ? 204 : 503).end();
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    test.onTestFinished(() => server.close().closeAllConnections());
    const config = { auditUrl: `http://127.0.0.1:${server.address().port}/` };
    const book = await closing(openRecordBook({ ...a, config, logger: silentLogger }));
    await book.keep({ when: 'before' });
    await spend(a, 'token');

    await primary.kill();
    webhook.up = true;
    expect(await eventually(() => spend(b, 'token'))).toEqual(bytes('x'));
    await eventually(() => book.keep({ when: 'after' }));
    await eventually(async () => {
      await a.store.publish('node', bytes('after'));
      expect([heard[0], [...delivered].sort()]).toEqual(['after', ['after', 'before']]);
    });
    expect(await generationOf(b)).toBe(generation);
  });

  it.concurrent('takes no write that a successor lacks, or that most sentinels cannot vouch for', async (test) => {
    const { primary, replica, sentinels, open } = await fleet(test);
    const node = await open();
    await sentinels[0].kill();
    await spend(node, 'with two sentinels of three');

    // The first step of a failover, as the old primary sees it: it is up, and its replica has left.
    await replica.command('replicaof', 'no', 'one');
    await eventually(async () => expect(await primary.command('info', 'replication')).toContain('connected_slaves:0'));
    await expect(spend(node, 'a')).rejects.toThrow('replica');
    await replica.command('replicaof', '127.0.0.1', primary.port);
    await eventually(() => spend(node, 'b'));

    await sentinels[1].kill();
    await eventually(() => expect(node.store.ping()).rejects.toThrow('most sentinels'));
  });
});
