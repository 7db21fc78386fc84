import { readJson } from '@tacet/runtime/config-file';
import { readText } from '@tacet/runtime/files';
import { FieldError, type JsonObject, parseJson, type ReadCard, readAgentCard } from '@tacet/shared/a2a';
import { messageOf, TacetError } from '@tacet/shared/errors';

export const CARD_BYTES = 1024 * 1024;

export interface Card extends ReadCard {
  /** As its owner wrote it. */
  readonly bytes: Uint8Array;
  /** Whether it has its interfaces only as 0.3 lists them. */
  readonly legacyForm: boolean;
}

/** Reads a card of 1.0, of 0.3, or of both at once. */
export function readCard(agent: string, bytes: Uint8Array, what = `What stands as the card of agent "${agent}"`): Card {
  try {
    const written = parseJson(bytes, { bytes: CARD_BYTES }) as JsonObject;
    const read = readAgentCard(written);
    return { ...read, bytes, legacyForm: (written.supportedInterfaces ?? written.supported_interfaces) == null };
  } catch (error) {
    // Neither kind of error quotes the document.
    const cause = error instanceof FieldError ? `${error.message}.` : messageOf(error);
    throw new TacetError('AGENT_BAD_CARD', `${what} is not an A2A Agent Card: ${cause}`);
  }
}

/** A card from an agent is refused without detail. The operator's own file can be quoted by line. */
export function readCardFile(agent: string, path: string): Card {
  const what = `card of agent ${agent}`;
  readJson(path, what);
  return readCard(agent, Buffer.from(readText(path, what)), `The card file ${path}`);
}
