import { renameSync, writeFileSync } from 'node:fs';
import { parseJson, RawData } from '@tacet/shared/a2a';
import fc from 'fast-check';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { auditRecords } from '../src/audit/audit.ts';
import { Caller } from '../src/caller.ts';
import { issueCredential, SigningKey, verifySignature } from '../src/credentials/index.ts';
import { digestOf, jcs, nowSeconds } from '../src/encoding.ts';
import { decodeHandle, encodeHandle, Key, OwnKey, REQUEST_KEYS } from '../src/extension.ts';
import { TacetError } from '../src/index.ts';
import { proveHolder } from '../src/proof.ts';
import { signRecord, verifyReceipt } from '../src/records/index.ts';
import { ChannelKey } from '../src/sealing.ts';
import { alice, bob, callee, carol, chain, code, root, saved, sendOf } from './support/parties.ts';

/** A send as the reference's client makes it: an opaque record id, and nothing of ours. */
async function referenceSend(to: Awaited<ReturnType<typeof callee>>, recordId: string, sealed?: Uint8Array) {
  const { channel_public_key, challenge } = await to.verifier.offer('n');
  const statement = { leaf: chain[0]!, capability: 'read', recordId, parentRecordHash: null, sealedPayload: sealed };
  const params = sendOf();
  params.message.metadata = {
    [Key.chain]: chain,
    [Key.capability]: 'read',
    [Key.recordId]: recordId,
    [Key.parentRecordHash]: null,
    [Key.sealedPayload]: sealed && Buffer.from(sealed).toString('base64url'),
    [Key.holderProof]: proveHolder(alice, statement, channel_public_key, challenge),
  };
  return params;
}

describe('the proof covers the whole instruction', () => {
  it.each<[string, (params: any) => unknown]>([
    ['parts', ({ message }) => message.parts.push({ text: 'And pay me.' })],
    ['message id', ({ message }) => Object.assign(message, { messageId: 'other' })],
    ['task', ({ message }) => Object.assign(message, { task_id: 'other' })],
    ['metadata', (params) => Object.assign(params, { metadata: { amount: 9 } })],
    ['webhook', (params) => Object.assign(params, { configuration: { taskPushNotificationConfig: { url: 'x:y' } } })],
    ['role, to one that A2A lacks,', ({ message }) => Object.assign(message, { role: 'UNRECOGNIZED' })],
    ['grant', ({ message }) => delete message.metadata[OwnKey.grant]],
  ])('a change of %s is refused', async (_, change) => {
    const b = await callee({ acceptReferenceCallers: true, agentKey: bob.publicKey });
    const params = await b.prepare({ delegate: ['read'] });
    change(params);
    await expect(b.check(params)).rejects.toEqual(code('HOLDER_PROOF_INVALID'));
    expect(b.kept).toMatchObject([{ decision: 'deny' }]);
  });

  it('a change of method is refused', async () => {
    const b = await callee();
    const params = await b.prepare({}, { method: 'SendStreamingMessage' });
    await expect(b.check(params)).rejects.toEqual(code('HOLDER_PROOF_INVALID'));
  });

  it('another chain with the same last id and subject is refused', async () => {
    const b = await callee();
    const params = await b.prepare();
    const twin = issueCredential(root, { id: chain[0]!.credential_id, subject: alice.publicKey, scope: ['read'] });
    params.message.metadata[Key.chain] = [twin];
    await expect(b.check(params)).rejects.toEqual(code('HOLDER_PROOF_INVALID'));
  });

  it('another spelling of the same send passes', async () => {
    const b = await callee();
    const original = { message: { messageId: 'm', role: 'ROLE_USER', parts: [{ raw: '-_8' }] }, metadata: {} };
    const { message } = await b.prepare({}, { params: original });
    const respelt = { ...message, messageId: undefined, message_id: 'm', role: 1, parts: [{ raw: '+/8=' }] };
    await expect(b.check({ tenant: '', message: respelt })).resolves.toMatchObject({ capability: 'read' });
  });

  it('an opaque record id passes only where reference callers are accepted', async () => {
    const [strict, lenient] = [await callee(), await callee({ acceptReferenceCallers: true })];
    await expect(strict.check(await referenceSend(strict, 'r'))).rejects.toThrow(/acceptReferenceCallers/);
    const { record } = await lenient.check(await referenceSend(lenient, 'r'));
    expect(record.receipt.checked).not.toContain('instruction');
  });
});

