import { isObject, type Json, type JsonObject, objectsIn } from '@tacet/shared/a2a';
import { InternalAddresses, isPrivateUrl, WITHHELD } from '../agents/addresses.ts';
import type { Agent } from '../agents/agent.ts';

/** The card entry for calls through tacet. */
export function privateInterface(url: string, binding: string, tenant: string | undefined): JsonObject {
  return { url, protocolBinding: binding, protocolVersion: '1.0', ...(tenant && { tenant }) };
}

/** A card as it is true for callers of the gateway, less its interfaces. */
export function forCallers(card: JsonObject, agent: Agent): JsonObject {
  const fields = withoutSchemes(withoutInternalAddresses(card, agent), agent.addedHeaders);
  // An extension's URI is a name that callers must repeat, wherever it seems to point.
  const written = extensionsOf(card);
  const extensions = extensionsOf(fields).map((extension, index) => ({ ...extension, uri: written[index]?.uri }));
  const capabilities = { ...(fields.capabilities as JsonObject), ...(extensions.length > 0 && { extensions }) };
  const extended = agent.servesExtendedCard ? {} : { extendedAgentCard: false };
  return withRequiredMembers({ ...fields, capabilities: { ...capabilities, ...extended } });
}

/** A card that direct callers read too. They still need its schemes, and its public links. */
export function forEveryone(card: JsonObject): JsonObject {
  return withRequiredMembers(dropDeadLinks(card) as JsonObject);
}

function extensionsOf({ capabilities }: JsonObject): JsonObject[] {
  return isObject(capabilities) ? objectsIn(capabilities.extensions) : [];
}

/** ProtoJSON leaves out what is empty, but a card must have these members (A2A §5.7). */
function withRequiredMembers(card: JsonObject): JsonObject {
  const { description = '', version = '', capabilities = {}, defaultInputModes = [], defaultOutputModes = [] } = card;
  const skills = objectsIn(card.skills).map((skill) => ({
    ...skill,
    description: skill.description ?? '',
    tags: skill.tags ?? [],
  }));
  const provider = isObject(card.provider) ? { url: '', organization: '', ...card.provider } : undefined;
  return { ...card, provider, description, version, capabilities, defaultInputModes, defaultOutputModes, skills };
}

function withoutInternalAddresses({ supportedInterfaces, ...card }: JsonObject, agent: Agent): JsonObject {
  const listed = objectsIn(supportedInterfaces).map(({ url }) => `${url}`);
  const internal = listed.filter(isPrivateUrl).map((url) => new URL(url));
  const fields = agent.addresses.withholdOwn(card);
  return dropDeadLinks(
    internal.length > 0 ? new InternalAddresses(internal).withholdOwn(fields) : fields,
  ) as JsonObject;
}

function dropDeadLinks(node: Json | undefined): Json | undefined {
  if (Array.isArray(node)) return node.map((item) => dropDeadLinks(item) as Json);
  if (!isObject(node)) return node;
  const isDead = (name: string, value: Json | undefined): boolean =>
    /^url$|Url$/.test(name) && typeof value === 'string' && (value.startsWith(WITHHELD) || isPrivateUrl(value));
  const members = Object.entries(node).filter(([name, value]) => !isDead(name, value));
  return Object.fromEntries(members.map(([name, value]) => [name, dropDeadLinks(value)]));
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
