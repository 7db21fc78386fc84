import { createPublicKey, verify } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { ChainRefVerifier, narrows } from '../src/chain-ref.ts';
import { chainHash, signedBytes } from '../src/credentials/credential.ts';
import {
  issueCredential,
  parseChain,
  Revocations,
  readChain,
  SigningKey,
  verifyChain,
  verifySignature,
} from '../src/credentials/index.ts';
import { digestOf, jcs } from '../src/encoding.ts';
import { alice, bob, chain, code, root, saved } from './support/parties.ts';

describe('keys', () => {
  const identity = `01${'00'.repeat(31)}`;
  it.each([
    identity,
    '00'.repeat(32),
    `${'00'.repeat(31)}80`,
    `ec${'ff'.repeat(30)}7f`,
    `ee${'ff'.repeat(30)}7f`,
    '26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05',
    'c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac03fa',
  ])('a signature that anyone can make under %s is refused', (key) => {
    const forged = Buffer.from(identity + '00'.repeat(32), 'hex');
    const x = Buffer.from(key, 'hex').toString('base64url');
    const unchecked = createPublicKey({ key: { kty: 'OKP', crv: 'Ed25519', x }, format: 'jwk' });
    const messages = Array.from({ length: 64 }, (_, n) => Uint8Array.of(n));
    const message = messages.find((each) => verify(null, each, unchecked, forged)) ?? messages[0]!;
    expect(verifySignature(key, message, forged)).toBe(false);
    expect(() => issueCredential(root, { subject: key, scope: ['read'] })).toThrow(/small-order/);
  });

  it('a key file with a byte-order mark and CRLF reads the same', () => {
    expect(SigningKey.read(saved(`\uFEFF${root.toPem().replaceAll('\n', '\r\n')}`)).publicKey).toBe(root.publicKey);
    expect(() => SigningKey.read(saved(root.publicKey))).toThrow(/ca2a keygen/);
  });
});

describe('chains', () => {
  it('any scope survives issuing, saving and verifying', () => {
    fc.assert(
      fc.property(fc.uniqueArray(fc.string({ unit: 'binary', minLength: 1 }), { minLength: 1 }), (scope) => {
        const issued = JSON.stringify([issueCredential(root, { subject: alice.publicKey, scope })]);
        expect(new Set(verifyChain(parseChain(JSON.parse(issued))).scope)).toEqual(new Set(scope));
      }),
    );
  });

  it('a signature that passed once does not pass for another body', () => {
    verifyChain(chain);
    expect(() => verifyChain([{ ...chain[0]!, scope: ['pay'] }])).toThrow(code('INVALID_CREDENTIAL'));
    expect(() => verifyChain([{ ...chain[0]!, issuer: bob.publicKey }])).toThrow(code('INVALID_CREDENTIAL'));
  });

  it('cannot be widened, or extended by anyone but the holder', () => {
    const grant = { parent: chain[0], subject: bob.publicKey };
    expect(() => issueCredential(alice, { ...grant, scope: ['pay'] })).toThrow(code('SCOPE_ESCALATION'));
    expect(() => issueCredential(bob, { ...grant, scope: ['read'] })).toThrow(code('BROKEN_DELEGATION_LINK'));
  });

  it.each([
    ['a null hop', '[null]'],
    ['a null document', 'null'],
    ['a repeated member', JSON.stringify(chain).replace('"depth":0', '"depth":5,"d\\u0065pth":0')],
    ['an integer above 2^53', JSON.stringify(chain).replace('"depth":0', '"depth":9007199254740993')],
    ['half a surrogate pair', JSON.stringify(chain).replace('"admin"', '"\\ud83d"')],
  ])('%s is an invalid credential', (_, text) => {
    expect(() => readChain(saved(text))).toThrow(code('INVALID_CREDENTIAL'));
  });

  it('a file in UTF-16 is refused with its cause', () => {
    const path = saved('');
    writeFileSync(path, `\uFEFF${JSON.stringify(chain)}`, 'utf16le');
    expect(() => readChain(path)).toThrow(/Save it as UTF-8/);
  });

  it('is signed and hashed in its RFC 8785 form, whatever its text', () => {
    const name = fc.string({ unit: 'binary', minLength: 1 });
    const bound = fc.option(fc.integer({ min: 0, max: 99_999_999_999 }), { nil: undefined });
    fc.assert(
      fc.property(name, fc.array(name, { minLength: 1 }), bound, (id, scope, notAfter) => {
        const credential = issueCredential(root, { id, subject: alice.publicKey, scope, notAfter });
        expect(signedBytes(credential)).toEqual(jcs({ ...credential, signature: undefined }));
        expect(chainHash([credential, ...chain])).toBe(digestOf([credential, ...chain]));
      }),
    );
  });

  it('a revoked key ends what it issued and was issued, from the stated time', () => {
    for (const { publicKey } of [root, alice]) {
      const revocations = new Revocations([{ key: publicKey, revoked_at: 100 }]);
      expect(verifyChain(chain, { revocations, atTime: 99 })).toBe(chain[0]);
      expect(() => verifyChain(chain, { revocations, atTime: 100 })).toThrow(code('CREDENTIAL_REVOKED'));
    }
  });
});