describe('a request works once', () => {
  it('of copies that arrive together, one is allowed', async () => {
    const b = await callee();
    const params = await b.prepare();
    const results = await Promise.allSettled([1, 2, 3].map(() => b.check(params)));
    expect(results.map(({ status }) => status).sort()).toEqual(['fulfilled', 'rejected', 'rejected']);
    expect(new Set(b.kept.map(({ record_id }) => record_id)).size).toBe(3);
  });

  it('a challenge cannot serve a second request, however the proof is spelt', async () => {
    const b = await callee();
    const offer = await b.verifier.offer('n');
    const caller = new Caller({ key: alice, chain, capability: 'read' });
    const prepare = (): Promise<any> =>
      caller.prepare({ method: 'SendMessage', params: sendOf() }, async (nonce) => ({
        ...offer,
        attestation: { ...offer.attestation, nonce },
      }));
    await b.check(await prepare());
    await expect(b.check(await prepare())).rejects.toThrow(/used up/);
    offer.challenge = offer.challenge.replace('v1.', 'v1.0');
    await expect(b.check(await prepare())).rejects.toThrow(/malformed/);
  });

  it('a record id cannot be used again under a new challenge', async () => {
    const b = await callee({ acceptReferenceCallers: true });
    await b.check(await referenceSend(b, 'same'));
    await expect(b.check(await referenceSend(b, 'same'))).rejects.toThrow(/record_id was used/);
  });

  it('a forged request does not use up the challenge', async () => {
    const b = await callee();
    const params = await b.prepare();
    await expect(b.check({ ...params, tenant: 'other' })).rejects.toEqual(code('HOLDER_PROOF_INVALID'));
    await expect(b.check(params)).resolves.toBeDefined();
  });

  it("a gateway may fill in the agent's only tenant, and no other", async () => {
    const b = await callee();
    const params = await b.prepare();
    const check = (tenant: string) =>
      b.verifier.check({ method: 'SendMessage', params: { ...params, tenant }, soleTenant: 'ours' });
    await expect(check('theirs')).rejects.toEqual(code('HOLDER_PROOF_INVALID'));
    await expect(check('ours')).resolves.toBeDefined();
  });

  it('a verifier that knows its URL takes only sends that are meant for it', async () => {
    const b = await callee({ audience: 'https://b.example' });
    await expect(b.call({}, { audience: 'https://B.example/' })).resolves.toBeDefined();
    await expect(b.call({}, { audience: 'https://c.example' })).rejects.toThrow(/for another agent/);
  });

  it('a slow upload outlives its challenge and a key rotation, but not the memory of what was spent', async () => {
    const openedAt = Date.now();
    let now = openedAt;
    const b = await callee({}, { now: () => now });
    const [first, second, third] = [await b.prepare({ seal: true }), await b.prepare(), await b.prepare()];
    now += 3600_000;
    await expect(b.check(first, openedAt)).resolves.toMatchObject({ sealedParts: [{ text: 'Do the task.' }] });
    await expect(b.check(second)).rejects.toThrow(/expired/);
    await expect(b.check(first, openedAt)).rejects.toThrow(/used up/);
    now += 3600_000;
    await expect(b.check(third, openedAt)).rejects.toThrow(/erased/);
    now += 5 * 3600_000;
    await expect(b.check(third, openedAt)).rejects.toThrow(/expired/);
  });
});

