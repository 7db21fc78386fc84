import { copyFileSync, writeFileSync } from 'node:fs';
import { get } from 'node:http';
import { join } from 'node:path';
import { startSidecar } from '@tacet/client';
import { afterAll, expect, it, onTestFinished, vi } from 'vitest';
import { rpc, saying } from './support/a2a.ts';
import { makeCertificate, nameShownAt } from './support/certificates.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { startHubStack } from './support/hub.ts';
import { describeWith } from './support/needs.ts';
import { startRecorder } from './support/outer.ts';
import { scratchDir } from './support/scratch.ts';
import { startStack } from './support/stack.ts';

const stack = await startStack({ gateway: (url) => ({ agents: { demo: url, second: url } }) });
afterAll(() => stack.close());
const until = <T>(check: () => T) => vi.waitFor(check, { timeout: 30_000, interval: 200 });
const says = async (url: string) => JSON.stringify(await rpc(url, 'SendMessage', saying('hello')));

it("a sidecar's reloads cut no call, and show nothing at its relay", async () => {
  const recorder = await startRecorder(stack.relayUrl);
  onTestFinished(recorder.close);
  const at = (agent: string) => stack.gateway.address(agent).replace(stack.relayUrl, `${recorder.url}/ohttp`);
  const base = { data: scratchDir(), secret: 'a'.repeat(16) };
  const sidecar = await startSidecar({ ...base, agents: { demo: at('demo') } });
  onTestFinished(() => sidecar.destroy());
  const [{ startedAt }] = await sidecar.status();
  const under = (secret: string, name: string) => `${sidecar.url}/${secret.repeat(16)}/agents/${name}/`;

  const open = rpc(under('a', 'demo'), 'SendMessage', saying('stream 10 100'));
  await until(async () => expect((await sidecar.status())[0].openCalls).toBe(1));
  await sidecar.reload({ ...base, secret: 'b'.repeat(16), agents: { second: at('second') } });
  expect(await says(under('b', 'second'))).toContain('hello');
  expect(await says(under('a', 'second'))).toContain('FOREIGN_USER');
  expect(await says(under('b', 'demo'))).toContain('No agent is served here');
  expect(await open).toHaveProperty('result');

  const refusal = (changes: object) => sidecar.reload({ ...base, ...changes }).catch(({ message }) => message);
  expect(await refusal({ address: at('demo'), rate: 2 })).toContain('The change to rate needs a restart');
  expect(await refusal({ address: stack.address })).toMatch(/the relay of gateway \S+ needs a restart/);
  expect(await refusal({ agents: { a: { address: at('demo'), rate: 2 } } })).toContain('the rate of gateway');
  expect(await refusal({ address: at('') })).toContain('names no agent');
  expect(await refusal({ address: at('demo'), delegation: { key: 'no-such.pem' } })).toContain('no-such.pem');
  expect(await says(under('b', 'second'))).toContain('hello');

  expect(await sidecar.status()).toMatchObject([{ startedAt, cellsLost: 0 }]);
  const [first, ...rest] = recorder.exchanges;
  const cells = rest.filter(({ method }) => method === 'POST');
  // A second lane would start with a fetch. The lane's own refreshes are seconds apart.
  expect([first.method, rest.length - cells.length <= (Date.now() - startedAt) / 5000]).toEqual(['GET', true]);
  expect(new Set(cells.map(({ request, response }) => `${request.length} ${response.length}`)).size).toBe(1);
});

it("a reload adds a gateway, which is never shown another's account, and then takes its own", async () => {
  const paid = await startStack({ gateway: { tokens: 'required' } });
  onTestFinished(() => paid.close());
  const account = await paid.addAccount('alice');
  const warnings: string[] = [];
  const base = { data: scratchDir(), account, rate: 4, onWarning: (text: string) => warnings.push(text) };
  const sidecar = await startSidecar({ ...base, address: stack.address });
  onTestFinished(() => sidecar.destroy());
  await sidecar.reload({ ...base, address: paid.address });
  expect(warnings).toEqual([expect.stringContaining('A new lane starts now')]);
  expect(await says(sidecar.url)).toContain('TOKEN_MISSING');
  await sidecar.reload({ ...base, agents: { paid: { address: paid.address, account } } });
  expect(await says(`${sidecar.url}/agents/paid/`)).toContain('hello');
  expect(await sidecar.status()).toMatchObject([{ asleep: false }, { asleep: false }]);
});

