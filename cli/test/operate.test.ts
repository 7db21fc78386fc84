import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { probe } from '@tacet/client/probe';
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
  ])('refuses %j, as a start would', async (settings, message) => {
    const config = gatewaySchema.parse({ relayUrl: stack.relayUrl, agents: { demo: stack.agent.url }, ...settings });
    await expect(checkGateway(config)).rejects.toThrow(message);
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
