import { createHash, createPublicKey, type KeyObject, verify } from 'node:crypto';
import { type Collateral, derBlocks, tdxEvidence } from '../evidence.ts';
import type { TdxPolicy } from '../policy.ts';
import { type Attested, demand, demandListed, parsing, readEvidence, refusal } from '../refusal.ts';
import { parseTdxQuote, type TdReport, type TdxQuote } from '../tdx-quote.ts';
import { checkRevocation, type Path, parseCrls, verifyChain } from './chain.ts';
import {
  parseQeIdentity,
  parseTcbInfo,
  platformOf,
  type TcbStatement,
  type TdxPlatform,
  tcbStatus,
} from './tdx-tcb.ts';

export async function appraiseTdx(input: unknown, policy: TdxPolicy, now: number): Promise<Attested> {
  const evidence = readEvidence(tdxEvidence, input);
  const quote = parseTdxQuote(evidence.quote);
  const { report } = quote;
  const pck = verifyChain('PCK', quote.pckChain, policy.roots, now);
  // Otherwise the PCK would qualify to sign its own collateral.
  demand(pck.length > 2, "The attestation policy must pin Intel's root CA, not the CA that issues PCKs.");
  checkSignatures(quote, pck[0].key);
  checkAttributes(report);

  const platform = platformOf(pck[0]);
  const collateral = await chooseCollateral(policy, platform, evidence.collateral);
  const [tcbInfo, qeIdentity] = [parseTcbInfo(collateral.tcb_info), parseQeIdentity(collateral.qe_identity)];
  for (const statement of [tcbInfo, qeIdentity]) checkFresh(statement, policy, now);
  await verifyCollateral(collateral, pck, policy, now);
  const status = tcbStatus(quote, platform, tcbInfo, qeIdentity);
  demand(
    policy.tcbStatuses.some((accepted) => accepted === status),
    `The TCB status is ${status}, which the attestation policy does not accept.`,
  );

  const pinned = [policy.rtmr0, policy.rtmr1, policy.rtmr2, policy.rtmr3];
  for (const [index, rtmr] of report.rtmrs.entries()) demandListed(`RTMR${index}`, rtmr, pinned[index]);
  demandListed('MRCONFIGID', report.mrConfigId, policy.mrConfigId);
  return {
    measurement: `sha384:${demandListed('MRTD', report.mrTd, policy.measurements)}`,
    binding: report.reportData,
  };
}

const isSigned = (key: KeyObject, bytes: Uint8Array, signature: Uint8Array): boolean =>
  key.asymmetricKeyDetails?.namedCurve === 'prime256v1' &&
  verify('sha256', bytes, { key, dsaEncoding: 'ieee-p1363' }, signature);

function checkSignatures(quote: TdxQuote, pck: KeyObject): void {
  const { qeReport, attestationKey } = quote;
  const fault = 'The TDX quote does not verify:';
  demand(
    isSigned(pck, qeReport.bytes, quote.qeSignature),
    `${fault} the PCK did not sign the quoting enclave's report.`,
  );
  const vouched = createHash('sha256').update(attestationKey).update(quote.qeAuthData).digest();
  demand(
    vouched.equals(qeReport.reportData.subarray(0, 32)),
    `${fault} there is a hash mismatch in its attestation key.`,
  );
  const [x, y] = [attestationKey.toString('base64url', 0, 32), attestationKey.toString('base64url', 32)];
  const key = createPublicKey({ key: { kty: 'EC', crv: 'P-256', x, y }, format: 'jwk' });
  demand(isSigned(key, quote.signed, quote.signature), `${fault} its attestation key did not sign it.`);
}

const Attribute = { debug: 1n, profiling: 0xfffen, septVeDisable: 1n << 28n, migratable: 1n << 29n } as const;

/** Intel's verifier leaves attributes to its user. Only those that open a guest to its host are judged here. */
function checkAttributes({ attributes }: TdReport): void {
  demand(!(attributes & Attribute.debug), 'The trust domain is in debug mode, so its host can read its memory.');
  demand(!(attributes & Attribute.profiling), 'The trust domain lets its host profile it.');
  demand(
    attributes & Attribute.septVeDisable,
    'The trust domain lacks SEPT_VE_DISABLE, so its host can inject faults.',
  );
  demand(!(attributes & Attribute.migratable), 'The trust domain is migratable, so its memory can be exported.');
}

async function chooseCollateral(policy: TdxPolicy, { fmspc }: TdxPlatform, carried?: Collateral): Promise<Collateral> {
  const own = await policy.collateral().catch((cause: unknown) => {
    throw refusal("The attestation policy's collateral cannot be read.", cause);
  });
  if (own.length === 0) {
    demand(carried, 'Neither the TDX evidence nor the attestation policy has collateral.');
    return carried;
  }
  const found = own.find((collateral) => parseTcbInfo(collateral.tcb_info).fmspc.equals(fmspc));
  demand(found, `The attestation policy has no collateral for the platform with FMSPC ${fmspc.toString('hex')}.`);
  return found;
}

function checkFresh(statement: TcbStatement, { minTcbEvaluation }: TdxPolicy, now: number): void {
  const { issueDate, nextUpdate, tcbEvaluationDataNumber } = statement;
  demand(now * 1000 >= issueDate.getTime(), `The TDX collateral is not valid before ${issueDate.toISOString()}.`);
  demand(now * 1000 <= nextUpdate.getTime(), `The TDX collateral lapsed at ${nextUpdate.toISOString()}. Renew it.`);
  demand(
    tcbEvaluationDataNumber >= minTcbEvaluation,
    `The TDX collateral is from TCB evaluation ${tcbEvaluationDataNumber}, below the policy's ${minTcbEvaluation}.`,
  );
}

async function verifyCollateral(collateral: Collateral, pck: Path, { roots }: TdxPolicy, now: number): Promise<void> {
  const crls = parseCrls([collateral.root_ca_crl, collateral.pck_crl].map((crl) => Buffer.from(crl, 'hex')));
  await checkRevocation('PCK', pck, crls, now, 'every');
  for (const name of ['tcb_info', 'qe_identity'] as const) {
    const pem = Buffer.from(collateral[`${name}_issuer_chain`]);
    const chain = parsing('The TCB signing chain is malformed.', () => derBlocks(pem, 'CERTIFICATE'));
    // Only a key that the root itself certifies may sign collateral. A PCK has the same root, and could vouch for itself.
    const signer = verifyChain('TCB signing', chain.slice(0, 1), roots, now);
    await checkRevocation('TCB signing', signer, crls, now, 'every');
    demand(
      isSigned(signer[0].key, Buffer.from(collateral[name]), Buffer.from(collateral[`${name}_signature`], 'hex')),
      `Signature is invalid for ${name} in the TDX collateral.`,
    );
  }
}
