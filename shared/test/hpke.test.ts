import { hkdfSync, randomBytes, randomFillSync } from 'node:crypto';
import { Aes128Gcm, CipherSuite, HkdfSha256 } from '@hpke/core';
import { DhkemX25519HkdfSha256 } from '@hpke/dhkem-x25519';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { describeWith, readVector } from '../../test/support/needs.ts';
import { concat, utf8 } from '../src/bytes/index.ts';
import { AeadId, aeadFor, expand, extract, KemId, KeySchedule, kemFor } from '../src/hpke/index.ts';
import { libsodium, openssl } from '../src/hpke/primitives.ts';
import { codeOf, fromHex, toHex } from './support/bytes.ts';

describeWith(['vectors'], 'RFC 9180 Appendix A', () => {
  for (const vector of readVector('hpke', 'rfc9180-base.json')) {
    if (vector.kem_id !== KemId.x25519) continue;
    it(vector.name, () => {
      const kem = kemFor(vector.kem_id);
      const schedule = new KeySchedule(kem, aeadFor(vector.aead_id), fromHex(vector.info));
      const keyPair = kem.importSecretKey(fromHex(vector.skRm));
      const sender = schedule.setupSender(kem.importPublicKey(fromHex(vector.pkRm)), () => fromHex(vector.skEm));
      const recipient = schedule.setupRecipient(fromHex(vector.enc), keyPair);
      expect(toHex(keyPair.publicKey)).toBe(vector.pkRm);
      expect(toHex(sender.enc)).toBe(vector.enc);
      expect(toHex(keyPair.decap(sender.enc))).toBe(vector.shared_secret);

      let sequence = 0;
      for (const { seq, pt, aad, ct } of vector.encryptions) {
        for (; sequence < seq; sequence++) recipient.messages.open(concat(sender.messages.seal(utf8('skipped'))));
        expect(toHex(concat(sender.messages.seal(fromHex(pt), fromHex(aad))))).toBe(ct);
        expect(toHex(recipient.messages.open(fromHex(ct), fromHex(aad)))).toBe(pt);
        sequence++;
      }
      for (const { exporter_context, L, exported_value } of vector.exports) {
        for (const side of [sender, recipient])
          expect(toHex(side.export(fromHex(exporter_context), L))).toBe(exported_value);
      }
    });
  }
});

it("HKDF agrees with OpenSSL's at any length", () => {
  const bytes = (maxLength: number) => fc.uint8Array({ maxLength, size: 'max' });
  fc.assert(
    fc.property(bytes(130), bytes(700), bytes(700), fc.integer({ min: 1, max: 200 }), (salt, ikm, info, length) => {
      expect(toHex(expand(extract(salt, ikm), length, info))).toBe(
        toHex(new Uint8Array(hkdfSync('sha256', ikm, salt, info, length))),
      );
    }),
    { numRuns: 300 },
  );
});

describe.each([['X25519', KemId.x25519, new DhkemX25519HkdfSha256()]])('with %s', (_, kemId, peerKem) => {
  const kem = kemFor(kemId);
  const peer = new CipherSuite({ kem: peerKem, kdf: new HkdfSha256(), aead: new Aes128Gcm() });

  it('@hpke/core reads what we seal, and we read what it seals', async () => {
    await fc.assert(
      fc.asyncProperty(fc.uint8Array(), fc.uint8Array(), fc.array(fc.uint8Array()), async (info, aad, messages) => {
        const schedule = new KeySchedule(kem, aeadFor(AeadId.aes128Gcm), info);
        const [ours, theirs] = [kem.importSecretKey(randomBytes(32)), await peer.kem.generateKeyPair()];
        const theirKey = kem.importPublicKey(new Uint8Array(await peer.kem.serializePublicKey(theirs.publicKey)));
        const ourSender = schedule.setupSender(theirKey);
        const theirRecipient = await peer.createRecipientContext({ recipientKey: theirs, enc: ourSender.enc, info });
        const recipientPublicKey = await peer.kem.deserializePublicKey(ours.publicKey);
        const theirSender = await peer.createSenderContext({ recipientPublicKey, info });
        const ourRecipient = schedule.setupRecipient(new Uint8Array(theirSender.enc), ours);
        for (const message of messages) {
          const sealed = concat(ourSender.messages.seal(message, aad));
          expect(new Uint8Array(await theirRecipient.open(sealed, aad))).toEqual(message);
          expect(ourRecipient.messages.open(new Uint8Array(await theirSender.seal(message, aad)), aad)).toEqual(
            message,
          );
        }
        expect(toHex(ourSender.export(aad, 70))).toBe(toHex(new Uint8Array(await theirRecipient.export(aad, 70))));
      }),
      { numRuns: 10 },
    );
  });
});

