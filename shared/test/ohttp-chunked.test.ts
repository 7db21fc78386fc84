import { randomBytes } from 'node:crypto';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { describeWith, readVector } from '../../test/support/needs.ts';
import { concat, decodeUtf8, encodeVarint, utf8 } from '../src/bytes/index.ts';
import { kemFor, nodeCrypto } from '../src/hpke/index.ts';
import { chunkSealer } from '../src/ohttp/chunked.ts';
import { NodeEncapsulation } from '../src/ohttp/client.ts';
import { CHUNKED } from '../src/ohttp/encapsulation.ts';
import {
  AeadId,
  type ChunkOpener,
  type ChunkSealer,
  ClientKey,
  GatewayKey,
  generateSecretKey,
  openChunked,
} from '../src/ohttp/index.ts';
import { codeOf, flipBit, fromHex, pieceSizes, split, toHex } from './support/bytes.ts';

const EMPTY = new Uint8Array(0);
const gateway = new GatewayKey(7, generateSecretKey());
const client = new ClientKey(gateway.config);
const newOpener = () => openChunked((id) => (id === 7 ? gateway : undefined));

/** The header, then the output of each write. The last plaintext goes in the final chunk. */
const sealAll = (sealer: ChunkSealer, plaintexts: Uint8Array[]) => [
  sealer.header,
  ...plaintexts.slice(0, -1).map((plaintext) => sealer.seal(plaintext)),
  sealer.final(plaintexts.at(-1)!),
];
const openAll = (opener: ChunkOpener, pieces: Uint8Array[]) => [
  ...pieces.flatMap((piece) => opener.push(piece)),
  opener.end(),
];

describeWith(['vectors'], 'draft-ietf-ohai-chunked-ohttp-08 Appendix A', () => {
  it('is reproduced byte for byte on both sides', () => {
    const [vector] = readVector('chunked-ohttp', 'draft-08.json');
    const chunksOf = (hex: string, sizes: number[]) => [...split(fromHex(hex), sizes.slice(0, -1)), EMPTY];
    const request = chunksOf(vector.request, vector.request_chunk_plaintext_lengths);
    const response = chunksOf(vector.response, vector.response_chunk_plaintext_lengths);
    const key = new GatewayKey(vector.key_id, fromHex(vector.gateway_secret_key), undefined, () =>
      fromHex(vector.response_nonce),
    );

    const sealer = new ClientKey(key.config, vector.aead_id, () => fromHex(vector.ephemeral_secret_key)).sealChunked();
    expect(toHex(concat(sealAll(sealer, request)))).toBe(vector.encapsulated_request);
    const opener = openChunked(() => key);
    expect(openAll(opener, [fromHex(vector.encapsulated_request)])).toEqual(request);
    expect([opener.key, toHex(opener.enc)]).toEqual([key, vector.ephemeral_public_key]);
    expect(sealAll(opener.respond(), response).map(toHex)).toEqual(vector.encapsulated_response_parts);
    expect(openAll(sealer.response(), [fromHex(vector.encapsulated_response)])).toEqual(response);
  });
});

it('chunks arrive as they were sealed, under either AEAD and however the bytes are split', () => {
  const chunks = fc.array(fc.uint8Array({ minLength: 1, maxLength: 90, size: 'max' }), { minLength: 1 });
  fc.assert(
    fc.property(fc.constantFrom(...Object.values(AeadId)), chunks, chunks, pieceSizes, (aeadId, up, down, sizes) => {
      const sealer = new ClientKey(gateway.config, aeadId).sealChunked();
      const opener = newOpener();
      expect(openAll(opener, split(concat(sealAll(sealer, up)), sizes))).toEqual(up);
      expect(openAll(sealer.response(), split(concat(sealAll(opener.respond(), down)), sizes))).toEqual(down);
    }),
  );
});

it.each([1024, 16_384, 16_385, 100_000])(
  'a body of %d bytes comes back unchanged, in chunks of at most 16384',
  (size) => {
    const body = randomBytes(size);
    for (const writes of [[body], [body, EMPTY]]) {
      const bytes = concat(sealAll(client.sealChunked(), writes));
      for (const pieces of [[bytes], split(bytes, [1])]) {
        const chunks = openAll(newOpener(), pieces);
        expect(body.equals(concat(chunks))).toBe(true);
        expect(Math.max(...chunks.map(({ length }) => length))).toBe(Math.min(size, 16_384));
      }
    }
  },
);

