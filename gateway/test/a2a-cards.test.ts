import { generateKeyPairSync, sign as signBytes, verify } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { AgentCard, generateAgentCardSignature, verifyAgentCardSignature } from '@a2a-js/sdk';
import canonicalize from 'canonicalize';
import { describe, expect, it, vi } from 'vitest';
import { scratchDir } from '../../test/support/scratch.ts';
import { Agent } from '../src/back/agents/agent.ts';
import { agentSchema } from '../src/back/agents/config.ts';
import { exportCard } from '../src/back/cards/export.ts';
import { forCallers } from '../src/back/cards/rewrite.ts';
import {
  addressOf,
  BINDING,
  demoAgent,
  message,
  mockAgent,
  plainCard,
  read,
  reason,
  recordingLogger,
  startService,
} from './support/agent-service.ts';

const ours = (name: string) => ({ url: addressOf(name), protocolBinding: BINDING, protocolVersion: '1.0' });
const serving = async (card: (url: string) => object) => (await mockAgent(() => {}, card)).url;
const saved = (text: string | Buffer) => {
  const path = join(scratchDir(), 'file');
  writeFileSync(path, text);
  return path;
};

describe('a rewritten card', () => {
  const legacy = (url: string) => ({
    url,
    protocolVersion: '0.3.0',
    additionalInterfaces: [{ url: `${url}/v1`, transport: 'HTTP+JSON' }],
  });

  it.each([
    ['0.3 fields', (url: string) => plainCard(url, { ...legacy(url), supportedInterfaces: undefined })],
    ['supportedInterfaces', (url: string) => plainCard(url)],
    ['all three', (url: string) => plainCard(url, legacy(url))],
  ])('from %s lists only the private interface', async (_, make) => {
    const links = (url: string) => ({
      iconUrl: `${url}/icon.png`,
      documentationUrl: 'http://wiki.internal/a',
      provider: { url: 'https://acme.example', organization: 'Acme' },
    });
    const { card } = await startService({
      mock: await serving((url) => ({ ...make(url), ...links(url), description: `At ${url}.`, extra: url })),
    });
    expect((await card()).json).toEqual({
      ...plainCard(''),
      description: 'At [address withheld].',
      provider: links('').provider,
      supportedInterfaces: [ours('mock')],
    });
  });

  it("keeps an extension's URI, whatever host it names", async () => {
    const extensions = [{ uri: 'http://127.0.0.1/ext/v1', required: true }];
    const { card } = await startService({
      mock: await serving((url) => plainCard(url, { capabilities: { extensions } })),
    });
    expect((await card()).capabilities).toEqual({ extensions });
  });

  it('has the members that A2A requires, even when they are empty', async () => {
    const { card } = await startService({ mock: await serving((url) => ({ name: 'Bare', url })) });
    expect((await card()).json).toMatchObject({
      description: '',
      version: '',
      capabilities: {},
      skills: [],
      defaultInputModes: [],
    });
  });

  it('loses the scheme that the gateway meets, and the extended card is off until it is turned on', async () => {
    const security = AgentCard.fromJSON({
      securitySchemes: {
        key: { apiKeySecurityScheme: { location: 'header', name: 'X-Api-Key' } },
        user: { httpAuthSecurityScheme: { scheme: 'bearer' } },
      },
      securityRequirements: [{ schemes: { key: { list: [] }, user: { list: ['read'] } } }],
    });
    const { securitySchemes, securityRequirements } = security;
    const { url } = await demoAgent({ card: (card: any) => ({ ...card, securitySchemes, securityRequirements }) });
    const headers = { 'x-api-key': 'k' };
    const { card, rpc } = await startService({
      one: { url, headers },
      both: { url, headers: { ...headers, authorization: 'a' }, extendedCard: true },
    });

    const one = await card();
    expect(one.securitySchemes).toEqual({ user: { httpAuthSecurityScheme: { scheme: 'bearer' } } });
    expect(one.securityRequirements).toEqual([{ schemes: { user: { list: ['read'] } } }]);
    expect(one.capabilities.extendedAgentCard).toBe(false);
    expect((await rpc('GetExtendedAgentCard', {})).error.code).toBe(-32004);
    const { result } = await rpc('GetExtendedAgentCard', {}, { agent: 'both' });
    expect([result.securitySchemes, result.securityRequirements, result.skills.length]).toEqual([
      undefined,
      undefined,
      2,
    ]);
  });

  const oauth = (tokenUrl: string) => ({
    o: { oauth2SecurityScheme: { flows: { clientCredentials: { tokenUrl, scopes: { read: 'Read' } } } } },
  });

  it.each([
    { security: [{ o: ['read'] }] },
    { securityRequirements: [{ schemes: { o: ['read'] } }] },
    { securityRequirements: [{ o: ['read'] }] },
  ])('keeps the requirements %j', async (written) => {
    const securitySchemes = oauth('https://auth.example/token');
    const { card } = await startService({
      mock: await serving((url) => plainCard(url, { securitySchemes, ...written })),
    });
    expect(await card()).toMatchObject({
      securitySchemes,
      securityRequirements: [{ schemes: { o: { list: ['read'] } } }],
    });
  });

  it("keeps a public token URL on the agent's own host, and no other mention of that host", () => {
    const securitySchemes = oauth('https://agent.example/token');
    const agent = new Agent('mock', agentSchema.parse('https://agent.example'), { logger: recordingLogger().logger });
    const served = forCallers(plainCard('', { securitySchemes, description: 'At agent.example.' }), agent);
    expect(served).toMatchObject({ securitySchemes, description: 'At [address withheld].' });
  });

  it('tells the operator at the start of what callers will miss', async () => {
    const { logger, lines } = recordingLogger();
    const securitySchemes = (url: string) => ({ ...oauth(`${url}/token`), x: { type: 'magic' } });
    const url = await serving((own) => plainCard(own, { securitySchemes: securitySchemes(own) }));
    const { card } = await startService({ mock: url }, { logger });
    await vi.waitFor(() => expect(lines).toHaveLength(2), 20_000);
    expect((await card()).text).not.toContain('127.0.0.1');
    expect(lines).toEqual([
      expect.stringContaining('securitySchemes.x'),
      expect.stringContaining('clientCredentials.tokenUrl'),
    ]);
  });

  it('leads to an agent that is mounted under a path and lists its public address', async () => {
    const agent = await demoAgent({
      path: '/a2a/tock',
      card: (card: any) => ({
        ...card,
        supportedInterfaces: [{ ...card.supportedInterfaces[0], url: 'https://agent.example/a2a/tick/jsonrpc' }],
      }),
    });
    const { card, rpc } = await startService({ tick: agent.url });
    expect((await card()).supportedInterfaces).toEqual([ours('tick')]);
    expect((await rpc('SendMessage', message('hi'))).result.task).toBeDefined();
  });
});

