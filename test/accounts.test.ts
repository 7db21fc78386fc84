import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { startSidecar } from '@tacet/client';
import { openWallet } from '@tacet/client/tokens';
import { openAccounts } from '@tacet/gateway';
import { silentLogger } from '@tacet/runtime/log';
import { decodeResponse, encodeRequest } from '@tacet/shared/bhttp';
import { ClientKey, decodeKeyList } from '@tacet/shared/ohttp';
import { SignJWT, UnsecuredJWT } from 'jose';
import Provider from 'oidc-provider';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { accountIn } from '../cli/src/run/account-file.ts';
import { holdAccount } from '../client/src/tokens/account.ts';
import { checkGateway } from '../gateway/src/check/index.ts';
import { nameKey } from '../gateway/src/front/tokens/account-record.ts';
import { revokeAccount } from '../gateway/src/front/tokens/accounts.ts';
import { OidcProvider } from '../gateway/src/front/tokens/oidc.ts';
import { tokenSettings } from '../gateway/src/front/tokens/settings.ts';
import { gatewaySchema } from '../gateway/src/server/index.ts';
import { runTacet } from './support/cli.ts';
import { post } from './support/outer.ts';
import { scratchDir } from './support/scratch.ts';
import { INTERACTIVE, startStack } from './support/stack.ts';
import { openDesk } from './support/token-desk.ts';

const AUDIENCE = 'https://gateway.example/';
const signingKey = () => generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey;
const PLANS = {
  acme: { tacet_scopes: 'all openid', tacet_quota: '50' },
  globex: { tacet_scopes: ['all'], tacet_quota: 9 },
};

/** A real provider, which gives each client JWT access tokens with the claims of its plan. */
async function startProvider() {
  const server = createServer();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const clients = [...Object.keys(PLANS), 'stranger'].map((client_id) => ({
    ...{ client_id, client_secret: 'pw', grant_types: ['client_credentials'], redirect_uris: [], response_types: [] },
  }));
  const provider = {
    issuer,
    key: signingKey(),
    up: true,
    requests: 0,
    handle: undefined as any,
    rotate(key = signingKey()) {
      provider.key = key;
      provider.handle = new Provider(issuer, {
        clients,
        jwks: { keys: [key.export({ format: 'jwk' })] },
        ttl: { ClientCredentials: 600 },
        extraTokenClaims: (_, { clientId }) => PLANS[clientId],
        features: {
          devInteractions: { enabled: false },
          clientCredentials: { enabled: true },
          resourceIndicators: {
            getResourceServerInfo: (_, audience) => ({ audience, scope: '', accessTokenFormat: 'jwt' }),
          },
        },
      }).callback();
    },
    async token(client: string, resource = AUDIENCE): Promise<string> {
      const body = new URLSearchParams({ grant_type: 'client_credentials', resource });
      const headers = { authorization: `Basic ${btoa(`${client}:pw`)}` };
      return (await (await fetch(`${issuer}/token`, { method: 'POST', headers, body })).json()).access_token;
    },
    close: () => server.close().closeAllConnections(),
  };
  provider.rotate(provider.key);
  server.on('request', (request, response) => {
    provider.requests++;
    return provider.up ? provider.handle(request, response) : response.writeHead(503).end();
  });
  return provider;
}

let provider: Awaited<ReturnType<typeof startProvider>>;
beforeAll(async () => {
  provider = await startProvider();
});
afterAll(() => provider.close());

