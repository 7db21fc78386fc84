import { createHmac } from 'node:crypto';

/** As every SDK draws them. Any other spelling, upper case included, says something about the caller. */
export const RANDOM_UUID = /^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$/;

function derive(secret: Uint8Array, inputs: readonly string[]): Buffer {
  return createHmac('sha256', secret).update(JSON.stringify(inputs)).digest().subarray(0, 16);
}

/** An id that is the same for the same inputs, and that without `secret` looks like any random UUID (RFC 9562 §5.4). */
export function pseudonym(secret: Uint8Array, ...inputs: readonly string[]): string {
  const bytes = derive(secret, ['pseudonym', ...inputs]);
  bytes.writeUInt8((bytes.readUInt8(6) & 0x0f) | 0x40, 6);
  bytes.writeUInt8((bytes.readUInt8(8) & 0x3f) | 0x80, 8);
  return bytes.toString('hex').replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
}

/** 16 bytes in base64url that are the same for the same inputs, and that without `secret` look random. */
export function derivedSecret(secret: Uint8Array, ...inputs: readonly string[]): string {
  return derive(secret, inputs).toString('base64url');
}
