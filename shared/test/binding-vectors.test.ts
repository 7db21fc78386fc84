import { createPrivateKey, sign } from 'node:crypto';
import { expect, it } from 'vitest';
import { decodeRequest, decodeResponse, encodeRequest, encodeResponse } from '../src/bhttp/index.ts';
import { concat, utf8 } from '../src/bytes/index.ts';
import {
  cellCapacity,
  encodeCell,
  encodeFrame,
  encodeReplyFrame,
  encodeRunChunk,
  type Frame,
  NO_BYTES,
  type ReplyFrame,
  RUN_CAPACITY,
  RUN_END,
} from '../src/call/index.ts';
import { type Directory, formatAddress, parseAddress, signDirectory, verifyDirectory } from '../src/directory/index.ts';
import { AeadId } from '../src/hpke/algorithms.ts';
import { ClientKey, encodeKeyConfig, GatewayKey } from '../src/ohttp/index.ts';
import { bytesOf } from './support/world.ts';

const hex = (bytes: Uint8Array) => Buffer.from(bytes).toString('hex');
const [seed, secretKey, ephemeral, nonce, callId] = [
  bytesOf(32, 1),
  bytesOf(32, 2),
  bytesOf(32, 3),
  bytesOf(16, 4),
  bytesOf(16, 5),
];
const identity = createPrivateKey({
  format: 'der',
  type: 'pkcs8',
  key: Buffer.from(`302e020100300506032b657004220420${hex(seed)}`, 'hex'),
});
const gatewayKey = identity.export({ format: 'jwk' }).x!;
const key = new GatewayKey(7, secretKey, undefined, () => nonce);
const period = {
  start: 1_800_000_000_000,
  end: 1_800_021_600_000,
  generation: 1,
  keyConfig: Buffer.from(encodeKeyConfig(key.config)).toString('base64url'),
  cell: { up: 640, down: 640, tickMs: 175 },
  tokenKeys: [],
};
const directory: Directory = {
  version: 1,
  minProfile: 'interactive',
  tokens: 'off',
  overlapMs: 300_000,
  periods: [period],
};
const signed = signDirectory(directory, (message) => sign(null, message, identity));

const content = utf8('{"jsonrpc":"2.0","id":"1","method":"GetTask","params":{"id":"t"}}');
const up = encodeRequest({ method: 'POST', scheme: 'https', authority: 'billing', path: '/', headers: [], content });
const down = encodeResponse({
  status: 200,
  headers: [],
  content: utf8('{"jsonrpc":"2.0","id":"1","result":{"id":"t"}}'),
});
const poll: Frame = { callId, poll: 2, ack: 0, abort: false, offset: 0, data: NO_BYTES };
const opening = {
  minute: 30_000_000,
  operation: 'GetTask',
  agent: 'billing',
  credential: NO_BYTES,
  length: up.length,
} as const;
const frames: Record<string, Frame> = {
  first: { ...poll, poll: 1, opening, data: up },
  poll,
  gap: { ...poll, poll: 70, ack: 20_000, gap: { offset: 20_000, length: 572 } },
  abort: { ...poll, poll: 0, ack: down.length, abort: true },
  run: { ...poll, poll: 1, opening, data: up, gap: { offset: 0, length: 0 } },
};
const replies: Record<string, ReplyFrame> = {
  whole: { kind: 'data', received: up.length, offset: 0, data: down, end: true, more: false },
  more: { kind: 'data', received: up.length, offset: 0, data: down.subarray(0, 9), end: false, more: true },
  nothingYet: { kind: 'data', received: up.length, offset: 0, data: NO_BYTES, end: false, more: false },
  retry: { kind: 'retry' },
  wait: { kind: 'retry', cause: { code: 'OVERLOADED', message: 'Full.' } },
  error: { kind: 'error', offset: 0, code: 'TOKEN_SPENT', message: 'Spent.' },
};
const runChunks = {
  up: [encodeRunChunk('up', encodeFrame(frames.run), true), encodeRunChunk('up', NO_BYTES, false)],
  down: [encodeRunChunk('down', encodeReplyFrame(replies.whole), true)],
};

