import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { describeWith, readVector, vectorPath } from '../../test/support/needs.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { appraiseSnp } from '../src/attestation/appraise/snp.ts';
import { derBlocks } from '../src/attestation/evidence.ts';
import { createAttester, loadAttestationPolicy } from '../src/attestation/index.ts';
import { bindingOf } from '../src/attestation/offer.ts';
import { appraise, base64url, expectRefusal, KEY, NONCE, offerOf, withBitFlipped } from './support/appraisal.ts';
import { simulatedReportDir } from './support/configfs.ts';
import { fileOf } from './support/pki.ts';
import { SIGNERS, SNP_MEASUREMENT, snpGuest, snpReport, TURIN_TCB } from './support/snp.ts';

const evidenceOf = (report: Uint8Array, chain: Uint8Array[]) => ({
  format: 'sev-snp-v1',
  report: base64url(report),
  certificates: chain.map(base64url),
});

describeWith(['vectors'], 'the report recorded on a Milan', () => {
  const expected = readVector('attestation', 'expected.json')['sev-snp'];
  const path = (name: string) => vectorPath('attestation', 'sev-snp', name);
  const report = readFileSync(path('report.bin'));
  const chain = [readFileSync(path('vcek.der')), ...derBlocks(readFileSync(path('ask_ark.pem')), 'CERTIFICATE')];
  const policyWith = (change = {}) =>
    loadAttestationPolicy({
      sevSnp: {
        roots: path('ask_ark.pem'),
        measurements: expected.measurement,
        minTcb: expected.reported_tcb,
        ...change,
      },
    }).sevSnp!;
  const policy = policyWith();
  const time = expected.verification_time_unix;

  it('verifies at its stated time, to the ARK and not the ASK beside it', async () => {
    const { measurement, binding } = await appraiseSnp(evidenceOf(report, chain), policy, time);
    expect([measurement, Buffer.from(binding).toString('hex')]).toEqual([
      `sha384:${expected.measurement}`,
      expected.report_data,
    ]);
    expect(policy.roots.map((root) => root.fingerprint256.replaceAll(':', '').toLowerCase())).toEqual([
      expected.root_sha256,
    ]);
  });

  it('is refused for another measurement, newer firmware, shared cores or a time outside its dates', async () => {
    const evidence = evidenceOf(report, chain);
    await expectRefusal(
      appraiseSnp(evidence, policyWith({ measurements: SNP_MEASUREMENT }), time),
      'launch measurement',
    );
    await expectRefusal(appraiseSnp(evidence, policyWith({ minTcb: { microcode: 116 } }), time), 'microcode level 115');
    await expectRefusal(appraiseSnp(evidence, policyWith({ allowSmt: false }), time), 'share a core');
    const [from, to] = expected.certificates_valid.map((date: string) => Date.parse(date) / 1000);
    await expectRefusal(appraiseSnp(evidence, policy, from - 1), 'not valid before');
    await expectRefusal(appraiseSnp(evidence, policy, to + 1), 'expired');
  });

  it('is refused with any one bit changed or any end cut off, in the report or its VCEK', async () => {
    const damage = (bytes: Buffer) =>
      fc.oneof(
        { weight: 3, arbitrary: fc.nat(8 * bytes.length - 1).map((bit) => withBitFlipped(bytes, bit)) },
        { weight: 1, arbitrary: fc.nat(bytes.length - 1).map((size) => bytes.subarray(0, size)) },
      );
    const damaged = fc.oneof(
      damage(report).map((bytes) => evidenceOf(bytes, chain)),
      damage(chain[0]!).map((bytes) => evidenceOf(report, [bytes, ...chain.slice(1)])),
    );
    await fc.assert(
      fc.asyncProperty(fc.noBias(damaged), (evidence) => expectRefusal(appraiseSnp(evidence, policy, time))),
    );
  });
});

const guest = await snpGuest();
const { ark, ask, vcek } = guest;
const binding = bindingOf('sev-snp', KEY, NONCE);