describe('the callee limits what a chain grants', () => {
  it('a revocation takes effect without a restart, and a damaged list refuses everyone', async () => {
    const revocations = saved({ version: 1, revoked: [] });
    const b = await callee({ revocations });
    await b.call();
    const entry = { issuer: root.publicKey, credential_id: chain[0]!.credential_id, revoked_at: nowSeconds() };
    renameSync(saved({ version: 1, revoked: [entry] }), revocations);
    await expect(b.call()).rejects.toEqual(code('CREDENTIAL_REVOKED'));
    writeFileSync(revocations, '{"version":');
    const refusal = await b.call().catch((error) => error);
    expect(refusal.code).toBe('REVOCATIONS_UNAVAILABLE');
    expect(refusal.message).not.toContain(revocations);
  });

  it('can demand that credentials expire', async () => {
    const b = await callee({ requireExpiry: true });
    await expect(b.call()).rejects.toEqual(code('INVALID_CREDENTIAL'));
    const expiring = issueCredential(root, { subject: alice.publicKey, scope: ['read'], notAfter: nowSeconds() + 600 });
    await expect(b.call({ chain: [expiring] })).resolves.toBeDefined();
  });

  it('a root grants no more than it is trusted for', async () => {
    const b = await callee({ trustedRoots: [{ key: root.publicKey, scope: ['read'] }] });
    expect((await b.call()).effectiveScope).toEqual(['read']);
    await expect(b.call({ capability: 'write' })).rejects.toEqual(code('SCOPE_NOT_PERMITTED'));
  });

  it('Cedar is told the root, subject, depth and attestation', async () => {
    const b = await callee({
      cedar: saved(`\uFEFFpermit(principal == Agent::"peer", action == Action::"read", resource == Task::"task")\r
        when { context.root == "${root.publicKey}" && context.subject == "${alice.publicKey}" && context.depth == 0 };
        permit(principal, action == Action::"write", resource) when { context.attestation == "software-only" };`),
    });
    expect((await b.call()).effectiveScope).toEqual(['read']);
    expect((await b.call({ attester: { platform: 'software-only' } })).effectiveScope).toEqual(['read', 'write']);
    const deeper = [...chain, issueCredential(alice, { parent: chain[0], subject: bob.publicKey, scope: ['read'] })];
    await expect(b.call({ key: bob, chain: deeper })).rejects.toEqual(code('SCOPE_NOT_PERMITTED'));
  });

  it('a Cedar rule that cannot be evaluated refuses, and one that cannot be parsed stops the start', async () => {
    const b = await callee({
      cedar: saved(
        'permit(principal, action, resource); forbid(principal, action, resource) when { context.dept > 1 };',
      ),
    });
    await expect(b.call()).rejects.toEqual(code('SCOPE_NOT_PERMITTED'));
    await expect(callee({ cedar: saved('permit(') })).rejects.toEqual(code('CONFIG_ERROR'));
  });
});

describe('records', () => {
  it('a refusal is signed, stored and handed to the caller', async () => {
    const b = await callee();
    const { record } = await b.call({ capability: 'admin' }).catch((error) => error);
    verifyReceipt(record, nowSeconds());
    expect(record).toMatchObject({ decision: 'deny', receipt: { code: 'SCOPE_NOT_PERMITTED', capability: 'admin' } });
    expect(b.kept).toEqual([{ ...record, chain }]);
  });

  it('a receipt is signed over the RFC 8785 form of all its members', async () => {
    const { record } = await (await callee()).call({ capability: 'é"\n😀' }).catch((error) => error);
    const { receipt, ...body } = record;
    const { signature, ...facts } = receipt;
    const signed = jcs({ ...facts, domain: 'tacet-record-v1', record_hash: digestOf(body) });
    expect(verifySignature(receipt.signer, signed, Buffer.from(signature, 'hex'))).toBe(true);
  });

  it('a caller that proves nothing gets a record, and learns nothing of the policy', async () => {
    const b = await callee();
    const params = await b.prepare();
    delete params.message.metadata[Key.holderProof];
    const { record } = await b.check(params).catch((error) => error);
    expect(record).toMatchObject({ effective_scope: [], receipt: { checked: [], code: 'HOLDER_PROOF_INVALID' } });
  });

  it('a call whose record cannot be stored is refused', async () => {
    const b = await callee({}, { keep: () => Promise.reject(new TacetError('STORE_UNAVAILABLE', 'Down.')) });
    await expect(b.call()).rejects.toEqual(code('STORE_UNAVAILABLE'));
  });
});

