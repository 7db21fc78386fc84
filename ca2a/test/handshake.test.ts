import { describe, expect, it } from 'vitest';
import { describeWith, readVector } from '../../test/support/needs.ts';
import { Caller } from '../src/caller.ts';
import { issueCredential } from '../src/credentials/index.ts';
import { Key } from '../src/extension.ts';
import { proveHolder } from '../src/proof.ts';
import { ChannelKey } from '../src/sealing.ts';
import { alice, bob, callee, chain, code, root, saved, sendOf } from './support/parties.ts';
import { snpGuest } from './support/snp.ts';

describe('with hardware attestation', async () => {
  const snp: any = await snpGuest();

  it("a holder cannot pass on an attested caller's evidence as its own", async () => {
    const b = await callee({ callerAttestation: snp.policy });
    // Bob poses as a callee, to have Alice's hardware answer B's challenge.
    const { challenge, channel_public_key } = await b.verifier.offer('n');
    const honest = new Caller({ key: alice, chain, capability: 'read', attester: snp.attester });
    const { message }: any = await honest.prepare({ method: 'SendMessage', params: sendOf() }, async (nonce) => ({
      ...(await b.verifier.offer(nonce)),
      challenge,
    }));
    const borrowed = message.metadata[Key.callerOffer];

    const leaf = issueCredential(root, { subject: bob.publicKey, scope: ['read'] });
    const params = await b.prepare({ key: bob, chain: [leaf] });
    const { metadata } = params.message;
    const statement = { leaf, capability: 'read', recordId: metadata[Key.recordId], parentRecordHash: null };
    const callerChannelKey = borrowed.channel_public_key;
    metadata[Key.callerOffer] = borrowed;
    metadata[Key.holderProof] = proveHolder(bob, { ...statement, callerChannelKey }, channel_public_key, challenge);
    await expect(b.check(params)).rejects.toThrow(/not made for the holder/);
  });

  it("a callee's recorded offer cannot be played back", async () => {
    const offer = await (await callee({ attester: snp.attester })).verifier.offer('an earlier nonce');
    const caller = new Caller({ key: alice, chain, capability: 'read', calleeAttestation: snp.policy });
    const prepared = caller.prepare({ method: 'SendMessage', params: sendOf() }, async () => offer);
    await expect(prepared).rejects.toEqual(code('ATTESTATION_FAILED'));
  });

  it('the carrier of an offer cannot pass an attested callee off as the reference', async () => {
    const { verifier } = await callee({ attester: snp.attester });
    const caller = new Caller({ key: alice, chain, capability: 'read', seal: true, calleeAttestation: snp.policy });
    const stripped = async (nonce: string) => ({ ...(await verifier.offer(nonce)), tacet: undefined });
    await expect(caller.prepare({ method: 'SendMessage', params: sendOf() }, stripped)).rejects.toThrow(/has lost/);
  });

  it('Cedar can grant by measurement', async () => {
    const rule = `context.platform == "sev-snp" && context.measurement like "sha384:a1a1*"`;
    const cedar = saved(`permit(principal, action, resource) when { ${rule} };`);
    const b = await callee({ cedar, callerAttestation: { ...snp.policy, require: 'none' } });
    await expect(b.call({ attester: snp.attester })).resolves.toBeDefined();
    await expect(b.call()).rejects.toEqual(code('SCOPE_NOT_PERMITTED'));
  });

  it('authority goes only to a named key when the carrier of the offer is not trusted', () => {
    const options = { key: alice, chain, delegate: ['read'], calleeAttestation: snp.policy };
    expect(() => new Caller(options)).toThrow(/--delegate-to/);
    expect(() => new Caller({ ...options, delegateTo: bob.publicKey })).not.toThrow();
  });

  it('a flood of requests for offers is turned away', async () => {
    const { verifier } = await callee({ attester: snp.attester });
    const results = await Promise.allSettled(Array.from({ length: 500 }, () => verifier.offer('n')));
    const refused = results.flatMap((result) => (result.status === 'rejected' ? result.reason.code : []));
    expect(refused.length).toBeGreaterThan(400);
    expect(new Set(refused)).toEqual(new Set(['OVERLOADED']));
  });
});

describeWith(['vectors'], "the reference's callee", () => {
  it('is sealed to without associated data, which it would not expect', async () => {
    const { offer } = readVector('ca2a', 'offers.json').cases.find(({ id }: any) => id === 'callee-valid');
    const key = new ChannelKey(Buffer.from(readVector('ca2a', 'keys.json')['callee-channel'].private_hex, 'hex'));
    const { message }: any = await new Caller({ key: alice, chain, capability: 'read', seal: true }).prepare(
      { method: 'SendMessage', params: sendOf('hello') },
      async (nonce) => ({ ...offer, attestation: { ...offer.attestation, nonce } }),
    );
    const plaintext = key.open(Buffer.from(message.metadata[Key.sealedPayload], 'base64url'));
    expect(Buffer.from(plaintext).toString()).toBe('{"parts":[{"text":"hello"}]}');
  });
});
