/** Certificate paths to pinned roots (RFC 5280 §6.1). */
import { type KeyObject, X509Certificate } from 'node:crypto';
import * as x509 from '@peculiar/x509';
import { MAX_CHAIN_LENGTH } from '../evidence.ts';
import { demand, parsing, refusal } from '../refusal.ts';

export interface Certificate {
  readonly der: Buffer;
  readonly key: KeyObject;
  /** Node checks the signatures, but does not show extensions. */
  readonly fields: x509.X509Certificate;
}

/** From the leaf to the root, both included. */
export type Path = readonly [leaf: Certificate, ...issuers: Certificate[]];

/** Key usage, alternative names, basic constraints, policies and extended key usage. */
const UNDERSTOOD = new Set(['2.5.29.15', '2.5.29.17', '2.5.29.19', '2.5.29.32', '2.5.29.37']);

/** `chain` runs leaf first. Whatever follows the first certificate that a pinned root has signed is ignored. */
export function verifyChain(
  name: string,
  chain: readonly Buffer[],
  roots: readonly X509Certificate[],
  now: number,
): Path {
  demand(chain.length <= MAX_CHAIN_LENGTH, `The ${name} chain is too long.`);
  return parsing(`The ${name} chain holds a malformed certificate.`, () => {
    // Signatures come first, so only what a trusted CA has signed reaches the slower parser.
    const [leaf, ...issuers] = linkToRoot(name, chain, roots).map((certificate) => ({
      der: certificate.raw,
      key: certificate.publicKey,
      fields: new x509.X509Certificate(certificate.raw),
    }));
    const path: Path = [leaf as Certificate, ...issuers];
    for (const [height, { fields }] of path.entries()) checkCertificate(name, fields, height, now);
    return path;
  });
}

function linkToRoot(name: string, chain: readonly Buffer[], roots: readonly X509Certificate[]): X509Certificate[] {
  const path: X509Certificate[] = [];
  for (const der of chain) {
    const certificate = new X509Certificate(der);
    const child = path.at(-1);
    if (child && !isIssuedBy(child, certificate)) break;
    path.push(certificate);
    const root = roots.find((candidate) => isIssuedBy(certificate, candidate));
    if (root) return [...path, root];
  }
  throw refusal(`The ${name} certificate does not chain to a root that the attestation policy trusts.`);
}

/** `ca` covers the basic constraints and the key usage. */
function isIssuedBy(child: X509Certificate, issuer: X509Certificate): boolean {
  return issuer.ca && child.checkIssued(issuer) && child.verify(issuer.publicKey);
}

function checkCertificate(name: string, fields: x509.X509Certificate, height: number, now: number): void {
  const which = height === 0 ? `The ${name} certificate` : `A CA certificate of the ${name} chain`;
  demand(now * 1000 >= fields.notBefore.getTime(), `${which} is not valid before ${fields.notBefore.toISOString()}.`);
  demand(now * 1000 <= fields.notAfter.getTime(), `${which} expired at ${fields.notAfter.toISOString()}.`);
  demand(
    fields.extensions.every(({ critical, type }) => !critical || UNDERSTOOD.has(type)),
    `${which} has a critical extension that is not understood.`,
  );
  const constraints = fields.getExtension(x509.BasicConstraintsExtension);
  if (height > 0) {
    demand(
      height - 1 <= (constraints?.pathLength ?? height),
      `The ${name} chain is longer than one of its CAs allows.`,
    );
  } else {
    demand(!constraints?.ca, `${which} is a CA certificate.`);
    demand(allows(fields, x509.KeyUsageFlags.digitalSignature), `${which} is not for signing.`);
  }
}

export function allows(fields: x509.X509Certificate, usage: x509.KeyUsageFlags): boolean {
  const extension = fields.getExtension(x509.KeyUsagesExtension);
  return !extension || (extension.usages & usage) !== 0;
}

// Certificate revocation lists (RFC 5280 §6.3).

/** Parse once for all the paths of one appraisal. */
export function parseCrls(crls: readonly Buffer[]): x509.X509Crl[] {
  return parsing('A revocation list is malformed.', () => crls.map((der) => new x509.X509Crl(der)));
}

/** Checks a path against the policy's own lists. If it names any, one of them must come from a CA of the path. */
export async function checkPolicyCrls(
  name: string,
  path: Path,
  read: () => Promise<Buffer[]>,
  now: number,
): Promise<void> {
  const crls = await read().catch((cause: unknown) => {
    throw refusal("The attestation policy's revocation lists cannot be read.", cause);
  });
  if (crls.length > 0) await checkRevocation(name, path, parseCrls(crls), now, 'some');
}

/** `coverage` says which CAs of the path must have a list. */
export async function checkRevocation(
  name: string,
  path: Path,
  crls: readonly x509.X509Crl[],
  now: number,
  coverage: 'some' | 'every',
): Promise<void> {
  const covered: boolean[] = [];
  for (const [index, issuer] of path.slice(1).entries()) {
    const lists = await listsOf(name, issuer, crls);
    const serial = numberOf((path[index] as Certificate).fields.serialNumber);
    demand(
      !lists.some(({ entries }) => entries.some((entry) => numberOf(entry.serialNumber) === serial)),
      `A certificate of the ${name} chain is revoked.`,
    );
    demand(
      lists.length === 0 || lists.some((list) => isCurrent(list, now)),
      `A revocation list for the ${name} chain has lapsed or is not yet valid. Renew it.`,
    );
    covered.push(lists.length > 0);
  }
  demand(covered[coverage](Boolean), `A revocation list for the ${name} chain is missing.`);
}

async function listsOf(name: string, issuer: Certificate, crls: readonly x509.X509Crl[]): Promise<x509.X509Crl[]> {
  const { subject, publicKey } = issuer.fields;
  const named = crls.filter((crl) => crl.issuer === subject);
  if (named.length === 0) return [];
  // A CA that has changed its key keeps its name, so some lists may be another key's.
  const verified = await Promise.all(named.map((crl) => crl.verify({ publicKey }).catch(() => false)));
  const signed = named.filter((_, index) => verified[index]);
  demand(
    signed.length > 0 && allows(issuer.fields, x509.KeyUsageFlags.cRLSign),
    `A revocation list for the ${name} chain is not signed by its CA.`,
  );
  // Such an extension marks a delta or partial list, whose silence about a certificate proves nothing.
  demand(
    signed.every(({ extensions }) => extensions.every(({ critical }) => !critical)),
    `A revocation list for the ${name} chain has a critical extension. Use the CA's complete list.`,
  );
  return signed;
}

function isCurrent({ thisUpdate, nextUpdate }: x509.X509Crl, now: number): boolean {
  return nextUpdate !== undefined && thisUpdate.getTime() <= now * 1000 && now * 1000 <= nextUpdate.getTime();
}

function numberOf(serialHex: string): bigint {
  return BigInt(`0x0${serialHex}`);
}