describe('a signed card', () => {
  const owner = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const verifyKeys = saved(JSON.stringify({ keys: [owner.publicKey.export({ format: 'jwk' })] }));
  const sign = (card: any): Promise<any> =>
    generateAgentCardSignature(owner.privateKey, { alg: 'ES256', kid: 'o', typ: 'JOSE' })(card);

  it('never keeps its signature when it is rewritten, and is signed anew after it is verified', async () => {
    const gateway = generateKeyPairSync('ed25519');
    const signingKey = saved(
      gateway.privateKey.export({ format: 'pem', type: 'pkcs8' }).toString().replaceAll('\n', '\r\n'),
    );
    const { url } = await demoAgent({ card: sign });
    const { card } = await startService({ plain: url, signed: { url, card: { verifyKeys, signingKey } } });
    expect((await card()).json).not.toHaveProperty('signatures');
    const { json } = await card({ agent: 'signed' });
    expect([json.supportedInterfaces, json.signatures.length]).toEqual([[ours('signed')], 1]);
    await expect(verifyAgentCardSignature(async () => gateway.publicKey)(json)).resolves.toBeUndefined();
  });

  it.each([
    ['one byte is altered', (card: any) => ({ ...card, version: '2' })],
    ['its signatures are removed', (card: any) => ({ ...card, signatures: [] })],
  ])('is refused when %s', async (_, alter) => {
    const altered = alter(await sign(plainCard('https://agent.example')));
    const url = await serving(() => altered);
    const { card } = await startService({ mock: { url, card: { verifyKeys } } });
    expect([(await card()).status, reason(await card())]).toEqual([502, 'CARD_SIGNATURE']);
    await expect(
      startService({ mock: { url, card: { verifyKeys, file: saved(JSON.stringify(altered)) } } }),
    ).rejects.toThrow(/no valid signature/);
  });

  describe('with empty fields', () => {
    const keys = generateKeyPairSync('ed25519');
    const pem = (key: any, type: string) => saved(key.export({ format: 'pem', type }));
    const input = (header: string, card: object) =>
      Buffer.from(`${header}.${Buffer.from(canonicalize(card)!).toString('base64url')}`);
    // As A2A §8.4.1 has it: what is required or optional stays, and other empty fields go.
    const canonical = plainCard('https://agent.example', {
      description: '',
      skills: [],
      capabilities: { streaming: false },
    });

    it.each([
      ['with its other empty fields', { capabilities: { streaming: false, extensions: [] }, securitySchemes: {} }],
      ['without its empty required fields', { description: undefined, skills: undefined }],
    ])('verifies as the specification signs it, when served %s', async (_, served) => {
      const header = Buffer.from('{"alg":"EdDSA","kid":"o","typ":"JOSE"}').toString('base64url');
      const signature = signBytes(null, input(header, canonical), keys.privateKey).toString('base64url');
      const url = await serving(() => ({ ...canonical, ...served, signatures: [{ protected: header, signature }] }));
      const { card } = await startService({ mock: { url, card: { verifyKeys: pem(keys.publicKey, 'spki') } } });
      expect((await card()).name).toBe('Mock');
    });

    it("is signed for the specification's verifiers and for the SDKs'", async () => {
      const settings = { url: await serving(() => canonical), card: { signingKey: pem(keys.privateKey, 'pkcs8') } };
      const { json } = await (await startService({ mock: settings })).card();
      const [{ protected: header, signature }] = json.signatures;
      const signed = input(header, { ...canonical, supportedInterfaces: [ours('mock')] });
      expect(verify(null, signed, keys.publicKey, Buffer.from(signature, 'base64url'))).toBe(true);
      vi.spyOn(console, 'debug').mockImplementation(() => {});
      await expect(verifyAgentCardSignature(async () => keys.publicKey)(json)).resolves.toBeUndefined();
    });
  });

  it('does not lend its signature to what the signature leaves out', async () => {
    const empty = { securitySchemes: { login: {} } };
    const scheme = { $case: 'openIdConnectSecurityScheme', value: { openIdConnectUrl: 'https://added.example' } };
    const signed = await sign(plainCard('https://agent.example', empty));
    const url = await serving(() => ({ ...signed, securitySchemes: { login: { scheme } } }));
    const reply = await (await startService({ mock: { url, card: { verifyKeys } } })).card();
    expect([reply.name, reply.text.includes('added.example')]).toEqual(['Mock', false]);
  });

  it('is exported with the private interface before the public ones, and then served byte for byte', async () => {
    const direct = { url: 'https://agent.example/rpc', protocolBinding: 'JSONRPC', protocolVersion: '1.0' };
    const grpc = { url: '10.0.0.7:50051', protocolBinding: 'GRPC', protocolVersion: '1.0' };
    const url = await serving((own) =>
      plainCard(own, { supportedInterfaces: [...plainCard(own).supportedInterfaces, grpc, direct], signatures: [{}] }),
    );
    const before = await startService({ mock: url });
    await before.card();
    const exported = await exportCard(before.store, 'mock', addressOf('mock'));
    expect(exported).toEqual(plainCard('', { supportedInterfaces: [ours('mock'), direct] }));

    const text = JSON.stringify(await sign(exported), null, 2);
    const { card } = await startService({
      mock: { url, card: { file: saved(`\ufeff${text}`), unchanged: true, verifyKeys } },
    });
    expect((await card()).text).toBe(text);
  });
});

it('agents are listed by skill, without those that are down', async () => {
  const down = await demoAgent();
  await down.close();
  const skills = [{ id: 'sum', name: 'Add up', description: 'Adds.', tags: ['Maths'] }];
  const { open } = await startService({
    demo: (await demoAgent()).url,
    down: down.url,
    adder: await serving((url) => plainCard(url, { skills })),
  });
  const list = async (query: string) =>
    (await read(await open('ListAgents', { agent: '', method: 'GET', path: `/agents${query}` }))).agents;
  expect(await list('')).toMatchObject([
    { name: 'demo' },
    { name: 'adder', card: { supportedInterfaces: [ours('adder')] } },
  ]);
  for (const skill of ['sum', 'add%20up', 'maths'])
    expect(await list(`?skill=${skill}`)).toMatchObject([{ name: 'adder' }]);
  expect(await list('?skill=none')).toEqual([]);
});
