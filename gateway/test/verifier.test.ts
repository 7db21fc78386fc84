import { createHmac } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { Caller } from '@tacet/ca2a';
import { silentLogger } from '@tacet/runtime/log';
import { reasonOf } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { expect, it, onTestFinished } from 'vitest';
import { alice, chain, root, sendOf } from '../../ca2a/test/support/parties.ts';
import { makeCertificate } from '../../relay/test/support.ts';
import { describeWith } from '../../test/support/needs.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { agentSchema } from '../src/back/agents/config.ts';
import { createVerifiers, verifierSchema } from '../src/back/verifier/index.ts';
import { openEmbeddedStore } from '../src/store/index.ts';

const ca2a = verifierSchema.parse({ trustedRoots: [root.publicKey], allow: ['read'] });
const guarded = { ...agentSchema.parse('http://127.0.0.1'), ca2a };
const agents = {
  one: guarded,
  two: guarded,
  inside: { ...guarded, ca2a: verifierSchema.parse({ mode: 'passthrough' }) },
};
const identity = {
  publicKey: 'ours',
  derive: (label: string) => createHmac('sha256', 'identity').update(label).digest(),
};

/** Two nodes that share only a store and an identity. */
async function fleet(keep = async () => {}) {
  const listeners: (() => void)[] = [];
  let periodKey = 'first';
  const ring: any = {
    secrets: (label: string) => [
      { start: 0, end: 4e12, secret: createHmac('sha256', periodKey).update(label).digest() },
    ],
    onChange(listener: () => void) {
      listeners.push(listener);
      return () => {};
    },
  };
  const retire = () => {
    periodKey = 'second';
    for (const listener of listeners) listener();
  };
  const store = await openEmbeddedStore(scratchDir());
  onTestFinished(() => store.close());
  const start = () => createVerifiers({ agents, store, identity, ring, records: { keep }, logger: silentLogger });
  const nodes = [await start(), await start()];
  const prepare = (agent: string, audience?: string) =>
    new Caller({ key: alice, chain, capability: 'read', seal: true }).prepare(
      { method: 'SendMessage', params: sendOf('hello'), audience },
      async (nonce) => {
        const { body } = await nodes[0]!.offer({
          opening: { agent },
          path: `/.well-known/ca2a/channel?nonce=${nonce}`,
        } as any);
        return JSON.parse(body.toString());
      },
    );
  const outcome = (node: number, agent: string, params: any) =>
    nodes[node]!.guards.get(agent)!
      .check({ method: 'SendMessage', params, headers: [], openedAt: Date.now() })
      .then(
        (verdict) => (verdict.params.message as any).parts[0].text,
        ({ error }) => reasonOf(error),
      );
  return { prepare, outcome, retire };
}

it('one node can finish the handshake of another, and neither then takes a replay', async () => {
  const { prepare, outcome } = await fleet();
  const params = await prepare('one');
  expect(await outcome(1, 'one', params)).toBe('hello');
  expect(await outcome(0, 'one', params)).toBe('HOLDER_PROOF_INVALID');
});

it('a send for one agent is no good for another at the same gateway', async () => {
  const { prepare, outcome } = await fleet();
  expect(await outcome(0, 'two', await prepare('one'))).toBe('HOLDER_PROOF_INVALID');
});

it("a callee that hands its caller another agent's offer cannot pass the send on", async () => {
  const { prepare, outcome } = await fleet();
  for (const called of ['tacet:ours/two', 'tacet:theirs/one']) {
    const params: any = await prepare('one', called);
    expect(await outcome(0, 'one', params)).toBe('HOLDER_PROOF_INVALID');
    expect(await outcome(0, 'inside', params)).toBe('HOLDER_PROOF_INVALID');
    for (const forged of ['tacet:ours/one', undefined]) {
      params.message.metadata['urn:tacet:ca2a:v1:audience'] = forged;
      expect(await outcome(0, 'one', params)).toBe('HOLDER_PROOF_INVALID');
    }
  }
  expect(await outcome(0, 'one', await prepare('one', 'tacet:ours/one'))).toBe('hello');
  expect(await outcome(0, 'inside', await prepare('one', 'tacet:ours/inside'))).toContain('sealed');
});

it("once a period's keys are erased, the identity key opens nothing that was sealed in it", async () => {
  const { prepare, outcome, retire } = await fleet();
  const params = await prepare('one');
  retire();
  expect(await outcome(0, 'one', params)).toBe('HOLDER_PROOF_INVALID');
  expect(await outcome(1, 'one', await prepare('one'))).toBe('hello');
});

it('a call whose record cannot be stored is refused', async () => {
  const { prepare, outcome } = await fleet(() => Promise.reject(new TacetError('STORE_UNAVAILABLE', 'Down.')));
  expect(await outcome(0, 'one', await prepare('one'))).toBe('STORE_UNAVAILABLE');
});

it.each([
  [{ allow: ['read'] }, /must name a key/],
  [{ trustedRoots: [root.publicKey] }, /either/],
  [{ trustedRoots: [root.publicKey], allow: [], cedar: 'policy.cedar' }, /either/],
  [{ mode: 'passthrough', allow: ['read'] }, /checks nothing here/],
  [{ mode: 'passthrough', callerAttestation: { require: 'any' } }, /checks nothing here/],
  [{ mode: 'passthrough', requireExpiry: true }, /checks nothing here/],
])('settings that would not do what they say are refused: %#', (settings, message) => {
  expect(() => verifierSchema.parse(settings)).toThrow(message);
});

it('passthrough settings can be parsed again, with their defaults filled in', () => {
  const settings = verifierSchema.parse({ mode: 'passthrough' });
  expect(verifierSchema.parse(settings)).toEqual(settings);
});

describeWith(['openssl'], 'in passthrough, an agent behind TLS that needs a credential', () => {
  async function offerWith(settings: (ca: string) => object) {
    const { cert, key } = makeCertificate();
    const server = createServer({ cert: readFileSync(cert), key: readFileSync(key) }, ({ url, headers }, response) =>
      response.writeHead(headers['x-api-key'] === 'secret' ? 200 : 401).end(url),
    );
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void server.close());
    const url = `https://127.0.0.1:${(server.address() as any).port}/base`;
    const one = {
      ...agentSchema.parse({ url, ...settings(cert) }),
      ca2a: verifierSchema.parse({ mode: 'passthrough' }),
    };
    const verifiers = await createVerifiers({ identity, agents: { one }, logger: silentLogger } as any);
    onTestFinished(() => verifiers.close());
    const { body } = await verifiers.offer({ opening: { agent: 'one' }, path: '/?nonce=n' } as any);
    return body.toString();
  }
  const headers = { 'x-api-key': 'secret' };

  it("is asked for its offer with the operator's CA and headers", async () => {
    expect(await offerWith((ca) => ({ ca, headers }))).toBe('/base/.well-known/ca2a/channel?nonce=n');
  });

  it('gives no offer without either', async () => {
    await expect(offerWith(() => ({ headers }))).rejects.toMatchObject({ code: 'AGENT_UNREACHABLE' });
    await expect(offerWith((ca) => ({ ca }))).rejects.toMatchObject({ code: 'AGENT_BAD_RESPONSE' });
  });
});
