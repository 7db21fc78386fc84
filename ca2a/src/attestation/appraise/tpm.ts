import { ExtendedKeyUsageExtension } from '@peculiar/x509';
import { tpmEvidence } from '../evidence.ts';
import type { TpmPolicy } from '../policy.ts';
import { type Attested, demand, demandListed, readEvidence } from '../refusal.ts';
import { parseTpmQuote, verifyTpmSignature } from '../tpm-quote.ts';
import { checkPolicyCrls, verifyChain } from './chain.ts';

const TCG_KP_AIK_CERTIFICATE = '2.23.133.8.3';

export async function appraiseTpm(input: unknown, policy: TpmPolicy, now: number): Promise<Attested> {
  const evidence = readEvidence(tpmEvidence, input);
  const quote = parseTpmQuote(evidence.quote);
  const path = verifyChain('attestation key', evidence.certificates, policy.roots, now);
  const [{ key, fields }] = path;
  verifyTpmSignature(evidence.quote, evidence.signature, key);
  await checkPolicyCrls('attestation key', path, policy.crls, now);
  // Any other key would sign a made-up quote. Only the CA can say that this one is a TPM's restricted key.
  demand(
    !policy.requireAkUsage || fields.getExtension(ExtendedKeyUsageExtension)?.usages.includes(TCG_KP_AIK_CERTIFICATE),
    `The certificate is not for an attestation key: it lacks the extended key usage ${TCG_KP_AIK_CERTIFICATE}.`,
  );
  demand(
    quote.pcrs.join() === policy.pcrs.join(),
    `The TPM quote does not cover exactly the PCRs ${policy.pcrs.join(', ')}.`,
  );
  const measurement = demandListed('PCR digest', quote.pcrDigest, policy.measurements);
  return { measurement: `sha256:${measurement}`, binding: quote.extraData };
}
