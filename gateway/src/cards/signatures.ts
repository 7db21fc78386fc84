import { createPrivateKey, createPublicKey, type JsonWebKey, type KeyObject } from 'node:crypto';
import { type AgentCard, canonicalizeAgentCard } from '@a2a-js/sdk';
import { readText } from '@tacet/runtime/files';
import { type JsonObject, objectsIn, parseJson } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import canonicalize from 'canonicalize';
import { calculateJwkThumbprint, type FlattenedJWSInput, FlattenedSign, flattenedVerify } from 'jose';
import { type Card, definedFields } from './read.ts';

export interface SigningKey {
  readonly key: KeyObject;
  readonly alg: string;
  readonly kid?: string;
}

const MAX_SIGNATURES = 16;

const ALGORITHMS = new Map([
  ['ed25519', 'EdDSA'],
  ['rsa', 'RS256'],
  ['prime256v1', 'ES256'],
  ['secp384r1', 'ES384'],
  ['secp521r1', 'ES512'],
]);

export function loadVerifyKeys(path: string): KeyObject[] {
  return loadKeys(path, 'public', (key) => createPublicKey(typeof key === 'string' ? key : { key, format: 'jwk' }));
}

export function loadSigningKey(path: string): SigningKey {
  const [first] = loadKeys(path, 'private', (written) => {
    const key = createPrivateKey(typeof written === 'string' ? written : { key: written, format: 'jwk' });
    const usual = ALGORITHMS.get(key.asymmetricKeyDetails?.namedCurve ?? key.asymmetricKeyType ?? '');
    if (!usual) throw new Error('No JWS algorithm uses this kind of key.');
    const { alg = usual, kid } = typeof written === 'string' ? {} : (written as Partial<SigningKey>);
    return { key, alg, kid };
  });
  return first as SigningKey;
}

/** Signs as A2A §8.4 says. A key without a `kid` is named by its RFC 7638 thumbprint. */
export async function signCard(card: JsonObject, { key, alg, kid }: SigningKey): Promise<JsonObject> {
  const header = { alg, typ: 'JOSE', kid: kid ?? (await calculateJwkThumbprint(createPublicKey(key))) };
  const jws = await new FlattenedSign(Buffer.from(sdkPayload(card))).setProtectedHeader(header).sign(key);
  return { ...card, signatures: [{ protected: jws.protected, signature: jws.signature }] };
}

/** Resolves to the fields that one of the keys has signed. A signature's own `jku` or `jwk` is never used. */
export async function verifyCard(agent: string, card: Card, keys: readonly KeyObject[]): Promise<JsonObject> {
  const { signatures, ...written } = parseJson(card.bytes) as JsonObject;
  // Signers differ on what they cover: the card as written, or what the JavaScript SDK reads of it. What a signature
  // leaves out is not served, lest the gateway's own signature vouch for it.
  const readings: [payload: string | undefined, covered: JsonObject][] = [
    [sdkPayload(card.fields), card.fields],
    [canonicalize(written), card.fields],
    [sdkPayload(written), definedFields(written)],
  ];
  for (const signature of objectsIn(signatures).slice(0, MAX_SIGNATURES)) {
    for (const [payload = '', covered] of readings) {
      const jws = { ...signature, payload: Buffer.from(payload).toString('base64url') } as FlattenedJWSInput;
      const results = await Promise.allSettled(keys.map((key) => flattenedVerify(jws, key)));
      if (results.some(({ status }) => status === 'fulfilled')) return covered;
    }
  }
  throw new TacetError(
    'CARD_SIGNATURE',
    `The card of agent "${agent}" has no valid signature by a key that the gateway trusts. Its owner must sign it again.`,
  );
}

function sdkPayload(card: JsonObject): string {
  return canonicalizeAgentCard(card as unknown as AgentCard);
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