it.each([
  ['the X25519 point 0', KemId.x25519, '00'.repeat(32)],
  ['the X25519 point 1', KemId.x25519, `01${'00'.repeat(31)}`],
  ['an X25519 point of order 8', KemId.x25519, 'e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800'],
  ['a short key', KemId.x25519, '09'],
])('%s is refused from either side', (_, kemId, hex) => {
  const kem = kemFor(kemId);
  expect(codeOf(() => kem.importSecretKey(randomBytes(32)).decap(fromHex(hex)))).toBe('OHTTP_DECRYPT');
  expect(codeOf(() => kem.importPublicKey(fromHex(hex)).encap())).toBe('OHTTP_KEY');
});

describe.each([
  ['libsodium', libsodium],
  ['OpenSSL, which serves where libsodium has no binary,', openssl],
])('%s', (_, library) => {
  const bytes = (length: number) => fc.uint8Array({ minLength: length, maxLength: length });

  it('agrees on keys with the other library', () => {
    fc.assert(
      fc.property(bytes(32), bytes(32), (a, b) => {
        const [ours, theirs] = [library!.x25519(a), (library === openssl ? libsodium! : openssl).x25519(b)];
        expect(toHex(ours.agree(theirs.publicKey))).toBe(toHex(theirs.agree(ours.publicKey)));
      }),
      { numRuns: 20 },
    );
    expect(() => library!.x25519(new Uint8Array(32).fill(1)).agree(new Uint8Array(32))).toThrow();
  });

  it('makes each new key afresh, and later keys do not disturb it', () => {
    const [first, second] = [library!.newX25519(), library!.newX25519()];
    expect(toHex(first.publicKey)).not.toBe(toHex(second.publicKey));
    expect(toHex(first.agree(second.publicKey))).toBe(toHex(second.agree(first.publicKey)));
  });

  it("leaves no secret key in Node's pool, which goes whole with any view that is sent to a thread", () => {
    const secret = randomFillSync(new Uint8Array(32));
    const before = Buffer.allocUnsafe(1).buffer;
    library!.x25519(secret).agree(openssl.x25519(new Uint8Array(32).fill(1)).publicKey);
    for (const pool of [before, Buffer.allocUnsafe(1).buffer]) expect(Buffer.from(pool).includes(secret)).toBe(false);
  });

  it('opens what the other seals, and nothing altered', () => {
    const [ours, theirs] = [library!.chaCha20Poly1305, (library === openssl ? libsodium! : openssl).chaCha20Poly1305];
    const aads = fc.option(fc.uint8Array(), { nil: undefined });
    fc.assert(
      fc.property(bytes(32), bytes(12), fc.uint8Array(), aads, fc.nat(), (key, nonce, plaintext, aad, at) => {
        const sealed = Buffer.concat(theirs.seal(key, nonce, plaintext, aad));
        expect(ours.open(key, nonce, sealed, aad)).toEqual(plaintext);
        sealed[at % sealed.length]! ^= 1;
        expect(() => ours.open(key, nonce, sealed, aad)).toThrow();
      }),
    );
  });
});
