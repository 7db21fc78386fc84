// biome-ignore-all lint/suspicious/noTemplateCurlyInString: the mistakes under test
import { parseRevocations, Revocations } from '@tacet/ca2a/credentials';
import { openSession } from '@tacet/client';
import { startGateway } from '@tacet/gateway';
import { startRelay } from '@tacet/relay';
import { readConfig, readJson } from '@tacet/runtime/config-file';
import { readSecret } from '@tacet/runtime/files';
import { duration, parseSettings } from '@tacet/runtime/settings';
import { parseAddress } from '@tacet/shared/directory';
import { afterEach, describe, expect, it, vi } from 'vitest';
import { z } from 'zod';
import { loadAttestationPolicy } from '../../ca2a/src/attestation/index.ts';
import { Caller } from '../../ca2a/src/caller.ts';
import { issueCredential } from '../../ca2a/src/credentials/index.ts';
import { alice, callee, root, saved } from '../../ca2a/test/support/parties.ts';
import { commands } from '../src/commands/index.ts';
import { createProgram } from '../src/program.ts';
import { clientSchema } from '../src/run/calling.ts';
import { gatewayFileSchema } from '../src/run/gateway.ts';
import { relayFileSchema, relayOptions } from '../src/run/relay.ts';

const KEY = Buffer.alloc(32, 7).toString('base64url');
const ADDRESS = `https://relay.example/ohttp#gateway=${KEY}&agent=billing`;
const GATEWAY = { relayUrl: 'https://relay.example/ohttp', agents: { a: { url: 'http://127.0.0.1:1' } } };

/** The settings that a command would run with. */
async function settingsOf(
  args: string[],
  variables: Record<string, string> = {},
  schema: z.ZodType = z.looseObject({}),
) {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  let settings: any;
  const load = async () => async (invocation: any) => {
    settings = await invocation.settings(schema);
  };
  const program = createProgram(
    commands.map((command) => ({ ...command, load })),
    '0',
  );
  for (const each of program.commands) each.configureOutput({ writeErr: () => {} });
  await program.parseAsync(args, { from: 'user' });
  return settings;
}
afterEach(() => vi.unstubAllEnvs());

describe('no empty value switches a protection off', () => {
  it.each([
    ['gateway', gatewayFileSchema, GATEWAY],
    ['relay', relayFileSchema, {}],
    ['sidecar', clientSchema, {}],
  ])('in any key of a %s', (_, schema, base) => {
    expect(() => parseSettings(schema, base)).not.toThrow();
    for (const key of Object.keys(schema.shape)) {
      for (const blank of ['', ' ', null]) {
        expect(() => parseSettings(schema, { ...base, [key]: blank }), key).toThrow(`${key}: `);
      }
    }
  });

  it('at any depth, and in the library too', async () => {
    const agents = { a: { url: 'http://127.0.0.1:1', headers: { 'x-key': '' } } };
    await expect(startGateway({ ...GATEWAY, relaySecretFile: '' })).rejects.toThrow('relaySecretFile: is empty');
    await expect(startGateway({ ...GATEWAY, agents })).rejects.toThrow('agents.a.headers.x-key: is empty');
    await expect(startRelay({ gateway: { url: 'http://127.0.0.1:1', ca: '' } })).rejects.toThrow(
      'gateway.ca: is empty',
    );
    await expect(openSession([], { ca: '' })).rejects.toThrow('ca: is empty');
  });

  it.each([
    [[], { TACET_RELAY_SECRET_FILE: '' }, /TACET_RELAY_SECRET_FILE: is empty/],
    [['--relay-ca', ''], {}, /--relay-ca: is empty/],
    [['--data', '--insecure-http'], {}, /--data: has no value/],
    [[], { TACET_DATA: '$HOME/tacet' }, /TACET_DATA: Variables are not expanded/],
    [[], { TACET_DATA: '"/var/tacet"' }, /TACET_DATA: has quotes/],
    [[], { TACET_RELAY_SECRET: 'x' }, /TACET_RELAY_SECRET means nothing. Set TACET_RELAY_SECRET_FILE/],
    [[], { TACET_MINPROFILE: 'cover' }, /Set TACET_MIN_PROFILE/],
    [[], { TACET_RELAY_SECERT_FILE: 'x' }, /Set TACET_RELAY_SECRET_FILE/],
    [['--config', saved('# nothing yet\n')], {}, /is empty/],
    [['--relay-ca', 'a.pem', '--relay-ca', 'b.pem'], {}, /takes one file/],
  ])('nor does the slip in %j %j', async (args, variables, message) => {
    await expect(settingsOf(['gateway', ...args], variables)).rejects.toThrow(message);
  });

  it("variables that are someone else's are left alone", async () => {
    const config = saved('agents: {a: {headers: {x-key: {env: TACET_AUDIT_SECRET}}}}');
    const variables = {
      TACET_SERVICE_HOST: '10.0.0.1',
      TACET_HOME: '/opt',
      TACET_AUDIT_SECRET: 'x',
      TACET_KEY: 'a.pem',
    };
    await expect(settingsOf(['gateway', '--config', config], variables)).resolves.toBeDefined();
  });
});

it('a flag that moves an agent or a gateway keeps what the file demands of it', async () => {
  const ca2a = { trustedRoots: [root.publicKey], allow: ['read'] };
  const config = saved({ agents: { a: { url: 'http://old', ca2a } } });
  const { agents } = await settingsOf(['gateway', '--config', config, '--agent', 'a=http://new']);
  expect(agents).toEqual({ a: { url: 'http://new', ca2a } });
  const relay = relayFileSchema.parse({ gateways: { a: { url: 'https://old', ca: 'ca.pem' } } });
  const { gateways } = relayOptions({ ...relay, gatewayFlags: ['a=https://new'] });
  expect(gateways).toEqual({ a: { url: 'https://new', ca: 'ca.pem' } });
});

