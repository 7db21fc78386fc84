import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { DemoAgent } from '@tacet/loadtest/agent';
import type { Command as Parser } from 'commander';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { commands } from '../cli/src/commands/index.ts';
import { createProgram } from '../cli/src/program.ts';
import manifest from '../package.json' with { type: 'json' };
import { runTacet, startTacet } from './support/cli.ts';
import { startExpressAgent } from './support/express-agent.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort } from './support/stack.ts';

const words = (line: string) => line.split(' ');
const STACK_FRAME = /^\s+at .*:\d+/m;

function saved(name: string, text: string) {
  const file = join(scratchDir(), name);
  writeFileSync(file, text);
  return file;
}

describe('an operator and a caller, with nothing but the required flags', () => {
  const data = scratchDir();
  let agent: DemoAgent;
  let gateway: ReturnType<typeof startTacet>, relay: typeof gateway;
  let address: Awaited<typeof gateway.exited>, account: typeof address;
  let port: number, relayUrl: string;

  beforeAll(async () => {
    agent = await startExpressAgent();
    port = await freePort();
    const relayPort = await freePort();
    relayUrl = `http://127.0.0.1:${relayPort}/ohttp`;
    gateway = startTacet(
      words(`gateway --data ${data} --port ${port} --agent one=${agent.url} two=${agent.url} --relay-url ${relayUrl}`),
      // The sidecar is killed below, and a call that it left open would hold the gateway for 30 s.
      { TACET_DRAIN_TIMEOUT: '1s' },
    );
    await gateway.waitFor(/Next: .*\n/);
    relay = startTacet(words(`relay --port ${relayPort} --gateway http://127.0.0.1:${port}/.well-known/ohttp-gateway`));
    [address, account] = await Promise.all([
      runTacet(words(`address one --data ${data}`)),
      runTacet(words(`account add alice --data ${data}`)),
      relay.waitFor(/\/ohttp\n/),
    ]);
  });
  afterAll(() => agent.close());

  const start = (line: string, secret = account.stdout.trim()) =>
    startTacet(words(line.replace('ADDRESS', address.stdout.trim())), { TACET_ACCOUNT: secret });

  it('address and account add print one value and nothing else', () => {
    expect(address).toMatchObject({ code: 0, stderr: '' });
    expect(address.stdout).toMatch(new RegExp(`^${relayUrl}#gateway=[\\w-]{43}&agent=one\\n$`));
    expect(account).toMatchObject({ code: 0, stdout: expect.stringMatching(/^\S+\n$/), stderr: '' });
  });

  it('a starting gateway prints its addresses and the next step, and logs JSON to stderr', () => {
    expect(gateway.output.stdout).toContain(`one: ${address.stdout}`);
    expect(gateway.output.stdout).toContain(`tacet account add NAME --data ${data}`);
    for (const line of gateway.output.stderr.trim().split('\n')) expect(JSON.parse(line)).toHaveProperty('level');
  });

  it.concurrent('send prints the answer, and no warning from Node', async () => {
    const sent = await start('send ADDRESS hello').exited;
    expect(sent).toMatchObject({ code: 0, stdout: 'hello\n' });
    expect(sent.stderr).not.toMatch(/\(node:\d+\)/);
  });

  it.concurrent('card prints JSON with the private address and no internal one', async () => {
    const { stdout } = await start('card ADDRESS').exited;
    expect(JSON.parse(stdout).supportedInterfaces[0].url).toBe(address.stdout.trim());
    expect(stdout).not.toContain(agent.url);
  });

  it.concurrent('proxy serves the agent to a plain A2A client', async () => {
    const url = `http://127.0.0.1:${await freePort()}`;
    const proxy = start(`proxy ADDRESS --port ${new URL(url).port} --data ${scratchDir()}`);
    await proxy.waitFor(/Listening/);
    const card = await (await fetch(`${url}/.well-known/agent-card.json`)).json();
    expect(card.supportedInterfaces[0].url).toContain(url);
    const message = { messageId: '1', role: 'ROLE_USER', parts: [{ text: 'reply covered' }] };
    const response = await fetch(card.supportedInterfaces[0].url, {
      method: 'POST',
      headers: { 'content-type': 'application/json', 'a2a-version': '1.0' },
      body: JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'SendMessage', params: { message } }),
    });
    expect((await response.json()).result.message.parts).toEqual([{ text: 'covered' }]);
    await proxy.stop();
  });

  it.concurrent('a caller with no account is refused with exit code 4', async () => {
    const stderr = expect.stringMatching(/TACET_ACCOUNT.*\[TOKEN_MISSING\]\n$/);
    expect(await start('send ADDRESS hello', '').exited).toEqual({ code: 4, stdout: '', stderr });
  });

  it.concurrent.each(['gateway', 'relay'])('a %s on a port in use says so and exits', async (command) => {
    const rest = command === 'relay' ? `--gateway ${agent.url}` : `--agent one=${agent.url} --relay-url ${relayUrl}`;
    const { code, stderr } = await runTacet(words(`${command} --port ${port} ${rest}`));
    expect([code, stderr]).toEqual([1, expect.stringMatching(new RegExp(`${port}.*\\[PORT_IN_USE\\]`))]);
    expect(stderr).not.toMatch(STACK_FRAME);
  });

  it.concurrent('a flag wins over a variable, and a variable over a file saved on Windows', async () => {
    const file = saved('gateway.yaml', `\ufeffdata: ${data}\r\nrelayUrl: https://file.example/ohttp\r\n`);
    const env = { TACET_RELAY_URL: 'https://variable.example/ohttp' };
    const results = await Promise.all([
      runTacet(words('address one'), { TACET_CONFIG: file }),
      runTacet(words(`address one --config ${file}`), env),
      runTacet(words(`address one --config ${file} --relay-url https://flag.example/ohttp`), env),
    ]);
    expect(results.map(({ stdout }) => new URL(stdout).host)).toEqual([
      'file.example',
      'variable.example',
      'flag.example',
    ]);
  });

  it('SIGTERM ends both servers with exit code 0', async () => {
    expect((await relay.stop('SIGTERM')).code).toBe(0);
    expect((await gateway.stop('SIGTERM')).code).toBe(0);
  });

  it('a relay that is down gives exit code 3', async () => {
    expect(await start('send ADDRESS hello').exited).toMatchObject({
      code: 3,
      stderr: expect.stringContaining('[RELAY_UNREACHABLE]'),
    });
  });
});

