import { constants, createPrivateKey, createPublicKey, generateKeyPairSync, randomBytes, verify } from 'node:crypto';
import fc from 'fast-check';
import { beforeAll, describe, expect, it, vi } from 'vitest';
import { describeWith, readVector } from '../../test/support/needs.ts';
import {
  blindAll,
  blindSign,
  covers,
  credentialFromHeader,
  decodeBatchRequest,
  decodeBatchResponse,
  decodeToken,
  decodeTokenRequest,
  digestChallenge,
  encodeBatchRequest,
  encodeBatchResponse,
  encodeChallenge,
  encodeTokenInput,
  encodeTokenRequest,
  formatAuthorization,
  formatChallenges,
  generateTokenKey,
  periodChallenge,
  TokenKey,
} from '../src/tokens/index.ts';

const bytes = (text: string) => Buffer.from(text, 'hex');
const hex = (value: Uint8Array | undefined) => value && Buffer.from(value).toString('hex');
const text = (value: string) => bytes(value).toString();
const withCode = (code: string) => expect.objectContaining({ code });

/** The vectors' keys are marked for PSS alone, which OpenSSL holds raw RSA to; the RSAPrivateKey inside is not. */
function privateKeyOf(pem: string) {
  const der = createPrivateKey(text(pem)).export({ format: 'der', type: 'pkcs8' });
  return createPrivateKey({
    key: der.subarray(der.indexOf(bytes('0201000282010100')) - 4),
    format: 'der',
    type: 'pkcs1',
  });
}

describeWith(['vectors'], 'published vectors', () => {
  it('reproduces each type 2 request, response and token of RFC 9578', () => {
    const vectors = readVector('privacy-pass', 'rfc9578-type2-blind-rsa.json');
    expect(vectors).toHaveLength(5);
    for (const v of vectors) {
      const key = new TokenKey(bytes(v.pkS));
      const fixed = { nonce: bytes(v.nonce), salt: bytes(v.salt), blind: bytes(v.blind) };
      const [, pending] = key.blind(bytes(v.token_challenge), [{}, fixed, {}]);
      expect(hex(encodeTokenRequest(pending!.request))).toBe(v.token_request);
      const response = blindSign(privateKeyOf(v.skS), decodeTokenRequest(bytes(v.token_request)).blindedMessage);
      expect(hex(response)).toBe(v.token_response);
      expect(hex(pending!.finalize(response))).toBe(v.token);
      expect(key.verify(decodeToken(bytes(v.token)))).toBe(true);
    }
  });

  it('reproduces the authenticator inputs of RFC 9577', () => {
    const vectors = readVector('privacy-pass', 'rfc9577-challenge-token.json').filter(
      (v: any) => v.token_type === '0002',
    );
    expect(vectors).toHaveLength(5);
    for (const v of vectors) {
      const challenge = encodeChallenge({
        issuerName: text(v.issuer_name),
        redemptionContext: bytes(v.redemption_context),
        originInfo: text(v.origin_info),
      });
      const input = encodeTokenInput(bytes(v.nonce), digestChallenge(challenge), bytes(v.token_key_id));
      expect(hex(input)).toBe(v.token_authenticator_input);
    }
  });

  it('writes the type 2 challenges as the headers of RFC 9577 have them', () => {
    const found = readVector('privacy-pass', 'rfc9577-headers.json').flatMap((v: any) => {
      const challenges = v.challenges.filter((c: any) => c.token_type === '0002');
      for (const c of challenges) {
        const written = formatChallenges([{ challenge: bytes(c.token_challenge), tokenKey: bytes(c.token_key) }]);
        expect(v.www_authenticate).toContain(written);
      }
      return challenges;
    });
    expect(found).toHaveLength(2);
  });

  it('reads the generic batches, and signs and finalizes their type 2 entries', () => {
    let finalized = 0;
    for (const v of readVector('privacy-pass', 'batched-generic.json')) {
      const requests = decodeBatchRequest(bytes(v.token_request));
      const responses = decodeBatchResponse(bytes(v.token_response));
      expect(requests.map(Boolean)).toEqual(v.issuance.map((entry: any) => entry.type === '0002'));
      expect(responses.map(Boolean)).toEqual(requests.map(Boolean));
      for (const [index, request] of requests.entries()) {
        if (!request) continue;
        const { pkS, skS, token_challenge, nonce, blind, token } = v.issuance[index];
        expect(hex(blindSign(privateKeyOf(skS), request.blindedMessage))).toBe(hex(responses[index]));
        const [pending] = new TokenKey(bytes(pkS)).blind(bytes(token_challenge), [
          { nonce: bytes(nonce), blind: bytes(blind) },
        ]);
        expect(hex(pending!.finalize(responses[index]!))).toBe(token);
        finalized++;
      }
      if (requests.every((request) => request !== undefined)) {
        expect(hex(encodeBatchRequest(requests))).toBe(v.token_request);
        expect(hex(encodeBatchResponse(responses))).toBe(v.token_response);
      }
    }
    expect(finalized).toBeGreaterThan(1);
  });
});