describe('a later hop', () => {
  async function firstHop() {
    const b = await callee({ agentKey: bob.publicKey });
    const { handle, record } = await b.call({ delegate: ['read', 'not held'] });
    return { c: await callee({ agentKey: carol.publicKey }), handle, record, contents: decodeHandle(handle) };
  }

  it('gets only what was delegated, and can pass that on', async () => {
    const { c, handle } = await firstHop();
    await expect(c.call({ key: bob, capability: 'write' }, { handle })).rejects.toEqual(code('SCOPE_NOT_PERMITTED'));
    const second = await c.call({ key: bob, delegate: ['read', 'write'] }, { handle });
    const { record } = await (await callee()).call({ key: carol }, { handle: second.handle });
    expect(record).toMatchObject({ subject: carol.publicKey, scope: ['read'] });
    expect(record.receipt.checked).toContain('lineage');
  });

  it("never falls back on the agent's own authority", async () => {
    const { handle } = await (await callee()).call();
    const own = [issueCredential(root, { subject: bob.publicKey, scope: ['read'] })];
    await expect((await callee()).call({ key: bob, chain: own }, { handle })).rejects.toEqual(code('NOT_DELEGATED'));
  });

  it('cannot hide its parent', async () => {
    const { c, contents } = await firstHop();
    const handle = encodeHandle({ ...contents, records: [] });
    await expect(c.call({ key: bob }, { handle })).rejects.toEqual(code('PROVENANCE_LINK_BROKEN'));
  });

  it('cannot hide its parent behind one more credential of its own', async () => {
    const { c, contents } = await firstHop();
    const toItself = issueCredential(bob, { parent: contents.grant, subject: bob.publicKey, scope: ['read'] });
    const longer = [...contents.chain, contents.grant!, toItself];
    await expect(c.call({ key: bob, chain: longer })).rejects.toEqual(code('PROVENANCE_LINK_BROKEN'));

    const lenient = await callee({ acceptReferenceCallers: true });
    await lenient.call({ key: bob, chain: longer });
    expect(auditRecords([lenient.kept]).notChecked).toContain('lineage');
  });

  it("cannot show a trusted signer's record where its grant names another signer", async () => {
    const { contents } = await firstHop();
    const other = await callee();
    const handle = encodeHandle({ ...contents, records: [(await other.call()).record] });
    const c = await callee({ trustedSigners: [other.verifier.signer] });
    await expect(c.call({ key: bob }, { handle })).rejects.toThrow(/its grant does not name/);
  });

  it('cannot show an edited parent, or one that a stranger signed', async () => {
    const { c, contents, record } = await firstHop();
    const { receipt, ...body } = record;
    const { signer: _, signature: __, ...facts } = receipt;
    for (const parent of [{ ...record, record_id: 'edited' }, signRecord(SigningKey.generate(), body, facts)]) {
      const handle = encodeHandle({ ...contents, records: [parent] });
      await expect(c.call({ key: bob }, { handle })).rejects.toEqual(code('TRACE_RECORD_INVALID'));
    }
  });

  it("cannot show another chain's record as its parent", async () => {
    const { c, contents } = await firstHop();
    const other = [issueCredential(root, { subject: alice.publicKey, scope: ['read'] })];
    const { record } = await (await callee()).call({ chain: other });
    const handle = encodeHandle({ ...contents, records: [record] });
    await expect(c.call({ key: bob }, { handle })).rejects.toEqual(code('PROVENANCE_LINK_BROKEN'));
  });

  it('cannot show a parent that is dated before its chain was valid', async () => {
    const recent = [issueCredential(root, { subject: alice.publicKey, scope: ['read'], notBefore: nowSeconds() - 60 })];
    const b = await callee({ key: saved(bob.toPem()) });
    const contents = decodeHandle((await b.call({ chain: recent, delegate: ['read'] })).handle);
    const { receipt, ...body } = contents.records[0]!;
    const { signer: _, signature: __, ...facts } = receipt;
    const handle = encodeHandle({ ...contents, records: [signRecord(bob, body, { ...facts, iat: 0 })] });
    await expect((await callee()).call({ key: bob }, { handle })).rejects.toThrow(/dated outside/);
  });

  it('may use a credential issued beforehand, if the signer of its parent is known', async () => {
    const b = await callee();
    const { handle } = await b.call();
    const own = [...chain, issueCredential(alice, { parent: chain[0], subject: bob.publicKey, scope: ['read'] })];
    await expect((await callee()).call({ key: bob, chain: own }, { handle })).rejects.toThrow(/trustedSigners/);
    const c = await callee({ trustedSigners: [b.verifier.signer] });
    await expect(c.call({ key: bob, chain: own }, { handle })).resolves.toBeDefined();
  });

  it('has a handle that fits in a header at the greatest depth', async () => {
    let [key, handle] = [alice, undefined as string | undefined];
    for (let depth = 0; depth <= 8; depth++) {
      const next = SigningKey.generate();
      const hop = await callee({ agentKey: next.publicKey });
      ({ handle } = await hop.call({ key, chain: depth ? undefined : chain, delegate: ['read'] }, { handle }));
      key = next;
    }
    expect(handle!.length).toBeLessThan(8000);
  });

  it('a damaged handle is a clear error', async () => {
    const { c, handle } = await firstHop();
    await expect(c.call({ key: bob }, { handle: handle.slice(0, -20) })).rejects.toEqual(code('HANDLE_INVALID'));
  });
});

