import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { probe } from '@tacet/client/probe';
import { startGateway } from '@tacet/gateway';
import { checkGateway } from '@tacet/gateway/check';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { gatewaySchema } from '../../gateway/src/server/config.ts';
import { runTacet } from '../../test/support/cli.ts';
import { startRecorder } from '../../test/support/outer.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { startStack } from '../../test/support/stack.ts';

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
    [{ agents: { demo: 'agent.example' } }, /The URL of agent demo is not a URL/],
  ])('refuses %j, as a start would', async (settings, message) => {
    const options = { data: scratchDir(), relayUrl: stack.relayUrl, agents: { demo: stack.agent.url }, ...settings };
    await expect(checkGateway(gatewaySchema.parse(options))).rejects.toThrow(message);
    await expect(startGateway(options)).rejects.toThrow(message);
  });

  it('fails a scope that names no agent of the gateway', async () => {
    const text = `relayUrl: ${stack.relayUrl}\nagents: {demo: "${stack.agent.url}"}\nscopes: {read: {agents: [dmeo]}}`;
    const { code, stdout } = await runTacet(['check', '--config', file(text)]);
    expect([code, stdout]).toEqual([1, expect.stringMatching(/failed +scope read +It names dmeo/)]);
  });

  it("passes a sidecar's file, and leaves its data folder alone", async () => {
    const data = join(scratchDir(), 'data');
    const { code, stdout } = await runTacet(['check', '--config', file(`address: ${stack.address}\ndata: ${data}`)]);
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