it.concurrent.each([
  ['an unknown command', 'gatewy', {}, /Did you mean gateway/],
  ['an unknown flag', 'relay --prot 1', {}, /unknown option '--prot'/],
  ['a missing argument', 'send', {}, /missing required argument 'address'/],
  ['a bad variable', 'relay', { TACET_PORT: 'eighty' }, /TACET_PORT: must be a whole number/],
  ['a missing flag', 'gateway --agent a=b', {}, /--relay-url: is required/],
  ['a misspelt key', `relay --config ${saved('r.yaml', 'prot: 1')}`, {}, /r\.yaml: prot: is not a known key/],
  ['a missing file', `relay --config ${scratchDir()}/none.yaml`, {}, /no such file.*FILE_UNREADABLE/],
  [
    'a flag that clashes with the file',
    `relay --config ${saved('r.yaml', 'clientCert: a.pem')} --gateway https://gateway.example/`,
    {},
    /r\.yaml with --gateway: gateway needs clientCert and clientKey/,
  ],
  ['milliseconds for a revocation', `ca2a revoke ${scratchDir()}/r.json --since 1798225241000`, {}, /in seconds/],
  ['milliseconds for an export', 'records export --since 1798225241000', {}, /--since: must be a Unix time in seconds/],
  ['a bad address', 'send nonsense hello', {}, /BAD_ADDRESS/],
])('%s gives exit code 2, a reason and no stack trace', async (_, line, env, reason) => {
  const { code, stdout, stderr } = await runTacet(words(line), env);
  expect({ code, stdout, stderr }).toEqual({ code: 2, stdout: '', stderr: expect.stringMatching(reason) });
  expect(stderr).not.toMatch(STACK_FRAME);
});

it.concurrent('account add warns on a store that no gateway has used, as after a mistyped --data', async () => {
  expect(await runTacet(words(`account add alice --data ${scratchDir()}`))).toEqual({
    code: 0,
    stdout: expect.stringMatching(/^\S+\n$/),
    stderr: expect.stringContaining('No gateway has run on this store'),
  });
});

it.concurrent('ca2a issue warns that a comma does not separate capabilities', async () => {
  const key = join(scratchDir(), 'root.pem');
  const subject = (await runTacet(['ca2a', 'keygen', key])).stdout.trim();
  const { stdout, stderr } = await runTacet(words(`ca2a issue --key ${key} --subject ${subject} --scope read,write`));
  expect(JSON.parse(stdout).chain[0].scope).toEqual(['read,write']);
  expect(stderr).toContain('Repeat the flag');
});

it.concurrent("a gateway's next step names its identity file, and quotes a path with a space", async () => {
  const agent = await startExpressAgent();
  const [data, key] = [join(scratchDir(), 'my data'), join(scratchDir(), 'identity.pem')];
  await runTacet(['ca2a', 'keygen', key]);
  const flags = words(`--identity-file ${key} --agent one=${agent.url} --relay-url ${agent.url}`);
  const gateway = startTacet(['gateway', '--data', data, ...flags]);
  const [next] = await gateway.waitFor(/Next: .*\n/);
  await gateway.stop();
  await agent.close();
  expect(next).toContain(`account add NAME --data "${data}" --identity-file ${key}\n`);
});

describe('help', () => {
  it('goes to stdout, as does the version', async () => {
    expect(await runTacet(['--help'])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('Example:'),
      stderr: '',
    });
    expect((await runTacet(['--version'])).stdout).toBe(`${manifest.version}\n`);
  });

  it('has an example for every command and group', () => {
    const check = (parser: Parser) => {
      let help = '';
      const writeOut = (text: string) => {
        help += text;
      };
      parser.configureOutput({ writeOut }).outputHelp();
      expect(help, parser.name()).toMatch(/\nExamples?:\n {2}tacet /);
      expect(help, parser.name()).not.toContain('undefined');
      parser.commands.forEach(check);
    };
    check(createProgram(commands, ''));
  });

  it.each(commands.map((command) => [command.name, command] as const))(
    'of %s has a short summary, and an example that parses as that command',
    async (name, { summary, example }) => {
      expect(summary).toMatch(/^[a-z].{5,68}[^.]$/);
      const ran: string[] = [];
      const idle = commands.map((each) => ({ ...each, load: async () => async () => void ran.push(each.name) }));
      const line = example.replace(/ > .*/, '').match(/"[^"]*"|\S+/g)!;
      await createProgram(idle, '').parseAsync(line.slice(1), { from: 'user' });
      expect(ran).toEqual([name]);
    },
  );
});
