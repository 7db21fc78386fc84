/** What Intel's signed statements say of a platform. The rules are those of its Quote Verification Library. */
import { type AsnType, fromBER, Integer, ObjectIdentifier, OctetString, Sequence } from 'asn1js';
import { z } from 'zod';
import { demand, parsing } from '../refusal.ts';
import type { QeReport, TdReport, TdxQuote } from '../tdx-quote.ts';
import type { Certificate } from './chain.ts';

const hex = z.hex().transform((text) => Buffer.from(text, 'hex'));
const word = hex.transform((bytes) => bytes.readUInt32LE());
const date = z.iso.datetime().transform((text) => new Date(text));
const statement = z.object({ issueDate: date, nextUpdate: date, tcbEvaluationDataNumber: z.int() });
const tdxModule = z.object({ mrsigner: hex, attributes: hex, attributesMask: hex });
const svnLevels = z.array(z.object({ tcb: z.object({ isvsvn: z.int() }), tcbStatus: z.string() }));
const components = z.array(z.object({ svn: z.int() })).length(16);
const platformLevel = z.object({ sgxtcbcomponents: components, pcesvn: z.int(), tdxtcbcomponents: components });

/** Each list of levels runs from the newest to the oldest. */
const tcbInfoSchema = statement.extend({
  id: z.literal('TDX'),
  version: z.int().min(3),
  fmspc: hex,
  pceId: hex.optional(),
  tdxModule,
  tdxModuleIdentities: z.array(tdxModule.extend({ id: z.string(), tcbLevels: svnLevels })).default([]),
  tcbLevels: z.array(z.object({ tcb: platformLevel, tcbStatus: z.string() })),
});
const qeIdentitySchema = statement.extend({
  id: z.literal('TD_QE'),
  version: z.int().min(2),
  miscselect: word,
  miscselectMask: word,
  attributes: hex,
  attributesMask: hex,
  mrsigner: hex,
  isvprodid: z.int(),
  tcbLevels: svnLevels,
});

export type TcbStatement = z.output<typeof statement>;
type TcbInfo = z.output<typeof tcbInfoSchema>;
type QeIdentity = z.output<typeof qeIdentitySchema>;

export const parseTcbInfo = (text: string): TcbInfo =>
  parsing('The TCB info is malformed, or is not for TDX.', () => tcbInfoSchema.parse(JSON.parse(text)));

export const parseQeIdentity = (text: string): QeIdentity =>
  parsing('The QE identity is malformed, or is not for TDX.', () => qeIdentitySchema.parse(JSON.parse(text)));

/** What Intel certifies of a platform in its PCK certificate. */
export interface TdxPlatform {
  readonly fmspc: Buffer;
  readonly pceId: Buffer | undefined;
  readonly cpuSvn: Buffer;
  readonly pceSvn: number;
}

const SGX = '1.2.840.113741.1.13.1';

export function platformOf({ fields }: Certificate): TdxPlatform {
  const member = (list: AsnType | undefined, arcs: string): AsnType | undefined =>
    (list instanceof Sequence ? list.valueBlock.value : [])
      .map((pair) => (pair instanceof Sequence ? pair.valueBlock.value : []))
      .find(([oid]) => oid instanceof ObjectIdentifier && oid.getValue() === `${SGX}.${arcs}`)?.[1];
  const octets = (node: AsnType | undefined): Buffer | undefined =>
    node instanceof OctetString ? Buffer.from(node.getValue()) : undefined;

  const extension = fromBER(fields.getExtension(SGX)?.value ?? new ArrayBuffer(0)).result;
  const tcb = member(extension, '2');
  const [fmspc, cpuSvn, pceSvn] = [octets(member(extension, '4')), octets(member(tcb, '2.18')), member(tcb, '2.17')];
  demand(fmspc && cpuSvn?.length === 16 && pceSvn instanceof Integer, 'The PCK certificate names no platform.');
  return { fmspc, pceId: octets(member(extension, '3')), cpuSvn, pceSvn: Number(pceSvn.toBigInt()) };
}