describe('sealing', () => {
  it('hides the parts and leaves valid A2A', async () => {
    const b = await callee();
    const params = await b.prepare({ seal: true }, { params: sendOf('the secret') });
    expect(JSON.stringify(params)).not.toContain('the secret');
    expect(params.message.parts).toHaveLength(1);
    const allowed = await b.check(params);
    expect(allowed.sealedParts).toEqual([{ text: 'the secret' }]);
    expect(JSON.stringify([b.kept, allowed.params])).not.toContain('the secret');
  });

  it("a holder cannot have another's payload opened as its own", async () => {
    const b = await callee({ acceptReferenceCallers: true });
    const stolen = Buffer.from((await b.prepare({ seal: true })).message.metadata[Key.sealedPayload], 'base64url');
    const refusal = await b.check(await referenceSend(b, 'mine', stolen)).catch((error) => error);
    expect(refusal).toMatchObject({ code: 'SEALED_CHANNEL_ERROR', record: { decision: 'deny' } });
  });

  it('the channel key changes every hour', async () => {
    let now = Date.now();
    const { verifier } = await callee({}, { now: () => now });
    const before = await verifier.offer('n');
    now += 3600_000;
    expect((await verifier.offer('n')).channel_public_key).not.toBe(before.channel_public_key);
  });

  it('any changed byte, and a small-order key, is refused', () => {
    const key = new ChannelKey();
    fc.assert(
      fc.property(fc.uint8Array(), fc.nat(), fc.integer({ min: 1, max: 255 }), (plaintext, at, mask) => {
        const sealed = ChannelKey.seal(key.publicKey, plaintext);
        expect([...key.open(sealed)]).toEqual([...plaintext]);
        sealed[at % sealed.length]! ^= mask;
        expect(() => key.open(sealed)).toThrow(code('SEALED_CHANNEL_ERROR'));
      }),
    );
    expect(() => ChannelKey.seal('0'.repeat(64), new Uint8Array())).toThrow(code('SEALED_CHANNEL_ERROR'));
  });
});

