import { EXTENSION_URI, Key } from '@tacet/ca2a/extension';
import { expect, it } from 'vitest';
import { alice, bob, callee, chain, saved, sendOf } from '../../ca2a/test/support/parties.ts';
import { openDelegation } from '../src/delegation/index.ts';
import { delegationSchema } from '../src/delegation/settings.ts';

const authority = { key: saved(alice.toPem()), chain: saved(chain), capability: 'read' };

async function prepare(options: object, headers: [string, string][] = []): Promise<any> {
  const { verifier } = await callee({ agentKey: bob.publicKey });
  const delegation = await openDelegation(delegationSchema.parse({ ...authority, ...options }));
  return delegation!.prepare(
    { method: 'SendMessage', params: sendOf(), headers, gatewayKey: 'key', agent: 'a' },
    (nonce) => verifier.offer(nonce),
  );
}

it('names the gateway and the agent that a send is meant for', async () => {
  expect((await prepare({})).params.message.metadata['urn:tacet:ca2a:v1:audience']).toBe('tacet:key/a');
});

it('no settings mean no delegation, and a setting without a key is an error', async () => {
  expect(await openDelegation()).toBeUndefined();
  expect(await openDelegation(delegationSchema.parse({ seal: 'false' }))).toBeUndefined();
  await expect(openDelegation({ seal: true })).rejects.toThrow(/"seal" needs the caller's key/);
});

it('a key that does not hold the chain is refused at the start', async () => {
  await expect(openDelegation({ ...authority, key: saved(bob.toPem()) })).rejects.toThrow(/chain is for the key/);
});

it('the caller offers attestation only when told to', async () => {
  expect((await prepare({})).params.message.metadata).not.toHaveProperty([Key.callerOffer]);
  const { params } = await prepare({ attester: saved('\uFEFFplatform: software-only\r\n') });
  expect(params.message.metadata).toHaveProperty([Key.callerOffer]);
});

it('a policy may be in a file, but an empty one is an error', async () => {
  await expect(prepare({ calleeAttestation: saved('') })).rejects.toMatchObject({ code: 'CONFIG_ERROR' });
  await expect(prepare({ calleeAttestation: saved('require: any') })).resolves.toBeDefined();
});

it("a header names the capability, and the caller's own extensions are kept", async () => {
  const { params, headers } = await prepare({}, [
    ['Tacet-Capability', 'caf%C3%A9:read'],
    ['a2a-extensions', 'urn:other'],
  ]);
  expect(params.message.metadata[Key.capability]).toBe('café:read');
  expect(headers).toEqual([['a2a-extensions', `urn:other,${EXTENSION_URI}`]]);
});

it('a grant lasts as long as asked, however often the settings are parsed', async () => {
  const { params } = await prepare({ delegate: ['read'], delegateFor: '2h' });
  const { not_after } = params.message.metadata['urn:tacet:ca2a:v1:grant'];
  expect(Math.round((not_after - Date.now() / 1000) / 600)).toBe(12);
});