/** The platform's status, made worse by that of its TDX module or its quoting enclave. */
export function tcbStatus(quote: TdxQuote, platform: TdxPlatform, tcbInfo: TcbInfo, qeIdentity: QeIdentity): string {
  const parts = [moduleStatus(quote.report, tcbInfo), enclaveStatus(quote.qeReport, qeIdentity)];
  const status = platformStatus(quote.report, platform, tcbInfo);
  const worst = parts.find((part) => part !== 'UpToDate' && part !== 'OutOfDate');
  if (status === 'Revoked' || parts.includes('Revoked')) return 'Revoked';
  if (worst || !parts.includes('OutOfDate')) return worst ?? status;
  return status.includes('Configuration') ? 'OutOfDateConfigurationNeeded' : 'OutOfDate';
}

function platformStatus(
  { teeTcbSvn }: TdReport,
  { fmspc, pceId, cpuSvn, pceSvn }: TdxPlatform,
  tcbInfo: TcbInfo,
): string {
  demand(
    fmspc.equals(tcbInfo.fmspc) && (!tcbInfo.pceId || pceId?.equals(tcbInfo.pceId)),
    'The collateral is for a platform with another FMSPC or PCE id.',
  );
  // From major version 1 on, the first two bytes are the module's, and are judged by its own list of levels.
  const first = teeTcbSvn.readUInt8(1) > 0 ? 2 : 0;
  const level = tcbInfo.tcbLevels.find(
    ({ tcb }) =>
      pceSvn >= tcb.pcesvn &&
      tcb.sgxtcbcomponents.every(({ svn }, at) => cpuSvn.readUInt8(at) >= svn) &&
      tcb.tdxtcbcomponents.every(({ svn }, at) => at < first || teeTcbSvn.readUInt8(at) >= svn),
  );
  demand(level, 'The platform is older than any that the collateral lists.');
  return level.tcbStatus;
}

const masked = (bytes: Buffer, mask: Buffer): Uint8Array => bytes.map((byte, at) => byte & (mask[at] ?? 0xff));

function moduleStatus({ teeTcbSvn, mrSignerSeam, seamAttributes }: TdReport, tcbInfo: TcbInfo): string {
  const [svn = 0, major = 0] = teeTcbSvn;
  const id = `TDX_${major.toString(16).padStart(2, '0').toUpperCase()}`;
  const identity = tcbInfo.tdxModuleIdentities.find((candidate) => candidate.id.toUpperCase() === id);
  const expected = major === 0 ? tcbInfo.tdxModule : identity;
  demand(
    expected?.mrsigner.equals(mrSignerSeam) &&
      expected.attributes.equals(masked(seamAttributes, expected.attributesMask)),
    'The TDX module is not one that the collateral describes.',
  );
  return major === 0 ? 'UpToDate' : statusAt(svn, identity?.tcbLevels ?? [], 'TDX module');
}

const SGX_DEBUG = 2;

function enclaveStatus(report: QeReport, identity: QeIdentity): string {
  demand(report.mrSigner.equals(identity.mrsigner), "The quoting enclave's MRSIGNER is not Intel's.");
  demand(
    report.productId === identity.isvprodid &&
      (report.miscSelect & identity.miscselectMask) >>> 0 === identity.miscselect &&
      identity.attributes.equals(masked(report.attributes, identity.attributesMask)) &&
      (report.attributes.readUInt8(0) & SGX_DEBUG) === 0,
    'The quoting enclave is not one that the collateral describes.',
  );
  return statusAt(report.svn, identity.tcbLevels, 'quoting enclave');
}

function statusAt(svn: number, levels: z.output<typeof svnLevels>, part: string): string {
  const level = levels.find(({ tcb }) => svn >= tcb.isvsvn);
  demand(level, `The ${part} is older than any that the collateral lists.`);
  return level.tcbStatus;
}
