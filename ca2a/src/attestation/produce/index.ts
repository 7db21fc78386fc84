import { messageOf, TacetError } from '@tacet/shared/errors';
import { oneAtATime } from '@tacet/shared/steps';
import { z } from 'zod';
import type { EvidenceSource } from '../evidence.ts';
import { bindingOf, type HardwarePlatform, type Offer, type Platform, SOFTWARE_MEASUREMENT } from '../offer.ts';
import { oneOrMore, parseSettings, pathSchema, pcrsSchema } from '../settings.ts';
import { snpSource, tdxSource } from './configfs-tsm.ts';
import { tpmSource } from './tpm.ts';

export interface Attester {
  readonly platform: Platform;
  /** Throws `ATTESTATION_UNSUPPORTED` if the device gives no evidence. It never falls back to `software-only`. */
  offer(channelPublicKeyHex: string, nonce: string): Promise<Offer>;
}

const reportDir = pathSchema
  .default('/sys/kernel/config/tsm/report')
  .describe(
    'Where configfs-tsm is mounted. It needs Linux 6.7, the right to write there, and for TDX a quote service on the host',
  );
const certificates = oneOrMore(pathSchema);

export const attesterSchema = z
  .discriminatedUnion('platform', [
    z.strictObject({ platform: z.literal('software-only').describe('No hardware evidence') }),
    z.strictObject({
      platform: z.literal('sev-snp').describe('An AMD SEV-SNP guest'),
      reportDir,
      vmpl: z.int().min(0).max(3).default(0).describe('The VMPL that this guest runs at'),
      certificates: certificates
        .optional()
        .describe("Files of the VCEK or VLEK and its issuer, in that order, in place of the host's copies"),
    }),
    z.strictObject({
      platform: z.literal('tdx').describe('An Intel TDX trust domain'),
      reportDir,
      collateral: pathSchema.optional().describe('A file of Intel collateral to send along, read again for each offer'),
    }),
    z.strictObject({
      platform: z.literal('tpm').describe('A TPM 2.0, through tpm2-tools'),
      key: z
        // YAML reads an unquoted 0x81010002 as a number.
        .union([z.string(), z.int().transform((handle) => `0x${handle.toString(16)}`)])
        .pipe(z.string().regex(/^0x81[0-9a-fA-F]{6}$/, 'Expected a persistent handle such as 0x81010002'))
        .describe('The persistent handle of a restricted signing key that uses SHA-256, such as 0x81010002'),
      certificates: certificates.describe("Files of the attestation key's certificate and its issuers, in that order"),
      scheme: z
        .enum(['rsassa', 'rsapss', 'ecdsa'])
        .optional()
        .describe("The key's signing scheme; needed only for rsapss"),
      pcrs: pcrsSchema.describe('The SHA-256 PCRs to quote; 0 to 7 unless set'),
      tcti: z
        .string()
        .min(1)
        .default('device:/dev/tpmrm0')
        .describe('How tpm2_quote, which must be on the PATH, reaches the TPM'),
    }),
  ])
  .prefault({ platform: 'software-only' });

export type AttesterOptions = z.input<typeof attesterSchema>;

/** Anyone may ask for an offer, and a device makes one quote at a time. */
const MAX_WAITING = 32;

/** Reads the files that the settings name. Throws `CONFIG_ERROR`. */
export function createAttester(config?: AttesterOptions): Attester {
  const settings = parseSettings(attesterSchema, 'attester', config);
  switch (settings.platform) {
    case 'software-only':
      return {
        platform: 'software-only',
        offer: async (key, nonce) => offerOf('software-only', key, nonce, { measurement: SOFTWARE_MEASUREMENT }),
      };
    case 'sev-snp':
      return hardwareAttester('sev-snp', snpSource(settings));
    case 'tdx':
      return hardwareAttester('tdx', tdxSource(settings));
    case 'tpm':
      return hardwareAttester('tpm', tpmSource(settings));
  }
}

function hardwareAttester(platform: HardwarePlatform, source: EvidenceSource): Attester {
  const inTurn = oneAtATime();
  let waiting = 0;
  return {
    platform,
    async offer(key, nonce): Promise<Offer> {
      if (waiting >= MAX_WAITING) {
        throw new TacetError(
          'OVERLOADED',
          'Too many offers are waiting for the attestation device. Try again shortly.',
        );
      }
      waiting++;
      try {
        return offerOf(platform, key, nonce, await inTurn(() => source(bindingOf(platform, key, nonce))));
      } catch (cause) {
        throw new TacetError('ATTESTATION_UNSUPPORTED', `Cannot get ${platform} evidence: ${messageOf(cause)}`, {
          cause,
        });
      } finally {
        waiting--;
      }
    },
  };
}

function offerOf(
  platform: Platform,
  key: string,
  nonce: string,
  claims: { measurement: string; evidence?: unknown },
): Offer {
  return { channel_public_key: key, attestation: { platform, public_key: key, nonce, ...claims } };
}