describe('accounts at a running gateway', () => {
  let stack: Awaited<ReturnType<typeof startStack>>;
  let accounts: Awaited<ReturnType<typeof openAccounts>>;
  beforeAll(async () => {
    stack = await startStack({
      gateway: { tokens: 'required', minProfile: 'bare', oidc: { issuer: provider.issuer, audience: AUDIENCE } },
    });
    accounts = await openAccounts({ data: stack.data });
  });
  afterAll(() => accounts.close().then(stack.close));

  async function callerWith(account: any, more = {}) {
    const options = { address: stack.address, data: scratchDir(), ...INTERACTIVE, onWarning() {} };
    const sidecar = await startSidecar({ ...options, account, ...more });
    onTestFinished(() => sidecar.destroy());
    return async () => {
      const message = { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text: 'hi' }] };
      const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'SendMessage', params: { message } });
      const headers = { 'content-type': 'application/json', 'a2a-version': '1.0' };
      const { error }: any = await (await fetch(sidecar.url, { method: 'POST', headers, body })).json();
      return error?.data[0].reason ?? 'answered';
    };
  }
  const listed = async (name: string) => (await accounts.list()).find((each) => each.name === name);

  it("a JWT's claims give the scope and the quota, and every JWT of a subject draws on the same one", async () => {
    const fetches = vi.fn(() => provider.token('acme'));
    const call = await callerWith(fetches, { quotaShare: 100 });
    expect([await call(), await call(), fetches.mock.calls.length]).toEqual(['answered', 'answered', 1]);
    const account = await listed('oidc:acme');
    expect(account).toMatchObject({ scopes: ['all', 'openid'], quota: 50 });
    expect(account.drawn[0]).toMatchObject({ scope: 'all', calls: 200, allowance: 200 });
    expect(await (await callerWith(await provider.token('acme')))()).toBe('QUOTA_EXCEEDED');
    await expect(accounts.rotate('oidc:acme')).rejects.toThrow('come from the OIDC provider');
  });

  it('a file is read again at each draw, and a subject can be revoked before it has come', async () => {
    const file = join(scratchDir(), 'jwt');
    writeFileSync(file, `${await provider.token('stranger')}\r\n`);
    await accounts.revoke('oidc:globex');
    const call = await callerWith(accountIn(file));
    expect(await call()).toBe('ACCOUNT_JWT_INVALID');
    writeFileSync(file, await provider.token('globex'));
    expect(await call()).toBe('ACCOUNT_REVOKED');
    await accounts.reinstate('oidc:globex');
    const sent = await runTacet(['send', stack.address, 'by hand', '--account-file', file]);
    expect(sent).toMatchObject({ code: 0, stdout: expect.stringContaining('by hand') });
  });

  it('a standard client shows its JWT under bare', async () => {
    const keys = await fetch(stack.relayUrl, { headers: { accept: 'application/ohttp-keys' } });
    const key = new ClientKey(decodeKeyList(new Uint8Array(await keys.arrayBuffer()))[0]);
    async function statusFor(jwt: string) {
      const head = { method: 'GET', scheme: 'https', authority: '_', path: '/tokens', content: new Uint8Array() };
      const sealed = key.seal(encodeRequest({ ...head, headers: [['authorization', `Bearer ${jwt}`]] }));
      const outer = await post(stack.relayUrl, sealed.bytes);
      return decodeResponse(sealed.open(new Uint8Array(await outer.arrayBuffer()))).status;
    }
    const jwts = [await provider.token('acme'), await provider.token('acme', 'https://other.example/'), 'jwt'];
    expect(await Promise.all(jwts.map(statusFor))).toEqual([200, 401, 401]);
  });

  it('a new secret brings no new quota, and the list shows what was drawn', async () => {
    const call = await callerWith(await accounts.add('alice', { quota: 5 }));
    expect(await call()).toBe('answered');
    const { stdout: secret } = await runTacet(['account', 'rotate', 'alice', '--data', stack.data]);
    expect([await call(), await (await callerWith(secret))()]).toEqual(['answered', 'QUOTA_EXCEEDED']);
    expect((await runTacet(['account', 'list', '--data', stack.data])).stdout).toMatch(
      /^alice +all +5 .* active +20 /m,
    );
  });

  it('the commands warn of a scope that the gateway does not have', async () => {
    const csv = `${scratchDir()}/accounts.csv`;
    writeFileSync(csv, 'name,scopes\nrow,all al\n');
    const run = async (...args: string[]) => (await runTacet(['account', ...args, '--data', stack.data])).stderr;
    const warning = expect.stringContaining('no scope named al. It has: all');
    expect(await Promise.all([run('add', 'typo', '--scope', 'al'), run('import', csv)])).toEqual([warning, warning]);
    const changes = ['al', 'all'].map((scope) => run('set', 'typo', '--scope', scope));
    expect(await Promise.all(changes)).toEqual([warning, '']);
  });
});

