import { once } from 'node:events';
import { copyFileSync, writeFileSync } from 'node:fs';
import { get } from 'node:https';
import { join } from 'node:path';
import { openLink } from '@tacet/client/link';
import { openWallet } from '@tacet/client/tokens';
import { readSchedule, retireKeys } from '@tacet/gateway/keys';
import { openState } from '@tacet/gateway/state';
import { startRelay } from '@tacet/relay';
import { silentLogger } from '@tacet/runtime/log';
import { parseAddress } from '@tacet/shared/directory';
import { TRUNK_PROTOCOL } from '@tacet/shared/http';
import { generateTokenKey } from '@tacet/shared/tokens';
import { TRUNK_DRAIN } from '@tacet/shared/trunk';
import { expect, it, onTestFinished, vi } from 'vitest';
import { WebSocket } from 'ws';
import { send, textOf } from './support/calls.ts';
import { makeCertificate, nameShownAt } from './support/certificates.ts';
import { startTacet } from './support/cli.ts';
import { startExpressAgent } from './support/express-agent.ts';
import { describeWith } from './support/needs.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, INTERACTIVE, startStack } from './support/stack.ts';

const until = <T>(check: () => T) => vi.waitFor(check, { timeout: 20_000, interval: 100 });

it('a gateway takes new agents, headers and policies, and an open call ends as it began', async () => {
  const seen: unknown[] = [];
  const stack = await startStack({ agent: { onRequest: ({ body, headers }) => body && seen.push(headers['x-key']) } });
  onTestFinished(() => stack.close());
  const link = await openLink({ ...stack.link, profile: 'cover', rate: 4 });
  onTestFinished(() => link.destroy());
  const call = (agent: string) => textOf(link.call({ ...send('hello'), agent }));
  const reload = (agents: any, more = {}) =>
    stack.gateway.reload({ data: stack.data, relayUrl: stack.relayUrl, tokens: 'off', tick: 40, agents, ...more });
  const [{ url }, dir] = [stack.agent, scratchDir()];
  const file = join(dir, 'key');
  const second = { url, headers: { 'x-key': { file } } };

  const stream = await link.call(send('stream 20 60', 'SendStreamingMessage'));
  for (const key of ['one', 'two']) {
    writeFileSync(file, key);
    await reload({ second });
    expect(await call('second')).toContain('hello');
    expect(seen.at(-1)).toBe(key);
  }
  expect(await call('demo')).toContain('UNKNOWN_AGENT');
  expect((await textOf(Promise.resolve(stream))).match(/artifactUpdate/g)).toHaveLength(20);

  const ca2a = { trustedRoots: [Buffer.from(stack.link.gatewayKey, 'base64url').toString('hex')], allow: ['read'] };
  const guarded = { second: { url, ca2a } };
  await expect(reload({ ...guarded, bad: { url, ca: join(dir, 'none') } })).rejects.toThrow(/agent bad .*no such file/);
  await expect(reload(guarded, { port: 1, tick: 50 })).rejects.toThrow('The change to port, tick needs a restart');
  expect(await call('second')).toContain('hello');
  await reload(guarded);
  expect(await call('second')).toContain('cA2A delegation chain');
  expect((await link.status()).cellsLost).toBe(0);
});

it('a gateway takes a new agent with a scope of its own, whose keys come with the next ones', async () => {
  const warn = vi.fn();
  const logger = Object.assign(Object.create(silentLogger), { warn });
  // With an outside issuer for `all`, the gateway makes keys for the new scope alone.
  const key = Buffer.from((await generateTokenKey()).publicKey).toString('base64url');
  const all = { issuer: { name: 'issuer.example', keys: [key] } };
  const stack = await startStack({ logger, gateway: { tokens: 'required', scopes: { all } } });
  onTestFinished(() => stack.close());
  const { data, relayUrl, agent } = stack;
  const scopes = { all, dear: { agents: ['second'] } };
  await stack.gateway.reload({ data, relayUrl, tick: 40, agents: { second: agent.url }, scopes });
  expect(warn).toHaveBeenCalledWith(
    expect.anything(),
    expect.stringContaining('waits for the next unpublished period'),
  );

  const state = await openState({ data }, silentLogger);
  onTestFinished(() => state.close());
  await retireKeys(state);
  await until(async () => expect((await readSchedule(state)).schedule.voucherPeriods).toHaveLength(2));
  await until(async () => expect(await stack.gateway.ready()).toBe(true));
  const link = await openLink({ ...stack.link, ...INTERACTIVE });
  const account = await stack.addAccount('alice', { scopes: ['dear'], quota: 1 });
  const wallet = await openWallet(link, { data: scratchDir(), ...stack.link, account, oneShot: true, onWarning() {} });
  onTestFinished(() => wallet.close().then(link.destroy));
  const credential = await wallet.take('second', 'SendMessage');
  expect(await textOf(link.call({ ...send('hello'), agent: 'second', credential }))).toContain('hello');
});

