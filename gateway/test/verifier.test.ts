import { createHmac } from 'node:crypto';
import { Caller } from '@tacet/ca2a';
import { silentLogger } from '@tacet/runtime/log';
import { reasonOf } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { expect, it, onTestFinished } from 'vitest';
import { alice, chain, root, sendOf } from '../../ca2a/test/support/parties.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { openEmbeddedStore } from '../src/store/index.ts';
import { createVerifiers, verifierSchema } from '../src/verifier/index.ts';

const ca2a = verifierSchema.parse({ trustedRoots: [root.publicKey], allow: ['read'] });
const agents = { one: { url: 'http://127.0.0.1', ca2a }, two: { url: 'http://127.0.0.1', ca2a } };
const identity = { derive: (label: string) => createHmac('sha256', 'identity').update(label).digest() };

/** Two nodes that share only a store and an identity. */
async function fleet(keep = async () => {}) {
  const store = await openEmbeddedStore(scratchDir());
  onTestFinished(() => store.close());
  const start = () => createVerifiers({ agents, store, identity, records: { keep }, logger: silentLogger });
  const nodes = [await start(), await start()];
  const prepare = (agent: string) =>
    new Caller({ key: alice, chain, capability: 'read', seal: true }).prepare(
      { method: 'SendMessage', params: sendOf('hello') },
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
  return { prepare, outcome };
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
