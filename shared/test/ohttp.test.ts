import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { describeWith, readVector } from '../../test/support/needs.ts';
import { concat, utf8 } from '../src/bytes/index.ts';
import {
  AeadId,
  ClientKey,
  decodeKeyConfig,
  decodeKeyList,
  encodeKeyConfig,
  encodeKeyList,
  GatewayKey,
  generateSecretKey,
  KemId,
  requestOverhead,
  responseOverhead,
} from '../src/ohttp/index.ts';
import { codeOf, flipBit, fromHex, toHex } from './support/bytes.ts';

const gateway = new GatewayKey(7, generateSecretKey());

describeWith(['vectors'], 'RFC 9458 Appendix A', () => {
  it('is reproduced byte for byte on both sides', () => {
    const [vector] = readVector('ohttp', 'rfc9458.json');
    const key = new GatewayKey(vector.key_id, fromHex(vector.gateway_secret_key), undefined, () =>
      fromHex(vector.response_nonce),
    );
    expect(toHex(encodeKeyList([key.config]))).toBe(`002d${vector.key_config}`);

    const client = new ClientKey(decodeKeyConfig(fromHex(vector.key_config)), AeadId.aes128Gcm, () =>
      fromHex(vector.ephemeral_secret_key),
    );
    const sealed = client.seal(fromHex(vector.request));
    expect(toHex(sealed.bytes)).toBe(vector.encapsulated_request);
    const opened = key.open(sealed.bytes);
    expect([toHex(opened.plaintext), toHex(opened.enc)]).toEqual([vector.request, vector.ephemeral_public_key]);
    expect(toHex(opened.respond(fromHex(vector.response)))).toBe(vector.encapsulated_response);
    expect(toHex(sealed.open(fromHex(vector.encapsulated_response)))).toBe(vector.response);
  });
});

describe.each(Object.entries(AeadId))('an exchange under %s', (_, aeadId) => {
  const client = new ClientKey(gateway.config, aeadId);

  it('carries any bytes both ways at the stated overhead', () => {
    fc.assert(
      fc.property(fc.uint8Array(), fc.uint8Array(), (request, response) => {
        const sealed = client.seal(request);
        const opened = gateway.open(sealed.bytes);
        const reply = opened.respond(response);
        expect([opened.plaintext, sealed.open(reply)]).toEqual([request, response]);
        expect(sealed.bytes.length - request.length).toBe(requestOverhead(KemId.x25519));
        expect(reply.length - response.length).toBe(responseOverhead(aeadId));
        expect(opened.responseOverhead).toBe(responseOverhead(aeadId));
      }),
    );
  });

  it('is refused with any one bit changed or any end cut off, and the next one works', () => {
    const { bytes } = client.seal(utf8('hi'));
    for (let bit = 0; bit < 8 * bytes.length; bit++) {
      const changed = flipBit(bytes, bit);
      // Both AEADs are offered, and their ids are one bit apart.
      const namesNoKey = bit < 8 * 7 && bit !== 8 * 6 + 1;
      expect(codeOf(() => gateway.open(changed))).toBe(namesNoKey ? 'OHTTP_KEY' : 'OHTTP_DECRYPT');
    }
    for (let size = 0; size < bytes.length; size++) {
      expect(codeOf(() => gateway.open(bytes.subarray(0, size)))).toBe(
        size < requestOverhead(KemId.x25519) ? 'MALFORMED' : 'OHTTP_DECRYPT',
      );
    }
    expect(gateway.open(bytes).plaintext).toEqual(utf8('hi'));
  });

  it("opens no response that is altered, cut or another request's", () => {
    const codeFor = (change: (reply: Uint8Array) => Uint8Array) => {
      const sealed = client.seal(utf8('hi'));
      return codeOf(() => sealed.open(change(gateway.open(sealed.bytes).respond(utf8('ho')))));
    };
    for (let at = 0; at < responseOverhead(aeadId) + 2; at++)
      expect(codeFor((reply) => flipBit(reply, 8 * at))).toBe('OHTTP_DECRYPT');
    expect(codeFor((reply) => reply.subarray(0, 20))).toBe('MALFORMED');
    expect(codeFor(() => gateway.open(client.seal(utf8('hi')).bytes).respond(utf8('ho')))).toBe('OHTTP_DECRYPT');
  });

  it('never repeats its keys, even for a replayed request', () => {
    const [first, second] = [client.seal(utf8('hi')).bytes, client.seal(utf8('hi')).bytes];
    expect(gateway.open(first).enc).not.toEqual(gateway.open(second).enc);
    expect(gateway.open(first).respond(utf8('ho')).slice(-18)).not.toEqual(
      gateway.open(first).respond(utf8('ho')).slice(-18),
    );
  });

  it('has one response', () => {
    const sealed = client.seal(utf8('hi'));
    const opened = gateway.open(sealed.bytes);
    const reply = opened.respond(utf8('ho'));
    sealed.open(reply);
    expect([codeOf(() => opened.respond(utf8('ho'))), codeOf(() => sealed.open(reply))]).toEqual(['MISUSE', 'MISUSE']);
  });
});

