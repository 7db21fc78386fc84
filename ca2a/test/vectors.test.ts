import { expect, it } from 'vitest';
import { describeWith, readVector, vectorPath } from '../../test/support/needs.ts';
import { loadAttestationPolicy } from '../src/attestation/index.ts';
import { auditRecords } from '../src/audit/audit.ts';
import { ChainRefVerifier } from '../src/chain-ref.ts';
import { signedBytes } from '../src/credentials/credential.ts';
import { parseChain, parseCredential, readChain, verifyChain } from '../src/credentials/index.ts';
import { digestOf, jcs, quote } from '../src/encoding.ts';
import { checkChallenge, issueChallenge, proofBytes, verifyHolder } from '../src/proof.ts';
import { parseRecord, recordHash, verifyTraceDag } from '../src/records/index.ts';
import { ChannelKey } from '../src/sealing.ts';
import { appraiseCaller } from '../src/verifier/decision.ts';
import { createVerifier } from '../src/verifier/verifier.ts';

const bytes = (hex: string) => Buffer.from(hex, 'hex');
const hex = (data: Uint8Array) => Buffer.from(data).toString('hex');
const cases = (name: string): any[] => readVector('ca2a', `${name}.json`).cases.filter((each: any) => !each.quirk);

/** Runs each case of a file, and compares its result or error code with what the reference gave. */
function matches(name: string, run: (vector: any) => object) {
  it.each(cases(name))(`${name}: $id`, (vector) => {
    const { ok, verified, code, ...results } = vector.expected;
    if (ok ?? verified) expect(run(vector)).toEqual(results);
    else expect(() => run(vector)).toThrow(expect.objectContaining({ code }));
  });
}

