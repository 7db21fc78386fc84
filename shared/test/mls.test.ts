import { randomBytes } from 'node:crypto';
import fc from 'fast-check';
import { createGroup } from 'ts-mls/clientState.js';
import { createCommit } from 'ts-mls/createCommit.js';
import { createApplicationMessage } from 'ts-mls/createMessage.js';
import { getCiphersuiteFromName } from 'ts-mls/crypto/ciphersuite.js';
import { defaultCryptoProvider } from 'ts-mls/crypto/implementation/default/provider.js';
import { defaultCapabilities } from 'ts-mls/defaultCapabilities.js';
import { decodeKeyPackage, generateKeyPackage } from 'ts-mls/keyPackage.js';
import { mlsExporter } from 'ts-mls/keySchedule.js';
import { encodeLeafNode } from 'ts-mls/leafNode.js';
import { defaultLifetime } from 'ts-mls/lifetime.js';
import { encodeWelcome } from 'ts-mls/welcome.js';
import { beforeAll, describe, expect, test } from 'vitest';
import { formatAddress, parseAddress } from '../src/directory/index.ts';
import { TacetError } from '../src/errors/index.ts';
import {
  ClientGroup,
  isRefusalOf,
  KeyPackage,
  loadSuite,
  ReplyOpener,
  ReplySealer,
  readSealed,
  signRefusal,
} from '../src/mls/index.ts';
import { authenticatedData, writeSealed } from '../src/mls/sealed.ts';
import { newSigner, SUITE } from '../src/mls/suite.ts';

beforeAll(loadSuite);
const newEndpoint = () => ({ ...newSigner(), storeId: randomBytes(8) });
const endpoint = newEndpoint();
const HOUR = 3_600_000;
const offer = (signer = endpoint, now = Date.now()) => KeyPackage.create(signer, now, now + 600_000);
const bytes = (text: string) => Uint8Array.from(Buffer.from(text));

async function pair() {
  const keyPackage = await offer();
  const client = await ClientGroup.create(keyPackage.encoded, endpoint.publicKey);
  const seal = async (text: string) => readSealed((await client.seal('SendMessage', bytes(text), Date.now())).bytes);
  const first = await seal('first');
  return { keyPackage, client, seal, first, group: await keyPackage.join(first) };
}

async function read(opener: ReplyOpener, pieces: Uint8Array[]) {
  const parts = [];
  for await (const part of opener.open(pieces)) parts.push(part);
  return parts;
}

test("a client on ts-mls's own cryptography, with another X-Wing and HPKE, can call the endpoint", async () => {
  const suite = await defaultCryptoProvider.getCiphersuiteImpl(getCiphersuiteFromName(SUITE));
  const credential = { credentialType: 'basic', identity: new Uint8Array() } as const;
  const own = await generateKeyPackage(credential, defaultCapabilities(), defaultLifetime, [], suite);
  const keyPackage = await offer();
  const state = await createGroup(Uint8Array.from(randomBytes(16)), own.publicPackage, own.privatePackage, [], suite);
  const add = { proposalType: 'add', add: { keyPackage: decodeKeyPackage(keyPackage.encoded, 0)![0] } } as const;
  const { newState, welcome } = await createCommit({ state, cipherSuite: suite }, { extraProposals: [add] });
  const secret = Uint8Array.from(randomBytes(32));
  const content = Uint8Array.from([...secret, ...bytes('hello')]);
  const { privateMessage } = await createApplicationMessage(newState, content, suite, authenticatedData('GetTask', 7));
  const join = Buffer.concat([encodeWelcome(welcome!), encodeLeafNode(own.publicPackage.leafNode)]);

  const sealed = readSealed(writeSealed(join, privateMessage).bytes);
  const { request, reply } = await (await keyPackage.join(sealed)).open(sealed);
  expect([request, sealed.operation, sealed.minute]).toEqual([bytes('hello'), 'GetTask', 7]);
  const key = await mlsExporter(newState.keySchedule.exporterSecret, 'tacet reply', secret, 44, suite);
  const [record] = reply.seal(bytes('hi'), true);
  const plaintext = await suite.hpke.decryptAead(key.slice(0, 32), key.slice(32), undefined, record.slice(1));
  expect([record[0], ...plaintext]).toEqual([0, ...bytes('hi'), 2, ...Array(61).fill(0)]);
});

describe('a key package', () => {
  test.each([
    ["another key's", async () => (await offer(newEndpoint())).encoded],
    [
      "signed by another in the endpoint's name",
      async () => (await offer({ ...newEndpoint(), publicKey: endpoint.publicKey })).encoded,
    ],
    ['expired', async () => (await offer(endpoint, Date.now() - HOUR)).encoded],
    ['not yet valid', async () => (await offer(endpoint, Date.now() + HOUR)).encoded],
    ['given another init key', async () => (await offer()).encoded.fill(1, 1200, 1204)],
    ['cut short', async () => (await offer()).encoded.subarray(0, 2000)],
    ['empty', async () => new Uint8Array()],
  ])('is refused if it is %s', async (_, make) => {
    await expect(ClientGroup.create(await make(), endpoint.publicKey)).rejects.toMatchObject({
      code: 'WRONG_ENDPOINT_KEY',
    });
  });

  test('is joined once', async () => {
    const { keyPackage, first } = await pair();
    await expect(keyPackage.join(first)).rejects.toMatchObject({ code: 'MISUSE' });
  });
});

