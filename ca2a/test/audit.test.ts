import { describe, expect, it } from 'vitest';
import { auditRecords, formatTree } from '../src/audit/audit.ts';
import { issueCredential, Revocations, type SigningKey } from '../src/credentials/index.ts';
import { nowSeconds } from '../src/encoding.ts';
import { Key } from '../src/extension.ts';
import { signRecord, signTraceRecord } from '../src/records/index.ts';
import { alice, bob, callee, carol, chain, code, root } from './support/parties.ts';

/** Alice calls B, which calls C twice (once beyond its scope) and D once. */
async function workflow() {
  const [b, c, d] = [await callee({ agentKey: bob.publicKey }), await callee(), await callee()];
  const { handle } = await b.call({ delegate: ['read'] });
  await c.call({ key: bob }, { handle });
  await c.call({ key: bob, capability: 'write' }, { handle }).catch(() => {});
  await d.call({ key: bob }, { handle });
  const trustedSigners = [b, c, d].map(({ verifier }) => ({ key: verifier.signer }));
  const exports = await Promise.all([b, c, d].map((each) => each.exported()));
  return { c, exports: exports as [any[], any[], any[]], rules: { trustedRoots: [root.publicKey], trustedSigners } };
}

describe("operators' exports", () => {
  it('join into one tree, in any order, and say what is left unchecked', async () => {
    const { exports, rules } = await workflow();
    const { roots, hops, notChecked } = auditRecords(exports.toReversed(), rules);
    expect([roots.length, hops.length, roots[0]!.children.length]).toEqual([1, 4, 3]);
    expect(notChecked).toEqual(['revocation', 'completeness']);
    expect(
      formatTree(roots)
        .split('\n')
        .map((line) => line.slice(0, 10).trim()),
    ).toEqual([expect.stringMatching(/^allowed/), '├─ allowed', '├─ allowed', '└─ REFUSED']);
    expect(auditRecords([exports[1]]).notChecked).toEqual(expect.arrayContaining(['trusted_signers', 'trusted_root']));
  });

  it.each<[string, (record: any) => unknown]>([
    ['id', (record) => Object.assign(record, { record_id: 'other' })],
    ['attestation', (record) => Object.assign(record, { caller_attestation: 'hardware' })],
    ['decision', (record) => delete record.decision],
    ['capability', (record) => Object.assign(record.receipt, { capability: 'read' })],
    ['date', (record) => record.receipt.iat--],
    ['signature', (record) => delete record.receipt],
  ])("an edit to the last record's %s is found", async (_, edit) => {
    const { exports, rules } = await workflow();
    edit(exports[1].at(-1));
    expect(() => auditRecords(exports, rules)).toThrow(code('TRACE_RECORD_INVALID'));
  });

  it('a missing parent, a swapped chain and a stripped chain are found', async () => {
    const { exports, rules } = await workflow();
    const [first, second] = exports[1];
    expect(() => auditRecords([[second]], rules)).toThrow(/no parent among/);
    const twin = issueCredential(root, {
      id: chain[0]!.credential_id,
      subject: alice.publicKey,
      scope: [...first.scope, 'x'],
    });
    expect(() => auditRecords([[{ ...first, chain: [twin] }]], rules)).toThrow(/another chain/);
    expect(() => auditRecords([[{ ...first, chain: undefined }]], rules)).toThrow(/no chain/);
  });

  it('may be the records as they were kept, with their parents inside', async () => {
    const { c, rules } = await workflow();
    expect(auditRecords([c.kept], rules).roots[0]!.children).toHaveLength(2);
  });

  it('may be cut by time, and each part still verifies alone', async () => {
    const start = nowSeconds();
    let now = start;
    const b = await callee({ agentKey: bob.publicKey }, { now: () => now * 1000 });
    const { handle } = await b.call({ delegate: ['read'] });
    now += 10;
    await b.call({ key: bob }, { handle });
    await b.call();
    const sizeOf = async (period: object) => auditRecords([await b.exported(period)]).hops.length;
    expect([await sizeOf({ before: now }), await sizeOf({ since: now })]).toEqual([1, 3]);
    expect(await b.exported({ since: start + 1, before: now })).toEqual([]);
  });

  it('roots and signers can be pinned', async () => {
    const { exports, rules } = await workflow();
    const stranger = carol.publicKey;
    expect(() => auditRecords(exports, { trustedRoots: [stranger] })).toThrow(code('UNTRUSTED_DELEGATION_ROOT'));
    expect(() => auditRecords(exports, { trustedSigners: rules.trustedSigners.slice(1) })).toThrow(
      /not a trusted signer/,
    );
  });

  it("a trusted signer cannot sign another operator's hop", async () => {
    const { exports } = await workflow();
    const [{ receipt, chain: held, ...body }, child] = exports[1];
    const { signer: _, signature: __, ...facts } = receipt;
    const forged = { ...signRecord(carol, body, facts), chain: held };
    const trustedSigners = [{ key: carol.publicKey }, { key: child.receipt.signer }];
    expect(() => auditRecords([[forged, child]], { trustedSigners })).toThrow(/acts for another agent/);
  });

  it("expiry and revocation are judged at each record's own time", async () => {
    const then = nowSeconds() - 1000;
    const b = await callee({}, { now: () => then * 1000 });
    await b.call({ chain: [issueCredential(root, { subject: alice.publicKey, scope: ['read'], notAfter: then })] });
    const documents = [await b.exported()];
    const revokedAt = (revoked_at: number) => new Revocations([{ key: alice.publicKey, revoked_at }]);
    expect(auditRecords(documents, { revocations: revokedAt(then) }).hops).toHaveLength(1);
    expect(() => auditRecords(documents, { revocations: revokedAt(then - 1) })).toThrow(code('CREDENTIAL_REVOKED'));
    expect(() => auditRecords(documents, { atTime: then + 1 })).toThrow(b.kept[0].record_id);
    expect(() => auditRecords(documents, { atTime: then + 1 })).toThrow(code('CREDENTIAL_EXPIRED'));
  });

  it("a stranger's refused request cannot spoil the audit, or steer the auditor's terminal", async () => {
    const { c, exports, rules } = await workflow();
    const params = await c.prepare();
    Object.assign(params.message.metadata, { [Key.parentRecordHash]: 'none', [Key.capability]: '\x1b[2J\nallowed' });
    await c.check(params).catch(() => {});
    const drawn = formatTree(auditRecords([exports[0], await c.exported()], rules).roots).split('\n');
    expect(drawn).toHaveLength(4);
    expect(drawn[3]).toMatch(/^REFUSED .*\(unproven\).*'\\x1b\[2J\\nallowed'/);
  });
});