it('an empty write sends nothing', () => {
  const parts = sealAll(client.sealChunked(), [utf8('a'), EMPTY, utf8('b'), EMPTY]);
  expect(parts[2]).toEqual(EMPTY);
  expect(openAll(newOpener(), parts).map(decodeUtf8)).toEqual(['a', 'b', '']);
});

describe("another sender's chunk", () => {
  function firstChunk(plaintext: Uint8Array, lengthHex: string) {
    const suite = new NodeEncapsulation(gateway.config, AeadId.aes128Gcm, CHUNKED);
    const { enc, messages } = suite.schedule.setupSender(
      kemFor(gateway.config.kemId).importPublicKey(gateway.config.publicKey),
    );
    return concat([suite.header, enc, fromHex(lengthHex), ...messages.seal(plaintext)]);
  }

  it('may be larger than ours, and have a longer length prefix than it needs', () => {
    expect(newOpener().push(firstChunk(new Uint8Array(2 ** 16), 'c000000000010010'))[0]).toHaveLength(2 ** 16);
  });

  it('may not be empty unless it is final', () => {
    expect(codeOf(() => newOpener().push(firstChunk(EMPTY, '10')))).toBe('OHTTP_DECRYPT');
  });
});

describe('a message never ends cleanly', () => {
  const parts = sealAll(client.sealChunked(), ['one', 'two', 'end'].map(utf8));
  const [header, one, two, final] = parts as [Uint8Array, Uint8Array, Uint8Array, Uint8Array];
  const bytes = concat(parts);

  it('when it is cut at any point, or has any byte changed', () => {
    for (let at = 0; at < bytes.length; at++) {
      expect(['MALFORMED', 'OHTTP_DECRYPT']).toContain(codeOf(() => openAll(newOpener(), [bytes.subarray(0, at)])));
      expect(codeOf(() => openAll(newOpener(), [flipBit(bytes, 8 * at)]))).toBeDefined();
    }
  });

  it.each([
    ['swapped', [two, one, final]],
    ['dropped', [one, final]],
    ['repeated', [one, one, two, final]],
    ['passed off as final', [one, Uint8Array.of(0), two.subarray(1)]],
    ['added after the final one', [one, two, final, one]],
  ])('when a chunk is %s', (_, chunks) => {
    expect(codeOf(() => openAll(newOpener(), [header, ...chunks]))).toBe('OHTTP_DECRYPT');
  });

  it('after a fault, even if the right chunks follow', () => {
    const opener = newOpener();
    const steps = [concat([header, two]), one, two, final].map((piece) => () => opener.push(piece));
    expect([...steps, () => opener.end()].map(codeOf)).toEqual(Array(5).fill('OHTTP_DECRYPT'));
  });
});

it('a chunk that declares 1 GiB, or a final chunk that runs on, is refused at once', () => {
  const { header } = client.sealChunked();
  expect(codeOf(() => newOpener().push(concat([header, encodeVarint(2 ** 30), new Uint8Array(10)])))).toBe('TOO_LARGE');
  expect(codeOf(() => newOpener().push(concat([header, new Uint8Array(2 ** 20 + 18)])))).toBe('TOO_LARGE');
  expect(openAll(newOpener(), sealAll(client.sealChunked(), [utf8('next')]))).toEqual([utf8('next')]);
});

it('no more than 1 GiB is sealed under one key', () => {
  const writer = chunkSealer({ ...nodeCrypto, concat: () => EMPTY }, EMPTY, { seal: () => [] });
  const block = new Uint8Array(2 ** 22);
  for (let i = 0; i < 2 ** 8; i++) writer.seal(block);
  expect(codeOf(() => writer.seal(utf8('a')))).toBe('TOO_LARGE');
  expect(() => writer.final(EMPTY)).not.toThrow();
});

it('an unknown key is named as such, and the plain and chunked forms do not mix', () => {
  expect(codeOf(() => openChunked(() => undefined).push(client.sealChunked().header))).toBe('OHTTP_KEY');
  const sealer = client.sealChunked();
  expect(codeOf(() => gateway.open(concat([sealer.header, sealer.seal(utf8('hi')).subarray(1)])))).toBe(
    'OHTTP_DECRYPT',
  );
});

it('nothing is used twice, or after the end', () => {
  const sealer = client.sealChunked();
  const opener = newOpener();
  openAll(opener, sealAll(sealer, [EMPTY]));
  opener.respond();
  sealer.response();
  const again = [() => sealer.seal(utf8('a')), () => sealer.final(EMPTY), sealer.response, opener.respond, opener.end];
  expect(again.map(codeOf)).toEqual(Array(5).fill('MISUSE'));
});