describe("delegation-chain-ref-v1, beyond its own verifier's checks", () => {
  const signers = { root, alice };
  const publicKeys = Object.fromEntries(
    Object.entries(signers).map(([name, key]) => [name, Buffer.from(key.publicKey, 'hex').toString('base64')]),
  );
  function submission(edit: (chain: any, action: any) => unknown = () => {}) {
    const common = { version: 'delegation-ref-v1', capability: 'pay', policy_version: '1' };
    const delegation_artifacts = [
      { ...common, delegator: 'root', delegatee: 'alice', scope: 'pay:*', expires_at: '2027-01-01T00:00:00.000Z' },
      { ...common, delegator: 'alice', delegatee: 'bob', scope: 'pay:eu', expires_at: '2027-01-01T00:00:00.000Z' },
    ];
    const hops = delegation_artifacts.map((artifact) => {
      const { delegator, delegatee, scope } = artifact;
      const delegation_ref = digestOf(artifact);
      const signature = signers[delegator as 'root'].sign(Buffer.from(delegation_ref));
      return { delegator, delegatee, scope, delegation_ref, hop_signature: Buffer.from(signature).toString('base64') };
    });
    const action = { action_type: 'pay', agent_id: 'bob', scope: 'pay:eu', timestamp: '2026-06-01T00:00:00.000Z' };
    const built: any = {
      version: 'delegation-chain-ref-v1',
      chain_id: 'c',
      root_delegator: 'root',
      scope: 'pay:*',
      hops,
    };
    edit(built, action);
    built.leaf_action_ref = digestOf(action);
    return {
      chain_artifact: built,
      delegation_chain_ref: digestOf(built),
      leaf_preimage: action,
      delegation_artifacts,
    };
  }
  const verifier = () => new ChainRefVerifier({ publicKeys, requireSigned: true, trustedRoots: ['root'] });

  it.each<[string, (chain: any, action: any) => unknown]>([
    ['version_unsupported', (built) => Object.assign(built, { version: 'v2' })],
    ['too_few_hops', (built) => built.hops.pop()],
    ['root_scope_mismatch', (built) => Object.assign(built, { scope: 'all' })],
    ['untrusted_root', (built) => Object.assign(built, { root_delegator: 'mallory' })],
    ['hop_signature_missing', (built) => delete built.hops[1].hop_signature],
    ['hop_signature_invalid', (built) => Object.assign(built.hops[1], { delegator: 'constructor' })],
    ['leaf_agent_mismatch', (_, action) => Object.assign(action, { agent_id: 'mallory' })],
    ['delegation_artifact_mismatch', (built) => Object.assign(built.hops[1], { delegatee: 'mallory' })],
    ['delegation_expired', (_, action) => Object.assign(action, { timestamp: '2027-01-01T00:00:00.001Z' })],
  ])('finds %s', (failure, edit) => {
    expect(verifier().verify(submission(edit)).failures).toContain(failure);
  });

  it('a refused chain does not use up a good one, which then works once', () => {
    const guard = verifier();
    expect(guard.verify(submission((built) => Object.assign(built, { scope: 'all' }))).verified).toBe(false);
    expect(guard.verify(submission())).toEqual({ verified: true, failures: [], notChecked: [] });
    const renamed = submission((built) => Object.assign(built, { chain_id: 'other' }));
    expect(guard.verify(renamed).failures).toEqual(['replay_detected']);
  });

  it('a scope narrows only at a colon', () => {
    expect(['a:*', 'a', 'a:b', 'ab', '*'].map((child) => narrows(child, 'a:*'))).toEqual([
      true,
      true,
      true,
      false,
      false,
    ]);
    expect([narrows('a:b', 'a'), narrows('a', '*'), narrows('a', 'a:b')]).toEqual([true, false, false]);
  });
});
