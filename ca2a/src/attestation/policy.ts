import type { X509Certificate } from 'node:crypto';
import { z } from 'zod';
import { type Collateral, derBlocks, parseCertificates, parseCollateral, readNow, renewable } from './evidence.ts';
import { oneOrMore, parseSettings, pathSchema, pcrsSchema } from './settings.ts';

/** Hex digits in either case, with or without the prefix that an offer gives them. */
const digest = (name: 'sha256' | 'sha384', digits: number): z.ZodType<string, string> =>
  z
    .string()
    .trim()
    .toLowerCase()
    .regex(new RegExp(`^(${name}:)?[0-9a-f]{${digits}}$`), `Expected ${digits} hex digits, with or without "${name}:"`)
    .transform((text) => text.slice(-digits));
const sha256 = digest('sha256', 64);
const sha384 = digest('sha384', 96);

const roots = (whose: string): z.ZodType<string[], string | string[]> =>
  oneOrMore(pathSchema).describe(`Files of the root certificates to trust, PEM or DER: ${whose}`);
const crls = oneOrMore(pathSchema).optional().describe('Files of revocation lists, read again at each appraisal');
const level = z.int().min(0).max(255).exactOptional();

const snpSchema = z.strictObject({
  roots: roots("AMD's ARK for each processor family. Its file of ASK and ARK will do"),
  crls,
  measurements: oneOrMore(sha384).describe('Launch measurements to accept'),
  minTcb: z
    .strictObject({ fmc: level, bootloader: level, tee: level, snp: level, microcode: level })
    .refine((levels) => Object.keys(levels).length > 0, 'Name a level. To accept any firmware, write {snp: 0}')
    .transform((levels) => ({ fmc: 0, bootloader: 0, tee: 0, snp: 0, microcode: 0, ...levels }))
    .describe(
      'The lowest security patch level to accept for each part of the firmware. Name one at least; the rest are 0. Only Turin has fmc',
    ),
  minGuestSvn: z.int().min(0).default(0).describe('The lowest guest security version to accept'),
  maxVmpl: z.int().min(0).max(3).default(0).describe('The least privileged VMPL that may ask for the report'),
  hostData: oneOrMore(sha256).optional().describe('HOST_DATA values to accept'),
  allowSmt: z.boolean().default(true).describe('Accept guests that may share a core with another thread'),
  allowVlek: z.boolean().default(false).describe("Accept reports signed with a cloud provider's key, not the chip's"),
});

const register = (name: string): z.ZodOptional<z.ZodType<string[], string | string[]>> =>
  oneOrMore(sha384).optional().describe(`Values of ${name} to accept`);

const tdxSchema = z.strictObject({
  roots: roots("Intel's SGX Root CA"),
  measurements: oneOrMore(sha384).describe('MRTD values to accept. They cover only the firmware, so pin the RTMRs too'),
  rtmr0: register('RTMR0'),
  rtmr1: register('RTMR1'),
  rtmr2: register('RTMR2'),
  rtmr3: register('RTMR3'),
  mrConfigId: register('MRCONFIGID'),
  tcbStatuses: oneOrMore(
    z.enum([
      'UpToDate',
      'SWHardeningNeeded',
      'ConfigurationNeeded',
      'ConfigurationAndSWHardeningNeeded',
      'OutOfDate',
      'OutOfDateConfigurationNeeded',
    ]),
  )
    .default(['UpToDate'])
    .describe("Intel's TCB statuses to accept; UpToDate unless set. Revoked cannot be listed"),
  minTcbEvaluation: z.int().min(0).default(0).describe('The lowest tcbEvaluationDataNumber to accept in collateral'),
  collateral: oneOrMore(pathSchema)
    .optional()
    .describe(
      "Files of Intel collateral to use in place of the peer's, one for each FMSPC, read again at each appraisal",
    ),
});

const tpmSchema = z.strictObject({
  roots: roots('the CA that certifies attestation keys'),
  crls,
  measurements: oneOrMore(sha256).describe(
    'Digests to accept: SHA-256 of the selected PCR values, joined in rising order',
  ),
  pcrs: pcrsSchema.describe('The SHA-256 PCRs that a quote must cover, exactly; 0 to 7 unless set'),
  requireAkUsage: z
    .boolean()
    .default(true)
    .describe("Demand the extended key usage 2.23.133.8.3 in the key's certificate"),
});

export const attestationPolicySchema = z
  .strictObject({
    require: z
      .enum(['none', 'any', 'hardware'])
      .optional()
      .describe('What the peer must offer. The default is hardware if a platform is set up here, and otherwise none'),
    sevSnp: snpSchema.optional().describe('Accept AMD SEV-SNP evidence'),
    tdx: tdxSchema.optional().describe('Accept Intel TDX evidence'),
    tpm: tpmSchema.optional().describe('Accept TPM 2.0 evidence'),
  })
  .transform((policy) => ({
    ...policy,
    require: policy.require ?? ((policy.sevSnp ?? policy.tdx ?? policy.tpm) ? 'hardware' : 'none'),
  }))
  .prefault({});

export type AttestationPolicyOptions = z.input<typeof attestationPolicySchema>;

type Loaded<Settings, Files> = Readonly<Omit<Settings, keyof Files> & Files>;
interface Roots {
  roots: readonly X509Certificate[];
}
interface CertificateRevocation {
  /** DER. Empty if the policy names none. */
  crls(): Promise<Buffer[]>;
}

export type SnpPolicy = Loaded<z.output<typeof snpSchema>, Roots & CertificateRevocation>;
export type TdxPolicy = Loaded<z.output<typeof tdxSchema>, Roots & { collateral(): Promise<Collateral[]> }>;
export type TpmPolicy = Loaded<z.output<typeof tpmSchema>, Roots & CertificateRevocation>;

export interface AttestationPolicy {
  readonly require: 'none' | 'any' | 'hardware';
  readonly sevSnp?: SnpPolicy;
  readonly tdx?: TdxPolicy;
  readonly tpm?: TpmPolicy;
}

/** Reads the files that the policy names. Throws `CONFIG_ERROR`. */
export function loadAttestationPolicy(config?: AttestationPolicyOptions): AttestationPolicy {
  const { require, sevSnp, tdx, tpm } = parseSettings(attestationPolicySchema, 'attestation policy', config);
  return {
    require,
    sevSnp: sevSnp && { ...sevSnp, roots: loadRoots(sevSnp.roots), crls: loadCrls(sevSnp.crls) },
    tdx: tdx && { ...tdx, roots: loadRoots(tdx.roots), collateral: renewable(tdx.collateral ?? [], parseCollateral) },
    tpm: tpm && { ...tpm, roots: loadRoots(tpm.roots), crls: loadCrls(tpm.crls) },
  };
}

function loadRoots(paths: readonly string[]): X509Certificate[] {
  return paths.flatMap((path) =>
    readNow(path, (bytes) => {
      const certificates = parseCertificates(bytes);
      if (!certificates.every(({ ca }) => ca)) throw new Error('it holds a certificate that is not a CA certificate.');
      // AMD publishes its root in one file with an intermediate, which as an anchor could never be revoked.
      const isIntermediate = (one: X509Certificate): boolean =>
        one.issuer !== one.subject && certificates.some((other) => one.checkIssued(other));
      return certificates.filter((one) => !isIntermediate(one));
    }),
  );
}

function loadCrls(paths: readonly string[] = []): () => Promise<Buffer[]> {
  const read = renewable(paths, (bytes) => derBlocks(bytes, 'X509 CRL'));
  return async () => (await read()).flat();
}