it('false JWTs do not hold up a subject that has drawn before', async () => {
  const desk = await openDesk({ oidc: { issuer: provider.issuer, audience: AUDIENCE } });
  onTestFinished(() => desk.close());
  const data = scratchDir();
  /** The credentials that a new process shows when it draws. */
  async function shownBy(client: string) {
    const account = await provider.token(client);
    const wallet = await openWallet(desk.link, { data, gatewayKey: desk.gatewayKey, account, oneShot: true });
    desk.calls.length = 0;
    await wallet.refill(1).finally(() => wallet.close());
    return [...new Set(desk.named().map(({ credential }) => Buffer.from(credential).toString()))];
  }
  const [first, ticket] = await shownBy('acme');
  expect([first, ticket]).toEqual(['jwt', expect.stringMatching(/^jwt \S+$/)]);
  expect(await shownBy('acme')).toEqual([ticket]);
  expect(await shownBy('globex')).not.toContain(ticket);
  // As when the gateway has lost its store.
  await desk.store.delete('accounts', nameKey('oidc:acme'));
  expect(await shownBy('acme')).toEqual([ticket, 'jwt']);
  const [renewed] = await shownBy('acme');

  const begin = (credential: string) =>
    desk.spend(Buffer.from(credential), '', 'IssueTokens').then(
      () => 'admitted',
      ({ code }) => code,
    );
  const flood = (credential: string) => Promise.all(Array.from({ length: 1000 }, () => begin(credential)));
  expect(await flood('jwt')).toContain('TOKEN_ISSUER_BUSY');
  expect(new Set(await flood(renewed))).toEqual(new Set(['admitted']));
  for (const forged of [ticket, 'jwt ', `${renewed} x`]) expect(await begin(forged)).toBe('ACCOUNT_UNKNOWN');
  expect(await desk.ask({ credential: Buffer.from(renewed), method: 'GET' })).toMatchObject({ status: 401 });
  await revokeAccount(desk.store, 'oidc:acme');
  expect(await begin(renewed)).toBe('ACCOUNT_REVOKED');
});

it('tacet check says whether the provider serves its keys', async () => {
  async function findingFor(issuer: string) {
    const settings = { data: scratchDir(), relayUrl: 'https://relay.example/', oidc: { issuer, audience: AUDIENCE } };
    const findings = await checkGateway(gatewaySchema.parse({ ...settings, agents: { a: 'https://a.example/' } }));
    return findings.find(({ check }) => check === 'oidc');
  }
  expect(await findingFor(provider.issuer)).toMatchObject({ result: 'ok' });
  expect(await findingFor(`${provider.issuer}/`)).toMatchObject({
    result: 'failed',
    detail: expect.stringContaining('Set oidc.issuer to exactly that'),
  });
});