describe('a wrong unit is refused', () => {
  it('in a revocation', () => {
    const revoked = [{ key: alice.publicKey, revoked_at: Date.now() }];
    expect(() => parseRevocations({ version: 1, revoked })).toThrow(/revoked\.0\.revoked_at.*milliseconds/);
    expect(() => new Revocations(revoked)).toThrow(/milliseconds/);
  });

  it('in an expiry', () => {
    const grant = { subject: alice.publicKey, scope: ['read'], notAfter: Date.now() };
    expect(() => issueCredential(root, grant)).toThrow(/not milliseconds/);
  });

  it('in a duration without its unit', () => {
    const seconds = (value: unknown) => parseSettings(duration('s', 0, Infinity), value);
    expect(() => seconds(3_600_000)).toThrow('could mean 3600000ms or 3600000s');
    expect(() => seconds('20.000')).toThrow('thousands');
    expect([3600, 2_592_000, '30000ms', '30000s'].map(seconds)).toEqual([3.6e6, 2.592e9, 3e4, 3e7]);
  });
});

it('a verifier or a caller that is told nothing, or the wrong thing, does not start', async () => {
  await expect(callee({ cedar: saved('// to do\n') })).rejects.toThrow(/holds no policy/);
  const sevSnp = { roots: 'ark.pem', measurements: '0'.repeat(96), minTcb: {} };
  expect(() => loadAttestationPolicy({ sevSnp })).toThrow(/Name a level/);
  expect(() => new Caller({ key: alice, sealed: true } as any)).toThrow(/unknown member 'sealed'/);
});

describe('files as people type them', () => {
  it.each([
    ['data: $HOME/tacet', /Variables are not expanded/],
    ['value: Bearer $TOKEN', /Variables are not expanded/],
    ['value: "${env:TOKEN}"', /Variables are not expanded/],
    ['value: {url: ${URL}}', /Variables are not expanded/],
    ['value: $(cat token)', /Variables are not expanded/],
    ['redis: redis://:$PASSWORD@host', /Variables are not expanded/],
    ['data: "%APPDATA%/tacet"', /Variables are not expanded/],
    ['value: {{ token }}', /Variables are not expanded/],
    ['rate: 20.000', /could mean 20 or 20000/],
    ['allow: [“read”]', /Curly quotes/],
    ['allow: [read\u200b]', /invisible/],
    ['data: /var/tacet,', /The , at the end/],
    ['data: /var/tacet // state', /A comment starts with #/],
    ['data: "C:\\new\\tacet"', /Use single quotes/],
  ])('%j is refused with its line and the cure', (text, message) => {
    const read = () => readConfig(saved(`port: 1\n${text}`));
    expect(read).toThrow(message);
    expect(read).toThrow('line 2');
  });

  it.each(['pa$$word', 'ab$CD', '$2b$10$Abc', 'https://a.example/%C3%A9%EF%BB', 'it’s so', 0.125])(
    '%j is a value',
    (a) => {
      expect(readConfig(saved({ $schema: 'x', a }))).toEqual({ a });
    },
  );

  it.each([
    ['{\n"skills": [1,\n],\n"a": 1}', 'Line 2 has a comma before a closing bracket'],
    ['{\n"a": "x,}",\n"b": 1,\n}', 'Line 3 has a comma before a closing bracket'],
    ['{\n"url": "http://a" // ours\n}', 'Line 2 has a comment'],
    ['{\n“name”: 1}', 'Line 2 has curly quotes'],
    ['{\n"a": 1\n"b": 2}', 'Line 3 is not JSON'],
    ['', 'It is empty'],
  ])('JSON %j is refused with its line and the cause', (text, message) => {
    expect(() => readJson(saved(text), 'card')).toThrow(message);
  });

  it.each([
    ['"s3cret"', 'is in quotes'],
    ['TACET_ACCOUNT=s3cret', 'NAME=value'],
    ['export X=s3cret', 'NAME=value'],
    ['s3cret\ns3cret', 'more than one line'],
  ])('the secret %j is refused with the cause, and not shown', (text, message) => {
    expect(() => readSecret(saved(text), 'secret')).toThrow(message);
    expect(() => readSecret(saved(text), 'secret')).not.toThrow('s3cret');
  });

  it('a secret may end in padding and a line break', () => {
    expect(readSecret(saved('\ufeffKEY=\r\n'), 'secret')).toBe('KEY=');
  });

  it.each([
    `"${ADDRESS}"`,
    `'${ADDRESS}`,
    `<${ADDRESS}>.`,
    ADDRESS.replace('#', '%23'),
    ADDRESS.replace('&', '&amp;'),
    ADDRESS.replace('&', '\\&'),
    ADDRESS.replace(/[#&=]/g, encodeURIComponent),
  ])('the address %s works', (text) => {
    expect(parseAddress(text)).toEqual({ relay: 'https://relay.example/ohttp', gatewayKey: KEY, agent: 'billing' });
  });

  it.each([
    [ADDRESS.replace('#', '?'), 'in place of #'],
    [ADDRESS.replace('#', ' #'), 'a space'],
    [ADDRESS.replace('agent', 'agnet'), 'misspelt'],
  ])('the address %s is refused with the cause', (text, message) => {
    expect(() => parseAddress(text)).toThrow(message);
  });
});
