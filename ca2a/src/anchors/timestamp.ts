/** RFC 3161 time stamps on a SHA-256 digest. */
import { hash, randomBytes, verify, X509Certificate } from 'node:crypto';
import * as x509 from '@peculiar/x509';
import { messageOf, TacetError } from '@tacet/shared/errors';
import * as asn1 from 'asn1js';
import { verifyChain } from '../attestation/appraise/chain.ts';

const Oid = {
  sha256: '2.16.840.1.101.3.4.2.1',
  signedData: '1.2.840.113549.1.7.2',
  tstInfo: '1.2.840.113549.1.9.16.1.4',
  contentType: '1.2.840.113549.1.9.3',
  messageDigest: '1.2.840.113549.1.9.4',
  signingCertificate: '1.2.840.113549.1.9.16.2.12',
  signingCertificateV2: '1.2.840.113549.1.9.16.2.47',
  timeStamping: '1.3.6.1.5.5.7.3.8',
} as const;
const DIGESTS: Readonly<Record<string, string>> = {
  [Oid.sha256]: 'sha256',
  '2.16.840.1.101.3.4.2.2': 'sha384',
  '2.16.840.1.101.3.4.2.3': 'sha512',
};
const MAX_CERTIFICATES = 8;
const CONTEXT_CLASS = 3;

type Node = asn1.AsnType | undefined;

const invalid = (why: string): TacetError => new TacetError('TIMESTAMP_INVALID', `The time stamp ${why}`);
const itemsOf = (node: Node): asn1.AsnType[] => (node as asn1.Constructed).valueBlock.value;
const derOf = (node: Node): Buffer => Buffer.from((node as asn1.AsnType).valueBeforeDecodeView);
const bytesOf = (node: Node): Buffer => Buffer.from((node as asn1.OctetString).getValue());
const oidOf = (node: Node): string => (node as asn1.ObjectIdentifier).getValue();
const isTagged = ({ idBlock }: asn1.AsnType): boolean => idBlock.tagClass === CONTEXT_CLASS && idBlock.tagNumber === 0;

function decode(bytes: Buffer): asn1.AsnType[] {
  const { offset, result } = asn1.fromBER(bytes);
  if (offset !== bytes.length) throw new Error('It is not one ASN.1 value.');
  return itemsOf(result);
}

/** A TimeStampReq (§2.4.1) that asks for the authority's certificate. */
export function timestampQuery(digest: Buffer): { query: Buffer; nonce: bigint } {
  const nonce = randomBytes(8).readBigUInt64BE();
  const sequence = (...value: asn1.AsnType[]): asn1.Sequence => new asn1.Sequence({ value });
  const algorithm = sequence(new asn1.ObjectIdentifier({ value: Oid.sha256 }), new asn1.Null());
  const imprint = sequence(algorithm, new asn1.OctetString({ valueHex: digest }));
  const query = sequence(
    new asn1.Integer({ value: 1 }),
    imprint,
    asn1.Integer.fromBigInt(nonce),
    new asn1.Boolean({ value: true }),
  );
  return { query: Buffer.from(query.toBER()), nonce };
}

export interface Timestamp {
  readonly digest: Buffer;
  /** Unix milliseconds. */
  readonly time: number;
  readonly nonce: bigint | undefined;
  /** The authority's first. */
  readonly certificates: readonly X509Certificate[];
}