describeWith(['vectors'], "the reference's vectors", () => {
  matches('jcs', ({ input }) => ({ canonical_hex: hex(jcs(input)), sha256: digestOf(input) }));

  matches('chains', (vector) => {
    const chain = readChain(vectorPath('ca2a', vector.file));
    const rules = { atTime: vector.at_time, maxDepth: vector.max_depth, trustedRoots: vector.trusted_root_issuers };
    const { scope } = verifyChain(chain, rules);
    if (vector.signed_bytes_hex) expect(chain.map(signedBytes).map(hex)).toEqual(vector.signed_bytes_hex);
    return { hops: chain.length, leaf_scope: scope };
  });

  matches('challenges', ({ secret_hex, challenge, now }) => checkChallenge(bytes(secret_hex), challenge, now) && {});

  matches('holder-proofs', ({ request, proof, ...vector }) => {
    const sealed = request.sealed_payload_b64url;
    const statement = {
      leaf: parseCredential(vector.leaf),
      capability: request.requested_capability,
      recordId: request.record_id,
      parentRecordHash: request.parent_record_hash,
      sealedPayload: sealed === null ? undefined : Buffer.from(sealed, 'base64url'),
      callerChannelKey: request.caller_channel_key ?? undefined,
    };
    const audience = { challengeSecret: bytes(vector.challenge_secret_hex), channelKeyFor: () => request.audience };
    verifyHolder(proof, statement, audience, vector.now);
    expect(hex(proofBytes(statement, request.audience, proof.challenge))).toBe(vector.signed_bytes_hex);
    return {};
  });

  matches('sealed', (vector) => {
    const key = new ChannelKey(bytes(vector.recipient_private_hex));
    return { plaintext_hex: hex(key.open(Buffer.from(vector.sealed_b64url, 'base64url'), bytes(vector.aad_hex))) };
  });

  matches('trace-dags', (vector) => {
    const hops = verifyTraceDag(vector.records, {
      trustedSigners: vector.trusted_keys.map(({ x }: any) => ({ key: hex(Buffer.from(x, 'base64url')) })),
      chains: vector.chain ? [parseChain(vector.chain)] : undefined,
      now: vector.now,
      maxAgeSeconds: vector.max_age_seconds ?? undefined,
    });
    const subjects = hops.map(({ record }) => record.subject);
    return { hops: hops.length, subjects, record_hashes: hops.map(({ hash }) => hash) };
  });

  it.each(cases('denials'))('denials: $id', ({ requested_capability, expected }) => {
    expect(`capability ${quote(requested_capability)} is not in the effective scope`).toBe(
      expected.record.denial_reason,
    );
    expect(recordHash(parseRecord(expected.record))).toBe(expected.record_hash);
  });

  it('an offer whose keys differ is refused in the words that the reference hashes', async () => {
    const vector = cases('offers').find(({ id }) => id.includes('key-mismatch'));
    const [challengeSecret, policy] = [Buffer.alloc(32), loadAttestationPolicy()];
    for (const platform of ['software-only', 'tdx']) {
      const attestation = { ...vector.offer.attestation, platform, nonce: issueChallenge(challengeSecret, 1) };
      const terms = { policy, challengeSecret, openedAt: 1, now: 1 };
      expect((await appraiseCaller({ ...vector.offer, attestation }, terms)).fault).toBe(
        "the caller's attestation did not appraise: attestation report does not bind the offered channel key",
      );
    }
  });

  it.each(cases('dags').filter(({ expected }) => expected.verified))('record hashes: $id', (vector) => {
    const { hops } = auditRecords([readVector('ca2a', vector.file)]);
    expect(hops.map(({ record }) => recordHash(record))).toEqual(vector.record_hashes);
  });

  const messages = readVector('ca2a', 'messages.json').cases;
  async function check({ callee, body, now }: any) {
    const verifier = await createVerifier(
      {
        trustedRoots: callee.trusted_root_issuers,
        allow: callee.local_policy,
        maxDepth: callee.max_depth,
        callerAttestation: { require: callee.require_caller_attestation },
        acceptReferenceCallers: true,
      },
      {
        keep: async () => {},
        now: () => now * 1000,
        derive: (label) => bytes(label === 'challenge' ? callee.challenge_secret_hex : callee.channel_private_hex),
      },
    );
    return verifier.check({ method: 'SendMessage', params: body.params ?? body });
  }

  it.each(cases('messages'))('messages: $id', async (vector) => {
    const { ok, code, response, payload_hex, denial_record } = vector.expected;
    if (!ok) {
      const refusal = await check(vector).catch((error) => error);
      expect(refusal.code).toBe(code);
      if (denial_record) expect(recordHash(refusal.record)).toBe(recordHash(parseRecord(denial_record)));
      return;
    }
    const { record, effectiveScope, capability, sealedParts } = (await check(vector))!;
    const { receipt: _, ...body } = record;
    expect({ ...body, record_hash: recordHash(record) }).toEqual(response.record);
    expect([effectiveScope, capability]).toEqual([response.effective_scope, response.granted_capability]);
    expect(sealedParts ? hex(Buffer.from(sealedParts[0]!.raw as string, 'base64')) : null).toBe(payload_hex);
  });

  it('accepts whole numbers that a protobuf peer wrote as 0.0', async () => {
    const { parseJson } = await import('@tacet/shared/a2a');
    const vector = messages.find(({ id }: any) => id === 'valid');
    const body = parseJson(JSON.stringify(vector.body).replace(/"depth":(\d)/g, '"depth":$1.0'));
    expect(await check({ ...vector, body })).toMatchObject({ capability: 'read' });
  });
});

describeWith(['vectors'], 'delegation-chain-ref-v1', () => {
  it.each(['vectors', 'cross-org-vectors', 'replay-vectors'])('agrees with %s.json', (name) => {
    const { vectors, pubkeys } = readVector('delegation-chain-ref', `${name}.json`);
    const verifier = new ChainRefVerifier({ publicKeys: pubkeys });
    for (const vector of vectors) {
      const { verified, failures } = verifier.verify(vector);
      expect([verified, failures[0]], vector.id).toEqual([vector.expected === 'PASS', vector.failure_mode]);
    }
  });
});