function appraiseEdited(edit: (report: Buffer) => unknown, policy = {}, signer = vcek) {
  const evidence = evidenceOf(snpReport(signer, binding, edit), [signer.der, ask.der]);
  return appraise(offerOf('sev-snp', `sha384:${SNP_MEASUREMENT}`, evidence), {
    sevSnp: { ...guest.policy.sevSnp, ...policy },
  });
}

describe('a well-signed report', () => {
  it.each<[string, (report: Buffer) => unknown, object, string]>([
    ['debugging', (r) => r.writeUInt32LE(0xb0000, 0x08), {}, 'debugging'],
    ['a migration agent', (r) => r.writeUInt32LE(0x70000, 0x08), {}, 'migration agent'],
    ['VMPL 1', (r) => r.writeUInt32LE(1, 0x30), {}, 'VMPL 1'],
    ['a request by the host', (r) => r.writeUInt32LE(0xffffffff, 0x30), { maxVmpl: 3 }, 'VMPL'],
    ['a TCB that the VCEK does not certify', (r) => r.writeUInt8(9, 0x186), {}, 'snp level that its certificate'],
    ['a launch under old firmware', (r) => r.writeUInt8(7, 0x1f6), {}, 'snp level 7'],
    ['another chip', (r) => r.writeUInt8(0, 0x1df), {}, 'another chip'],
    ['an old guest', (r) => r.writeUInt32LE(1, 0x04), { minGuestSvn: 2 }, 'security version is 1'],
    ['other host data', () => {}, { hostData: '11'.repeat(32) }, 'host data'],
    ['another measurement', (r) => r.writeUInt8(0, 0x90), {}, 'launch measurement'],
    ['another binding', (r) => r.writeUInt8(1, 0x8f), {}, 'another channel key or nonce'],
    ['an unknown version', (r) => r.writeUInt32LE(6, 0x00), {}, 'version'],
    ['an unknown algorithm', (r) => r.writeUInt32LE(2, 0x34), {}, 'P-384'],
    ['no signing key', (r) => r.writeUInt32LE(7 << 2, 0x48), {}, 'neither a VCEK nor a VLEK'],
  ])('is refused for %s', (_, edit, policy, reason) => expectRefusal(appraiseEdited(edit, policy), reason));

  it('passes with a masked chip id, and at the edge of each limit', async () => {
    const edit = (r: Buffer) => r.fill(0, 0x1a0, 0x1e0).fill(2, 0x04, 0x05).fill(2, 0x30, 0x31).fill(0x02, 0x0a, 0x0b);
    const policy = { minGuestSvn: 2, maxVmpl: 2, allowSmt: false, hostData: '00'.repeat(32) };
    expect(await appraiseEdited(edit, policy)).toMatchObject({ assurance: 'hardware' });
  });

  it('is matched with a chip id that its VCEK wraps in DER', async () => {
    const signer = await ask.issue('Newer VCEK', { algorithm: 'p384', extensions: SIGNERS.wrapped });
    expect(await appraiseEdited(() => {}, {}, signer)).toMatchObject({ assurance: 'hardware' });
    const elsewhere = appraiseEdited((report) => report.fill(1, 0x1df, 0x1e0), {}, signer);
    await expectRefusal(elsewhere, 'another chip');
  });

  it("from a Turin is read in Turin's layout", async () => {
    const signer = await ask.issue('Turin VCEK', { algorithm: 'p384', extensions: SIGNERS.turin });
    const edit = (report: Buffer) => {
      for (const offset of [0x180, 0x1f0]) report.set(TURIN_TCB, offset);
      report.fill(0, 0x1a8, 0x1e0);
    };
    expect(await appraiseEdited(edit, { minTcb: { fmc: 2, snp: 8 } }, signer)).toMatchObject({ assurance: 'hardware' });
    await expectRefusal(appraiseEdited(edit, { minTcb: { fmc: 3 } }, signer), 'fmc level 2');
  });

  it('from a VLEK passes only where the policy allows one, whatever the report calls it', async () => {
    const vlek = await ask.issue('VLEK', { algorithm: 'p384', extensions: SIGNERS.vlek });
    const edit = (report: Buffer) => report.writeUInt32LE(1 << 2, 0x48);
    expect(await appraiseEdited(edit, { allowVlek: true }, vlek)).toMatchObject({ assurance: 'hardware' });
    await expectRefusal(appraiseEdited(edit, {}, vlek), 'does not allow');
    await expectRefusal(
      appraiseEdited(() => {}, {}, vlek),
      'not a VCEK',
    );
  });
});