/** Reads a TimeStampResp (§2.4.2), and checks its signature under the certificate in it. `checkAuthority` judges that. */
export function readTimestamp(reply: Buffer): Timestamp {
  try {
    const [status, token] = decode(reply);
    const code = (itemsOf(status)[0] as asn1.Integer).toBigInt();
    if (code > 1n || code < 0n) throw invalid(`was refused by its authority, with status ${code}.`);
    const [type, wrapped] = itemsOf(token);
    const signedData = itemsOf(itemsOf(wrapped)[0]);
    const [contentType, content] = itemsOf(signedData[2]);
    if (oidOf(type) !== Oid.signedData || oidOf(contentType) !== Oid.tstInfo)
      throw new Error('It holds other content.');
    const info = bytesOf(itemsOf(content)[0]);
    const listed = signedData.find(isTagged);
    const given = (listed ? itemsOf(listed) : [])
      .slice(0, MAX_CERTIFICATES)
      .map((each) => new X509Certificate(derOf(each)));
    const signer = signerOf(itemsOf(itemsOf(signedData.at(-1))[0]), info, given);
    const [, , imprint, , time, ...optional] = decode(info);
    const [algorithm, digest] = itemsOf(imprint);
    if (oidOf(itemsOf(algorithm)[0]) !== Oid.sha256) throw invalid('is not on a SHA-256 digest.');
    const nonce = optional.find((each) => each instanceof asn1.Integer)?.toBigInt();
    const stampedAt = (time as asn1.GeneralizedTime).toDate().getTime();
    return { digest: bytesOf(digest), time: stampedAt, nonce, certificates: pathFrom(signer, given) };
  } catch (error) {
    throw error instanceof TacetError ? error : invalid('is not an RFC 3161 reply, as `tacet log stamp` saves it.');
  }
}

/** The certificate that the signed attributes name and that signed them (RFC 5652 §5.6, RFC 5816). */
function signerOf(signerInfo: asn1.AsnType[], content: Buffer, given: readonly X509Certificate[]): X509Certificate {
  const [, , digestAlgorithm, attributes, , signature] = signerInfo;
  const algorithm = DIGESTS[oidOf(itemsOf(digestAlgorithm)[0])];
  if (!algorithm) throw invalid('is signed with a hash other than SHA-256, SHA-384 or SHA-512.');
  const values = new Map(
    itemsOf(attributes)
      .map(itemsOf)
      .map(([type, set]) => [oidOf(type), itemsOf(set)[0]]),
  );
  const essential = values.get(Oid.signingCertificateV2) ?? values.get(Oid.signingCertificate);
  const [first, second] = itemsOf(itemsOf(itemsOf(essential)[0])[0]);
  const usual = values.has(Oid.signingCertificateV2) ? 'sha256' : 'sha1';
  const [by, named] = first instanceof asn1.Sequence ? [DIGESTS[oidOf(itemsOf(first)[0])], second] : [usual, first];
  const signer = given.find(({ raw }) => bytesOf(named).equals(hash(by as string, raw, 'buffer')));
  if (!signer) throw invalid("does not hold its authority's certificate. Ask for it in the query.");
  // They are signed as a SET, not under the tag that they travel with.
  const signed = derOf(attributes).fill(0x31, 0, 1);
  const intact =
    oidOf(values.get(Oid.contentType)) === Oid.tstInfo &&
    bytesOf(values.get(Oid.messageDigest)).equals(hash(algorithm, content, 'buffer')) &&
    verify(algorithm, signed, signer.publicKey, bytesOf(signature));
  if (!intact) throw invalid('was changed after it was signed, or is signed with neither ECDSA nor RSA PKCS #1.');
  return signer;
}

function pathFrom(signer: X509Certificate, given: readonly X509Certificate[]): X509Certificate[] {
  const path = [signer];
  for (const child of path) {
    const issuer = given.find((each) => !path.includes(each) && child.checkIssued(each));
    if (issuer) path.push(issuer);
  }
  return path;
}

/** Certificates are judged as of the stamp, which has to outlive them. Their revocation is not looked up. */
export function checkAuthority({ certificates, time }: Timestamp, roots: readonly X509Certificate[]): void {
  let usage: x509.ExtendedKeyUsageExtension | null;
  try {
    const [own] = verifyChain(
      'time-stamping',
      certificates.map(({ raw }) => raw),
      roots,
      time / 1000,
    );
    usage = own.fields.getExtension(x509.ExtendedKeyUsageExtension);
  } catch (error) {
    throw invalid(
      `is not from a trusted authority. ${messageOf(error).replace('the attestation policy trusts', 'is given')}`,
    );
  }
  // §2.3
  if (!usage?.critical || usage.usages.join() !== Oid.timeStamping) {
    throw invalid('is signed with a certificate that is not for time stamps alone.');
  }
}
