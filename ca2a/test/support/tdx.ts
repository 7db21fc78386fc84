import { createHash, createPublicKey, type KeyObject, sign } from 'node:crypto';
import { simulatedReportDir } from './configfs.ts';
import { der, derInteger, extension, fileOf, inDays, type TestCertificate, testRoot } from './pki.ts';

export const TDX_MEASUREMENT = 'b2'.repeat(48);
const FMSPC = '00806f050000';
const QE_SIGNER = 'dc'.repeat(32);

const signRaw = (key: KeyObject, bytes: Uint8Array) => sign('sha256', bytes, { key, dsaEncoding: 'ieee-p1363' });
const littleEndian = (value: number, size: number) => Buffer.from(Uint32Array.of(value).buffer, 0, size);
const sized = (...parts: Buffer[]) => Buffer.concat([littleEndian(Buffer.concat(parts).length, 4), ...parts]);
const sgx = (arcs: number[], value: Buffer) =>
  der(0x30, der(0x06, Buffer.from('2a864886f84d010d01', 'hex'), Buffer.from(arcs)), value);

/** Every SGX component is at 5, and the PCE at 11. */
export const PCK_EXTENSIONS = [
  extension(
    '1.2.840.113741.1.13.1',
    der(
      0x30,
      sgx([2], der(0x30, sgx([2, 17], derInteger(11)), sgx([2, 18], der(0x04, Buffer.alloc(16, 5))))),
      sgx([4], der(0x04, Buffer.from(FMSPC, 'hex'))),
    ),
  ),
];

export interface QuoteOptions {
  version?: 4 | 5;
  bodyType?: 2 | 3 | 4;
  /** Leaf first. */
  chain?: TestCertificate[];
  editBody?(body: Buffer): unknown;
  editQeReport?(report: Buffer): unknown;
}

export interface CollateralOptions {
  tcbInfo?: object;
  qeIdentity?: object;
  /** Leaf first. */
  signers?: TestCertificate[];
  rootCrl?: Buffer;
  pckCrl?: Buffer;
}

const components = (...svns: number[]) => Array.from({ length: 16 }, (_, at) => ({ svn: svns[at] ?? 0 }));
const platformLevel = (microcode: number, tcbStatus: string) => ({
  tcb: { sgxtcbcomponents: components(5, 5), pcesvn: 11, tdxtcbcomponents: components(4, 0, microcode) },
  tcbStatus,
});
const svnLevels = [
  { tcb: { isvsvn: 4 }, tcbStatus: 'UpToDate' },
  { tcb: { isvsvn: 2 }, tcbStatus: 'OutOfDate' },
];
const dates = {
  issueDate: inDays(-1).toISOString(),
  nextUpdate: inDays(29).toISOString(),
  tcbEvaluationDataNumber: 17,
};
const tdxModule = { mrsigner: '00'.repeat(48), attributes: '00'.repeat(8), attributesMask: 'FF'.repeat(8) };
const TCB_INFO = {
  id: 'TDX',
  version: 3,
  ...dates,
  fmspc: FMSPC.toUpperCase(),
  tdxModule,
  tdxModuleIdentities: [
    { id: 'TDX_01', ...tdxModule, tcbLevels: svnLevels },
    { id: 'TDX_03', ...tdxModule, tcbLevels: [{ tcb: { isvsvn: 3 }, tcbStatus: 'UpToDate' }] },
  ],
  tcbLevels: [platformLevel(3, 'UpToDate'), platformLevel(2, 'OutOfDate'), platformLevel(1, 'Revoked')],
};
const QE_IDENTITY = {
  id: 'TD_QE',
  version: 2,
  ...dates,
  miscselect: '00000000',
  miscselectMask: 'FFFFFFFF',
  attributes: '11'.padEnd(32, '0'),
  attributesMask: 'FBFFFFFFFFFFFFFF'.padEnd(32, '0'),
  mrsigner: QE_SIGNER,
  isvprodid: 2,
  tcbLevels: svnLevels,
};

