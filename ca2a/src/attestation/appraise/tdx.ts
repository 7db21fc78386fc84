/**
 * dcap-qvl checks the signatures from the PCK down to the quote, the quoting enclave and the platform's TCB level.
 * It does not check CA flags, the signatures and dates of revocation lists, who may sign collateral, or the TDX module.
 * Those are checked here, and it is handed only the paths that have passed.
 */
import { type Collateral as DcapCollateral, QuoteVerifier, type TDReport10, utils } from '@phala/dcap-qvl';
import { messageOf } from '@tacet/shared/errors';
import { z } from 'zod';
import { type Collateral, tdxEvidence } from '../evidence.ts';
import { derBlocks } from '../files.ts';
import type { TdxPolicy } from '../policy.ts';
import { demand, parsing, readEvidence, refusal } from '../refusal.ts';
import { parseTdxQuote } from '../tdx-quote.ts';
import { type Attested, demandListed } from './attested.ts';
import { type Certificate, type Path, verifyChain } from './chain.ts';
import { checkRevocation, parseCrls } from './revocation.ts';

const hex = z.hex().transform((text) => Buffer.from(text, 'hex'));
const date = z.iso.datetime().transform((text) => new Date(text));
const statement = z.object({ issueDate: date, nextUpdate: date, tcbEvaluationDataNumber: z.int() });
const tdxModule = z.object({ mrsigner: hex, attributes: hex, attributesMask: hex });
const moduleLevels = z.array(z.object({ tcb: z.object({ isvsvn: z.int() }), tcbStatus: z.string() }));
const tcbInfoSchema = statement.extend({
  fmspc: hex,
  tdxModule,
  tdxModuleIdentities: z.array(tdxModule.extend({ id: z.string(), tcbLevels: moduleLevels })).default([]),
});
type TcbInfo = z.output<typeof tcbInfoSchema>;

export async function appraiseTdx(input: unknown, policy: TdxPolicy, now: number): Promise<Attested> {
  const evidence = readEvidence(tdxEvidence, input);
  const { report, pckChain } = parseTdxQuote(evidence.quote);
  demand(
    ((report.tdAttributes[0] ?? 0) & 1) === 0,
    'The trust domain is in debug mode, so its host can read its memory.',
  );
  const pck = verifyChain('PCK', pckChain, policy.roots, now);
  // Otherwise the PCK would qualify to sign its own collateral.
  demand(pck.length > 2, "The attestation policy must pin Intel's root CA, not the CA that issues PCKs.");
  const collateral = await chooseCollateral(policy, pck[0], evidence.collateral);
  const tcbInfo = readTcbInfo(collateral);
  const qeIdentity = parsing('The QE identity is malformed.', () =>
    statement.parse(JSON.parse(collateral.qe_identity)),
  );
  for (const signed of [tcbInfo, qeIdentity]) checkFresh(signed, policy, now);

  const platformStatus = await verifyQuote(evidence.quote, pck, collateral, policy, now);
  for (const status of [platformStatus, moduleStatus(report, tcbInfo) ?? platformStatus]) {
    demand(
      policy.tcbStatuses.some((accepted) => accepted === status),
      `The TCB status is ${status}, which the attestation policy does not accept.`,
    );
  }
  demandListed('RTMR0', report.rtMr0, policy.rtmr0);
  demandListed('RTMR1', report.rtMr1, policy.rtmr1);
  demandListed('RTMR2', report.rtMr2, policy.rtmr2);
  demandListed('RTMR3', report.rtMr3, policy.rtmr3);
  demandListed('MRCONFIGID', report.mrConfigId, policy.mrConfigId);
  return {
    measurement: `sha384:${demandListed('MRTD', report.mrTd, policy.measurements)}`,
    binding: report.reportData,
  };
}

async function chooseCollateral(policy: TdxPolicy, pck: Certificate, carried?: Collateral): Promise<Collateral> {
  const own = await policy.collateral().catch((cause: unknown) => {
    throw refusal("The attestation policy's collateral cannot be read.", cause);
  });
  if (own.length === 0) {
    demand(carried, 'Neither the TDX evidence nor the attestation policy has collateral.');
    return carried;
  }
  const fmspc = parsing('The PCK certificate names no platform.', () =>
    utils.getFmspc(utils.getIntelExtension(pck.der)),
  );
  const found = own.find((collateral) => readTcbInfo(collateral).fmspc.equals(fmspc));
  demand(found, `The attestation policy has no collateral for the platform with FMSPC ${fmspc.toString('hex')}.`);
  return found;
}

