import { generateKeyPairSync } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { AgentSkill } from '@a2a-js/sdk';
import { parseSettings } from '@tacet/runtime/settings';
import { parseAddress } from '@tacet/shared/directory';
import { afterAll, expect, it, vi } from 'vitest';
import { parse } from 'yaml';
import { alice, bob, chain, root, saved } from '../ca2a/test/support/parties.ts';
import { clientSchema } from '../cli/src/run/calling.ts';
import { endpointFileSchema } from '../cli/src/run/endpoint.ts';
import { gatewayFileSchema } from '../cli/src/run/gateway.ts';
import { hubFileSchema } from '../cli/src/run/hub.ts';
import { relayFileSchema } from '../cli/src/run/relay.ts';
import { runExamples, type Setting, type Swap } from './support/examples.ts';
import { blocksOf, PAGES } from './support/manual.ts';
import { describeWith } from './support/needs.ts';
import { startOutsideIssuer } from './support/outside-issuer.ts';
import { startRedis } from './support/redis.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, startStack } from './support/stack.ts';
import { startTimeStampAuthority } from './support/time-stamps.ts';
import { serve, startWitness } from './support/witnesses.ts';

/** By page and by how the block starts. Every other `sh`, `ts` and `js` block is run. */
const NOT_RUN: Record<string, Record<string, string>> = {
  'docs/calling.md': {
    'ALL_PROXY=': 'It needs a proxy, which proxy-variables.test.ts starts.',
    'tacet proxy --via': 'It needs a hub, which hub.test.ts starts and calls through.',
    'curl "$SIDECAR"': 'Only an agent in mid-call has the handle. delegation.test.ts makes that hop.',
  },
  'README.md': { 'npm ': 'It would run this suite again, or install globally. package.test.ts packs and installs.' },
  'infra/README.md': { '': 'They need Docker, Kubernetes or systemd. infra.test.ts checks their files.' },
  'docs/performance.md': { '': 'Benchmarks take minutes. bench.test.ts runs short ones.' },
  'docs/privacy.md': { 'tacet testbed': 'It takes minutes. testbed-live.test.ts runs a short one.' },
  'docs/testbed.md': { 'tacet testbed': 'Likewise. The commands further down run, on one workflow.' },
  'docs/auditing.md': { 'tacet log anchor': 'It needs a chain with a registry, which transparency.test.ts sets up.' },
  'docs/operating.md': {
    'tacet drill': 'It takes a minute. drill.test.ts runs a short one.',
    'import { CHANNEL_PATH': "These are lines from two places in an agent's code. middleware.test.ts runs them.",
  },
};

// The agent's SDK prints each push that it sends.
vi.spyOn(console, 'info').mockImplementation(() => {});

const issuer = await startOutsideIssuer('tacet');
const invoices = AgentSkill.fromJSON({ id: 'invoices', name: 'Invoices', description: 'Finds invoices.', tags: ['x'] });
const stack = await startStack({
  agent: { card: (card) => ({ ...card, skills: [invoices] }) },
  gateway: (url) => ({
    agents: { billing: url, search: url },
    tokens: 'required',
    scopes: { partner: { issuer: { name: issuer.name, keys: [issuer.key] } } },
  }),
});
const billing = stack.gateway.address('billing');
const account = await stack.addAccount('reader');
afterAll(() => stack.close().then(issuer.close));