/** A TDX trust domain under a test root, with settings for its attester and a policy that accepts it. */
export async function tdxGuest() {
  const root = await testRoot('Test SGX Root', { pathLength: 1 });
  const platformCa = await root.issue('Test PCK Platform CA', { ca: true, pathLength: 0 });
  const pck = await platformCa.issue('Test PCK', { extensions: PCK_EXTENSIONS });
  const tcbSigner = await root.issue('Test TCB Signing');
  const { privateKey: attestationKey } = await root.issue('Only its key is used');
  const attestationPoint = createPublicKey(attestationKey).export({ format: 'der', type: 'spki' }).subarray(-64);
  const [emptyRootCrl, emptyPckCrl] = [await root.crl(), await platformCa.crl()];

  function quote(
    reportData: Uint8Array,
    { version = 4, bodyType = 2, chain = [pck, platformCa, root], ...edits }: QuoteOptions = {},
  ) {
    const header = Buffer.concat([littleEndian(version, 2), littleEndian(2, 2), littleEndian(0x81, 4)], 48);
    const body = Buffer.alloc({ 2: 584, 3: 648, 4: 885 }[bodyType]);
    body.set([4, 1, 3]); // TEE_TCB_SVN: the module's level, its major version, and the microcode
    body[123] = 0x10; // SEPT_VE_DISABLE
    body.write(TDX_MEASUREMENT, 136, 'hex');
    body.set(reportData, 520);
    edits.editBody?.(body);
    const signed = Buffer.concat(version === 4 ? [header, body] : [header, littleEndian(bodyType, 2), sized(body)]);

    const authData = Buffer.alloc(32, 1);
    const qeReport = Buffer.alloc(384);
    qeReport[48] = 0x11;
    qeReport.write(QE_SIGNER, 128, 'hex');
    qeReport.set([2, 0, 4, 0], 256); // ISVPRODID and ISVSVN
    qeReport.set(createHash('sha256').update(attestationPoint).update(authData).digest(), 320);
    edits.editQeReport?.(qeReport);

    const pem = Buffer.from(chain.map((certificate) => certificate.pem).join(''));
    const qeSignature = signRaw(chain[0]!.privateKey, qeReport);
    const certification = sized(qeReport, qeSignature, littleEndian(32, 2), authData, littleEndian(5, 2), sized(pem));
    return Buffer.concat([
      signed,
      sized(signRaw(attestationKey, signed), attestationPoint, littleEndian(6, 2), certification),
    ]);
  }

  function collateral({
    signers = [tcbSigner, root],
    rootCrl = emptyRootCrl,
    pckCrl = emptyPckCrl,
    ...changes
  }: CollateralOptions = {}) {
    const signed = (name: string, statement: object) => ({
      [name]: JSON.stringify(statement),
      [`${name}_signature`]: signRaw(signers[0]!.privateKey, Buffer.from(JSON.stringify(statement))).toString('hex'),
      [`${name}_issuer_chain`]: signers.map(({ pem }) => pem).join(''),
    });
    return {
      root_ca_crl: rootCrl.toString('hex'),
      pck_crl: pckCrl.toString('hex'),
      ...signed('tcb_info', { ...TCB_INFO, ...changes.tcbInfo }),
      ...signed('qe_identity', { ...QE_IDENTITY, ...changes.qeIdentity }),
    };
  }

  const reportDir = simulatedReportDir({ provider: 'tdx_guest', report: (inblob) => ({ outblob: quote(inblob) }) });
  const attester = { platform: 'tdx' as const, reportDir, collateral: fileOf(JSON.stringify(collateral())) };
  const policy = { tdx: { roots: fileOf(root.pem), measurements: TDX_MEASUREMENT } };
  return { root, platformCa, pck, tcbSigner, quote, collateral, attester, policy };
}
