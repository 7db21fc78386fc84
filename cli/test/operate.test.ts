import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { checkSidecar, probe } from '@tacet/client/probe';
import { startGateway } from '@tacet/gateway';
import { checkGateway } from '@tacet/gateway/check';
import { tryGateways } from '@tacet/relay';
import { checkListeners } from '@tacet/runtime/checks';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { gatewaySchema } from '../../gateway/src/server/index.ts';
import { runTacet } from '../../test/support/cli.ts';
import { startMock, startRecorder } from '../../test/support/outer.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { freePort, startStack } from '../../test/support/stack.ts';

let stack: Awaited<ReturnType<typeof startStack>>;
beforeAll(async () => {
  stack = await startStack({ gateway: { tokens: 'required' }, agent: { dialects: ['rest-0.3'] } });
});
afterAll(() => stack.close());

const results = (checks: { check: string; result: string }[]) =>
  Object.fromEntries(checks.map(({ check, result }) => [check, result]));

function file(text: string | Buffer) {
  const path = join(scratchDir(), 'config.yaml');
  writeFileSync(path, text);
  return path;
}

describe('tacet probe', () => {
  it('passes a sound deployment, with no account', async () => {
    const { code, stdout } = await runTacet(['probe', stack.address, '--json']);
    expect(results(JSON.parse(stdout).checks)).toEqual({
      directory: 'ok',
      signature: 'ok',
      'cover cell': 'ok',
      clock: 'ok',
      runs: 'ok',
      tunnel: 'ok',
    });
    expect(code).toBe(0);
  });

  it("goes on to the agent's card with an account, and says so when the account or the agent is unknown", async () => {
    const TACET_ACCOUNT = await stack.addAccount('prober');
    const card = async (address: string, env = { TACET_ACCOUNT }) => {
      const { code, stdout } = await runTacet(['probe', address, '--json'], env);
      return [code, JSON.parse(stdout).checks.at(-1)];
    };
    const [good, lost] = await Promise.all([card(stack.address), card(stack.address.replace('=demo', '=dmeo'))]);
    expect(good).toMatchObject([0, { check: 'card', result: 'ok' }]);
    expect(lost).toMatchObject([1, { check: 'card', result: 'failed' }]);
  });

  it('refuses a --ca that holds no certificate', async () => {
    const { code, stderr } = await runTacet(['probe', stack.address, '--ca', file('a key, by mistake')]);
    expect([code, stderr]).toEqual([2, expect.stringContaining('holds no PEM certificate')]);
  });

  it('finds a hop that buffers replies and has no tunnel', async () => {
    const buffering = await startRecorder(stack.relayUrl);
    onTestFinished(buffering.close);
    const findings = await probe({ ...stack.link, relays: [buffering.url] });
    expect(results(findings)).toMatchObject({ 'cover cell': 'ok', runs: 'failed', tunnel: 'failed' });
    expect(findings[4]!.detail).toContain('buffers');
  });

  it('finds a wrong key, and goes no further', async () => {
    const findings = await probe({ ...stack.link, gatewayKey: Buffer.alloc(32, 9).toString('base64url') });
    expect(results(findings)).toMatchObject({ directory: 'ok', signature: 'failed', 'cover cell': 'skipped' });
  });
});

