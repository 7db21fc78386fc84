import fc from 'fast-check';
import { TacetError } from '../../src/errors/index.ts';

export const fromHex = (text: string) => Uint8Array.from(Buffer.from(text.replaceAll(' ', ''), 'hex'));
export const toHex = (bytes: Uint8Array) => Buffer.from(bytes).toString('hex');

/** The code that `action` fails with, or undefined if it succeeds. Any other kind of error is thrown on. */
export function codeOf(action: () => unknown) {
  try {
    action();
    return undefined;
  } catch (error) {
    if (error instanceof TacetError) return error.code;
    throw error;
  }
}

/** Cuts `bytes` into pieces of the given sizes, taken in rotation. */
export function split(bytes: Uint8Array, sizes: number[]) {
  const pieces: Uint8Array[] = [];
  for (let at = 0; at < bytes.length; at += pieces.at(-1)!.length) {
    pieces.push(bytes.subarray(at, at + sizes[pieces.length % sizes.length]!));
  }
  return pieces;
}

export const pieceSizes = fc.array(fc.integer({ min: 1, max: 70 }), { minLength: 1, maxLength: 6 });

export function flipBit(bytes: Uint8Array, bit: number) {
  const changed = Uint8Array.from(bytes);
  changed[bit >> 3]! ^= 1 << (bit & 7);
  return changed;
}
