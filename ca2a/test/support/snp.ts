import { sign } from 'node:crypto';
import { simulatedReportDir } from './configfs.ts';
import { der, derInteger, extension, fileOf, type TestCertificate, testRoot } from './pki.ts';

export const SNP_MEASUREMENT = 'a1'.repeat(48);
const CHIP_ID = Buffer.alloc(64, 0xc1);
const amd = (arc: string, value: Uint8Array) => extension(`1.3.6.1.4.1.3704.1.${arc}`, value);

/** Bootloader 3, TEE 1, SNP 8 and microcode 209; Turin adds FMC 2. */
const LEVELS = [
  amd('3.1', derInteger(3)),
  amd('3.2', derInteger(1)),
  amd('3.3', derInteger(8)),
  amd('3.8', derInteger(209)),
];
const MILAN_TCB = [3, 1, 0, 0, 0, 0, 8, 209];
export const TURIN_TCB = [2, 3, 1, 8, 0, 0, 0, 209];
export const SIGNERS = {
  milan: [...LEVELS, amd('4', CHIP_ID)],
  wrapped: [...LEVELS, amd('4', der(0x04, CHIP_ID))],
  turin: [...LEVELS, amd('3.9', derInteger(2)), amd('4', CHIP_ID.subarray(0, 8))],
  vlek: [...LEVELS, amd('5', der(0x16, Buffer.from('cloud.example')))],
};

/** A report that `edit` may change before it is signed. */
export function snpReport(signer: TestCertificate, reportData: Uint8Array, edit?: (report: Buffer) => unknown) {
  const report = Buffer.alloc(1184);
  report.writeUInt32LE(2, 0x00);
  report.writeUInt32LE(0x30000, 0x08);
  report.writeUInt32LE(1, 0x34);
  report.set(reportData, 0x50);
  report.write(SNP_MEASUREMENT, 0x90, 'hex');
  report.set(MILAN_TCB, 0x180);
  report.set(CHIP_ID, 0x1a0);
  report.set(MILAN_TCB, 0x1f0);
  edit?.(report);
  const signature = sign('sha384', report.subarray(0, 0x2a0), { key: signer.privateKey, dsaEncoding: 'ieee-p1363' });
  report.set(signature.subarray(0, 48).reverse(), 0x2a0);
  report.set(signature.subarray(48).reverse(), 0x2a0 + 72);
  return report;
}

function certificateTable(entries: [guid: string, der: Buffer][]) {
  const index = Buffer.alloc(24 * (entries.length + 1));
  let offset = index.length;
  for (const [at, [guid, { length }]] of entries.entries()) {
    index.write(guid.replaceAll('-', ''), 24 * at, 'hex');
    index.writeUInt32LE(offset, 24 * at + 16);
    index.writeUInt32LE(length, 24 * at + 20);
    offset += length;
  }
  return Buffer.concat([index, ...entries.map(([, bytes]) => bytes)]);
}

/** An SEV-SNP guest under a test root, with settings for its attester and a policy that accepts it. */
export async function snpGuest() {
  const ark = await testRoot('Test ARK', { algorithm: 'rsaPss' });
  const ask = await ark.issue('Test ASK', { algorithm: 'rsaPss', ca: true, pathLength: 0 });
  const vcek = await ask.issue('Test VCEK', { algorithm: 'p384', extensions: SIGNERS.milan });
  const auxblob = certificateTable([
    ['c0b406a4-a803-4952-9743-3fb6014cd0ae', ark.der],
    ['4ab7b379-bbac-4fe4-a02f-05aef327c782', ask.der],
    ['63da758d-e664-4564-adc5-f4b93be8accd', vcek.der],
  ]);
  const reportDir = simulatedReportDir({
    provider: 'sev_guest',
    report: (inblob, privlevel) => ({
      outblob: snpReport(vcek, inblob, (r) => r.writeUInt32LE(privlevel(), 0x30)),
      auxblob,
    }),
  });
  const sevSnp = { roots: fileOf(ark.pem), measurements: SNP_MEASUREMENT, minTcb: { snp: 8, microcode: 209 } };
  return { ark, ask, vcek, attester: { platform: 'sev-snp' as const, reportDir }, policy: { sevSnp } };
}
