import { KeyObject, randomBytes, webcrypto } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as x509 from '@peculiar/x509';
import { scratchDir } from '../../../test/support/scratch.ts';

export const DAY = 86_400;
export const NOW = Math.floor(Date.now() / 1000);
export const inDays = (days: number) => new Date((NOW + days * DAY) * 1000);

export const ALGORITHMS = {
  p256: { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' },
  p384: { name: 'ECDSA', namedCurve: 'P-384', hash: 'SHA-384' },
  rsaPss: {
    name: 'RSA-PSS',
    hash: 'SHA-384',
    saltLength: 48,
    modulusLength: 2048,
    publicExponent: Uint8Array.of(1, 0, 1),
  },
};

export interface CertificateOptions {
  algorithm?: keyof typeof ALGORITHMS;
  /** Certifies this SubjectPublicKeyInfo, not a new key. */
  spki?: Uint8Array;
  ca?: boolean;
  pathLength?: number;
  /** In days from now. */
  valid?: [from: number, to: number];
  extensions?: x509.Extension[];
}

export interface TestCertificate {
  der: Buffer;
  pem: string;
  privateKey: KeyObject;
  fields: x509.X509Certificate;
  issue(name: string, options?: CertificateOptions): Promise<TestCertificate>;
  /** A DER revocation list. */
  crl(revoked?: TestCertificate[], valid?: [from: number, to: number]): Promise<Buffer>;
}

type Signer = { issuer: string; signingKey: any; signingAlgorithm: any };

async function certify(name: string, options: CertificateOptions, parent?: Signer): Promise<TestCertificate> {
  const { algorithm = 'p256', ca = false, valid = [-100, 100], extensions = [] } = options;
  const keys = (await webcrypto.subtle.generateKey(ALGORITHMS[algorithm] as any, true, ['sign', 'verify'])) as any;
  const own = { issuer: `CN=${name}`, signingKey: keys.privateKey, signingAlgorithm: ALGORITHMS[algorithm] };
  const { keyCertSign, cRLSign } = x509.KeyUsageFlags;
  const caExtensions = [
    new x509.BasicConstraintsExtension(true, options.pathLength, true),
    new x509.KeyUsagesExtension(keyCertSign | cRLSign, true),
  ];
  const fields = await x509.X509CertificateGenerator.create({
    ...(parent ?? own),
    subject: own.issuer,
    // The high bit makes DER add a zero byte, which a comparison of serial numbers has to see past.
    serialNumber: `9f${randomBytes(8).toString('hex')}`,
    notBefore: inDays(valid[0]),
    notAfter: inDays(valid[1]),
    publicKey: options.spki ?? keys.publicKey,
    extensions: [...(ca ? caExtensions : []), ...extensions],
  });
  return {
    der: Buffer.from(fields.rawData),
    pem: `${fields.toString('pem')}\n`,
    privateKey: KeyObject.from(keys.privateKey),
    fields,
    issue: (subject, childOptions = {}) => certify(subject, childOptions, own),
    async crl(revoked = [], [from, to] = [-1, 30]) {
      const entries = revoked.map((certificate) => ({
        serialNumber: certificate.fields.serialNumber,
        revocationDate: inDays(-1),
        reason: x509.X509CrlReason.keyCompromise,
      }));
      const list = await x509.X509CrlGenerator.create({
        ...own,
        thisUpdate: inDays(from),
        nextUpdate: inDays(to),
        entries,
      });
      return Buffer.from(list.rawData);
    },
  };
}

export const testRoot = (name: string, options: CertificateOptions = {}) => certify(name, { ca: true, ...options });

export const extension = (oid: string, value: Uint8Array, critical = false) =>
  new x509.Extension(oid, critical, new Uint8Array(value));

/** A DER value of up to 255 bytes. */
export function der(tag: number, ...contents: Uint8Array[]) {
  const body = Buffer.concat(contents);
  return Buffer.concat([Buffer.from(body.length < 128 ? [tag, body.length] : [tag, 0x81, body.length]), body]);
}

export const derInteger = (byte: number) => der(0x02, Buffer.from(byte < 128 ? [byte] : [0, byte]));

export function fileOf(content: string | Uint8Array) {
  const path = join(scratchDir(), 'file');
  writeFileSync(path, content);
  return path;
}
