import { isObject, type JsonObject } from '@tacet/shared/a2a';
import { EXTENSION_URI } from './metadata.ts';

/** Lists cA2A on a card, in place of any earlier entry. The card's signatures no longer hold, so they go. */
export function declareExtension({ signatures: _, ...card }: JsonObject, required: boolean): JsonObject {
  const capabilities = isObject(card.capabilities) ? card.capabilities : {};
  const listed = Array.isArray(capabilities.extensions) ? capabilities.extensions : [];
  const others = listed.filter((entry) => !isObject(entry) || entry.uri !== EXTENSION_URI);
  const ours = { uri: EXTENSION_URI, description: 'Delegated authority is verified before a send (cA2A).', required };
  return { ...card, capabilities: { ...capabilities, extensions: [...others, ours] } };
}
