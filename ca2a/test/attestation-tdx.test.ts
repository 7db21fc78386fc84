import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { describeWith, readVector, vectorPath } from '../../test/support/needs.ts';
import { appraiseTdx } from '../src/attestation/appraise/tdx.ts';
import { createAttester, loadAttestationPolicy } from '../src/attestation/index.ts';
import { bindingOf } from '../src/attestation/offer.ts';
import { parseTdxQuote } from '../src/attestation/tdx-quote.ts';
import { appraise, base64url, expectRefusal, KEY, NONCE, offerOf, withBitFlipped } from './support/appraisal.ts';
import { fileOf, inDays, NOW, testRoot } from './support/pki.ts';
import { type CollateralOptions, PCK_EXTENSIONS, type QuoteOptions, TDX_MEASUREMENT, tdxGuest } from './support/tdx.ts';

const evidenceOf = (quote: Uint8Array, collateral?: object) => ({
  format: 'tdx-v1',
  quote: base64url(quote),
  collateral,
});

describeWith(['vectors'], 'the quote recorded on a TDX host', () => {
  const expected = readVector('attestation', 'expected.json').tdx;
  const path = (name: string) => vectorPath('attestation', 'tdx', name);
  const quote = readFileSync(path('quote.bin'));
  const collateral = readVector('attestation', 'tdx', 'collateral.json');
  const [rtmr0, rtmr1, rtmr2, rtmr3] = expected.rtmr;
  const settings = {
    roots: path('intel_sgx_root_ca.pem'),
    measurements: expected.measurement,
    rtmr0,
    rtmr1,
    rtmr2,
    rtmr3,
  };
  const check = (evidence: object, change = {}, time = expected.verification_time_unix) =>
    appraiseTdx(evidence, loadAttestationPolicy({ tdx: { ...settings, ...change } }).tdx!, time);

  it("verifies at its stated time, with its own collateral or the policy's", async () => {
    const { measurement, binding } = await check(evidenceOf(quote, collateral));
    expect([measurement, Buffer.from(binding).toString('hex')]).toEqual([
      `sha384:${expected.measurement}`,
      expected.report_data,
    ]);
    expect(await check(evidenceOf(quote), { collateral: path('collateral.json') })).toMatchObject({ measurement });
  });

  it('is refused for another measurement, today, and once the first part of its collateral has lapsed', async () => {
    const evidence = evidenceOf(quote, collateral);
    await expectRefusal(check(evidence, { measurements: TDX_MEASUREMENT }), 'MRTD');
    await expectRefusal(check(evidence, {}, NOW), 'lapsed');
    await expectRefusal(
      check(evidence, {}, Date.parse(expected.collateral_valid[1]) / 1000 + 1),
      'revocation list for the PCK chain has lapsed',
    );
  });

  it('is refused with one bit changed in any signed part', async () => {
    // The header, the body, the signature, the attestation key, the QE report, its signature and the auth data.
    for (const at of [20, 200, 631, 640, 710, 800, 1160, 1230]) {
      await expectRefusal(check(evidenceOf(withBitFlipped(quote, 8 * at), collateral)), 'does not verify');
    }
    const edited = { ...collateral, tcb_info: collateral.tcb_info.replace('OutOfDate', 'UpToDate') };
    await expectRefusal(check(evidenceOf(quote, edited)), 'Signature is invalid for tcb_info');
  });

  it('is refused cleanly by the parser when cut, and never crashes it when damaged', () => {
    const refusal = expect.objectContaining({ code: 'ATTESTATION_FAILED' });
    const size = fc.nat(quote.length - expected.trailing_bytes - 1);
    const framing = fc.constantFrom(0, 1, 4, 632, 635, 764, 766, 769, 1218, 1219, 1252, 1254, 1257);
    fc.assert(
      fc.property(size, fc.oneof(framing, size), fc.nat(255), (cut, at, value) => {
        expect(() => parseTdxQuote(quote.subarray(0, cut))).toThrow(refusal);
        try {
          parseTdxQuote(Buffer.from(quote).fill(value, at, at + 1));
        } catch (error) {
          expect(error).toEqual(refusal);
        }
      }),
      { numRuns: 300 },
    );
  });
});

const guest = await tdxGuest();
const { root, platformCa, pck, tcbSigner } = guest;

function appraiseWith({ policy, ...options }: QuoteOptions & CollateralOptions & { policy?: object }) {
  const evidence = evidenceOf(guest.quote(bindingOf('tdx', KEY, NONCE), options), guest.collateral(options));
  return appraise(offerOf('tdx', `sha384:${TDX_MEASUREMENT}`, evidence), { tdx: { ...guest.policy.tdx, ...policy } });
}