describeWith(['openssl'], 'under steady calls', () => {
  it('a gateway with workers and its relay change certificates and their secret, and lose no cell', async () => {
    const [atGateway, atRelay, next] = ['old gateway', 'old relay', 'new'].map(makeCertificate);
    const agent = await startExpressAgent();
    onTestFinished(() => agent.close());
    const dir = scratchDir();
    const put = (name: string, text: string) => {
      writeFileSync(join(dir, name), text);
      return join(dir, name);
    };
    const port = await freePort();
    const relayUrl = `https://127.0.0.1:${port}/ohttp`;
    const settings = { data: join(dir, 'data'), relayUrl, tokens: 'off', tick: 40, workers: 2, ...atGateway.files };
    const relaySecretFile = put('secrets', 'first-secret\n');
    const config = put('gateway.json', JSON.stringify({ ...settings, relaySecretFile, agents: { demo: agent.url } }));
    const gateway = startTacet(['gateway', '--config', config, '--json']);
    onTestFinished(() => void gateway.stop());
    const { url, addresses } = JSON.parse((await gateway.waitFor(/^\{"url".*/m))[0]);
    const hangUp = async () => {
      gateway.output.stderr = '';
      gateway.child.kill('SIGHUP');
      return (await gateway.waitFor(/"The configuration (.*)"/))[1];
    };
    const ca = atGateway.cert + atRelay.cert + next.cert;
    const forwarding = { port, gateway: url, ca: put('ca.pem', ca), clientRate: 0, ...atRelay.files };
    const relay = await startRelay({ ...forwarding, gatewaySecret: 'first-secret' });
    onTestFinished(() => relay.close());
    const { gatewayKey } = parseAddress(addresses.demo);
    const link = await openLink({ relays: [relayUrl], gatewayKey, ca, profile: 'cover' });
    onTestFinished(() => link.destroy());
    const answers: string[] = [];
    let calling = true;
    const calls = (async () => {
      while (calling) answers.push(await textOf(link.call(send('steady'))).catch(String));
    })();
    const as = (secret: string) => ({ ca, agent: false, headers: { authorization: `Bearer ${secret}` } }) as const;
    const statusWith = async (secret: string) => (await once(get(url, as(secret)), 'response'))[0].resume().statusCode;

    for (const { files } of [atGateway, atRelay]) {
      copyFileSync(next.files.tlsCert, files.tlsCert);
      copyFileSync(next.files.tlsKey, files.tlsKey);
    }
    await gateway.waitFor(/The certificates are renewed/);
    expect(new Set(await Promise.all(Array.from({ length: 8 }, () => nameShownAt(url))))).toEqual(new Set(['new']));
    await until(async () => expect(await nameShownAt(relayUrl)).toBe('new'));

    const trunk = new WebSocket(url, TRUNK_PROTOCOL, as('first-secret'));
    onTestFinished(() => trunk.terminate());
    await once(trunk, 'open');
    const dismissed = once(trunk, 'message');
    put('secrets', '#new\nsecond-secret\n');
    expect(await hangUp()).toMatch(/not reloaded: .*secrets must hold .* no comment/);
    put('secrets', '\ufeffsecond-secret \r\n\r\nfirst-secret\r\n');
    expect(await hangUp()).toBe('is reloaded.');
    expect(await Promise.all(['first-secret', 'second-secret', '#new'].map(statusWith))).toEqual([200, 200, 401]);
    relay.reload({ ...forwarding, gatewaySecret: 'second-secret' });
    put('secrets', 'second-secret');
    expect(await hangUp()).toBe('is reloaded.');
    expect(await Promise.all(['first-secret', 'second-secret'].map(statusWith))).toEqual([401, 200]);
    expect([...(await dismissed)[0]]).toEqual([...Buffer.from(TRUNK_DRAIN)]);

    const before = answers.length;
    await until(() => expect(answers.length).toBeGreaterThan(before + 1));
    calling = false;
    await calls;
    expect(answers.filter((answer) => !answer.includes('steady'))).toEqual([]);
    expect((await link.status()).cellsLost).toBe(0);
  });
});