it('behind a hub a new gateway needs no lane, and only the silent one is said to be', async () => {
  const hub = await startHubStack([{}, {}]);
  onTestFinished(() => hub.close());
  const [a, b] = hub.gateways;
  const warnings: string[] = [];
  const base = { data: scratchDir(), via: hub.via, onWarning: (text: string) => warnings.push(text) };
  const sidecar = await startSidecar({ ...base, agents: { a: a.address } });
  onTestFinished(() => sidecar.destroy());
  const [{ startedAt }] = await sidecar.status();
  await sidecar.reload({ ...base, agents: { a: a.address, b: b.address } });
  expect(await says(`${sidecar.url}/agents/b/`)).toContain('hello');
  expect([await sidecar.status(), warnings]).toMatchObject([[{ startedAt }, { startedAt }], []]);
  await b.close();
  says(`${sidecar.url}/agents/b/`).catch(() => {});
  const faults = async () => (await sidecar.status()).map(({ fault }) => fault);
  await until(async () => expect(await faults()).toEqual([undefined, expect.stringContaining('No answer for')]));
});

it('the command reloads on SIGHUP, and its status, readiness and metrics say when a gateway is silent', async () => {
  const own = await startStack();
  onTestFinished(() => own.close());
  const file = join(scratchDir(), 'sidecar.json');
  const save = (more: object) => writeFileSync(file, JSON.stringify({ address: own.address, metricsPort: 0, ...more }));
  save({});
  const proxy = startTacet(['proxy', '--config', file]);
  onTestFinished(() => void proxy.stop());
  const [, url, metrics] = await proxy.waitFor(/Listening on (\S+).*metrics on (http:\/\/127.0.0.1:\d+)/s);
  save({ agents: { more: own.address } });
  proxy.child.kill('SIGHUP');
  await proxy.waitFor(/The configuration is reloaded/);
  expect(await says(`${url}/agents/more/`)).toContain('hello');
  save({ metricsPort: 1 });
  proxy.child.kill('SIGHUP');
  await proxy.waitFor(/not reloaded: .*The change to metricsPort needs a restart/);

  const state = async () => [
    (await fetch(`${metrics}/readyz`)).status,
    /^tacet_sidecar_gateway_up\S+ (\d)/m.exec(await (await fetch(`${metrics}/metrics`)).text())?.[1],
  ];
  expect(await state()).toEqual([200, '1']);
  const rebound = new Promise((resolve) => get(`${metrics}/metrics`, { headers: { host: 'page.example' } }, resolve));
  expect(await rebound).toMatchObject({ statusCode: 403 });
  await own.gateway.close();
  await until(async () => expect(await state()).toEqual([503, '0']));
  expect((await runTacet(['status', '--sidecar', url])).stdout).toMatch(/NOT ANSWERING.*cannot reach the gateway/);
  await own.restartGateway();
  await until(async () => expect(await state()).toEqual([200, '1']));
});

describeWith(['openssl'], "a sidecar's certificate", () => {
  it('follows its files, on the gRPC port too', async () => {
    const [live, next] = ['old', 'new'].map(makeCertificate);
    const sidecar = await startSidecar({ address: stack.address, data: scratchDir(), grpcPort: 0, ...live.files });
    onTestFinished(() => sidecar.destroy());
    copyFileSync(next.files.tlsKey, live.files.tlsKey);
    copyFileSync(next.files.tlsCert, live.files.tlsCert);
    const urls = [sidecar.url, `https://127.0.0.1:${sidecar.grpcPorts['']}`];
    await until(async () => expect(await Promise.all(urls.map(nameShownAt))).toEqual(['new', 'new']));
  });
});