const PLACEHOLDERS: Swap[] = [
  [/https:\/\/\w+\.example\/ohttp[\w/]*#gateway=KEY\d?&agent=\w+/g, billing],
  [/TACET_ACCOUNT=(tacet_…|\.\.\.)/g, `TACET_ACCOUNT=${account}`],
  ['MIIBUjA9…', issuer.key],
];

/** Local stand-ins for the manual's hosts and ports. Each page has ports of its own. */
const standIns = async (): Promise<Swap[]> => [
  ...(await Promise.all(
    [443, 8080, 8081, 8082, 8083].map(
      async (port) => [new RegExp(`(?<=[: ])${port}\\b`, 'g'), `${await freePort()}`] as Swap,
    ),
  )),
  ...PLACEHOLDERS,
  ['0.0.0.0', '127.0.0.1'],
  ['http://127.0.0.1:9000', stack.agent.url],
  ['https://relay.example/ohttp/acme', stack.relayUrl],
  ['https://gateway.acme.example/.well-known/ohttp-gateway', stack.gateway.url],
];

/** For each page with examples: what it takes for granted, and what its examples must print. */
const RUN: Record<string, (cleanUp) => Promise<Setting & { prints: RegExp }>> = {
  'README.md': async () => ({ prints: /^What is due this week\?$/m }),

  'docs/operating.md': async (cleanUp) => {
    const redis = await startRedis();
    cleanUp(() => redis.close());
    const local = { data: './data', relayUrl: 'http://127.0.0.1:8080/ohttp', agents: { billing: stack.agent.url } };
    const [gateway, relay] = [await freePort(), await freePort()];
    return {
      files: {
        'gateway.yaml': JSON.stringify(local),
        'customers.csv': blocksOf('docs/operating.md').find(({ language }) => language === 'csv')!.code,
      },
      before: {
        'tacet send': `sed "s/ROOT_PUBLIC_KEY/'$(cat root.pub)'/" delegated.yaml > rooted.yaml
          export TACET_RELAY_URL=http://127.0.0.1:${relay}/ohttp
          tacet gateway --config rooted.yaml --data ./delegated --port ${gateway} --tokens off
          tacet relay --port ${relay} --gateway http://127.0.0.1:${gateway}/.well-known/ohttp-gateway
          ADDRESS=$(tacet address billing --data ./delegated)
          unset TACET_RELAY_URL TACET_ACCOUNT`,
      },
      declared: 'const app = { use() {} };',
      swaps: [
        // The first gateway still runs on ./data.
        ['migrate --data ./data', 'migrate --data ./restored'],
        ['redis://127.0.0.1:6379', redis.url],
        ['https://mailboxes.example', 'http://127.0.0.1:8082'],
      ],
      prints: new RegExp(
        [
          /^What is due this week\?$/,
          /jsonrpc-1\.0/,
          /tunnel/,
          /^Acme +all +8000 /,
          /^current .*\nnext /,
          /^Saved \d+ entries.*\nRestored \d+ entries/,
          /^tacet_\S+\nMoved \d+ entries/,
          /^Show invoice 7$/,
          /agent=billing:([\w-]{43})\n\1$/,
          /agent=billing tacet_\S+\n[\w-]{43}$/,
        ]
          .map(({ source }) => source)
          .join('[^]*'),
        'm',
      ),
    };
  },

  'docs/hosting.md': async () => ({
    before: {
      'tacet relay': `openssl req -x509 -newkey ed25519 -nodes -subj /CN=relay -keyout relay.key -out relay.pem`,
      'tacet probe': 'tacet relay --port 8083 --gateway http://127.0.0.1:8082/.well-known/ohttp-gateway',
      'import ': 'cat server.*',
    },
    swaps: [
      ['https://relay.example/ohttp/hub', 'http://127.0.0.1:8083/ohttp'],
      ['ohttp-gateway#gateway=KEY', `ohttp-gateway#gateway=${parseAddress(billing).gatewayKey}`],
      // Long, so that a loaded machine's answers are in time.
      ['--data ./hub --port', '--hold 600 --tick 50 --data ./hub --port'],
    ],
    prints: /^https:.*\/ohttp\/acme$/m,
  }),

  'docs/calling.md': async (cleanUp) => {
    const { privateKey, publicKey } = generateKeyPairSync('ed25519');
    const trustedRoots = [Buffer.from(publicKey.export({ format: 'jwk' }).x!, 'base64url').toString('hex')];
    const open = await startStack({
      gateway: (url) => ({
        agents: { billing: url, guarded: { url, ca2a: { trustedRoots, allow: ['read'] } } },
        minProfile: 'bare',
      }),
    });
    cleanUp(() => open.close());
    return {
      files: { 'report.pdf': '%PDF-1.4', 'root.pem': privateKey.export({ type: 'pkcs8', format: 'pem' }) as string },
      env: { TACET_COUNT: '2' },
      before: {
        'tacet send "$ADDRESS" "Summarise': 'TASK=$(tacet send "$ADDRESS" ask --no-wait)',
        'tacet send "$ADDRESS" "Show': `ADDRESS='${open.gateway.address('guarded')}'
          tacet ca2a issue --key root.pem --subject "$(cat caller.pub)" --scope read > chain.json`,
      },
      declared: `const address = '${billing}';`,
      swaps: [
        ["fetch('https://relay.example/ohttp/acme'", `fetch('${open.relayUrl}'`],
        // A real epoch lasts a minute, and the loop over notifications lasts for ever.
        [/(?<=await connect\('[^']*')/g, ', { epochMs: 500 }'],
        ['else console.log(event.payload);', "else { console.log('notified:', event.payload); break; }"],
      ],
      prints:
        /supportedInterfaces.*TASK_STATE_COMPLETED.*Summarise this.*Yes, go on.*Show invoice 7.*artifactUpdate.*notified:.*\n200 .*TASK_STATE_COMPLETED/s,
    };
  },

  'docs/auditing.md': async (cleanUp) => {
    const [witness, tsa, logDir] = [await startWitness(), await startTimeStampAuthority(), scratchDir()];
    const logs = await serve((request, response) => response.end(readFileSync(join(logDir, request.url!))));
    const ca2a = { trustedRoots: [root.publicKey], allow: ['read'], key: saved(bob.toPem()) };
    const operator = await startStack({
      gateway: (url) => ({
        agents: { demo: { url, ca2a } },
        logDir,
        logInterval: '200ms',
        witnesses: [witness.setting],
      }),
    });
    cleanUp(() => operator.close().finally(() => [witness.close(), tsa.close(), logs.close()]));
    return {
      env: { ADDRESS: operator.address, ROOT: root.publicKey, SIGNER: bob.publicKey, TACET_EPOCH: '200ms' },
      before: {
        'tacet records checkpoint': `ln -s '${operator.data}' gateway; cp '${tsa.cwd}/ca.pem' tsa-root.pem
          tacet send "$ADDRESS" hello --json --key '${saved(alice.toPem())}' --chain '${saved(chain)}' --capability read > reply.json
          sleep 0.5 # for the record's interval to end`,
      },
      swaps: [
        ['https://logs.acme.example', logs.url],
        ['https://tsa.example', tsa.url],
      ],
      prints: /^allowed .*^Verified\.$.*"verified": ?true.*\/records-\d+.*"existed_by":.*"timestamp"/ms,
    };
  },

  'docs/testbed.md': async () => ({
    env: { TACET_TRACES: 'traces.csv', TACET_QUICK: 'true' },
    files: { 'traces.csv': blocksOf('docs/testbed.md').find(({ language }) => language === 'csv')!.code },
    prints: /buckets/,
  }),
};

const runnable = (page: string) =>
  blocksOf(page).filter(({ code }) => !Object.keys(NOT_RUN[page] ?? {}).some((start) => code.startsWith(start)));

it('every page with an example is run here, or says why not', () => {
  const withCode = PAGES.filter((page) => runnable(page).some(({ language }) => /^(sh|ts|js)$/.test(language)));
  expect(withCode.sort()).toEqual(Object.keys(RUN).sort());
});

describeWith(['bash', 'curl', 'openssl', 'redis-server'], 'the examples run', () => {
  it.concurrent.for(Object.keys(RUN))('in %s', { timeout: 300_000 }, async (page, { onTestFinished, signal }) => {
    const { prints, swaps = [], env, ...setting } = await RUN[page](onTestFinished);
    const all = { swaps: [...swaps, ...(await standIns())], env: { ADDRESS: billing, TACET_ACCOUNT: account, ...env } };
    expect(await runExamples(runnable(page), { ...setting, ...all }, signal)).toMatch(prints);
  });
});

it('an example that fails, or names another host, fails the test', async ({ signal }) => {
  const run = (code: string) => runExamples([{ language: 'sh', code }], {}, signal);
  await expect(run('tacet relay --prot 1\necho passed')).rejects.toThrow("unknown option '--prot'");
  await expect(run('tacet sned\necho passed')).rejects.toThrow('unknown command');
  await expect(run('echo https://relay.example')).rejects.toThrow('local stand-in');
});

it('every configuration in the manual passes its schema', () => {
  const schemas = {
    gateway: gatewayFileSchema,
    relay: relayFileSchema,
    hub: hubFileSchema,
    endpoint: endpointFileSchema,
    proxy: clientSchema,
  };
  const configurations = PAGES.flatMap(blocksOf).filter(({ language }) => language === 'yaml');
  expect(configurations.length).toBeGreaterThan(5);
  for (const { code } of configurations) {
    const swaps: Swap[] = [...PLACEHOLDERS, ['ROOT_PUBLIC_KEY', `'${root.publicKey}'`]];
    const tree = parse(swaps.reduce((text, [from, to]) => text.replaceAll(from, to), code));
    const command = /^# tacet (\w+)/.exec(code)?.[1];
    // Without that comment it is a piece of a gateway's file.
    const whole = command ? tree : { relayUrl: 'url', agents: { a: { url: 'url' } }, ...tree };
    expect(() => parseSettings(schemas[command ?? 'gateway'], whole), code).not.toThrow();
  }
});