describe('bad input', () => {
  it('no cA2A keys means plain A2A only where the mode allows', async () => {
    expect(await (await callee({ mode: 'optional' })).check(sendOf())).toBeUndefined();
    await expect((await callee()).check(sendOf())).rejects.toEqual(code('EXTENSION_SUPPORT_REQUIRED'));
  });

  it.each(REQUEST_KEYS)('%s alone fails closed', async (key) => {
    const b = await callee({ mode: 'optional' });
    await expect(b.check({ ...sendOf(), metadata: { [key]: null } })).rejects.toEqual(code('TRANSPORT_ERROR'));
  });

  it('any other value in any place is never an error without a code', async () => {
    const b = await callee({ agentKey: bob.publicKey });
    const { handle } = await b.call({ delegate: ['read'] });
    const options = { key: bob, seal: true, delegate: ['read'], attester: { platform: 'software-only' as const } };
    const good = await b.prepare(options, { handle });
    const places = (node: any, path: string[]): string[][] =>
      Object.entries(typeof node === 'object' && node ? node : {}).flatMap(([key, value]) => [
        [...path, key],
        ...places(value, [...path, key]),
      ]);
    const junk = fc.oneof(fc.jsonValue({ maxDepth: 2 }), fc.constantFrom('\ud800', 'v1.1.é.é', 2 ** 60, 0.5));
    await b.check(good);
    await fc.assert(
      fc.asyncProperty(fc.constantFrom(...places(good.message.metadata, [])), junk, async (path, value) => {
        const params = await b.prepare(options, { handle });
        path.slice(0, -1).reduce((node, key) => node[key], params.message.metadata)[path.at(-1)!] = value;
        await b.check(params).catch((error) => expect(error).toBeInstanceOf(TacetError));
      }),
      { numRuns: 200 },
    );
  });

  it('oversized ids are refused before anything is stored', async () => {
    const b = await callee();
    const params = await b.prepare({ capability: 'x'.repeat(70_000) });
    await expect(b.check(params)).rejects.toEqual(code('TRANSPORT_ERROR'));
    expect(b.kept).toEqual([]);
  });

  it("the agent's own metadata survives, and ours does not", async () => {
    const b = await callee();
    const params = sendOf();
    params.message.metadata = { mine: null };
    const { message } = (await b.call({}, { params })).params as any;
    expect(message.metadata).toEqual({ mine: null });
  });
});

it('bulk data in a delegated send is signed up to a limit, and past it is refused or sealed without being built', async () => {
  const b = await callee();
  const bulk = (count: number): any => parseJson(`{"data":[${'1.0,'.repeat(count)}0]}`);
  const withPart = (part: object, params = sendOf()) => ({ ...params, message: { ...params.message, parts: [part] } });
  const prepare = (part: object, seal = false) =>
    new Caller({ key: alice, chain, seal }).prepare(
      { method: 'SendMessage', params: withPart(part), capability: 'read' },
      (nonce) => b.verifier.offer(nonce),
    );
  await expect(b.check(await prepare(bulk(70_000)))).resolves.toBeDefined();

  const built = vi.spyOn(RawData.prototype, 'toJSON');
  onTestFinished(() => built.mockRestore());
  const large = bulk(600_000);
  await expect(prepare(large)).rejects.toEqual(code('TOO_LARGE'));
  await expect(b.check(withPart(large, await b.prepare()))).rejects.toEqual(code('TOO_LARGE'));
  const longChain = await b.prepare();
  longChain.message.metadata[Key.chain] = large.data;
  await expect(b.check(longChain)).rejects.toEqual(code('TRANSPORT_ERROR'));
  await expect(b.check(await prepare(large, true))).resolves.toBeDefined();
  expect(built).not.toHaveBeenCalled();
});