describe('blind signatures', () => {
  const challenge = bytes('0002');
  let key: TokenKey;
  let privateKey: ReturnType<typeof createPrivateKey>;
  beforeAll(async () => {
    vi.stubEnv('TEST_PRIMES', '');
    const pair = await generateTokenKey();
    key = new TokenKey(pair.publicKey);
    privateKey = createPrivateKey({ key: Buffer.from(pair.privateKey), format: 'der', type: 'pkcs8' });
  });

  it('gives tokens that any RSASSA-PSS verifier accepts under the 342-byte published key', () => {
    expect(key.spki).toHaveLength(342);
    const published = createPublicKey({ key: Buffer.from(key.spki), format: 'der', type: 'spki' });
    for (const { request, finalize } of key.blind(challenge, 40)) {
      const token = decodeToken(finalize(blindSign(privateKey, request.blindedMessage)));
      const options = { key: published, padding: constants.RSA_PKCS1_PSS_PADDING, saltLength: 48 };
      expect(verify('sha384', token.input, options, token.authenticator)).toBe(true);
    }
  });

  it('refuses a token with any one bit changed', () => {
    const [pending] = key.blind(challenge, 1);
    const token = pending!.finalize(blindSign(privateKey, pending!.request.blindedMessage));
    for (let at = 2; at < token.length; at++) {
      expect(key.verify(decodeToken(token.with(at, token[at]! ^ (1 << (at % 8)))))).toBe(false);
    }
  });

  it("refuses to finalize another request's signature, or a short one", () => {
    const [first, second] = key.blind(challenge, 2);
    const response = blindSign(privateKey, second!.request.blindedMessage);
    expect(() => first!.finalize(response)).toThrow(withCode('TOKEN_RESPONSE_INVALID'));
    expect(() => second!.finalize(response.subarray(1))).toThrow(withCode('TOKEN_RESPONSE_INVALID'));
  });

  it('releases no signature from a damaged private key', () => {
    const jwk = privateKey.export({ format: 'jwk' });
    const damaged = createPrivateKey({ key: { ...jwk, d: jwk.dp, dq: jwk.dp }, format: 'jwk' });
    const [pending] = key.blind(challenge, 1);
    expect(() => blindSign(damaged, pending!.request.blindedMessage)).toThrow(withCode('TOKEN_SIGNING_FAILED'));
  });

  it('blinds nothing under a modulus that shares a factor with a message', () => {
    const n = 3n * (2n ** 2046n + 1n);
    const jwk = { kty: 'RSA', e: 'AQAB', n: bytes(n.toString(16)).toString('base64url') };
    const inputs = Array.from({ length: 64 }, () => ({ message: randomBytes(98) }));
    expect(() => blindAll({ key: createPublicKey({ key: jwk, format: 'jwk' }), n }, inputs)).toThrow(
      withCode('TOKEN_KEY_INVALID'),
    );
  });

  it('takes only keys of type 2, and keeps the id of the bytes as published', () => {
    const spki = { format: 'der', type: 'spki' } as const;
    const sha256 = generateKeyPairSync('rsa-pss', { modulusLength: 2048, hashAlgorithm: 'sha256' }).publicKey;
    for (const wrong of [
      createPublicKey(privateKey).export(spki),
      sha256.export(spki),
      key.spki.subarray(1),
      bytes(''),
    ]) {
      expect(() => new TokenKey(wrong)).toThrow(withCode('TOKEN_KEY_INVALID'));
    }
    const reexported = new TokenKey(createPublicKey({ key: Buffer.from(key.spki), ...spki }).export(spki));
    const [pending] = reexported.blind(challenge, 1);
    expect(
      reexported.verify(decodeToken(pending!.finalize(blindSign(privateKey, pending!.request.blindedMessage)))),
    ).toBe(true);
  });
});