describe('the attester', () => {
  it('makes an offer that appraises as hardware, and leaves no report behind', async () => {
    const appraisal = await appraise(await createAttester(guest.attester).offer(KEY, NONCE), guest.policy);
    expect(appraisal).toEqual({
      assurance: 'hardware',
      platform: 'sev-snp',
      measurement: `sha384:${SNP_MEASUREMENT}`,
      publicKey: KEY,
    });
    expect(readdirSync(guest.attester.reportDir)).toEqual([]);
  });

  it('makes evidence that serves no other key, nonce or stated measurement', async () => {
    const attester = createAttester(guest.attester);
    const measurement = `sha384:${SNP_MEASUREMENT}`;
    for (const [key, nonce] of [
      ['04'.repeat(32), NONCE],
      [KEY, 'old'],
    ] as const) {
      const { evidence } = (await attester.offer(key, nonce)).attestation;
      await expectRefusal(
        appraise(offerOf('sev-snp', measurement, evidence), guest.policy),
        'another channel key or nonce',
      );
    }
    const { evidence } = (await attester.offer(KEY, NONCE)).attestation;
    await expectRefusal(appraise(offerOf('sev-snp', 'sha384:00', evidence), guest.policy), 'states a measurement');
  });

  it('asks at its own VMPL', async () => {
    await expectRefusal(
      appraise(await createAttester({ ...guest.attester, vmpl: 2 }).offer(KEY, NONCE), guest.policy),
      'VMPL 2',
    );
  });

  it("is refused as soon as the ARK's list names the ASK, with no restart", async () => {
    const crls = fileOf(await ark.crl());
    const policy = loadAttestationPolicy({ sevSnp: { ...guest.policy.sevSnp, crls } }).sevSnp!;
    const { evidence } = (await createAttester(guest.attester).offer(KEY, NONCE)).attestation;
    await appraiseSnp(evidence, policy, Date.now() / 1000);
    writeFileSync(crls, await ark.crl([ask]));
    await expectRefusal(appraiseSnp(evidence, policy, Date.now() / 1000), 'revoked');
  });

  it('names the cause when it can get no evidence, and takes certificates from a file', async () => {
    const guestWith = (provider: string, extra = {}) =>
      simulatedReportDir({
        provider,
        report: (inblob) => ({ outblob: snpReport(vcek, inblob), auxblob: '', ...extra }),
      });
    const offerFrom = (reportDir: string, certificates?: string[]) =>
      createAttester({ platform: 'sev-snp', reportDir, certificates }).offer(KEY, NONCE);
    for (const [reportDir, cause] of [
      [join(scratchDir(), 'absent'), 'needs a confidential guest'],
      [guestWith('tdx_guest'), 'provider is tdx_guest'],
      [guestWith('sev_guest', { generation: '3\n' }), 'another process'],
      [guestWith('sev_guest'), 'does not supply the certificates'],
    ] as const) {
      await expect(offerFrom(reportDir)).rejects.toMatchObject({
        code: 'ATTESTATION_UNSUPPORTED',
        message: expect.stringContaining(cause),
      });
    }
    const offer = await offerFrom(guestWith('sev_guest'), [fileOf(vcek.der), fileOf(ask.pem + ark.pem)]);
    expect(await appraise(offer, guest.policy)).toMatchObject({ assurance: 'hardware' });
  });

  it('sheds a flood of requests, and then works again', async () => {
    const attester = createAttester(guest.attester);
    const results = await Promise.allSettled(Array.from({ length: 34 }, () => attester.offer(KEY, NONCE)));
    expect(results.flatMap((result) => (result.status === 'rejected' ? [result.reason.code] : []))).toEqual([
      'OVERLOADED',
      'OVERLOADED',
    ]);
    await expect(attester.offer(KEY, NONCE)).resolves.toMatchObject({ channel_public_key: KEY });
  });
});