describe("the reference's unsigned records", () => {
  const record = { record_id: 'r', credential_id: chain[0]!.credential_id, subject: alice.publicKey, scope: ['read'] };

  it('may claim no scope beyond the credential, and no decision but allow or deny', () => {
    expect(auditRecords([[record]], { chains: [chain] }).notChecked).toContain('signatures');
    for (const edit of [{ scope: ['pay'] }, { decision: 'Deny' }]) {
      expect(() => auditRecords([[{ ...record, ...edit }]], { chains: [chain] })).toThrow(
        code('PROVENANCE_LINK_BROKEN'),
      );
    }
  });

  it('are refused when signatures are required', () => {
    expect(() => auditRecords([[record]], { requireSigned: true })).toThrow(/not signed/);
  });
});

describe('TRACE records', () => {
  const digest = `sha256:${'0'.repeat(64)}`;
  const claims = (name: string) => ({
    iat: nowSeconds(),
    subject: `spiffe://example.org/${name}`,
    model: { provider: 'example', model_id: 'm' },
    runtime: { platform: 'software-only' as const, measurement: digest },
    policy: { bundle_hash: digest, enforcement_mode: 'enforce' as const },
    data_class: 'internal',
    build_provenance: { slsa_level: 0, digest },
    appraisal: { status: 'none' as const, verifier: 'https://example.org/' },
  });
  const branches = [bob, carol].map((key) => ({
    key,
    credential: issueCredential(alice, { parent: chain[0], subject: key.publicKey, scope: ['read'] }),
  }));
  const chains = branches.map(({ credential }) => [...chain, credential]);
  const trustedSigners = [alice, bob, carol].map(({ publicKey }) => ({ key: publicKey, subject: publicKey }));
  const parent = signTraceRecord(alice, claims('alice'));
  const child = (at: number, key: SigningKey = branches[at]!.key) =>
    signTraceRecord(key, claims(`child-${at}`), { parent, credentialId: branches[at]!.credential.credential_id });

  it('form a tree where one hop delegates to several', () => {
    const { roots, notChecked } = auditRecords([[parent, child(0), child(1)]], { trustedSigners, chains });
    expect(roots[0]!.children).toHaveLength(2);
    expect(notChecked).not.toContain('signer_binding');
    const partial = { trustedSigners, chains: chains.slice(0, 1) };
    expect(() => auditRecords([[parent, child(0), child(1)]], partial)).toThrow(code('PROVENANCE_LINK_BROKEN'));
  });

  it("a key that is trusted for one subject cannot sign another's hop", () => {
    expect(() => auditRecords([[parent, child(0, carol)]], { trustedSigners, chains })).toThrow(/another subject/);
  });

  it('cannot be counted twice under another spelling of the signature', () => {
    const record = child(0);
    const respelt = record.signature.replace(/.$/, (last) => String.fromCharCode(last.charCodeAt(0) + 1));
    const records = [parent, record, { ...record, signature: respelt }];
    expect(() => auditRecords([records], { trustedSigners, chains })).toThrow(code('TRACE_RECORD_INVALID'));
  });

  it('are never accepted on their own word', () => {
    expect(() => auditRecords([[parent]])).toThrow(/--trusted-signer/);
  });
});