describe('a group', () => {
  test('opens each request once, in any order, and none that was altered', async () => {
    const { seal, group } = await pair();
    const requests = await Promise.all(Array.from({ length: 20 }, (_, index) => seal(`${index}`)));
    for (const [index, request] of [...requests.entries()].reverse()) {
      const later = { ...request.message, authenticatedData: authenticatedData('SendMessage', request.minute + 1) };
      await expect(group.open({ ...request, message: later })).rejects.toThrow();
      const twice = await Promise.allSettled([group.open(request), group.open(request)]);
      expect(twice).toMatchObject([{ value: { request: bytes(`${index}`) } }, { status: 'rejected' }]);
    }
  });

  test('has a new identity and id, and hides small differences in length', async () => {
    const [a, b] = [await pair(), await pair()];
    const signatureKeyOf = ({ join }) => Buffer.from(join.subarray(-130, -98)).toString('hex');
    expect(a.first.groupId).not.toBe(b.first.groupId);
    expect(signatureKeyOf(a.first)).not.toBe(signatureKeyOf(b.first));
    expect(a.first.join.length).toBe(b.first.join.length);
    expect((await a.seal('x'.repeat(40))).length).toBe((await a.seal('x'.repeat(60))).length);
  });

  test('seals and opens nothing once it is erased', async () => {
    const { client, seal, group, first } = await pair();
    client.erase();
    group.erase();
    await expect(seal('late')).rejects.toThrow('erased');
    await expect(group.open(first)).rejects.toThrow('erased');
  });
});

test('a request has one id however its lengths are spelled, and a refusal fits only that id, key and store', async () => {
  const { client } = await pair();
  client.joined();
  const { id, bytes: sent } = await client.seal('GetTask', bytes('x'), Date.now());
  const respelled = Buffer.concat([sent.subarray(0, 2), Buffer.of(0x40), sent.subarray(2)]);
  expect(readSealed(respelled).id).toEqual(id);
  const refusal = signRefusal(endpoint, id);
  const accepts = [
    [client.endpoint, id, refusal],
    [{ ...endpoint, publicKey: newSigner().publicKey }, id, refusal],
    [client.endpoint, id, signRefusal({ ...endpoint, storeId: randomBytes(8) }, id)],
    [endpoint, randomBytes(32), refusal],
    [endpoint, id, new Uint8Array()],
  ];
  expect(accepts.map(([from, ...rest]: any) => isRefusalOf(from, rest[0], rest[1]))).toEqual([
    true,
    false,
    false,
    false,
    false,
  ]);

  fc.assert(
    fc.property(fc.nat(sent.length - 1), fc.integer({ min: 1, max: 255 }), (at, change) => {
      try {
        expect(readSealed(sent.with(at, sent[at] ^ change)).id).not.toEqual(id);
      } catch (error) {
        expect(error).toMatchObject({ code: 'MALFORMED' });
      }
    }),
  );
});

describe('records', () => {
  const key = randomBytes(44);
  const pieces = fc.array(
    fc.oneof(
      fc.uint8Array({ maxLength: 200 }),
      fc.constantFrom(63, 64, 16_383, 16_384).map((size) => new Uint8Array(size)),
    ),
    { minLength: 1, maxLength: 5 },
  );
  const sealAll = (all: Uint8Array[]) => {
    const sealer = new ReplySealer(key);
    return Buffer.concat(all.flatMap((piece, index) => [...sealer.seal(piece, index === all.length - 1)]));
  };

  test('give back what was sealed, however they are split', () =>
    fc.assert(
      fc.asyncProperty(pieces, fc.nat(), async (all, cut) => {
        const wire = sealAll(all);
        const parts = await read(new ReplyOpener(key), [
          wire.subarray(0, cut % wire.length),
          wire.subarray(cut % wire.length),
        ]);
        expect(Buffer.concat(parts.map((part) => part.bytes)).equals(Buffer.concat(all))).toBe(true);
      }),
    ));

  test('never end well if they are cut, altered or lengthened', () =>
    fc.assert(
      fc.asyncProperty(pieces, fc.nat(), async (all, place) => {
        const wire = sealAll(all);
        const at = place % wire.length;
        for (const changed of [
          wire.subarray(0, at),
          wire.with(at, wire[at] ^ 1),
          Buffer.concat([wire, Buffer.of(0)]),
        ]) {
          await expect(read(new ReplyOpener(key), [changed])).rejects.toMatchObject({ code: 'BAD_REPLY' });
        }
      }),
    ));

  test("carry the endpoint's error", async () => {
    const parts = await read(new ReplyOpener(key), [
      new ReplySealer(key).fail(new TacetError('TOO_LARGE', 'Two words.')),
    ]);
    expect(parts).toMatchObject([{ done: true, error: { code: 'TOO_LARGE', message: 'Two words.' } }]);
  });
});

test("an address keeps its endpoint's key however it was copied, and one with part of a key is refused", () => {
  const address = {
    relay: 'https://relay.example/ohttp',
    gatewayKey: newSigner().publicKey,
    agent: 'a',
    endpoint: endpoint.publicKey,
  };
  const text = formatAddress(address);
  for (const copied of [text, `<${text}>.`, text.replace('a:', 'a%3A').replace('&', '&amp;')])
    expect(parseAddress(copied)).toEqual(address);
  for (const cut of [text.slice(0, -1), text.slice(0, -43), text.replace('agent=a:', 'agent=:')]) {
    expect(() => parseAddress(cut)).toThrow(/endpoint's key/);
  }
});
