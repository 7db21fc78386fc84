import { createPublicKey, sign, X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { KeyUsageFlags, KeyUsagesExtension } from '@peculiar/x509';
import fc from 'fast-check';
import { describe, expect, it, onTestFinished } from 'vitest';
import { describeWith, readVector, vectorPath } from '../../test/support/needs.ts';
import { createAttester } from '../src/attestation/index.ts';
import { bindingOf } from '../src/attestation/offer.ts';
import { parseTpmQuote, verifyTpmSignature } from '../src/attestation/tpm-quote.ts';
import { appraise, base64url, expectRefusal, KEY, NONCE, offerOf, withBitFlipped } from './support/appraisal.ts';
import { type CertificateOptions, extension, fileOf, type TestCertificate, testRoot } from './support/pki.ts';
import { AK_USAGE, SWTPM_PROGRAMS, startSwtpm } from './support/swtpm.ts';

const hex = (text: string) => Buffer.from(text.replaceAll(' ', ''), 'hex');
const refusal = expect.objectContaining({ code: 'ATTESTATION_FAILED' });
const evidenceOf = (quote: Buffer, signature: Buffer, chain: Buffer[]) => ({
  format: 'tpm-v1',
  quote: base64url(quote),
  signature: base64url(signature),
  certificates: chain.map(base64url),
});

describeWith(['vectors'], 'the quote recorded on an Azure vTPM', () => {
  const expected = readVector('attestation', 'expected.json').tpm;
  const read = (name: string) => readFileSync(vectorPath('attestation', 'tpm', name));
  const quote = read('quote.msg');
  // The recording holds a bare signature: RSASSA, SHA-256, 256 bytes.
  const signature = Buffer.concat([hex('0014 000b 0100'), read('quote.sig')]);
  const key = createPublicKey(read('ak.pub'));

  it('parses, and verifies under its key', () => {
    const { extraData, pcrs, pcrDigest } = parseTpmQuote(quote);
    expect([Buffer.from(extraData), pcrs, pcrDigest]).toEqual([
      hex(expected.extra_data),
      [0, 1, 2, 3, 4, 5, 6, 7],
      hex(expected.pcr_digest),
    ]);
    expect(() => verifyTpmSignature(quote, signature, key)).not.toThrow();
  });

  it('is refused under the certificate of another key, however well that chains', async () => {
    const root = await testRoot('Root');
    const policy = { tpm: { roots: fileOf(root.pem), measurements: expected.measurement } };
    const offerUnder = (der: Buffer) => offerOf('tpm', expected.measurement, evidenceOf(quote, signature, [der]));
    const unrelated = read('unrelated_ak_cert.der');
    const spki = new X509Certificate(unrelated).publicKey.export({ format: 'der', type: 'spki' });
    await expectRefusal(appraise(offerUnder(unrelated), policy), 'does not chain');
    await expectRefusal(
      appraise(offerUnder((await root.issue('AK', { spki })).der), policy),
      'not signed by the attestation key',
    );
  });

  it('is refused when cut or lengthened, or with any one bit changed', () => {
    for (let size = 0; size <= quote.length + 1; size++) {
      if (size !== quote.length) expect(() => parseTpmQuote(Buffer.concat([quote], size))).toThrow(refusal);
    }
    fc.assert(
      fc.property(fc.nat(8 * quote.length - 1), fc.nat(8 * signature.length - 1), (quoteBit, signatureBit) => {
        expect(() => verifyTpmSignature(withBitFlipped(quote, quoteBit), signature, key)).toThrow(refusal);
        expect(() => verifyTpmSignature(quote, withBitFlipped(signature, signatureBit), key)).toThrow(refusal);
        expect(() => verifyTpmSignature(quote, signature.subarray(0, signatureBit >> 3), key)).toThrow(refusal);
      }),
    );
  });
});

it('any bytes after a valid start are refused cleanly', () => {
  fc.assert(
    fc.property(fc.uint8Array({ max: 3, maxLength: 60, size: 'max' }), (bytes) => {
      expect(() => parseTpmQuote(Buffer.concat([hex('ff544347 8018'), bytes]))).toThrow(refusal);
    }),
  );
});

describe('a well-signed quote', async () => {
  const DIGEST = 'cd'.repeat(32);
  const root = await testRoot('Root');
  const ca = await root.issue('CA', { ca: true, pathLength: 0 });
  const akOf = (issuer: TestCertificate, options: CertificateOptions = {}) =>
    issuer.issue('AK', { extensions: AK_USAGE, ...options });
  const ak = await akOf(ca);
  const under = async (issuer: TestCertificate, ...above: TestCertificate[]) => ({
    chain: [await akOf(issuer), issuer, ...above],
  });
  const leaf = async (options: CertificateOptions) => ({ chain: [await akOf(ca, options), ca] });
  const crls = async (...lists: Promise<Buffer>[]) => ({ policy: { crls: (await Promise.all(lists)).map(fileOf) } });

  function appraiseWith({
    start = 'ff544347 8018',
    selection = '00000001 000b 03 ff0000',
    chain = [ak, ca],
    policy = {},
  }) {
    const binding = Buffer.from(bindingOf('tpm', KEY, NONCE)).toString('hex');
    const quote = hex(`${start} 0000 0020 ${binding} ${'00'.repeat(25)} ${selection} 0020 ${DIGEST}`);
    const raw = sign('sha256', quote, { key: chain[0]!.privateKey, dsaEncoding: 'ieee-p1363' });
    const signature = hex(`0018 000b 0020 ${raw.toString('hex', 0, 32)} 0020 ${raw.toString('hex', 32)}`);
    const offer = offerOf(
      'tpm',
      `sha256:${DIGEST}`,
      evidenceOf(
        quote,
        signature,
        chain.map(({ der }) => der),
      ),
    );
    return appraise(offer, { tpm: { roots: fileOf(root.pem), measurements: DIGEST, ...policy } });
  }

  it.each<[string, object, string]>([
    ['the wrong magic', { start: '00544347 8018' }, 'not made by a TPM'],
    ['another kind of attestation', { start: 'ff544347 8017' }, 'not a quote'],
    ['PCRs that anyone can reset and fill', { selection: '00000001 000b 03 0000ff' }, 'exactly the PCRs'],
    ['the SHA-1 bank', { selection: '00000001 0004 03 ff0000' }, 'SHA-256 bank'],
    ['another measurement', { policy: { measurements: '00'.repeat(32) } }, 'PCR digest'],
    ['a key not certified for attestation', await leaf({ extensions: [] }), 'not for an attestation key'],
    [
      'a key not certified for signing',
      await leaf({ extensions: [new KeyUsagesExtension(KeyUsageFlags.keyAgreement)] }),
      'not for signing',
    ],
    [
      'an unknown critical extension',
      await leaf({ extensions: [extension('1.2.3', hex('0500'), true)] }),
      'critical extension',
    ],
    ['an expired key', await leaf({ valid: [-9, -1] }), 'expired'],
    ['a key not yet valid', await leaf({ valid: [1, 9] }), 'not valid before'],
    ['a CA as the key', await leaf({ ca: true }), 'is a CA certificate'],
    ['an expired CA', await under(await root.issue('Old CA', { ca: true, valid: [-9, -1] })), 'expired'],
    ['an issuer that is no CA', await under(ak, ca), 'does not chain'],
    ['a chain longer than its CA allows', await under(await ca.issue('Sub CA', { ca: true }), ca), 'longer than'],
    ['a root that only shares the name', await under(await testRoot('Root')), 'does not chain'],
    ['a missing intermediate', { chain: [ak] }, 'does not chain'],
    ['a revoked key', await crls(ca.crl([ak])), 'revoked'],
    ['a revoked CA', await crls(ca.crl(), root.crl([ca])), 'revoked'],
    ['a lapsed revocation list', await crls(ca.crl([], [-9, -1])), 'lapsed'],
    ["only a stranger's revocation list", await crls((await testRoot('Other')).crl()), 'is missing'],
  ])('is refused for %s', (_, options, reason) => expectRefusal(appraiseWith(options), reason));

  it.each<[string, object]>([
    ['with the root sent along', { chain: [ak, ca, root] }],
    ['when only other keys are revoked', await crls(ca.crl([await akOf(ca)]), root.crl())],
    ['over the PCRs that the policy names', { selection: '00000001 000b 03 810400', policy: { pcrs: [10, 0, 7] } }],
    [
      'without the key usage if the policy waives it',
      { ...(await leaf({ extensions: [] })), policy: { requireAkUsage: false } },
    ],
  ])('passes %s', async (_, options) => {
    expect(await appraiseWith(options)).toMatchObject({ assurance: 'hardware' });
  });
});

describeWith(SWTPM_PROGRAMS, 'a live quote from swtpm', () => {
  it.each(['ecc', 'rsa', 'pss'] as const)(
    'under the %s key appraises until something else is measured',
    async (keyType) => {
      const tpm = await startSwtpm('agent 1.0', keyType);
      onTestFinished(tpm.close);
      const attester = createAttester(tpm.attester);
      for (const offer of await Promise.all([attester.offer(KEY, NONCE), attester.offer(KEY, NONCE)])) {
        const measurement = `sha256:${tpm.policy.tpm.measurements}`;
        expect(await appraise(offer, tpm.policy)).toEqual({
          assurance: 'hardware',
          platform: 'tpm',
          measurement,
          publicKey: KEY,
        });
      }
      await tpm.measure('something else');
      await expectRefusal(appraise(await attester.offer(KEY, NONCE), tpm.policy), 'PCR digest');
    },
  );

  it('that cannot be made is an error, never a software-only offer', async () => {
    const tpm = await startSwtpm('agent 1.0');
    onTestFinished(tpm.close);
    const failure = { code: 'ATTESTATION_UNSUPPORTED', message: expect.stringContaining('tpm2_quote failed (ERROR') };
    await expect(createAttester({ ...tpm.attester, key: '0x81010003' }).offer(KEY, NONCE)).rejects.toMatchObject(
      failure,
    );
    await tpm.close();
    await expect(createAttester(tpm.attester).offer(KEY, NONCE)).rejects.toMatchObject(failure);
  });
});
