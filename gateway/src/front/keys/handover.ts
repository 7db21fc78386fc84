/**
 * How a node of a fleet gets a seal from the others. The messages go by publish and subscribe, which stores nothing.
 * The identity key shows that both ends belong to the fleet, and the seal is encrypted to a key made for the one
 * request, so a recording stays closed to whoever gets the identity key later. That key is X-Wing, since the seal opens
 * keys that may be.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { decodeUtf8, utf8 } from '@tacet/shared/bytes';
import {
  ClientKey,
  decodeKeyConfig,
  encodeKeyConfig,
  GatewayKey,
  generateSecretKey,
  KemId,
  loadKem,
} from '@tacet/shared/ohttp';
import { z } from 'zod';
import type { KeyState } from './schedule.ts';
import type { Seal, SealName } from './seals.ts';

const CHANNEL = 'seals';
const ASK_EVERY_MS = 250;
/** Counted in requests that the store took, so that its outage is not taken for the others' silence. */
const ASKS = 20;

const messageSchema = z.object({
  chain: z.string(),
  step: z.int(),
  keyConfig: z.string(),
  answer: z.string().optional(),
});
type HandoverMessage = z.output<typeof messageSchema>;

const base64 = (bytes: Uint8Array): string => Buffer.from(bytes).toString('base64');

const send = ({ store, identity }: KeyState, message: HandoverMessage): Promise<boolean> =>
  store.publish(CHANNEL, identity.wrap(utf8(JSON.stringify(message))));

function listen({ store, identity }: KeyState, listener: (message: HandoverMessage) => void): Promise<() => void> {
  return store.subscribe(CHANNEL, (bytes) => {
    try {
      listener(messageSchema.parse(JSON.parse(decodeUtf8(identity.unwrap(bytes)))));
    } catch {
      // Not from a node of this fleet.
    }
  });
}

/** Answers the other nodes until the function that it resolves to is called. */
export async function offerSeals(state: KeyState, find: (name: SealName) => Seal | undefined): Promise<() => void> {
  await loadKem(KemId.xWing);
  return listen(state, (message) => {
    const seal = message.answer === undefined && find(message);
    if (!seal) return;
    const sealed = new ClientKey(decodeKeyConfig(Buffer.from(message.keyConfig, 'base64'))).seal(seal.secret);
    send(state, { ...message, answer: base64(sealed.bytes) }).catch(() => {});
  });
}

/** Nothing, if no node answers within five seconds. */
export async function askForSeal(
  state: KeyState,
  { chain, step }: SealName,
  signal: AbortSignal,
): Promise<Seal | undefined> {
  await loadKem(KemId.xWing);
  const key = new GatewayKey(0, generateSecretKey(), KemId.xWing);
  const keyConfig = base64(encodeKeyConfig(key.config));
  let secret: Uint8Array | undefined;
  const answered = new AbortController();
  const stop = await listen(state, (message) => {
    if (message.keyConfig !== keyConfig || message.answer === undefined) return;
    secret = key.open(Buffer.from(message.answer, 'base64')).plaintext;
    answered.abort();
  });
  try {
    for (let asks = 0; asks < ASKS && !secret; asks++) {
      signal.throwIfAborted();
      await send(state, { chain, step, keyConfig });
      await sleep(ASK_EVERY_MS, undefined, { signal: answered.signal }).catch(() => {});
    }
  } finally {
    stop();
  }
  return secret && { chain, step, secret };
}