describe('a well-signed quote', async () => {
  const body = (at: number, value: number) => ({ editBody: (bytes: Buffer) => bytes.writeUInt8(value, at) });
  const qe = (at: number, value: number) => ({ editQeReport: (bytes: Buffer) => bytes.writeUInt8(value, at) });
  const other = '11'.repeat(48);
  const impostor = await testRoot('Test PCK Platform CA');
  const issuedByPck = await pck.issue('Forged PCK', { extensions: PCK_EXTENSIONS });

  it.each<[string, Parameters<typeof appraiseWith>[0], string]>([
    ['debug mode', body(120, 1), 'debug mode'],
    ['profiling', body(120, 0x10), 'profile'],
    ['no SEPT_VE_DISABLE', body(123, 0), 'SEPT_VE_DISABLE'],
    ['being migratable', body(123, 0x30), 'migratable'],
    ['an old module of major version 0', { editBody: (bytes) => bytes.set([3, 0]) }, 'platform is older'],
    ['a quoting enclave in debug mode', qe(48, 0x13), 'quoting enclave is not one'],
    ['another enclave of the same signer', qe(256, 1), 'quoting enclave is not one'],
    ['another MISCSELECT', qe(16, 1), 'quoting enclave is not one'],
    ["SGX's collateral", { tcbInfo: { id: 'SGX' } }, 'not for TDX'],
    ['old microcode', body(2, 2), 'OutOfDate'],
    ['a revoked TCB', body(2, 1), 'Revoked'],
    ['an old TDX module', body(0, 3), 'OutOfDate'],
    ['a TDX module older than any listed', body(0, 1), 'older than any'],
    ['an unknown TDX module', body(1, 2), 'TDX module is not one'],
    ["another signer's TDX module", body(64, 1), 'TDX module is not one'],
    ['TDX module attributes', body(112, 1), 'TDX module is not one'],
    ['another binding', body(583, 1), 'another channel key or nonce'],
    ['an old quoting enclave', qe(258, 3), 'OutOfDate'],
    ["another signer's quoting enclave", qe(128, 0), 'MRSIGNER'],
    [
      'a key that the quoting enclave did not vouch for',
      { editQeReport: (bytes) => bytes.fill(0, 320) },
      'hash mismatch',
    ],
    ['another RTMR0', { policy: { rtmr0: other } }, 'RTMR0'],
    ['another RTMR3', { policy: { rtmr3: other } }, 'RTMR3'],
    ['another MRCONFIGID', { policy: { mrConfigId: other } }, 'MRCONFIGID'],
    ['an old evaluation', { policy: { minTcbEvaluation: 18 } }, 'evaluation 17'],
    ['a lapsed QE identity', { qeIdentity: { nextUpdate: inDays(-0.5).toISOString() } }, 'lapsed'],
    ["another platform's collateral", { tcbInfo: { fmspc: '000000000000' } }, 'another FMSPC'],
    [
      'collateral that the PCK signed for itself',
      { signers: [pck, platformCa, root] },
      'TCB signing certificate does not chain',
    ],
    ['a PCK issued by a PCK', { chain: [issuedByPck, pck, platformCa, root] }, 'does not chain'],
    ['a revoked PCK', { pckCrl: await platformCa.crl([pck]) }, 'revoked'],
    ['a revoked TCB signer', { rootCrl: await root.crl([tcbSigner]) }, 'revoked'],
    ['a forged revocation list', { pckCrl: await impostor.crl() }, 'not signed by its CA'],
    ["another CA's revocation list", { pckCrl: await root.crl() }, 'is missing'],
    ['an unreadable revocation list', { pckCrl: Buffer.from('junk') }, 'malformed'],
    ['a policy that pins the PCK CA', { policy: { roots: fileOf(platformCa.pem) } }, "pin Intel's root"],
    ['another root', { policy: { roots: fileOf(impostor.pem) } }, 'does not chain'],
  ])('is refused for %s', (_, options, reason) => expectRefusal(appraiseWith(options), reason));

  it.each<[string, Parameters<typeof appraiseWith>[0]]>([
    ['in version 5', { version: 5 }],
    ['with a TDX 1.5 body that names a service TD', { version: 5, bodyType: 3, ...body(600, 1) }],
    ['with an extended TDX 1.5 body', { version: 5, bodyType: 4, ...body(660, 7) }],
    ["from a newer module whose own level is below the platform's first", { editBody: (bytes) => bytes.set([3, 3]) }],
    ['with LASS', body(123, 0x18)],
    ['with ICSSD', body(122, 1)],
    ['from a module of major version 0', body(1, 0)],
    ['with a status that the policy lists', { ...body(2, 2), policy: { tcbStatuses: ['UpToDate', 'OutOfDate'] } }],
  ])('passes %s', async (_, options) => {
    expect(await appraiseWith(options)).toMatchObject({ assurance: 'hardware' });
  });

  it("is judged by the policy's collateral for its platform, not by its own", async () => {
    const files = [{ tcbInfo: { fmspc: '000000000000' } }, { pckCrl: await platformCa.crl([pck]) }].map((options) =>
      fileOf(`\ufeff${JSON.stringify(guest.collateral(options))}\r\n`),
    );
    await expectRefusal(appraiseWith({ policy: { collateral: files } }), 'revoked');
    await expectRefusal(appraiseWith({ policy: { collateral: files[0] } }), 'no collateral for the platform');
  });
});

it('the attester makes an offer that appraises as hardware, given collateral', async () => {
  const appraisal = await appraise(await createAttester(guest.attester).offer(KEY, NONCE), guest.policy);
  expect(appraisal).toEqual({
    assurance: 'hardware',
    platform: 'tdx',
    measurement: `sha384:${TDX_MEASUREMENT}`,
    publicKey: KEY,
  });
  const bare = await createAttester({ ...guest.attester, collateral: undefined }).offer(KEY, NONCE);
  await expectRefusal(appraise(bare, guest.policy), 'has collateral');
});