it('specs/binding-vectors.json is what the code produces (`npx vitest run -u` writes it)', async () => {
  const sealed = new ClientKey(key.config, AeadId.aes128Gcm, () => ephemeral).seal(
    encodeCell('up', encodeFrame(frames.first), 640 - 55),
  );
  const opened = key.open(sealed.bytes);
  const response = opened.respond(encodeCell('down', encodeReplyFrame(replies.whole), 640 - opened.responseOverhead));
  const listed = <T>(values: Record<string, T>, encode: (value: T) => Uint8Array) =>
    Object.entries(values).map(([name, fields]) => ({ name, fields, encoded: encode(fields) }));
  const trimmed = (chunk: Uint8Array) => hex(chunk).replace(/(00)+$/, '');
  const vectors = {
    note: 'Bytes are hex. Run chunks are plaintext, shown without the zeros that fill them to 4096 bytes. The keys are for tests only.',
    identitySeed: seed,
    address: formatAddress({ relay: 'https://relay.example/ohttp/acme', gatewayKey, agent: 'billing' }),
    signedDirectory: signed,
    streams: { up, down },
    frames: listed(frames, encodeFrame),
    replyFrames: listed(replies, encodeReplyFrame),
    cell: {
      frame: 'first',
      replyFrame: 'whole',
      gatewaySecretKey: secretKey,
      ephemeralSecretKey: ephemeral,
      responseNonce: nonce,
      request: sealed.bytes,
      response,
    },
    run: {
      frame: 'run',
      replyFrame: 'whole',
      up: runChunks.up.map(trimmed),
      down: runChunks.down.map(trimmed),
      final: RUN_END,
    },
  };
  const json = JSON.stringify(
    vectors,
    function (this: any, name, value) {
      return this[name] instanceof Uint8Array ? hex(this[name]) : value;
    },
    2,
  );
  await expect(`${json}\n`).toMatchFileSnapshot('../../specs/binding-vectors.json');
});

it('cells and runs are well-formed Binary HTTP of the sizes that the specification states', () => {
  expect([cellCapacity('up', 1000), cellCapacity('down', 1000), RUN_CAPACITY]).toEqual([1000 - 75, 1000 - 55, 4075]);
  expect(() => cellCapacity('up', 1000, 0x0010)).toThrow('KEM 16 is not supported');
  const frame = encodeFrame(frames.first);
  expect(decodeRequest(encodeCell('up', frame, 500))).toMatchObject({
    method: 'POST',
    authority: '_',
    path: '/',
    content: frame,
  });
  expect(decodeResponse(encodeCell('down', frame, 500))).toMatchObject({ status: 200, content: frame });
  expect(decodeRequest(concat([...runChunks.up, RUN_END]))).toMatchObject({
    authority: '_',
    content: { length: 2 * 4094 - 17 },
  });
  expect(decodeResponse(concat([...runChunks.down, RUN_END])).status).toBe(200);
});

it('a directory verifies only unchanged and under its own key', () => {
  expect(verifyDirectory(signed, gatewayKey)).toEqual(directory);
  expect(() => verifyDirectory(signed.replace('175', '176'), gatewayKey)).toThrow(/signature/);
  expect(() => verifyDirectory('<html>', gatewayKey)).toThrow(/not a directory/);
  const overlapping = signDirectory({ ...directory, periods: [period, period] }, (message) =>
    sign(null, message, identity),
  );
  expect(() => verifyDirectory(overlapping, gatewayKey)).toThrow(/not a directory/);
});

it('an address is read as people paste it, or refused with the cause', () => {
  const address = `https://relay.example/ohttp#gateway=${gatewayKey}&agent=billing`;
  expect(parseAddress(` ${address}\r\n`)).toEqual({
    relay: 'https://relay.example/ohttp',
    gatewayKey,
    agent: 'billing',
  });
  expect(() => parseAddress('relay.example')).toThrow(/not an http/);
  expect(() => parseAddress('https://relay.example/ohttp')).toThrow(/no gateway key/);
  expect(() => parseAddress(address.replace(gatewayKey, gatewayKey.slice(1)))).toThrow(/43 base64url/);
  expect(() => parseAddress(`${address}&agent=other`)).toThrow(/twice/);
  expect(() => parseAddress(`${address}/x`)).toThrow(/agent name/);
});
