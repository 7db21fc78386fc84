import { createPrivateKey, createPublicKey, type JsonWebKey, type KeyObject } from 'node:crypto';
import { readText } from '@tacet/runtime/files';
import { type JsonObject, parseJson, readAgentCard, signedCoverage, signedPayloads } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { calculateJwkThumbprint, FlattenedSign } from 'jose';
import type { Agent } from '../agents/agent.ts';
import type { Card } from './read.ts';

export interface CardKey {
  readonly key: KeyObject;
  readonly alg: string;
  readonly kid?: string;
}

const ALGORITHMS = new Map([
  ['ed25519', 'EdDSA'],
  ['rsa', 'RS256'],
  ['prime256v1', 'ES256'],
  ['secp384r1', 'ES384'],
  ['secp521r1', 'ES512'],
]);

function loadVerifyKeys(path: string): KeyObject[] {
  return loadKeys(path, 'public', (key) => createPublicKey(typeof key === 'string' ? key : { key, format: 'jwk' }));
}

function loadSigningKey(path: string): CardKey {
  const [first] = loadKeys(path, 'private', (written) => {
    const key = createPrivateKey(typeof written === 'string' ? written : { key: written, format: 'jwk' });
    const usual = ALGORITHMS.get(key.asymmetricKeyDetails?.namedCurve ?? key.asymmetricKeyType ?? '');
    if (!usual) throw new Error('No JWS algorithm uses this kind of key.');
    const { alg = usual, kid } = typeof written === 'string' ? {} : (written as Partial<CardKey>);
    return { key, alg, kid };
  });
  return first as CardKey;
}

/**
 * Signs as A2A §8.4 says. The official SDKs leave empty required fields out of what they verify, so a card that has
 * any gets a second signature for them. A key without a `kid` is named by its RFC 7638 thumbprint.
 */
export async function signCard(card: JsonObject, { key, alg, kid }: CardKey): Promise<JsonObject> {
  const header = { alg, typ: 'JOSE', kid: kid ?? (await calculateJwkThumbprint(createPublicKey(key))) };
  const { specified, defined } = await signedPayloads(card);
  const signatures = [...new Set([specified, defined])].map(async (payload) => {
    const jws = await new FlattenedSign(Buffer.from(payload)).setProtectedHeader(header).sign(key);
    return { protected: jws.protected, signature: jws.signature };
  });
  return { ...card, signatures: await Promise.all(signatures) };
}

/** Resolves to the fields that one of the keys has signed. */
async function verifyCard(agent: string, card: Card, keys: readonly KeyObject[]): Promise<JsonObject> {
  const written = parseJson(card.bytes) as JsonObject;
  const coverage = await signedCoverage(written, keys);
  // An agent may sign its card in one form and serve it in another.
  const whole =
    coverage === 'written' || (await signedCoverage({ ...card.fields, signatures: written.signatures }, keys));
  if (whole) return card.fields;
  // What a signature leaves out is not served, lest the gateway's own signature vouch for it.
  if (coverage) return readAgentCard(parseJson((await signedPayloads(written)).defined)).fields;
  throw new TacetError(
    'CARD_SIGNATURE',
    `The card of agent "${agent}" has no valid signature by a key that the gateway trusts. Its owner must sign it again.`,
  );
}

function loadKeys<Key>(path: string, kind: string, read: (key: string | JsonWebKey) => Key): Key[] {
  const text = readText(path, 'card key file').trim();
  try {
    const json = text.startsWith('{') ? JSON.parse(text) : undefined;
    const written = json ? (json.keys ?? [json]) : text.match(/-----BEGIN (?!EC PARAM)[\s\S]+?-----END [^-]+-----/g);
    if (written.length > 0) return written.map(read);
  } catch {
    // Told below, since the cause may quote the key.
  }
  throw new TacetError('CONFIG_ERROR', `${path} must hold a ${kind} Ed25519, ECDSA or RSA key, as a JWK or in PEM.`);
}

/** The files that an agent's `card` settings name, loaded at once so that a fault in them stops the start. */
export interface CardSource {
  /** Served in place of the agent's own card. */
  readonly file: Card | undefined;
  readonly signingKey: CardKey | undefined;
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
