/** ATTESTATION_REPORT of AMD's SEV-SNP firmware ABI. Numbers are little-endian. */
import { demand } from './refusal.ts';

const REPORT_BYTES = 0x4a0;
const SIGNED_BYTES = 0x2a0;
const ECDSA_P384_SHA384 = 1;
const SCALAR_BYTES = 48;
const SCALAR_FIELD_BYTES = 72;

export interface SnpReport {
  readonly guestSvn: number;
  readonly smtAllowed: boolean;
  readonly migrationAgentAllowed: boolean;
  readonly debugAllowed: boolean;
  readonly vmpl: number;
  readonly smtEnabled: boolean;
  readonly signingKey: 'vcek' | 'vlek';
  readonly reportData: Buffer;
  readonly measurement: Buffer;
  readonly hostData: Buffer;
  readonly reportedTcb: Buffer;
  readonly launchTcb: Buffer;
  readonly chipId: Buffer;
  readonly signed: Buffer;
  /** r and s, big-endian. */
  readonly signature: Buffer;
}

export function parseSnpReport(bytes: Buffer): SnpReport {
  demand(bytes.length === REPORT_BYTES, `The SEV-SNP report is not ${REPORT_BYTES} bytes long.`);
  const at = (offset: number, size: number): Buffer => bytes.subarray(offset, offset + size);
  const bit = (offset: number, index: number): boolean => ((bytes.readUInt32LE(offset) >>> index) & 1) === 1;

  const version = bytes.readUInt32LE(0x00);
  demand(version >= 2 && version <= 5, 'The SEV-SNP report is not of version 2 to 5.');
  demand(bytes.readUInt32LE(0x34) === ECDSA_P384_SHA384, 'The SEV-SNP report is not signed with ECDSA P-384.');
  const signingKey = (['vcek', 'vlek'] as const)[(bytes.readUInt32LE(0x48) >>> 2) & 0b111];
  demand(signingKey, 'The SEV-SNP report is signed by neither a VCEK nor a VLEK.');

  const [r, s] = [SIGNED_BYTES, SIGNED_BYTES + SCALAR_FIELD_BYTES];
  const unused = [bytes.subarray(r + SCALAR_BYTES, s), bytes.subarray(s + SCALAR_BYTES)];
  demand(unused.every(isZero), 'The signature of the SEV-SNP report has stray bytes.');

  return {
    guestSvn: bytes.readUInt32LE(0x04),
    smtAllowed: bit(0x08, 16),
    migrationAgentAllowed: bit(0x08, 18),
    debugAllowed: bit(0x08, 19),
    vmpl: bytes.readUInt32LE(0x30),
    smtEnabled: bit(0x40, 0),
    signingKey,
    reportData: at(0x50, 64),
    measurement: at(0x90, 48),
    hostData: at(0xc0, 32),
    reportedTcb: at(0x180, 8),
    chipId: at(0x1a0, 64),
    launchTcb: at(0x1f0, 8),
    signed: at(0, SIGNED_BYTES),
    signature: Buffer.concat([at(s, SCALAR_BYTES), at(r, SCALAR_BYTES)]).reverse(),
  };
}

export function isZero(bytes: Uint8Array): boolean {
  return bytes.every((byte) => byte === 0);
}