function readTcbInfo(collateral: Collateral): TcbInfo {
  return parsing('The TCB info is malformed.', () => tcbInfoSchema.parse(JSON.parse(collateral.tcb_info)));
}

function checkFresh(signed: z.output<typeof statement>, { minTcbEvaluation }: TdxPolicy, now: number): void {
  const { issueDate, nextUpdate, tcbEvaluationDataNumber } = signed;
  demand(now * 1000 >= issueDate.getTime(), `The TDX collateral is not valid before ${issueDate.toISOString()}.`);
  demand(now * 1000 <= nextUpdate.getTime(), `The TDX collateral lapsed at ${nextUpdate.toISOString()}. Renew it.`);
  demand(
    tcbEvaluationDataNumber >= minTcbEvaluation,
    `The TDX collateral is from TCB evaluation ${tcbEvaluationDataNumber}, below the policy's ${minTcbEvaluation}.`,
  );
}

/** Returns the worse of the platform's and the quoting enclave's TCB status. */
async function verifyQuote(
  quote: Buffer,
  pck: Path,
  collateral: Collateral,
  policy: TdxPolicy,
  now: number,
): Promise<string> {
  const tcbSigner = collateralSigner(collateral.tcb_info_issuer_chain, policy, now);
  const qeSigner = collateralSigner(collateral.qe_identity_issuer_chain, policy, now);
  const crls = parseCrls([collateral.root_ca_crl, collateral.pck_crl].map((crl) => Buffer.from(crl, 'hex')));
  await checkRevocation('PCK', pck, crls, now, 'every');
  for (const signer of [tcbSigner, qeSigner]) await checkRevocation('TCB signing', signer, crls, now, 'every');

  const checked: DcapCollateral & { pck_certificate_chain: string } = {
    ...collateral,
    pck_certificate_chain: pemOf(pck),
    pck_crl_issuer_chain: pemOf(pck.slice(1)),
    tcb_info_issuer_chain: pemOf(tcbSigner),
    qe_identity_issuer_chain: pemOf(qeSigner),
  };
  try {
    return QuoteVerifier.newWithRootCa((pck.at(-1) as Certificate).der).verify(quote, checked, now).status;
  } catch (cause) {
    throw refusal(`The TDX quote does not verify: ${messageOf(cause)}.`, cause);
  }
}

/** Only a key that the root itself certifies may sign collateral. A PCK has the same root, and could vouch for itself. */
function collateralSigner(pem: string, { roots }: TdxPolicy, now: number): Path {
  const chain = parsing('The TCB signing chain is malformed.', () => derBlocks(Buffer.from(pem), 'CERTIFICATE'));
  return verifyChain('TCB signing', chain.slice(0, 1), roots, now);
}

function pemOf(path: readonly Certificate[]): string {
  return path.map(({ der }) => utils.derToPem(der, 'CERTIFICATE')).join('\n');
}

/** Checks who signed the TDX module. From major version 1 on, a module also has a TCB status of its own. */
function moduleStatus({ teeTcbSvn, mrSignerSeam, seamAttributes }: TDReport10, tcbInfo: TcbInfo): string | undefined {
  const [svn = 0, major = 0] = teeTcbSvn;
  const id = `TDX_${major.toString(16).padStart(2, '0').toUpperCase()}`;
  const identity = tcbInfo.tdxModuleIdentities.find((candidate) => candidate.id.toUpperCase() === id);
  const expected = major === 0 ? tcbInfo.tdxModule : identity;
  demand(
    expected?.mrsigner.equals(mrSignerSeam) &&
      expected.attributes.equals(seamAttributes.map((byte, at) => byte & (expected.attributesMask[at] ?? 0xff))),
    'The TDX module is not one that the collateral describes.',
  );
  if (major === 0) return undefined;
  const level = identity?.tcbLevels.find(({ tcb }) => svn >= tcb.isvsvn);
  demand(level, 'The TDX module is older than any that the collateral lists.');
  return level.tcbStatus;
}