describe('tacet check', () => {
  it("reads a file saved on Windows, and reports each agent's dialect or fault", async () => {
    const lines = [
      `relayUrl: ${stack.relayUrl}`,
      'agents:',
      `  demo: ${stack.agent.url}`,
      `  lost: ${stack.agent.url}/nowhere`,
      '',
    ];
    const { code, stdout } = await runTacet(['check', '--config', file(`\ufeff${lines.join('\r\n')}`)]);
    expect(stdout).toMatch(/ok +configuration.*\nok +agent demo +rest-0\.3 .*echo.*\nfailed +agent lost/);
    expect(code).toBe(1);
  });

  it.each([
    [{ redis: 'redis.example:6379' }, /The Redis URL must look like/],
    [{ auditSecretFile: import.meta.filename }, /auditUrl is not/],
    [{ mailbox: { url: 'http://mailboxes.example' } }, /The mailbox URL is plain HTTP/],
    [{ mailbox: { host: '0.0.0.0' } }, /Mailboxes on 0\.0\.0\.0 need an https/],
    [{ mailbox: { host: '0.0.0.0', url: 'http://127.0.0.1' } }, /Mailboxes on 0\.0\.0\.0 need an https/],
    [{ tlsCert: file(''), tlsKey: file('') }, /holds no PEM certificate/],
    [{ relaySecretFile: file('one\nBearer two\n') }, /must be one word/],
    [{ relaySecretFile: file('Bearer one') }, /must be one word/],
    [
      { agents: { demo: { url: 'http://127.0.0.1:1', card: { file: file('{\n"name": "a",\n}') } } } },
      /config\.yaml\. Line 2 has a comma/,
    ],
    [{ agents: { demo: 'agent.example' } }, /The URL of agent demo is not a URL/],
  ])('refuses %j, as a start would', async (settings, message) => {
    const options = { data: scratchDir(), relayUrl: stack.relayUrl, agents: { demo: stack.agent.url }, ...settings };
    await expect(checkGateway(gatewaySchema.parse(options))).rejects.toThrow(message);
    await expect(startGateway(options)).rejects.toThrow(message);
  });

  it('fails a relay URL with a wrong path or another gateway behind it, and not one that is yet to start', async () => {
    const relayCheck = async (settings: object) =>
      (
        await checkGateway(gatewaySchema.parse({ data: stack.data, agents: { demo: stack.agent.url }, ...settings }))
      )[0];
    const other = await startStack();
    onTestFinished(() => other.close());
    expect(await relayCheck({ relayUrl: stack.relayUrl })).toMatchObject({ result: 'ok' });
    expect(await relayCheck({ relayUrl: `${stack.relayUrl}/acme` })).toMatchObject({
      result: 'failed',
      detail: expect.stringMatching(/404/),
    });
    expect(await relayCheck({ relayUrl: stack.agent.url })).toMatchObject({ result: 'failed' });
    expect(await relayCheck({ relayUrl: other.relayUrl })).toMatchObject({
      result: 'failed',
      detail: expect.stringMatching(/another identity/),
    });
    expect(await relayCheck({ relayUrl: `http://127.0.0.1:${await freePort()}` })).toMatchObject({ result: 'skipped' });
  });

  it('fails a verifier that could allow no send', async () => {
    const ca2a = { trustedRoots: ['1'.repeat(64)], allow: ['read'] };
    const each = {
      sound: ca2a,
      closed: { ...ca2a, allow: [] },
      deviceless: { ...ca2a, attester: { platform: 'tdx', reportDir: join(scratchDir(), 'none') } },
      absent: { mode: 'passthrough' },
    };
    const agents = Object.fromEntries(
      Object.entries(each).map(([name, ca2a]) => [name, { url: stack.agent.url, ca2a }]),
    );
    const findings = await checkGateway(gatewaySchema.parse({ data: stack.data, relayUrl: stack.relayUrl, agents }));
    expect(findings.slice(1).map(({ result }) => result)).toEqual(['ok', 'failed', 'failed', 'failed']);
  });

  it('fails a data folder that is a file, and a port that is named twice', async () => {
    const config = gatewaySchema.parse({ data: file('a'), relayUrl: stack.relayUrl, agents: { a: stack.agent.url } });
    await expect(checkGateway(config)).rejects.toThrow('is a file');
    const [port, metricsPort] = ['0.0.0.0', '127.0.0.1'].map((host) => ({ host, port: 8080 }));
    await expect(checkListeners({ port: metricsPort!, metricsPort: port! })).rejects.toThrow('are both 8080');
  });

  it('names a port in use, and does not fail an agent whose card is only for callers with credentials', async () => {
    const { url, close } = await startMock((_, response) => response.writeHead(401).end());
    onTestFinished(() => close());
    const agents = { theirs: url, ours: { url, headers: { authorization: 'Bearer old' } } };
    const config = { relayUrl: 'https://relay.example/ohttp', port: new URL(url).port, data: scratchDir(), agents };
    const { stdout } = await runTacet(['check', '--json', '--config', file(JSON.stringify(config))]);
    const expected = { 'agent theirs': 'skipped', 'agent ours': 'failed', port: 'skipped' };
    expect(results(JSON.parse(stdout).checks)).toMatchObject(expected);
    expect(await checkListeners({ port: { host: '127.0.0.1', port: await freePort() } })).toEqual([]);
    const [taken] = await checkListeners({ metricsPort: { host: '127.0.0.1', port: Number(config.port) } });
    expect(taken?.detail).toContain('Choose another with the setting metricsPort.');
  });

  it("fails a relay's gateway at a wrong path", async () => {
    const gateways = { right: stack.gateway.url, wrong: `${new URL(stack.gateway.url).origin}/ohttp` };
    expect(results(await tryGateways({ gateways }))).toEqual({
      'gateway /ohttp/right': 'ok',
      'gateway /ohttp/wrong': 'failed',
    });
  });

  it('fails a sidecar that could make no call', async () => {
    const open = await startStack({ gateway: { minProfile: 'cover' } });
    onTestFinished(() => open.close());
    const outcome = (options: object) => checkSidecar({ data: join(scratchDir(), 'new'), port: 0, ...options });
    expect(await outcome({ address: open.address })).toMatchObject([{ result: 'ok' }]);
    expect(await outcome({ address: open.address.replace('=demo', '=dmeo') })).toMatchObject([{ result: 'failed' }]);
    expect(await outcome({ address: open.address.replace('/ohttp', '/http') })).toMatchObject([{ result: 'failed' }]);
    expect(await outcome({ address: stack.address })).toMatchObject([
      { result: 'failed', detail: expect.stringMatching(/no account/) },
    ]);
    await expect(outcome({ address: open.address, profile: 'interactive' })).rejects.toThrow(/cover/);
    await expect(outcome({ address: open.address.replace('&agent=demo', '') })).rejects.toThrow(/names no agent/);
    await expect(outcome({})).rejects.toThrow(/Give an address/);
  });

  it("reads the command's own variables", async () => {
    const config = file(`agents: {demo: "${stack.agent.url}"}`);
    const { code, stdout } = await runTacet(['check', '--config', config], { TACET_RELAY_URL: `${stack.relayUrl}/no` });
    expect([code, stdout]).toEqual([1, expect.stringMatching(/failed +relay .*404/)]);
  });

  it('fails a scope that names no agent of the gateway', async () => {
    const text = `relayUrl: ${stack.relayUrl}\nagents: {demo: "${stack.agent.url}"}\nscopes: {read: {agents: [dmeo]}}`;
    const { code, stdout } = await runTacet(['check', '--config', file(text)]);
    expect([code, stdout]).toEqual([1, expect.stringMatching(/failed +scope read +It names dmeo/)]);
  });

  it("passes a sidecar's file, and leaves its data folder alone", async () => {
    const data = join(scratchDir(), 'data');
    const { code, stdout } = await runTacet(['check', '--config', file(`address: ${stack.address}\ndata: ${data}`)], {
      TACET_ACCOUNT: await stack.addAccount('checker'),
    });
    expect([code, stdout, existsSync(data)]).toEqual([0, expect.stringContaining('Valid for tacet proxy'), false]);
  });

  it.each([
    ['gateway', 'relayUrl: RELAY\nagents: {a: "AGENT"}\ntlsCert: a.pem', /Give --tls-cert and --tls-key together/],
    ['relay', 'gateway: AGENT\nclientCert: a.pem', /gateway needs clientCert and clientKey together/],
    ['proxy', 'address: ADDRESS\ntunnel: true', /A tunnel shows/],
    ['proxy', 'address: ADDRESS\nhost: 0.0.0.0', /Listening on 0\.0\.0\.0 needs/],
    ['proxy', 'address: ADDRESS\ndelegation: {key: none.pem}', /Cannot read none\.pem/],
  ])('names the file for a fault that spans keys, as tacet %s does: %j', async (command, text, message) => {
    const { relayUrl, address, agent } = stack;
    const path = file(text.replace('RELAY', relayUrl).replace('AGENT', agent.url).replace('ADDRESS', address));
    const [checked, started] = await Promise.all(['check', command].map((name) => runTacet([name, '--config', path])));
    expect(checked).toEqual({ code: 2, stdout: '', stderr: expect.stringMatching(message) });
    expect(checked!.stderr).toContain(`tacet: ${path}: `);
    expect(started).toEqual(checked);
  });

  it.each([
    [
      'a misspelt key',
      'relayUrl: https://relay.example/\nagents: {a: {url: "https://a.example", dedline: 5}}',
      /config\.yaml: agents\.a\.dedline: is not a known key/,
    ],
    [
      'a bad value',
      'gateway: https://gateway.example/\nport: http',
      /config\.yaml: port: must be a whole number from 0 to 65535/,
    ],
    ['an empty value', 'gateway: https://gateway.example/\nclientKey:', /config\.yaml: clientKey: has no value/],
    ['bad YAML', 'port: 1\nport: 2', /config\.yaml, line 2/],
    ['UTF-16', Buffer.from('\ufeffport: 1', 'utf16le'), /Save it as UTF-8/],
    ['a cut address', 'agents: {a: "https://relay.example/#gateway=abc"}', /43 base64url/],
  ])('names the file, the key and the fix for %s', async (_, text, message) => {
    const { code, stdout, stderr } = await runTacet(['check', '--config', file(text)]);
    expect({ code, stdout, stderr }).toEqual({ code: 2, stdout: '', stderr: expect.stringMatching(message) });
  });
});
