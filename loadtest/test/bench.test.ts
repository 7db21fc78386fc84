import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { runTacet } from '../../test/support/cli.ts';
import { served, withCrowd, withFewerIfShed } from '../src/bench/measure.ts';
import { cpuMicros } from '../src/bench/proc.ts';
import { atLeast, atMost, row, under } from '../src/bench/rows.ts';
import { checkRunning } from '../src/bench/scenario.ts';
import { Rig } from '../src/rig/index.ts';

async function serve(listener: RequestListener) {
  const server = createServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
}

it('a target is met only by a figure that was measured', () => {
  const met = (value: number | null, target = atMost(3)) => row('id', 'measure', value, '', { target }).met;
  expect([met(3), met(3.001), met(3, under(3)), met(3, atLeast(3)), met(2, atLeast(3))]).toEqual([
    true,
    false,
    false,
    true,
    false,
  ]);
  expect([met(null), met(Number.NaN), met(Number.POSITIVE_INFINITY, atLeast(3))]).toEqual([null, null, null]);
});

it('the load does not wait for replies, and counts refusals as shed', async () => {
  const held: (() => void)[] = [];
  const url = await serve((request, response) => {
    if (request.method === 'GET') return void response.end();
    const status = held.length < 2 ? 503 : 200;
    if (held.push(() => response.writeHead(status).end()) === 10) for (const answer of held) answer();
  });
  const load = await withCrowd(url, 2, (crowd) => crowd.send([{ bytes: Uint8Array.of(1) }], 0.5));
  expect(load).toMatchObject({ sent: 10, answered: 8 });
  // The first cells were held until the last had been sent.
  expect(load.inTime).toBeLessThan(8);
  expect(() => served(load)).toThrow('2 of 10 shed');
});

it('a server that ends voids its scenario', async () => {
  const rig = new Rig('bench');
  onTestFinished(() => rig.close());
  const { pid } = await rig.start([process.execPath, '-e', 'console.log("up"); setTimeout(() => {}, 60_000)'], Boolean);
  checkRunning(rig);
  process.kill(pid);
  await vi.waitFor(() => expect(() => checkRunning(rig)).toThrow('ended during the measurement'), 10_000);
});

describe.runIf(existsSync('/proc/self/schedstat'))('on Linux', () => {
  it("a process's CPU time includes its children's", async () => {
    const before = cpuMicros(process.pid);
    const spin = 'while (process.cpuUsage().user < 200_000); console.log(); process.stdin.resume()';
    const child = spawn(process.execPath, ['-e', spin]);
    onTestFinished(() => void child.kill());
    await once(child.stdout, 'data');
    expect(cpuMicros(process.pid) - before).toBeGreaterThan(190_000);
  });

  it('tacet bench measures real servers, and says what it left out', async () => {
    const { code, stdout, stderr } = await runTacet([
      'bench',
      '--quick',
      '--json',
      '--only',
      'calls',
      '--only',
      'soak',
    ]);
    expect(code, stderr).toBe(0);
    expect(JSON.parse(stdout).rows).toMatchObject([
      { id: 'floor', value: expect.any(Number) },
      { id: 'calls.gateway', value: expect.any(Number), target: { bound: 'at most', value: 12 } },
      { id: 'calls.spent', value: expect.any(Number) },
      { id: 'soak.gateway', value: null, met: null },
    ]);
  });
});

it('a load that is shed is tried with fewer clients, and any other failure ends the scenario', async () => {
  const carrying = (most) => async (sent) =>
    served({ sent, answered: Math.min(sent, most), inTime: 0, seconds: 1 }).sent;
  expect(await withFewerIfShed(500, carrying(500))).toBe(500);
  expect(await withFewerIfShed(500, carrying(400))).toBe(350);
  expect(await withFewerIfShed(500, carrying(100))).toBe(100);
  await expect(withFewerIfShed(500, carrying(60))).rejects.toThrow('40 of 100 shed');
  const brokenAtFirst = (clients) => (clients === 500 ? Promise.reject(new Error('broken')) : Promise.resolve(clients));
  await expect(withFewerIfShed(500, brokenAtFirst)).rejects.toThrow('broken');
});

it('the help names every scenario', async () => {
  const [help, refusal] = await Promise.all([runTacet(['bench', '--help']), runTacet(['bench', '--only', 'nothing'])]);
  const [, names] = refusal.stderr.match(/Choose from (.+)\./);
  expect(help.stdout.replace(/\s+/g, ' ')).toContain(names);
});
