/** Whom outgoing TLS trusts. Node alone goes by a list that was built into it, and ignores the system's. */
import { readdirSync, readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import tls, { createSecureContext, type SecureContext } from 'node:tls';

/** Where Debian and Alpine, Red Hat, SUSE, and the BSDs and macOS keep their bundle. */
const BUNDLES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
  '/etc/ssl/cert.pem',
];
const CERTIFICATE = /-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----/g;

interface TlsIdentity {
  /** PEM authorities to trust in place of all others. */
  readonly ca?: string | undefined;
  readonly cert?: string | undefined;
  readonly key?: string | undefined;
}

let authorities: string[] | undefined;
let usual: SecureContext | undefined;

/**
 * The `secureContext` of every outgoing connection. Without `ca` it trusts the system's authorities, Node's own and
 * those in `NODE_EXTRA_CA_CERTS`. Each thread reads them once, which takes some tens of milliseconds.
 */
export function trusting({ ca, cert, key }: TlsIdentity = {}): SecureContext {
  if (ca) return createSecureContext({ ca, cert, key });
  authorities ??= defaultAuthorities();
  if (cert) return createSecureContext({ ca: authorities, cert, key });
  usual ??= createSecureContext({ ca: authorities });
  return usual;
}

/** `trusting`, as an option for a connection to `url`. It is empty for plain HTTP, which then reads no authority. */
export function trustFor(url: URL | string, identity?: TlsIdentity): { secureContext?: SecureContext } {
  return new URL(url).protocol === 'https:' ? { secureContext: trusting(identity) } : {};
}

function defaultAuthorities(): string[] {
  const { SSL_CERT_FILE, SSL_CERT_DIR = '', NODE_EXTRA_CA_CERTS } = process.env;
  // Node 20 has no such call. Later ones reach the stores of macOS and Windows with it.
  const { getCACertificates } = tls as { getCACertificates?(type: 'default' | 'system'): string[] };
  const hasStore = process.platform === 'darwin' || process.platform === 'win32';
  const folders = SSL_CERT_DIR.split(delimiter).filter(Boolean);
  const files = [
    ...(SSL_CERT_FILE ? [SSL_CERT_FILE] : BUNDLES),
    ...folders.flatMap((folder) => orNone(() => readdirSync(folder)).map((name) => join(folder, name))),
    ...(NODE_EXTRA_CA_CERTS ? [NODE_EXTRA_CA_CERTS] : []),
  ];
  const all = [
    ...(getCACertificates?.('default') ?? tls.rootCertificates),
    ...((hasStore && getCACertificates?.('system')) || []),
    ...files.flatMap((file) => orNone(() => readFileSync(file, 'latin1').match(CERTIFICATE) ?? [])),
  ];
  // The lists are mostly the same, and parsing is what takes the time.
  return [...new Map(all.map((pem) => [pem.replace(/\s/g, ''), pem])).values()];
}

/** OpenSSL too passes over a place that it cannot read. */
function orNone(read: () => string[]): string[] {
  try {
    return read();
  } catch {
    return [];
  }
}
