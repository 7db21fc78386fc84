import { rmSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { describeWith, readVector } from '../../test/support/needs.ts';
import {
  appraiseOffer,
  attestationPolicySchema,
  attesterSchema,
  createAttester,
  loadAttestationPolicy,
  parseOffer,
  SOFTWARE_MEASUREMENT,
} from '../src/attestation/index.ts';
import { bindingOf } from '../src/attestation/offer.ts';
import { checkChallenge } from '../src/proof.ts';
import { appraise, expectRefusal, KEY, NONCE, offerOf } from './support/appraisal.ts';
import { fileOf, testRoot } from './support/pki.ts';

const root = await testRoot('Root');
const tpm = { roots: fileOf(root.pem), measurements: 'ab'.repeat(32) };

describeWith(['vectors'], "the reference's vectors", () => {
  it.each<any>(readVector('ca2a', 'bindings.json').cases)('binding $id', ({ public_key, nonce, expected }) => {
    const bindings = (['tpm', 'sev-snp', 'tdx'] as const).map((platform) => bindingOf(platform, public_key, nonce));
    expect(bindings.map((binding) => Buffer.from(binding).toString('hex'))).toEqual([
      expected.tpm_extra_data_hex,
      expected.snp_report_data_hex,
      expected.tdx_report_data_hex,
    ]);
  });

  it.each<any>(readVector('ca2a', 'offers.json').cases)(
    'offer $id',
    async ({ offer, expected_nonce, expected, ...caller }) => {
      const outcome = (async () => {
        const parsed = parseOffer(offer);
        if (caller.role === 'caller')
          checkChallenge(Buffer.from(caller.challenge_secret_hex, 'hex'), parsed.attestation.nonce, caller.now);
        const nonce = expected_nonce ?? parsed.attestation.nonce;
        return appraiseOffer(parsed, { nonce, policy: loadAttestationPolicy(), now: caller.now ?? 0 });
      })();
      const { ok, code, public_key: publicKey, assurance, measurement } = expected;
      if (ok) await expect(outcome).resolves.toEqual({ platform: 'software-only', publicKey, assurance, measurement });
      else await expect(outcome).rejects.toMatchObject({ code });
    },
  );
});

describe('software-only', () => {
  it('is the default attester, and says what it is', async () => {
    const offer = await createAttester().offer(KEY, NONCE);
    expect(offer).toEqual(offerOf('software-only', SOFTWARE_MEASUREMENT, undefined));
  });

  it("cannot borrow a hardware platform's measurement or assurance", async () => {
    const appraisal = await appraise(offerOf('software-only', `sha256:${tpm.measurements}`, { format: 'tpm-v1' }), {
      tpm,
    });
    expect(appraisal).toMatchObject({ assurance: 'none', measurement: SOFTWARE_MEASUREMENT });
  });

  it('stops being enough once a policy names a platform, unless the policy says so', () => {
    const policies = [undefined, {}, { tpm }, { tpm, require: 'any' as const }];
    expect(policies.map((policy) => loadAttestationPolicy(policy).require)).toEqual([
      'none',
      'none',
      'hardware',
      'any',
    ]);
  });
});

describe('an offer', () => {
  it.each([
    ['an unknown platform', offerOf('constructor', 'm', {}), 'unknown platform'],
    ['a platform that the policy does not name', offerOf('tdx', 'm', {}), 'does not accept tdx'],
    ['no evidence', offerOf('tpm', 'm', null), 'no evidence'],
    ['a later evidence format', offerOf('tpm', 'm', { format: 'tpm-v2' }), 'evidence.format'],
    ['oversized evidence', offerOf('tpm', 'm', { format: 'tpm-v1', quote: 'A'.repeat(2000) }), 'evidence.quote'],
    [
      'a long chain',
      offerOf('tpm', 'm', { format: 'tpm-v1', quote: 'AA', signature: 'AA', certificates: Array(10_000).fill('AA') }),
      'evidence.certificates',
    ],
  ])('with %s is refused', (_, offer, reason) => expectRefusal(appraise(offer, { tpm }), reason));

  it('must hold a channel key in its one spelling', async () => {
    await expectRefusal(appraise(await createAttester().offer('AB'.repeat(32), NONCE), {}), 'lowercase hex');
  });

  it('of any other shape is a transport error, and evidence of any other shape a refusal', async () => {
    await fc.assert(
      fc.asyncProperty(fc.jsonValue(), async (value) => {
        expect(() => parseOffer(value)).toThrow(expect.objectContaining({ code: 'TRANSPORT_ERROR' }));
        const evidence = { format: 'tpm-v1', quote: value, signature: value, certificates: [value] };
        await expectRefusal(appraise(offerOf('tpm', 'm', evidence), { tpm }));
      }),
      { numRuns: 50 },
    );
  });
});

describe('settings', () => {
  it('can be parsed twice, as they are on the way from a file to a worker', () => {
    const policy = attestationPolicySchema.parse({
      tpm: { ...tpm, measurements: ` SHA256:${'AB'.repeat(32)}\n`, pcrs: [7, 0] },
    });
    expect(policy.tpm).toMatchObject({ measurements: [tpm.measurements], pcrs: [0, 7] });
    expect(attestationPolicySchema.parse(JSON.parse(JSON.stringify(policy)))).toEqual(policy);
    const attester = attesterSchema.parse({ platform: 'tpm', key: 0x81010002, certificates: 'ak.pem' });
    expect(attester).toMatchObject({ key: '0x81010002' });
    expect(attesterSchema.parse(attester)).toEqual(attester);
  });

  it('read a root as DER, or as PEM with a byte-order mark and CRLF', () => {
    for (const content of [root.der, `\ufeff${root.pem.replaceAll('\n', '\r\n')}`]) {
      expect(loadAttestationPolicy({ tpm: { ...tpm, roots: fileOf(content) } }).tpm?.roots[0]?.raw).toEqual(root.der);
    }
  });

  it('name the cause of a mistake at start-up', async () => {
    const missing = fileOf('');
    rmSync(missing);
    const mistakes = [
      [{ measurements: undefined }, 'tpm.measurements'],
      [{ measurements: 'ab'.repeat(48) }, '64 hex digits'],
      [{ measurement: 'ab' }, 'Unrecognized key'],
      [{ roots: missing }, missing],
      [{ roots: fileOf(Buffer.from(root.pem, 'utf16le')) }, 'ASCII text'],
      [{ roots: fileOf((await root.issue('Leaf')).pem) }, 'not a CA'],
      [{ crls: fileOf(root.pem) }, 'BEGIN X509 CRL'],
    ] as const;
    for (const [change, cause] of mistakes) {
      expect(() => loadAttestationPolicy({ tpm: { ...tpm, ...change } } as any)).toThrow(
        expect.objectContaining({ code: 'CONFIG_ERROR', message: expect.stringContaining(cause) }),
      );
    }
  });
});
