import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { issueCredential } from '@tacet/ca2a';
import { describe, expect, it, vi } from 'vitest';
import { alice, bob, callee, root, saved } from '../../ca2a/test/support/parties.ts';
import { runTacet } from '../../test/support/cli.ts';
import { describeWith, readVector, vectorPath } from '../../test/support/needs.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { ca2aCommands } from '../src/commands/ca2a.ts';
import { createProgram } from '../src/program.ts';

/** Runs a command in this process, since starting one for each vector would take a minute. */
async function tacet(...args: (string | number)[]) {
  const output = { stdout: '' };
  const spies = [
    vi.spyOn(console, 'log').mockImplementation((line) => {
      output.stdout += `${line}\n`;
    }),
    vi.spyOn(console, 'error').mockImplementation(() => {}),
  ];
  try {
    await createProgram(ca2aCommands, '0').parseAsync(args.map(String), { from: 'user' });
    return { ...output, code: process.exitCode, json: () => JSON.parse(output.stdout) };
  } finally {
    process.exitCode = undefined;
    for (const spy of spies) spy.mockRestore();
  }
}

describeWith(['vectors'], "the verify commands give the reference's output and exit code", () => {
  const cases = (name: string): any[] =>
    readVector('ca2a', name).cases.filter((each: any) => !each.quirk && each.trusted_root_issuers?.length !== 0);

  async function matches(vector: any, ...args: string[]) {
    const { code, stdout, json } = await tacet(...args, '--at-time', vector.at_time, '--max-depth', vector.max_depth);
    const { error, ...result } = json();
    expect([result, code]).toEqual([vector.expected, vector.exit_code ?? Number(!vector.expected.verified)]);
    expect(typeof error).toBe(result.verified ? 'undefined' : 'string');
    expect(stdout.split('\n')).toHaveLength(2);
  }

  it.each(cases('chains.json'))('verify-chain: $id', (vector) => {
    const roots = (vector.trusted_root_issuers ?? []).flatMap((key: string) => ['--trusted-root', key]);
    return matches(vector, 'verify-chain', '--chain', vectorPath('ca2a', vector.file), ...roots);
  });

  it.each(cases('dags.json'))('verify-dag: $id', (vector) => {
    const chain = vector.chain_file ? ['--chain', vectorPath('ca2a', vector.chain_file)] : [];
    return matches(vector, 'verify-dag', '--dag', vectorPath('ca2a', vector.file), ...chain);
  });

  it('a fault in the records outranks an unreadable chain', async () => {
    const codeFor = async (dag: string) =>
      (await tacet('verify-dag', '--dag', vectorPath('ca2a/dags', dag), '--chain', saved('{'))).json().code;
    expect(await codeFor('reparented.json')).toBe('PROVENANCE_LINK_BROKEN');
    expect(await codeFor('valid.json')).toBe('INVALID_CREDENTIAL');
  });

  it('verify-dag reads TRACE records', async () => {
    const [{ records, trusted_keys }] = readVector('ca2a', 'trace-dags.json').cases;
    const signers = trusted_keys.flatMap(({ x }: any) => [
      '--trusted-signer',
      Buffer.from(x, 'base64url').toString('hex'),
    ]);
    vi.useFakeTimers({ now: records[0].iat * 1000, toFake: ['Date'] });
    const { json } = await tacet('verify-dag', '--dag', saved(records), ...signers).finally(vi.useRealTimers);
    expect(json()).toMatchObject({ verified: true, records: 3, not_checked: expect.arrayContaining(['chain']) });
  });

  it('verify-chain reads delegation-chain-ref-v1', async () => {
    const { vectors, pubkeys } = readVector('delegation-chain-ref', 'cross-org-vectors.json');
    const run = (at: number) => tacet('verify-chain', '--chain', saved(vectors[at]), '--public-keys', saved(pubkeys));
    expect((await run(0)).json()).toMatchObject({ verified: true, not_checked: expect.arrayContaining(['replay']) });
    expect(await run(1)).toMatchObject({ code: 1, stdout: expect.stringContaining('hop_signature_invalid') });
  });
});