describe("the gateway's check of a JWT", () => {
  function checker(settings = {}) {
    const oidc = tokenSettings.oidc.parse({ issuer: provider.issuer, audience: AUDIENCE, ...settings });
    const check = new OidcProvider(oidc, false, silentLogger);
    onTestFinished(() => check.close());
    return (jwt: string, at = Date.now()) => check.verify(jwt, at).catch(({ code, message }) => `${code} ${message}`);
  }

  it('refuses one that is forged, expired, meant for another, or gives no terms', async () => {
    const verify = checker();
    const claims = { iss: provider.issuer, aud: AUDIENCE, sub: 'x', exp: Date.now() / 1000 + 60, ...PLANS.globex };
    const signed = (changes, key: any = provider.key, alg = 'RS256') =>
      new SignJWT({ ...claims, ...changes }).setProtectedHeader({ alg }).sign(key);
    expect(await verify(await signed({}))).toEqual({ subject: 'x', scopes: ['all'], quota: 9 });
    const forged = [
      signed({}, signingKey()),
      signed({}, Buffer.alloc(32), 'HS256'),
      new UnsecuredJWT(claims).encode(),
      '',
    ];
    for (const jwt of forged) expect(await verify(await jwt)).toMatch(/^ACCOUNT_JWT_INVALID .*not signed/);
    const slips = { iss: 'https://other.example', exp: undefined, sub: 'é', tacet_quota: -1, tacet_scopes: 7 };
    for (const [name, value] of Object.entries(slips)) {
      expect(await verify(await signed({ [name]: value }))).toContain(`claim "${name}"`);
    }
    expect(await verify(await provider.token('acme', 'https://other.example/'))).toContain('claim "aud"');
    expect(await verify(await provider.token('acme'), Date.now() + 700_000)).toMatch(/^ACCOUNT_JWT_EXPIRED/);
    // A draw that was begun while the JWT was good, and then held open.
    const begun = async (ago: number) => verify(await signed({ exp: (Date.now() - ago) / 1000 + 1 }), Date.now() - ago);
    expect([await begun(600_000), await begun(7_200_000)]).toMatchObject([
      { quota: 9 },
      expect.stringMatching(/EXPIRED/),
    ]);
    const plain = await provider.token('stranger');
    expect(await verify(plain)).toContain('claim "tacet_scopes"');
    expect(await checker({ scopes: ['all'], quota: 3 })(plain)).toEqual({
      subject: 'stranger',
      scopes: ['all'],
      quota: 3,
    });
  });

  it("follows the provider's new key, asks seldom, and outlives an outage for an hour", async () => {
    const [verify, now] = [checker(), performance.now.bind(performance)];
    const clock = vi.spyOn(performance, 'now');
    onTestFinished(() => clock.mockRestore());
    const after = (ms: number) => clock.mockImplementation(() => now() + ms);
    const old = await provider.token('acme');
    expect(await verify(old)).toMatchObject({ subject: 'acme' });
    provider.rotate();
    const [fresh, asked] = [await provider.token('acme'), provider.requests];
    expect([await verify(fresh), provider.requests]).toEqual([expect.stringMatching(/^ACCOUNT_JWT_INVALID/), asked]);
    after(11_000);
    expect([await verify(fresh), await verify(old)]).toMatchObject([{ quota: 50 }, expect.stringMatching(/INVALID/)]);
    provider.up = false;
    after(3_000_000);
    expect(await verify(fresh)).toMatchObject({ quota: 50 });
    after(3_700_000);
    expect(await verify(fresh)).toMatch(/^ACCOUNT_PROVIDER_DOWN/);
  });
});

it('a client asks its provider at the same instants, however often it draws', async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const timing = {
    now: () => Date.now(),
    at(time, work) {
      const timer = setTimeout(work, Math.min(60_000, time - Date.now()));
      return () => clearTimeout(timer);
    },
  };
  async function instants(drawEverySeconds: number) {
    vi.setSystemTime(0);
    const [asked, faults] = [[], []];
    const fetch = () => {
      // The third request is never answered.
      if (asked.push(Date.now() / 1000) === 3) return new Promise<string>(() => {});
      return new UnsecuredJWT({ exp: Date.now() / 1000 + 600 }).encode();
    };
    const account = holdAccount(fetch, timing, (fault) => faults.push(fault));
    for (let second = 1; second < 1000; second++) {
      await vi.advanceTimersByTimeAsync(1000);
      if (second % drawEverySeconds === 0) expect(UnsecuredJWT.decode(await account.current())).toBeDefined();
    }
    account.close();
    expect([faults.length, vi.getTimerCount()]).toEqual([1, 0]);
    return asked;
  }
  const random = vi.spyOn(Math, 'random').mockReturnValue(0.5);
  onTestFinished(() => random.mockRestore());
  const idle = await instants(Number.POSITIVE_INFINITY);
  expect(idle.map((second) => Math.round(second / 10) * 10)).toEqual([0, 300, 600, 660, 960]);
  expect(await instants(1)).toEqual(idle);
});
