import { AgentCard } from '@a2a-js/sdk';
import { isObject, type Json, type JsonObject, parseJson } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';

export const CARD_BYTES = 1024 * 1024;

export interface Card {
  /** As its owner wrote it. */
  readonly bytes: Uint8Array;
  /** In 1.0 ProtoJSON, without signatures and without members that 1.0 does not define. */
  readonly fields: JsonObject;
}

/** Reads a card of 1.0, of 0.3, or of both at once. */
export async function readCard(agent: string, bytes: Uint8Array): Promise<Card> {
  try {
    const card = parseJson(bytes, { bytes: CARD_BYTES });
    if (isObject(card) && typeof card.name === 'string') return { bytes, fields: await fieldsOf(card) };
  } catch {
    // Told below, since the cause may quote the document.
  }
  throw new TacetError('AGENT_BAD_CARD', `What stands as the card of agent "${agent}" is not an A2A Agent Card.`);
}

/** Only what the official SDK reads of a 1.0 card, which is also all that its signatures cover. */
export function definedFields(card: JsonObject): JsonObject {
  return unsigned(AgentCard.fromJSON(card));
}

async function fieldsOf(card: JsonObject): Promise<JsonObject> {
  const interfaces = card.supportedInterfaces ?? card.supported_interfaces;
  const listed = Array.isArray(interfaces) && interfaces.length > 0;
  // A card for both versions has 1.0's interfaces, and may have 0.3's security schemes all the same.
  const schemes = isObject(card.securitySchemes) ? Object.values(card.securitySchemes) : [];
  const legacy = listed ? schemes.some((scheme) => isObject(scheme) && 'type' in scheme) : 'url' in card;
  if (!legacy) return definedFields({ ...card, securitySchemes: flattenUnions(card.securitySchemes) });

  const { parseLegacyAgentCard } = await import('@a2a-js/sdk/compat/v0_3/client');
  const lists = { defaultInputModes: [], defaultOutputModes: [], skills: [] };
  const fields = unsigned(parseLegacyAgentCard({ capabilities: {}, ...lists, ...card }));
  return definedFields(listed ? { ...fields, supportedInterfaces: interfaces } : fields);
}

function unsigned(card: AgentCard): JsonObject {
  return AgentCard.toJSON({ ...card, signatures: [] }) as JsonObject;
}

/** The JavaScript SDK serves its own form of a oneof, `{scheme: {$case, value}}`, which it cannot read back. */
function flattenUnions(node: Json | undefined): Json | undefined {
  if (!isObject(node)) return node;
  return Object.fromEntries(
    Object.entries(node).map(([name, member]) =>
      isObject(member) && typeof member.$case === 'string'
        ? [member.$case, flattenUnions(member.value)]
        : [name, flattenUnions(member)],
    ),
  );
}
