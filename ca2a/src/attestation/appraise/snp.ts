import { verify } from 'node:crypto';
import { snpEvidence } from '../evidence.ts';
import type { SnpPolicy } from '../policy.ts';
import { type Attested, demand, demandListed, readEvidence } from '../refusal.ts';
import { isZero, parseSnpReport, type SnpReport } from '../snp-report.ts';
import { type Certificate, checkPolicyCrls, verifyChain } from './chain.ts';

/** Extensions of the VCEK and VLEK certificates. */
const Oid = {
  bootloader: '1.3.6.1.4.1.3704.1.3.1',
  tee: '1.3.6.1.4.1.3704.1.3.2',
  snp: '1.3.6.1.4.1.3704.1.3.3',
  microcode: '1.3.6.1.4.1.3704.1.3.8',
  fmc: '1.3.6.1.4.1.3704.1.3.9',
  hwId: '1.3.6.1.4.1.3704.1.4',
  cspId: '1.3.6.1.4.1.3704.1.5',
} as const;

/** Which byte of a TCB_VERSION holds each patch level. Turin added the FMC and moved the rest. */
type TcbLayout = readonly (readonly [part: keyof SnpPolicy['minTcb'], byte: number])[];
const MILAN: TcbLayout = [
  ['bootloader', 0],
  ['tee', 1],
  ['snp', 6],
  ['microcode', 7],
];
const TURIN: TcbLayout = [
  ['fmc', 0],
  ['bootloader', 1],
  ['tee', 2],
  ['snp', 3],
  ['microcode', 7],
];

export async function appraiseSnp(input: unknown, policy: SnpPolicy, now: number): Promise<Attested> {
  const evidence = readEvidence(snpEvidence, input);
  const report = parseSnpReport(evidence.report);
  const name = report.signingKey.toUpperCase();
  const path = verifyChain(name, evidence.certificates, policy.roots, now);
  const [signer] = path;
  demand(
    signer.key.asymmetricKeyDetails?.namedCurve === 'secp384r1' &&
      verify('sha384', report.signed, { key: signer.key, dsaEncoding: 'ieee-p1363' }, report.signature),
    `The SEV-SNP report is not signed by the ${name}.`,
  );
  await checkPolicyCrls(name, path, policy.crls, now);
  checkSigner(report, signer, policy);
  checkTcb(report, signer, policy);
  checkGuest(report, policy);
  const measurement = demandListed('launch measurement', report.measurement, policy.measurements);
  return { measurement: `sha384:${measurement}`, binding: report.reportData };
}

function checkSigner({ signingKey, chipId }: SnpReport, signer: Certificate, policy: SnpPolicy): void {
  if (signingKey === 'vlek') {
    demand(policy.allowVlek, 'The SEV-SNP report is signed by a VLEK, which the attestation policy does not allow.');
    demand(extension(signer, Oid.cspId), 'The certificate of the SEV-SNP report is not a VLEK.');
    return;
  }
  const hwId = unwrapped(extension(signer, Oid.hwId));
  demand(hwId?.length, 'The certificate of the SEV-SNP report is not a VCEK.');
  // A host may mask the chip id, and Turin's is only eight bytes long.
  demand(isZero(chipId) || Buffer.concat([hwId], chipId.length).equals(chipId), 'The VCEK belongs to another chip.');
}

/** AMD has issued the chip id both bare and as a DER octet string. Bare ones have 8 or 64 bytes, so length tells. */
function unwrapped(hwId: Buffer | undefined): Buffer | undefined {
  const wrapped = hwId?.[0] === 0x04 && (hwId[1] === 8 || hwId[1] === 64) && hwId.length === hwId[1] + 2;
  return wrapped ? hwId.subarray(2) : hwId;
}

/** Old firmware can write any level into a report, but cannot get the key that AMD certifies for a newer one. */
function checkTcb({ reportedTcb, launchTcb }: SnpReport, signer: Certificate, { minTcb }: SnpPolicy): void {
  for (const [part, byte] of extension(signer, Oid.fmc) ? TURIN : MILAN) {
    const level = reportedTcb.readUInt8(byte);
    const derInteger = Buffer.from(level < 0x80 ? [2, 1, level] : [2, 2, 0, level]);
    demand(
      extension(signer, Oid[part])?.equals(derInteger),
      `The SEV-SNP report states a ${part} level that its certificate does not.`,
    );
    // A guest that started under old firmware may have been tampered with before the update.
    const lowest = Math.min(level, launchTcb.readUInt8(byte));
    demand(lowest >= minTcb[part], `The guest has run at ${part} level ${lowest}, below the policy's ${minTcb[part]}.`);
  }
}

function checkGuest(report: SnpReport, policy: SnpPolicy): void {
  demand(!report.debugAllowed, 'The SEV-SNP guest allows debugging, so its host can read its memory.');
  demand(!report.migrationAgentAllowed, 'The SEV-SNP guest allows a migration agent, which can export its memory.');
  demand(
    report.vmpl <= policy.maxVmpl,
    `The report comes from VMPL ${report.vmpl}, above the policy's ${policy.maxVmpl}.`,
  );
  demand(
    policy.allowSmt || !(report.smtAllowed || report.smtEnabled),
    'The SEV-SNP guest may share a core, which the attestation policy does not allow.',
  );
  demand(
    report.guestSvn >= policy.minGuestSvn,
    `The guest's security version is ${report.guestSvn}, below the policy's ${policy.minGuestSvn}.`,
  );
  demandListed('host data', report.hostData, policy.hostData);
}

function extension({ fields }: Certificate, oid: string): Buffer | undefined {
  const found = fields.getExtension(oid);
  return found ? Buffer.from(found.value) : undefined;
}
