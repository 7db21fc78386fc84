/** Certificate revocation lists (RFC 5280 §6.3). */
import * as x509 from '@peculiar/x509';
import { demand, parsing, refusal } from '../refusal.ts';
import { allows, type Certificate, type Path } from './chain.ts';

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
