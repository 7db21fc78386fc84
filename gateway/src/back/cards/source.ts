import type { KeyObject } from 'node:crypto';
import type { Agent } from '../agents/agent.ts';
import type { Card } from './read.ts';
import { loadSigningKey, loadVerifyKeys, type SigningKey, verifyCard } from './signatures.ts';

/** The files that an agent's `card` settings name, loaded at once so that a fault in them stops the start. */
export interface CardSource {
  /** Served in place of the agent's own card. */
  readonly file: Card | undefined;
  readonly signingKey: SigningKey | undefined;
  /** Refuses a card that the owner's keys, if any are set, have not signed. */
  verified(card: Card): Promise<Card>;
}

export async function openCardSource({ name, config, cardFile }: Agent): Promise<CardSource> {
  const { verifyKeys, signingKey } = config.card;
  const keys: KeyObject[] | undefined = verifyKeys === undefined ? undefined : loadVerifyKeys(verifyKeys);
  const verified = async (card: Card): Promise<Card> =>
    keys ? { ...card, fields: await verifyCard(name, card, keys) } : card;
  return {
    file: cardFile && (await verified(cardFile)),
    signingKey: signingKey === undefined ? undefined : loadSigningKey(signingKey),
    verified,
  };
}
