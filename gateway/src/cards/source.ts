import type { KeyObject } from 'node:crypto';
import { readJson } from '@tacet/runtime/config-file';
import { readText } from '@tacet/runtime/files';
import type { Agent } from '../agents/agent.ts';
import { type Card, readCard } from './read.ts';
import { loadSigningKey, loadVerifyKeys, type SigningKey, verifyCard } from './signatures.ts';

/** The files that an agent's `card` settings name, loaded at once so that a fault in them stops the start. */
export interface CardSource {
  /** Served in place of the agent's own card. */
  readonly file: Card | undefined;
  readonly signingKey: SigningKey | undefined;
  /** Refuses a card that the owner's keys, if any are set, have not signed. */
  verified(card: Card): Promise<Card>;
}

export async function openCardSource({ name, config }: Agent): Promise<CardSource> {
  const { file, verifyKeys, signingKey } = config.card;
  const keys: KeyObject[] | undefined = verifyKeys === undefined ? undefined : loadVerifyKeys(verifyKeys);
  const verified = async (card: Card): Promise<Card> =>
    keys ? { ...card, fields: await verifyCard(name, card, keys) } : card;
  // A card from an agent is refused without detail. The operator's own file can be quoted by line.
  if (file !== undefined) readJson(file, `card of agent ${name}`);
  const text = file === undefined ? undefined : readText(file, `card of agent ${name}`);
  return {
    file: text === undefined ? undefined : await verified(await readCard(name, Buffer.from(text))),
    signingKey: signingKey === undefined ? undefined : loadSigningKey(signingKey),
    verified,
  };
}
