/** Events that a webhook kept rejecting. They are set aside, so that they neither hold up later ones nor get lost. */
import { randomUUID } from 'node:crypto';
import type { DataKeyPlace } from '@tacet/runtime/files';
import { Ledger, UNDELIVERED_ROWS, type UndeliveredRow } from '../ledger/index.ts';

const MAX_CHARS = 64 * 1024 * 1024;

/** False if there is no room, and then the event has to stay in its mailbox. */
export async function keepUndelivered(ledger: Ledger, event: UndeliveredRow): Promise<boolean> {
  let [rows, chars] = [1, event.body.length];
  for (const [, { body }] of ledger.undelivered.entries('')) [rows, chars] = [rows + 1, chars + body.length];
  if (rows > UNDELIVERED_ROWS || chars > MAX_CHARS) return false;
  await ledger.writeDurably(() => ledger.undelivered.put(`${Date.now()} ${randomUUID()}`, event));
  return true;
}

/** Hands each event to `take`, oldest first. With `remove`, those that were taken are then deleted. */
export async function readUndelivered(
  place: DataKeyPlace,
  take: (event: UndeliveredRow) => Promise<void>,
  remove: boolean,
): Promise<void> {
  if (!Ledger.existsIn(place.data)) return;
  const ledger = await Ledger.open(place.data, place);
  try {
    for (const [key, event] of [...ledger.undelivered.entries('')].sort(([a], [b]) => (a < b ? -1 : 1))) {
      await take(event);
      if (remove) await ledger.writeDurably(() => ledger.undelivered.remove(key));
    }
  } finally {
    await ledger.close();
  }
}
