import { isObject, type Json, type JsonObject, objectsIn, withRequiredFields } from '@tacet/shared/a2a';
import { InternalAddresses, isPrivateUrl, WITHHELD } from '../agents/addresses.ts';
import type { Agent } from '../agents/agent.ts';
import type { Card } from './read.ts';

/** The card entry for calls through tacet. */
export function privateInterface(url: string, binding: string, tenant: string | undefined): JsonObject {
  return { url, protocolBinding: binding, protocolVersion: '1.0', ...(tenant && { tenant }) };
}

/** A card as it is true for callers of the gateway, less its interfaces. */
export function forCallers(card: JsonObject, agent: Agent): JsonObject {
  // Callers get their credentials at a scheme's URLs, so a public one stays even if it is on the agent's own host.
  const cleaned = withoutInternalAddresses(card, agent);
  const securitySchemes = withLinksOf(dropDeadLinks(card.securitySchemes), cleaned.securitySchemes);
  const fields = withoutSchemes({ ...cleaned, securitySchemes }, agent.addedHeaders);
  // An extension's URI is a name that callers must repeat, wherever it seems to point.
  const written = extensionsOf(card);
  const extensions = extensionsOf(fields).map((extension, index) => ({ ...extension, uri: written[index]?.uri }));
  const capabilities = { ...(fields.capabilities as JsonObject), ...(extensions.length > 0 && { extensions }) };
  const extended = agent.servesExtendedCard ? {} : { extendedAgentCard: false };
  return withRequiredFields({ ...fields, capabilities: { ...capabilities, ...extended } });
}

/** What callers will miss in a card, for its operator. */
export function cardWarnings({ fields, dropped }: Card, agent: Agent): string[] {
  if (agent.config.card.unchanged) return [];
  const unread = dropped.map((cause) => `Part of its card is not served: ${cause}.`);
  const unreachable = privateLinks(withoutSchemes(fields, agent.addedHeaders).securitySchemes, 'securitySchemes').map(
    (path) =>
      `Its card's ${path} is a private address, which callers are not shown, so they cannot get credentials there. ` +
      'Give a public URL, in card.file if the agent cannot, or meet the scheme for all callers with headers.',
  );
  return [...unread, ...unreachable];
}

function privateLinks(node: Json | undefined, path: string): string[] {
  return Object.entries(isObject(node) ? node : {}).flatMap(([name, value]) =>
    isDeadLink(name, value) ? `${path}.${name}` : privateLinks(value, `${path}.${name}`),
  );
}

/** A card that direct callers read too. They still need its schemes, and its public links. */
export function forEveryone(card: JsonObject): JsonObject {
  return withRequiredFields(dropDeadLinks(card) as JsonObject);
}

function extensionsOf({ capabilities }: JsonObject): JsonObject[] {
  return isObject(capabilities) ? objectsIn(capabilities.extensions) : [];
}

function withoutInternalAddresses({ supportedInterfaces, ...card }: JsonObject, agent: Agent): JsonObject {
  // A gRPC interface may be a bare host and port.
  const listed = objectsIn(supportedInterfaces).map(({ url }) => `${url}`.replace(/^(?=[^/]+:\d+$)/, 'http://'));
  const internal = listed.filter(isPrivateUrl).map((url) => new URL(url));
  const fields = agent.addresses.withholdOwn(card);
  return dropDeadLinks(
    internal.length > 0 ? new InternalAddresses(internal).withholdOwn(fields) : fields,
  ) as JsonObject;
}

function dropDeadLinks(node: Json | undefined): Json | undefined {
  if (Array.isArray(node)) return node.map((item) => dropDeadLinks(item) as Json);
  if (!isObject(node)) return node;
  const members = Object.entries(node).filter(([name, value]) => !isDeadLink(name, value));
  return Object.fromEntries(members.map(([name, value]) => [name, dropDeadLinks(value)]));
}

function withLinksOf(original: Json | undefined, cleaned: Json | undefined): Json | undefined {
  if (!isObject(original) || !isObject(cleaned)) return cleaned;
  const members = Object.entries(cleaned).map(([name, member]) => [name, withLinksOf(original[name], member)]);
  const links = Object.entries(original).filter(([name, value]) => name.endsWith('Url') && typeof value === 'string');
  return Object.fromEntries([...members, ...links]);
}

function isDeadLink(name: string, value: Json | undefined): boolean {
  return /^url$|Url$/.test(name) && typeof value === 'string' && (value.startsWith(WITHHELD) || isPrivateUrl(value));
}

/** Callers need not meet a scheme that the gateway meets for them. */
function withoutSchemes(card: JsonObject, addedHeaders: readonly string[]): JsonObject {
  const schemes = Object.entries(isObject(card.securitySchemes) ? card.securitySchemes : {});
  const met = schemes.filter(([, scheme]) => addedHeaders.includes(headerOf(scheme))).map(([name]) => name);
  if (met.length === 0) return card;

  const unmet = (named: Json | undefined): JsonObject =>
    Object.fromEntries(Object.entries(isObject(named) ? named : {}).filter(([name]) => !met.includes(name)));
  const relaxed = ({ securityRequirements, ...holder }: JsonObject): JsonObject => {
    const choices = objectsIn(securityRequirements).map((choice) => ({ schemes: unmet(choice.schemes) }));
    // Requirements are alternatives, so one that is met in full leaves none.
    const needed = choices.length > 0 && choices.every((choice) => Object.keys(choice.schemes).length > 0);
    return needed ? { ...holder, securityRequirements: choices } : holder;
  };
  return {
    ...relaxed(card),
    securitySchemes: unmet(card.securitySchemes),
    skills: objectsIn(card.skills).map(relaxed),
  };
}

function headerOf(scheme: Json | undefined): string {
  if (!isObject(scheme) || scheme.mtlsSecurityScheme) return '';
  const apiKey = scheme.apiKeySecurityScheme;
  if (!isObject(apiKey)) return 'authorization';
  return `${apiKey.location}`.toLowerCase() === 'header' ? `${apiKey.name}`.toLowerCase() : '';
}
