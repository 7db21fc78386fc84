import { type JsonObject, normaliseParams, readJson } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { claimsBinding } from '../proof/record-id.ts';
import type { ChannelKey } from '../sealing/index.ts';

/**
 * Opens a sealed payload as A2A parts. Under a bound record id it is the message's parts, sealed to that id.
 * The reference's is opaque bytes, which become one part.
 */
export async function openParts(key: ChannelKey, sealed: Uint8Array, recordId: string): Promise<JsonObject[]> {
  if (!claimsBinding(recordId)) {
    return [{ raw: Buffer.from(key.open(sealed)).toString('base64'), mediaType: 'application/octet-stream' }];
  }
  const plaintext = key.open(sealed, Buffer.from(recordId));
  try {
    const { parts } = (await readJson(plaintext)) as JsonObject;
    if (!Array.isArray(parts)) throw new Error('No parts.');
    const { message } = normaliseParams('SendMessage', { message: { parts } });
    return ((message as JsonObject).parts ?? []) as JsonObject[];
  } catch {
    // A parser's own message could quote the plaintext, and this one is recorded.
    throw new TacetError('SEALED_CHANNEL_ERROR', 'The sealed payload is not JSON of the form {"parts": [...]}.');
  }
}
