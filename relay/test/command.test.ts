import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { get } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { MediaType } from '@tacet/shared/http';
import { expect, it } from 'vitest';
import { runTacet, startTacet } from '../../test/support/cli.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { echo, mockGateway, outcome, post, until } from './support.ts';

async function startCommand(args: string[]) {
  const relay = startTacet(['relay', ...args]);
  const [, url, metrics] = await relay.waitFor(/"url":"(.+?)","metrics":"(.+?)"/);
  return { ...relay, url: url!, metrics: metrics!, scrape: async () => (await fetch(`${metrics}/metrics`)).text() };
}

it.each([1, 2])('with %i workers: one directory, reloads, billing counts and a drain', async (workers) => {
  let hold: Promise<void> | undefined;
  const gateway = await mockGateway(async (request, response) => {
    await hold;
    if (request.method === 'POST') return echo(request, response);
    return response.setHeader('content-type', MediaType.directory).end(`copy ${gateway.seen.length}`);
  });
  const file = join(scratchDir(), 'relay.yaml');
  const save = (...lines: string[]) =>
    writeFileSync(file, `\ufeff${['drainTimeout: 60', 'gateways:', ...lines].join('\r\n')}\r\n`);
  save(`  acme: ${gateway.url}`);
  const relay = await startCommand(['--config', file, '--workers', `${workers}`]);
  await until(() => expect(relay.output.stdout).toBe(`${relay.url}/ohttp/acme\n`));

  for (let connection = 0; connection < 4; connection++) {
    const copy = new Promise((resolve) =>
      get(`${relay.url}/ohttp/acme`, { agent: false }, (reply) => resolve(text(reply))),
    );
    expect(await copy).toBe('copy 1');
  }
  await Promise.all([1, 2, 3].map(() => outcome(post(`${relay.url}/ohttp/acme`, 'ten bytes!'))));

  save(`  acme: { url: "${gateway.url}", rat: 1 }`);
  relay.child.kill('SIGHUP');
  await relay.waitFor(/relay.yaml: gateways.acme.rat: is not a known key.*last good one stays/);
  expect(await outcome(post(`${relay.url}/ohttp/acme`, 'ten bytes!'))).toBe('200');
  save(`  other: ${gateway.url}`);
  relay.child.kill('SIGHUP');
  await until(async () => expect(await outcome(post(`${relay.url}/ohttp/other`))).toBe('200'));
  await until(async () => {
    const page = await relay.scrape();
    expect(page).toContain('tacet_relay_requests_total{gateway="acme",kind="cell"} 4');
    expect(page).toContain('tacet_relay_bytes_total{gateway="acme",direction="down"} 40');
    expect(page.match(/^tacet_relay_worker_busy_seconds_total/gm) ?? []).toHaveLength(workers > 1 ? workers : 0);
    expect(page).not.toContain('127.0.0.1');
  });

  let release = () => {};
  hold = new Promise((resolve) => {
    release = resolve;
  });
  const before = gateway.seen.length;
  const open = post(`${relay.url}/ohttp/other`, 'last');
  await until(() => expect(gateway.seen.length).toBe(before + 1));
  const exited = relay.stop('SIGTERM');
  await until(async () => expect((await fetch(`${relay.metrics}/readyz`)).status).toBe(503));
  release();
  expect(await (await open).text()).toBe('last');
  const { code, stderr } = await exited;
  expect(code).toBe(0);
  expect(stderr).toContain('"acme":{"requests":4,"bytes":80}');
});

it.runIf(existsSync(`/proc/self/task/${process.pid}/children`))('a worker that dies is replaced', async () => {
  const relay = await startCommand(['--gateway', (await mockGateway()).url, '--workers', '2']);
  const workers = () =>
    readFileSync(`/proc/${relay.child.pid}/task/${relay.child.pid}/children`, 'utf8')
      .trim()
      .split(' ')
      .filter((pid) => readFileSync(`/proc/${pid}/cmdline`, 'utf8').includes('relay.worker'));
  process.kill(Number(workers()[0]), 'SIGKILL');
  await relay.waitFor(/A worker stopped/);
  await until(() => expect(workers()).toHaveLength(2));
  expect(await outcome(post(`${relay.url}/ohttp`))).toBe('200');
  expect((await relay.stop('SIGTERM')).code).toBe(0);
});

it('a port in use is named, even when a worker finds it so', async () => {
  const gateway = await mockGateway();
  const { code, stderr } = await runTacet([
    'relay',
    '--gateway',
    gateway.url,
    '--port',
    `${gateway.port}`,
    '--workers',
    '2',
  ]);
  expect([code, stderr]).toEqual([1, expect.stringContaining(`Port ${gateway.port} on 127.0.0.1 is already in use`)]);
});
