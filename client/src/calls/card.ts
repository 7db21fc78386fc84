import {
  type JsonObject,
  objectsIn,
  readAgentCard,
  signedCoverage,
  textOf,
  withRequiredFields,
} from '@tacet/shared/a2a';
import { type Address, parseAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import type { JWK } from 'jose';

/** The card's entries for the private binding, best first. */
export function privateInterfaces(card: JsonObject, binding: string): JsonObject[] {
  const wanted = binding.toLowerCase();
  return objectsIn(card.supportedInterfaces).filter((entry) => textOf(entry.protocolBinding).toLowerCase() === wanted);
}

/** The card in 1.0, whatever its owner wrote, with these interfaces and no others. The edit voids its signatures (A2A §8.4). */
export function withInterfaces(card: JsonObject, supportedInterfaces: JsonObject[]): JsonObject {
  const { url, preferredTransport, additionalInterfaces, protocolVersion, signatures, ...rest } = card;
  return withRequiredFields({ ...rest, ...readAgentCard(card).fields, supportedInterfaces });
}

/** Throws unless one of `keys` signed the card. */
export async function checkSignature(card: JsonObject, keys: readonly JWK[]): Promise<void> {
  if (await signedCoverage(card, keys)) return;
  const fault =
    objectsIn(card.signatures).length > 0 ? 'has no valid signature by a key in --card-keys' : 'is not signed';
  throw new TacetError('CARD_SIGNATURE', `The agent's card ${fault}. Ask its operator to serve a signed card.`);
}

/** The addresses in a card: those of its best private entry's agent, through each relay that the card lists. */
export function addressesIn(card: JsonObject, binding: string): [string, ...string[]] {
  const [best, ...others] = privateInterfaces(card, binding).map((entry) => textOf(entry.url));
  if (best === undefined) {
    throw new TacetError(
      'NO_PRIVATE_INTERFACE',
      'The card does not list the private binding, and a direct call would show who you are. Ask for an address.',
    );
  }
  const first = parseAddress(best);
  return [best, ...others.filter((url) => isSameAgent(first, parseAddress(url)))];
}

const isSameAgent = (a: Address, b: Address): boolean =>
  a.gatewayKey === b.gatewayKey && a.agent === b.agent && a.endpoint === b.endpoint;

/** A card that leads to `address` alone. One that does already is left as it is, with its signatures. */
export function leadingTo(card: JsonObject, address: string, binding: string): JsonObject {
  const leadsThere = ({ url }: JsonObject): boolean => {
    try {
      return isSameAgent(parseAddress(address), parseAddress(textOf(url)));
    } catch {
      return false;
    }
  };
  const [first] = privateInterfaces(card, binding);
  if (first && objectsIn(card.supportedInterfaces).every(leadsThere)) return card;
  return withInterfaces(card, [{ ...first, url: address, protocolBinding: binding, protocolVersion: '1.0' }]);
}