describe('the ca2a commands', () => {
  it('make keys, issue and extend a chain, and revoke it', async () => {
    const file = (
      (dir) => (name: string) =>
        join(dir, name)
    )(scratchDir());
    const keygen = async (name: string) => (await tacet('ca2a', 'keygen', file(name))).stdout.trim();
    const [rootKey, a, b] = [await keygen('root'), await keygen('a'), await keygen('b')];
    expect(statSync(file('root')).mode & 0o777).toBe(0o600);
    const before = readFileSync(file('root'));
    await expect(keygen('root')).rejects.toThrow(/it exists/);
    expect(readFileSync(file('root'))).toEqual(before);
    expect((await tacet('ca2a', 'keygen', file('root'), '--show')).stdout.trim()).toBe(rootKey);

    const first = await tacet('ca2a', 'issue', '--key', file('root'), '--subject', a, '--scope', 'r', '--scope', 'w');
    expect(first.json().chain[0].not_after).toBeGreaterThan(Date.now() / 1000 + 29 * 86_400);
    writeFileSync(file('1'), `\uFEFF${first.stdout.replaceAll('\n', '\r\n')}`);
    const extend = (scope: string) =>
      tacet('ca2a', 'issue', '--key', file('a'), '--parent', file('1'), '--subject', b, '--scope', scope);
    await expect(extend('x')).rejects.toMatchObject({ code: 'SCOPE_ESCALATION' });
    writeFileSync(file('2'), (await extend('r')).stdout);

    await tacet('ca2a', 'revoke', file('list'));
    const verify = () =>
      tacet('verify-chain', '--chain', file('2'), '--trusted-root', rootKey, '--revocations', file('list'), '--json');
    expect((await verify()).json()).toEqual({ verified: true, hops: 2, leaf_scope: ['r'], not_checked: ['holder'] });
    await tacet('ca2a', 'revoke', file('list'), '--credential', file('2'), '--depth', 0);
    expect((await verify()).json()).toMatchObject({ verified: false, code: 'CREDENTIAL_REVOKED' });
  });

  it("verify-dag joins several operators' exports, and draws them", async () => {
    const [b, c] = [await callee({ agentKey: bob.publicKey }), await callee()];
    const { handle } = await b.call({ delegate: ['read'] });
    await c.call({ key: bob, capability: 'write' }, { handle }).catch(() => {});
    const args = ['verify-dag', '--dag', saved(await c.exported()), '--dag', saved({ records: await b.exported() })];
    args.push('--trusted-root', root.publicKey, '--trusted-signer', `${b.verifier.signer}=${bob.publicKey}`);
    expect((await tacet(...args)).json()).toMatchObject({ verified: false, code: 'TRACE_RECORD_INVALID' });
    args.push('--trusted-signer', c.verifier.signer);
    expect((await tacet(...args)).json()).toMatchObject({
      ...{ verified: true, records: 2, workflows: 1, allowed: 1, denied: 1, outcome: 'denied', cross_checked: true },
      not_checked: ['revocation', 'completeness'],
    });
    expect((await tacet(...args, '--tree')).stdout).toMatch(
      /^allowed .*\n└─ REFUSED .*SCOPE_NOT_PERMITTED\n\nVerified/,
    );
  });

  it('verify-dag does not call records verified when no signer is trusted', async () => {
    const b = await callee();
    await b.call();
    const args = ['verify-dag', '--dag', saved(await b.exported()), '--trusted-root', root.publicKey];
    const [line, tree] = [await tacet(...args), await tacet(...args, '--tree')];
    expect(line.json()).toMatchObject({ verified: false, consistent: true, records: 1 });
    expect(tree.stdout).not.toMatch(/verified/i);
    expect([line.code, tree.code]).toEqual([1, 1]);
  });

  it("verify-dag does not report a stranger's claims as the verified result", async () => {
    const b = await callee();
    await b.call();
    const selfMade = [issueCredential(bob, { subject: bob.publicKey, scope: ['everything'] })];
    await b.call({ key: bob, chain: selfMade }).catch(() => {});
    const summary = async (records: object[]) =>
      (await tacet('verify-dag', '--dag', saved(records), '--trusted-root', root.publicKey)).json();
    const all = await summary(b.kept);
    expect(all).toMatchObject({ leaf_scope: ['admin', 'read', 'write'], workflows: 1, denied: 1, unproven: 1 });
    expect(all).not.toHaveProperty('outcome');
    expect(Object.keys(await summary(b.kept.slice(1))).join()).not.toMatch(/leaf_scope|cross_checked/);
  });

  it('verify-dag gives an agent one name, as caller and as callee', async () => {
    const [b, c] = [await callee({ agentKey: bob.publicKey }), await callee()];
    await c.call({ key: bob }, { handle: (await b.call({ delegate: ['read'] })).handle });
    const [signerB, signerC, dag] = [b.verifier.signer, c.verifier.signer, saved(await c.exported())];
    const tree = async (names: string, ...flags: string[]) =>
      (await tacet('verify-dag', '--dag', dag, '--names', saved(names), ...flags)).stdout;
    const named = /^allowed {2}A → Bö .*\n└─ allowed {2}Bö → C /;
    const others = `\uFEFFA: ${alice.publicKey.toUpperCase()}\r\nC: ${signerC}\r\n`;
    expect(await tree(`${others}Bö: [${bob.publicKey}, ${signerB}]`)).toMatch(named);
    const pinned = ['--trusted-signer', `${signerB}=${bob.publicKey}`, '--trusted-signer', signerC];
    expect(await tree(`${others}Bö: ${bob.publicKey}`, ...pinned)).toMatch(named);
    await expect(tree(`${others}B: ${signerC}`)).rejects.toThrow('"C" and "B" have the same key');
    await expect(tree(`${signerB}: B`)).rejects.toThrow('64 hex digits');
  });

  it('records export refuses a folder in which no gateway has run', async () => {
    const exported = tacet('records', 'export', '--data', join(scratchDir(), 'mistyped'));
    await expect(exported).rejects.toThrow(/No gateway has run/);
  });

  it('exit with 1 for what does not verify, and 2 for bad usage', async () => {
    const missing = join(scratchDir(), 'missing.json');
    const [unreadable, misused] = await Promise.all([
      runTacet(['verify-dag', '--dag', missing]),
      runTacet(['verify-chain']),
    ]);
    expect([unreadable.code, JSON.parse(unreadable.stdout).code]).toEqual([1, 'PROVENANCE_LINK_BROKEN']);
    expect([misused.code, misused.stdout]).toEqual([2, '']);
  });
});