describe('formats', () => {
  const message = fc.uint8Array({ minLength: 256, maxLength: 256 });

  it('gives back any batch that it encoded, holes included', () => {
    fc.assert(
      fc.property(fc.array(fc.option(message, { nil: undefined }), { maxLength: 4 }), (responses) => {
        expect(decodeBatchResponse(encodeBatchResponse(responses)).map(hex)).toEqual(responses.map(hex));
      }),
    );
  });

  it('refuses a batch that is cut, padded, of an unknown type or with a longer length than needed', () => {
    const good = hex(encodeBatchRequest([{ truncatedKeyId: 1, blindedMessage: new Uint8Array(256) }]))!;
    const entry = good.slice(4);
    for (const bad of [
      '',
      good.slice(0, -2),
      `${good}00`,
      `80000103${entry}`,
      `410302aa${entry.slice(4)}`,
      `4102${entry.slice(0, -2)}`,
    ]) {
      expect(() => decodeBatchRequest(bytes(bad))).toThrow(withCode('MALFORMED'));
    }
    expect(() => decodeBatchResponse(bytes('0102'))).toThrow(withCode('MALFORMED'));
  });

  it('meets any bytes or header with a value or a coded error', () => {
    const attempt = (parse: () => unknown) => {
      try {
        parse();
      } catch (error) {
        expect((error as any).code).toMatch(/^(MALFORMED|TOKEN_INVALID)$/);
      }
    };
    const pieces = fc.constantFrom('PrivateToken', ' ', ',', '=', '"', '\\', 'token', 'challenge', 'AAIA', 'Basic');
    fc.assert(
      fc.property(fc.uint8Array({ maxLength: 400 }), fc.array(pieces, { maxLength: 20 }), (input, words) => {
        for (const decode of [decodeToken, decodeTokenRequest, decodeBatchRequest, decodeBatchResponse])
          attempt(() => decode(input));
        attempt(() => credentialFromHeader(words.join('')));
      }),
    );
  });

  it('reads a token quoted or bare, in any case, among unknown parameters', () => {
    for (const value of [
      formatAuthorization(bytes('fbff')),
      'privatetoken TOKEN=-_8=',
      'PrivateToken x="a, token=\\"b\\"" , token = "-_8="',
    ]) {
      expect(hex(credentialFromHeader(value))).toBe('fbff');
    }
    expect(credentialFromHeader('Basic dG9rZW49YQ==')).toHaveLength(0);
    expect(credentialFromHeader(undefined)).toHaveLength(0);
    for (const value of ['PrivateToken', 'PrivateToken token="a b"', 'PrivateToken token=AA, PrivateToken token=AQ']) {
      expect(() => credentialFromHeader(value)).toThrow(withCode('TOKEN_INVALID'));
    }
  });

  it('has a challenge of its own for each gateway, period, generation and issuer', () => {
    const period = { start: 0, end: 10, generation: 0 };
    const challenges = [
      periodChallenge('AAAA', period, 'a'),
      periodChallenge('AAAB', period, 'a'),
      periodChallenge('AAAA', { ...period, start: 1 }, 'a'),
      periodChallenge('AAAA', { ...period, generation: 1 }, 'a'),
      periodChallenge('AAAA', period, 'b'),
    ];
    expect(new Set(challenges.map(hex)).size).toBe(5);
  });

  it('lets a token of any scope discover, and nothing else beyond its scope', () => {
    const scope = { agents: ['billing'], operations: ['GetTask'] };
    expect(
      covers(scope, 'billing', 'GetTask') && covers(scope, 'hr', 'GetAgentCard') && covers(scope, '', 'ListAgents'),
    ).toBe(true);
    expect(covers(scope, 'hr', 'GetTask') || covers(scope, 'billing', 'GetExtendedAgentCard')).toBe(false);
    expect(['billing', 'hr'].map((agent) => covers(scope, agent, 'GetRecordProof'))).toEqual([true, false]);
  });
});