describe('a key list', () => {
  const unknownKem = fromHex('000c 01 ffff aabbcc 0004 0001 0001');
  const known = encodeKeyList([gateway.config]);
  const aes256 = { kdfId: 1, aeadId: 2 };

  it('yields its X25519 key past an unknown KEM or suite, and says so when it has none', () => {
    const unknownSuite = encodeKeyList([{ ...gateway.config, suites: [aes256] }]);
    expect(decodeKeyList(concat([unknownKem, unknownSuite, known]))).toEqual([gateway.config]);
    for (const list of [unknownKem, unknownSuite]) {
      expect(codeOf(() => decodeKeyList(list))).toBe('OHTTP_KEY');
      expect(() => decodeKeyList(list)).toThrow('no usable key');
    }
  });

  it('is void if any entry is badly encoded', () => {
    const withSuites = (hex: string) => {
      const config = concat([encodeKeyConfig(gateway.config).subarray(0, 35), fromHex(hex)]);
      return concat([known, Uint8Array.of(0, config.length), config]);
    };
    const cut = Array.from(known, (_, size) => known.subarray(0, size));
    const badSuites = ['0000', '0003 000100', '0004 00010001 00', '0008 00010001'].map(withSuites);
    for (const list of [...cut, ...badSuites, concat([known, fromHex('00')]), concat([known, fromHex('0000')])]) {
      expect(codeOf(() => decodeKeyList(list))).toBe('MALFORMED');
    }
  });

  it('once damaged, is refused cleanly or holds just what its bytes say', () => {
    fc.assert(
      fc.property(fc.nat(8 * known.length - 1), (bit) => {
        const list = flipBit(known, bit);
        if (!codeOf(() => decodeKeyList(list))) expect(encodeKeyList(decodeKeyList(list))).toEqual(list);
      }),
    );
  });

  it('is used with ChaCha20-Poly1305 where it offers that, unless the client names another that is offered', () => {
    expect(new ClientKey(gateway.config).aeadId).toBe(AeadId.chaCha20Poly1305);
    expect(new ClientKey({ ...gateway.config, suites: gateway.config.suites.slice(0, 1) }).aeadId).toBe(
      AeadId.aes128Gcm,
    );
    const config = { ...gateway.config, suites: [aes256, { kdfId: 1, aeadId: AeadId.chaCha20Poly1305 }] };
    expect(new ClientKey(config).aeadId).toBe(AeadId.chaCha20Poly1305);
    for (const aeadId of [AeadId.aes128Gcm, 2]) expect(codeOf(() => new ClientKey(config, aeadId))).toBe('OHTTP_KEY');
    expect(() => new GatewayKey(256, generateSecretKey())).toThrow(RangeError);
  });
});
