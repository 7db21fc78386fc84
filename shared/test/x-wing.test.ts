import { randomBytes } from 'node:crypto';
import { AEAD_AES_128_GCM, KDF_HKDF_SHA256, KEM_MLKEM768_X25519 } from '@panva/hpke-noble';
import { CipherSuite } from 'hpke';
import { describe, expect, it } from 'vitest';
import { describeWith, readVector } from '../../test/support/needs.ts';
import { concat, utf8 } from '../src/bytes/index.ts';
import { AeadId, aeadFor, KemId, KeySchedule } from '../src/hpke/index.ts';
import { xWing } from '../src/hpke/kem.ts';
import { loadSodiumMlKem, nodeMlKem } from '../src/hpke/ml-kem.ts';
import { encodeKeyConfig, GatewayKey, generateSecretKey, loadKem, periodKey } from '../src/ohttp/index.ts';
import { codeOf, flipBit, fromHex, toHex } from './support/bytes.ts';

const sodium = xWing(await loadSodiumMlKem());
const kems = [['libsodium', sodium], ...(nodeMlKem ? [['Node', xWing(nodeMlKem)]] : [])] as [string, typeof sodium][];

function replay(hex: string) {
  let rest = fromHex(hex);
  return (size: number) => {
    const bytes = rest.subarray(0, size);
    rest = rest.subarray(size);
    return bytes;
  };
}

describeWith(['vectors'], "X-Wing's vectors", () => {
  it.each(kems)('give the same keys and secrets with the ML-KEM of %s', (_, kem) => {
    const vectors = readVector('x-wing', 'x-wing-kem.json');
    expect(vectors).toHaveLength(3);
    for (const { seed, pk, eseed, ct, ss } of vectors) {
      const pair = kem.importSecretKey(fromHex(seed));
      expect(toHex(pair.publicKey)).toBe(pk);
      expect(toHex(pair.decap(fromHex(ct)))).toBe(ss);
      const { enc, sharedSecret } = sodium.importPublicKey(pair.publicKey).encap(replay(eseed));
      expect([toHex(enc), toHex(sharedSecret)]).toEqual([ct, ss]);
    }
  });

  it.each(kems)('give the same HPKE messages and exports with that of %s', (_, kem) => {
    const [vector] = readVector('x-wing', 'hpke-mlkem768-x25519.json');
    const schedule = new KeySchedule(kem, aeadFor(vector.aead_id), fromHex(vector.info));
    const sender = schedule.setupSender(sodium.importPublicKey(fromHex(vector.pkRm)), replay(vector.ikmE));
    const recipient = schedule.setupRecipient(fromHex(vector.enc), kem.importSecretKey(fromHex(vector.skRm)));
    expect(toHex(sender.enc)).toBe(vector.enc);
    for (const { pt, aad, ct } of vector.encryptions) {
      expect(toHex(concat(sender.messages.seal(fromHex(pt), fromHex(aad))))).toBe(ct);
      expect(toHex(recipient.messages.open(fromHex(ct), fromHex(aad)))).toBe(pt);
    }
    for (const { exporter_context, L, exported_value } of vector.exports)
      expect(toHex(recipient.export(fromHex(exporter_context), L))).toBe(exported_value);
  });
});

describe.each(kems)('X-Wing on %s', (_, kem) => {
  const schedule = new KeySchedule(kem, aeadFor(AeadId.aes128Gcm), utf8('info'));
  const ours = kem.importSecretKey(randomBytes(32));

  it('agrees with the hpke package in both directions', async () => {
    const peer = new CipherSuite(KEM_MLKEM768_X25519, KDF_HKDF_SHA256, AEAD_AES_128_GCM);
    const options = { info: utf8('info') };
    const theirs = await peer.GenerateKeyPair();
    const sender = schedule.setupSender(kem.importPublicKey(await peer.SerializePublicKey(theirs.publicKey)));
    expect(await peer.Open(theirs, sender.enc, concat(sender.messages.seal(utf8('up'))), options)).toEqual(utf8('up'));
    const sent = await peer.Seal(await peer.DeserializePublicKey(ours.publicKey), utf8('down'), options);
    expect(schedule.setupRecipient(sent.encapsulatedSecret, ours).messages.open(sent.ciphertext)).toEqual(utf8('down'));
  });

  it('picks both halves of each encapsulation afresh, and both count', () => {
    const key = kem.importPublicKey(ours.publicKey);
    const [first, second] = [key.encap(), key.encap()];
    expect(toHex(first.enc.subarray(0, 32))).not.toBe(toHex(second.enc.subarray(0, 32)));
    expect(toHex(first.enc.subarray(-32))).not.toBe(toHex(second.enc.subarray(-32)));
    for (const byte of [0, 1100])
      expect(toHex(ours.decap(flipBit(first.enc, 8 * byte)))).not.toBe(toHex(first.sharedSecret));
  });

  it('refuses a key that is out of range, and an enc that is cut short', () => {
    const outOfRange = concat([new Uint8Array(3).fill(0xff), ours.publicKey.subarray(3)]);
    expect(codeOf(() => kem.importPublicKey(outOfRange))).toBe('OHTTP_KEY');
    expect(codeOf(() => ours.decap(new Uint8Array(1119).fill(9)))).toBe('OHTTP_DECRYPT');
  });
});

it("a directory whose cells are too small for its key's KEM is refused", async () => {
  await loadKem(KemId.xWing);
  const { config } = new GatewayKey(1, generateSecretKey(), KemId.xWing);
  const keyConfig = Buffer.from(encodeKeyConfig(config)).toString('base64url');
  const period = (up: number) => ({ keyConfig, cell: { up, down: 1152, tickMs: 175 } }) as any;
  expect(codeOf(() => periodKey(period(1727)))).toBe('BAD_DIRECTORY');
  expect(periodKey(period(1728)).requestOverhead).toBe(1143);
});
