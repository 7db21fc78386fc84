import { once } from 'node:events';
import { cpSync, readdirSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { AuthorizationHeader, publicVerif, WWWAuthenticateHeader } from '@cloudflare/privacypass-ts';
import { startSidecar } from '@tacet/client';
import { openLink } from '@tacet/client/link';
import { openWallet } from '@tacet/client/tokens';
import { startDemoAgent } from '@tacet/loadtest/agent';
import { startRelay } from '@tacet/relay';
import { decodeResponse, encodeRequest, field } from '@tacet/shared/bhttp';
import { parseAddress } from '@tacet/shared/directory';
import { ClientKey, decodeKeyList } from '@tacet/shared/ohttp';
import { pino } from 'pino';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { ProgressMeter } from '../client/src/link/progress.ts';
import { send, sends, textOf } from './support/calls.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, INTERACTIVE, startStack } from './support/stack.ts';

const codeOf = (work: Promise<unknown>) =>
  work.then(
    () => 'admitted',
    (error) => error.code,
  );

async function walletOn(options: Parameters<typeof openLink>[0], account: string) {
  const link = await openLink(options);
  const wallet = await openWallet(link, { data: scratchDir(), gatewayKey: options.gatewayKey, account, oneShot: true });
  onTestFinished(() => wallet.close().then(() => link.destroy()));
  return { link, wallet, take: async () => (await wallet.take('demo', 'SendMessage'))! };
}

async function sidecarOn(address: string, options: object) {
  const sidecar = await startSidecar({
    address,
    ...INTERACTIVE,
    data: scratchDir(),
    onWarning() {},
    ...options,
  });
  onTestFinished(() => sidecar.destroy());
  return async (text: string, headers = {}) => {
    const request = { method: 'POST', body: send(text).body };
    const response = await fetch(sidecar.url, {
      ...request,
      headers: { 'content-type': 'application/json', 'a2a-version': '1.0', ...headers },
    });
    const { result, error } = (await response.json()) as any;
    return result ? result.task.artifacts[0].parts[0].text : error.data[0].reason;
  };
}

describe('a gateway that requires tokens', () => {
  let stack: Awaited<ReturnType<typeof startStack>>;
  let account: string;
  const log: string[] = [];
  beforeAll(async () => {
    const logger = pino({ level: 'trace' }, { write: (line) => log.push(line) });
    const scopes = { reader: { operations: ['GetTask' as const] } };
    stack = await startStack({ gateway: { tokens: 'required', minProfile: 'bare', keyPeriod: '7d', scopes }, logger });
    account = await stack.addAccount('alice');
  });
  afterAll(() => stack.close());

  it("passes the agent's own authentication on, and neither the token nor the account to the agent or a log", async () => {
    const call = await sidecarOn(stack.address, { account });
    expect(await call('signed in', { authorization: 'Bearer for-the-agent' })).toBe('signed in');
    expect(stack.agent.received.at(-1)!.headers.authorization).toBe('Bearer for-the-agent');
    const { link, take } = await walletOn({ ...stack.link, ...INTERACTIVE }, account);
    const token = Buffer.from(await take());
    await textOf(link.call({ ...send('logged'), credential: token }));
    const seen = JSON.stringify(stack.agent.received) + log.join();
    for (const secret of [account, 'alice', token.toString('hex', 3, 33), token.toString('base64url', 3, 33)]) {
      expect(seen).not.toContain(secret);
    }
  });

  it('gives an A2A caller a stable reason for each refusal, and does not call the agent', async () => {
    const attempt = async (options: object) => (await sidecarOn(stack.address, options))('refused');
    expect(await attempt({})).toBe('TOKEN_MISSING');
    expect(await attempt({ account: 'tacet_wrong' })).toBe('ACCOUNT_UNKNOWN');
    expect(await attempt({ account: await stack.addAccount('spent', { quota: 0 }) })).toBe('QUOTA_EXCEEDED');
    expect(await attempt({ account: await stack.addAccount('reader', { scopes: ['reader'] }) })).toBe('TOKEN_SCOPE');
    expect(sends(stack.agent, 'refused')).toBe(0);
  });

  it('shows the relay the same cells under cover whether the client idles, draws, calls or is refused', async () => {
    const trace: string[] = [];
    const tap = createServer(async (request, response) => {
      const body = request.method === 'POST' ? await buffer(request) : undefined;
      const headers = {
        'content-type': request.headers['content-type'] ?? '',
        accept: request.headers.accept ?? '*/*',
      };
      const answer = await fetch(stack.relayUrl, { method: request.method, headers, body });
      const bytes = Buffer.from(await answer.arrayBuffer());
      trace.push(
        JSON.stringify([
          request.method,
          request.url,
          request.headers,
          answer.status,
          [...answer.headers.keys()],
          bytes.length,
        ]),
      );
      response.writeHead(answer.status, { 'content-type': answer.headers.get('content-type')! }).end(bytes);
    }).listen(0, '127.0.0.1');
    await once(tap, 'listening');
    onTestFinished(() => void tap.close().closeAllConnections());

    const relays = [`http://127.0.0.1:${(tap.address() as any).port}/ohttp`];
    const { link, wallet, take } = await walletOn({ ...stack.link, relays, profile: 'cover' }, account);
    await expect.poll(() => trace.length, { timeout: 30_000 }).toBeGreaterThan(5);
    const [directory, ...rest] = trace.splice(0);
    const idle = rest.filter((exchange) => !exchange.startsWith('["GET'));
    expect([directory!.slice(2, 5), new Set(idle).size]).toEqual(['GET', 1]);

    const watch = vi.spyOn(ProgressMeter.prototype, 'watch');
    onTestFinished(() => watch.mockRestore());
    await wallet.refill(16);
    const token = await take();
    // A draw is no transfer of the user's.
    expect(watch.mock.calls.filter(([, { agent }]) => agent === '')).toEqual([]);
    const outcomes = [];
    for (const credential of [token, token, token.with(353, token[353]! ^ 1), undefined]) {
      outcomes.push(await codeOf(textOf(link.call({ ...send('covered'), credential }))));
    }
    expect(outcomes).toEqual(['admitted', 'TOKEN_SPENT', 'TOKEN_INVALID', 'TOKEN_MISSING']);
    // The directory is fetched by the clock.
    expect(new Set(trace.filter((exchange) => !exchange.startsWith('["GET')))).toEqual(new Set(idle));
    const { cellsSent, startedAt } = await link.status();
    // Gaps are random, and the draw stream adds a sixteenth.
    expect(cellsSent).toBeLessThanOrEqual(
      (1.25 * (Date.now() - startedAt)) / link.directory.periods[0]!.cell.tickMs + 4,
    );
  });

  it("lets standard OHTTP and Cloudflare's Privacy Pass client meet a challenge, draw and spend", async () => {
    const keys = await fetch(stack.relayUrl, { headers: { accept: 'application/ohttp-keys' } });
    const key = new ClientKey(decodeKeyList(new Uint8Array(await keys.arrayBuffer()))[0]!);
    const post = async (authority: string, path: string, headers: Record<string, string>, content: Uint8Array) => {
      const sealed = key.seal(
        encodeRequest({ method: 'POST', scheme: 'https', authority, path, headers: Object.entries(headers), content }),
      );
      const response = await fetch(stack.relayUrl, {
        method: 'POST',
        headers: { 'content-type': 'message/ohttp-req' },
        body: sealed.bytes,
      });
      return decodeResponse(sealed.open(new Uint8Array(await response.arrayBuffer())));
    };

    const refusal = await post('demo', '/', {}, send('standard').body!);
    expect(refusal.status).toBe(407);
    const [header] = WWWAuthenticateHeader.parse(field(refusal.headers, 'proxy-authenticate')!);
    const client = new publicVerif.Client(publicVerif.BlindRSAMode.PSS);
    const request = (await client.createTokenRequest(header!.challenge, header!.tokenKey)).serialize();
    const type = { 'content-type': 'application/private-token-request' };
    expect((await post('_', '/tokens', type, request)).status).toBe(401);
    const issued = await post('_', '/tokens', { ...type, authorization: `Bearer ${account}` }, request);
    const token = await client.finalize(client.deserializeTokenResponse(Uint8Array.from(issued.content)));

    const paid = { 'proxy-authorization': new AuthorizationHeader(token).toString() };
    expect((await post('demo', '/', paid, send('standard').body!)).status).toBe(200);
    expect((await post('demo', '/', paid, send('standard').body!)).status).toBe(407);
    expect(sends(stack.agent, 'standard')).toBe(1);
  });

  it('draws with `tokens fetch`, and stops drawing once `account revoke` has run', async () => {
    const [operator, data] = [['--data', stack.data], scratchDir()];
    const TACET_ACCOUNT = await stack.addAccount('bob', { quota: 40 });
    const fetched = await runTacet(['tokens', 'fetch', stack.address, '--data', data, '--json'], { TACET_ACCOUNT });
    expect(JSON.parse(fetched.stdout).map(({ scope, tokens }: any) => [scope, tokens])).toEqual([
      ['all', 40],
      ['all', 40],
    ]);
    expect(fetched.stderr).toContain('raise the quota');

    expect((await runTacet(['account', 'revoke', 'bob', ...operator])).code).toBe(0);
    expect((await runTacet(['account', 'list', ...operator])).stdout).toMatch(/^bob +all +40 .* revoked/m);
    expect(await (await sidecarOn(stack.address, { account: TACET_ACCOUNT }))('revoked')).toBe('ACCOUNT_REVOKED');

    const copy = scratchDir();
    cpSync(data, copy, { recursive: true });
    const call = await sidecarOn(stack.address, { data });
    expect(await Promise.all([1, 2].map(() => call('drawn before')))).toEqual(['drawn before', 'drawn before']);
    expect(await (await sidecarOn(stack.address, { data: copy }))('copied')).toBe('TOKEN_MISSING');
  });

  it('shows one spent token, and then calls with change, from a copied wallet that passes for a moved one', async () => {
    const [data, copy] = [scratchDir(), scratchDir()];
    const { link } = await walletOn({ ...stack.link, ...INTERACTIVE }, account);
    const original = await openWallet(link, { data, gatewayKey: stack.link.gatewayKey, account, oneShot: true });
    await original.refill(1);
    cpSync(data, copy, { recursive: true });
    for (let call = 0; call < 8; call++) {
      await textOf(link.call({ ...send('original'), credential: await original.take('demo', 'SendMessage') }));
    }
    await original.close();
    rmSync(data, { recursive: true });
    expect(await (await sidecarOn(stack.address, { data: copy }))('from the copy')).toBe('from the copy');
  });

  it('lets a client go on calling through `keys retire`, which kills the tokens drawn before', async () => {
    // A short key period makes for a short wait.
    const stack = await startStack({ gateway: { tokens: 'required', keyPeriod: '16s' } });
    onTestFinished(() => stack.close());
    const account = await stack.addAccount('alice');
    const call = await sidecarOn(stack.address, { account });
    const { link, take } = await walletOn({ ...stack.link, ...INTERACTIVE }, account);
    const [credential, { generation }] = [await take(), link.directory.periods[0]!];
    expect(await call('before')).toBe('before');
    expect((await runTacet(['keys', 'retire', '--data', stack.data])).code).toBe(0);
    while (link.directory.periods[0]!.generation === generation) {
      const [text] = await Promise.all([call('during'), codeOf(textOf(link.call(send('unpaid'))))]);
      expect(text).toBe('during');
    }
    expect(await call('after')).toBe('after');
    expect(await codeOf(textOf(link.call({ ...send('stale'), credential })))).toBe('TOKEN_EXPIRED');
  });
});

it('one token in 50 simultaneous calls admits one, and none after a kill -9 and a restart', async () => {
  const agent = await startDemoAgent();
  onTestFinished(() => agent.close());
  const [data, port, relayPort] = [scratchDir(), await freePort(), await freePort()];
  const added = await runTacet(['account', 'add', 'alice', '--data', data]);
  expect(added.stdout).toMatch(/^tacet_[\w-]{43}\n$/);

  const relayUrl = `http://127.0.0.1:${relayPort}/ohttp`;
  const args = [
    'gateway',
    '--data',
    data,
    '--port',
    `${port}`,
    '--agent',
    `demo=${agent.url}`,
    '--relay-url',
    relayUrl,
    '--json',
  ];
  const start = async () => {
    const process = startTacet(args);
    return { process, ...JSON.parse((await process.waitFor(/^\{.*"addresses".*\}$/m))[0]) };
  };
  const first = await start();
  const relay = await startRelay({ port: relayPort, gateway: first.url, clientRate: 0, trunk: false });
  onTestFinished(() => relay.close());
  const options = {
    relays: [relayUrl],
    gatewayKey: parseAddress(first.addresses.demo).gatewayKey,
    ...INTERACTIVE,
  };
  const { link, take } = await walletOn(options, added.stdout);
  const call = (credential: Uint8Array) => codeOf(textOf(link.call({ ...send('once'), credential })));

  const token = await take();
  const outcomes = await Promise.all(Array.from({ length: 50 }, () => call(token)));
  expect(outcomes.sort()).toEqual([...new Array(49).fill('TOKEN_SPENT'), 'admitted']);
  await first.process.stop('SIGKILL');
  await start();
  expect([await call(token), sends(agent, 'once')]).toEqual(['TOKEN_SPENT', 1]);
  expect(await call(await take())).toBe('admitted');
});

it('takes a mistyped --data for a mistake, and not for a gateway without accounts', async () => {
  const data = scratchDir();
  const { code, stderr } = await runTacet(['account', 'list', '--data', data]);
  expect([code === 0, stderr, readdirSync(data)]).toEqual([false, expect.stringContaining('check --data'), []]);
});
