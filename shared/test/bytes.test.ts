import fc from 'fast-check';
import { expect, it } from 'vitest';
import {
  ByteQueue,
  concat,
  decodeUtf8,
  encodeVarint,
  equalBytes,
  Reader,
  utf8,
  writeVarint,
} from '../src/bytes/index.ts';
import { codeOf, fromHex, toHex } from './support/bytes.ts';

it.each([
  ['25', 37],
  ['7bbd', 15_293],
  ['9d7f3e7d', 494_878_333],
  ['3f', 63],
  ['4040', 64],
  ['80004000', 2 ** 14],
  ['c000000040000000', 2 ** 30],
  ['c01fffffffffffff', Number.MAX_SAFE_INTEGER],
])('%s is the shortest varint for %d', (hex, value) => {
  expect(toHex(encodeVarint(value))).toBe(hex);
  expect(new Reader(fromHex(hex)).varint()).toBe(value);
});

it('a varint may be longer than it needs to be, but is never rounded', () => {
  expect(new Reader(fromHex('4025')).varint()).toBe(37);
  expect(codeOf(() => new Reader(fromHex('c2197c5eff14e88c')).varint())).toBe('MALFORMED');
  for (const value of [-1, 0.5, 2 ** 53, Number.NaN]) expect(() => encodeVarint(value)).toThrow(RangeError);
  expect(() => writeVarint(new Uint8Array(2), 1, 64)).toThrow(RangeError);
});

it('a reader reads big-endian numbers, and refuses to go past the end', () => {
  const reader = new Reader(fromHex('01 0203 fffffffe 0506 40'));
  expect([reader.u8(), reader.u16(), reader.u32(), toHex(reader.bytes(2))]).toEqual([1, 0x203, 0xfffffffe, '0506']);
  for (const read of [() => reader.varint(), () => reader.bytes(2), () => reader.bytes(-1)]) {
    expect(codeOf(read)).toBe('MALFORMED');
  }
  expect(toHex(reader.rest())).toBe('40');
  expect(codeOf(() => reader.varint())).toBe('MALFORMED');
});

it('a queue gives back what went in, and changes neither its input nor what it has handed out', () => {
  fc.assert(
    fc.property(fc.array(fc.tuple(fc.uint8Array({ maxLength: 40 }), fc.nat(40))), (steps) => {
      const expected = toHex(concat(steps.map(([bytes]) => bytes)));
      const queue = new ByteQueue();
      const taken = steps.map(([bytes, size]) => {
        queue.push(bytes);
        return queue.take(size);
      });
      expect(toHex(concat([...taken, queue.take(queue.length)]))).toBe(expected);
      expect(toHex(concat(steps.map(([bytes]) => bytes)))).toBe(expected);
    }),
  );
});

it('a queue that is fed a byte at a time moves to a new buffer only when it has doubled', () => {
  const queue = new ByteQueue();
  const buffers = new Set();
  for (let i = 0; i < 2 ** 16; i++) {
    queue.push(Uint8Array.of(i));
    buffers.add(queue.take(0).buffer);
  }
  expect(buffers.size).toBeLessThanOrEqual(17);
});

it('bytes are equal only in length and content alike', () => {
  expect(['0102', '0103', '01', '010200'].map((hex) => equalBytes(fromHex('0102'), fromHex(hex)))).toEqual([
    true,
    false,
    false,
    false,
  ]);
});

it('text loses its byte-order mark, and bad UTF-8 is refused', () => {
  expect(decodeUtf8(utf8('\ufeffnö🔑'))).toBe('nö🔑');
  expect(codeOf(() => decodeUtf8(fromHex('c3')))).toBe('MALFORMED');
});
