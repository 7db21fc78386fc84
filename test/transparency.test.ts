import { execFileSync, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ANCHOR_REGISTRY } from '@tacet/ca2a/anchors';
import { auditLogs, sourceOf } from '@tacet/ca2a/audit';
import { digestOf } from '@tacet/ca2a/encoding';
import { RECORD_KEY, recordIn } from '@tacet/ca2a/extension';
import { loggedDigest, signRecord } from '@tacet/ca2a/records';
import { JsonSession, sessionSchema } from '@tacet/client/session';
import { exportWithProofs, openRecordBook, RecordLog, recordCheckpoint } from '@tacet/gateway/audit';
import { retireKeys } from '@tacet/gateway/keys';
import { openState } from '@tacet/gateway/state';
import { monitorLog, readerFor, readLog } from '@tacet/gateway/transparency';
import { silentLogger as logger } from '@tacet/runtime/log';
import { formatAddress, parseAddress, signDirectory, verifyDirectory } from '@tacet/shared/directory';
import { MediaType } from '@tacet/shared/http';
import { encodeKeyConfig, GatewayKey, generateSecretKey } from '@tacet/shared/ohttp';
import * as tlog from '@tacet/shared/tlog';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { alice, bob, callee, chain, code, root, saved } from '../ca2a/test/support/parties.ts';
import { findRecord, savedRecords } from '../cli/src/run/saved-record.ts';
import { openLocalLink } from '../client/src/link/index.ts';
import { runTacet } from './support/cli.ts';
import { startHubStack } from './support/hub.ts';
import { describeWith } from './support/needs.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, INTERACTIVE, startStack } from './support/stack.ts';
import { startTimeStampAuthority } from './support/time-stamps.ts';
import { serve, startWitness } from './support/witnesses.ts';

const soon = <T>(check: () => T | Promise<T>) => vi.waitFor(check, { timeout: 20_000, interval: 50 });
const signer = { key: saved(bob.toPem()) };
const trust = ['--trusted-root', root.publicKey, '--trusted-signer', bob.publicKey];
const [data, logDir] = [scratchDir(), scratchDir()];
const MINUTE = 60_000;

let witness: Awaited<ReturnType<typeof startWitness>>;
let stack: Awaited<ReturnType<typeof startStack>>;
let state: Awaited<ReturnType<typeof openState>>;
let session: JsonSession;
/** The caller's copies, and the honest operator's checkpoint and export. */
const copies: any[] = [];
let checkpoint: string;
let exported: string;

async function openSession(address: string, options = {}) {
  const settings = sessionSchema.parse({ data: scratchDir(), ...INTERACTIVE, onWarning: () => {}, ...options });
  return JsonSession.open([{ address }], settings, { openLink: openLocalLink, oneShot: true });
}
const send = (from: JsonSession, address: string): Promise<any> =>
  from
    .agent(address)
    .call('SendMessage', { message: { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text: 'hi' }] } });

async function exportNow(period = {}) {
  let text = '';
  for await (const piece of exportWithProofs(state, period)) text += piece;
  return text;
}
const audit = (documents: unknown[], signed = checkpoint, rules = {}) =>
  auditLogs(
    documents.map((each) => sourceOf(each)),
    { checkpoints: [tlog.openCheckpoint(signed)], now: Date.now(), ...rules },
  );
async function verify(dag: string | object, ...flags: string[]) {
  const { code, stdout, stderr } = await runTacet(['verify-dag', '--dag', saved(dag), ...trust, ...flags]);
  expect(stdout, stderr).not.toBe('');
  return { exit: code, ...JSON.parse(stdout) };
}
/** A record that the operator signs with this date. */
const recordAt = async (time: number) => {
  const {
    receipt: { version, signer: _, signature, ...facts },
    ...record
  } = (await (await callee(signer)).call()).record;
  return { ...signRecord(bob, record, { ...facts, iat: Math.floor(time / 1000) }), chain };
};

beforeAll(async () => {
  // The log began ten minutes ago, so some of its time is well behind it.
  state = await openState({ data }, logger);
  vi.setSystemTime(Date.now() - 10 * MINUTE);
  await (await RecordLog.open({ ...state, config: { logInterval: 0 }, logger })).close();
  vi.useRealTimers();
  witness = await startWitness();
  const ca2a = { trustedRoots: [root.publicKey], allow: ['read'], ...signer };
  const logs = { data, logDir, logInterval: '200ms', witnesses: [witness.setting] };
  stack = await startStack({ gateway: (url) => ({ agents: { demo: { url, ca2a }, plain: url }, ...logs }) });
  session = await openSession(stack.address, {
    delegation: { key: saved(alice.toPem()), chain: saved(chain), capability: 'read' },
  });
  for (let n = 0; n < 3; n++)
    copies.push(JSON.parse(JSON.stringify(recordIn((await send(session, stack.address)).task))));
  await soon(async () => {
    checkpoint = await recordCheckpoint(state);
    exported = await exportNow();
    expect(audit([JSON.parse(exported)]).logs[0]!.records).toBe(3);
    expect(checkpoint).toContain('— witness.example');
  });
});
afterAll(async () => {
  await session?.destroy();
  await state?.close();
  await stack?.close();
  witness?.close();
});

describe('an honest operator', () => {
  it("passes the audit with the commands' own files, however the checkpoint was saved", async () => {
    const printed = (await runTacet(['records', 'checkpoint', '--data', data])).stdout;
    const dag = (await runTacet(['records', 'export', '--data', data])).stdout;
    const file = saved(`\ufeff${printed.trim().replaceAll('\n', '\r\n')}`);
    expect(await verify(dag, '--checkpoint', file, '--witness', witness.key)).toMatchObject({
      exit: 0,
      verified: true,
      logs: [{ records: 3 }],
      checkpoints: [{ existed_by: { witnesses: expect.any(String) } }],
      not_checked: ['revocation'],
    });
  });

  it('passes for a time with no calls, which only a checkpoint can show', async () => {
    const before = Math.floor(Date.now() / 1000) - 300;
    const idle = await exportNow({ before });
    expect(await verify(idle, '--checkpoint', saved(checkpoint), '--before', `${before}`)).toMatchObject({
      exit: 0,
      records: 0,
      logs: [{ records: 0, complete_to: expect.any(String) }],
      not_checked: ['revocation', 'witnesses', 'outside_time'],
    });
    expect(await verify(idle)).toMatchObject({ exit: 1, error: 'There are no records.' });
    expect(audit([JSON.parse(await exportNow({ before: 1 }))], checkpoint, { before: 1 }).complete).toBe(false);
    const backwards = await runTacet(['records', 'export', '--data', data, '--since', '2', '--before', '1']);
    expect(backwards).toMatchObject({ code: 2, stdout: '' });
  });

  it("gives a caller its record's proof in a call, which then verifies offline", async () => {
    const proof = await session.agent(stack.address).recordProof(copies[1]);
    expect(audit([{ records: [{ ...copies[1], proof }] }, JSON.parse(await exportNow())]).unlogged).toBe(0);
    expect(() => audit([{ records: [{ ...copies[0], proof }] }])).toThrow('not for this record');
    const printed = await runTacet([
      'records',
      'prove',
      stack.address,
      saved({ task: { metadata: { any: copies[2] } } }),
      '--epoch',
      '200ms',
    ]);
    const { records } = JSON.parse(printed.stdout);
    expect(await verify({ records: [{ ...records[0], chain }] })).toMatchObject({
      exit: 0,
      unlogged: 0,
      checkpoints: [{}],
    });
  });

  it('may leave out what has expired, and a part that was asked for, but nothing else', async () => {
    const whole = JSON.parse(exported);
    const since = Math.floor(Date.now() / 1000) - 300;
    const part = JSON.parse(await exportNow({ since }));
    expect(part.logs[0].first).toBeGreaterThan(0);
    expect(() => audit([part])).toThrow(code('RECORD_WITHHELD'));
    const asked = audit([part], checkpoint, { since });
    expect(asked.gaps).toEqual(['earlier_intervals']);
    expect(asked.logs[0]!.from).toBeGreaterThan(audit([whole]).logs[0]!.from!);
    expect(() => audit([part], checkpoint, { since: since - 3600 })).toThrow('after --since');

    const now = Date.now() + 31 * 1440 * MINUTE;
    const clock = vi.spyOn(Date, 'now').mockReturnValue(now);
    const pieces = exportWithProofs(state);
    // The export settles what has expired before its first piece.
    let text = (await pieces.next().finally(() => clock.mockRestore())).value;
    for await (const piece of pieces) text += piece;
    expect(audit([{ ...JSON.parse(text), records: [] }], checkpoint, { now })).toMatchObject({
      logs: [{ records: 0 }],
      gaps: ['expired'],
    });
  });
});

describe('a dishonest operator is caught when it', () => {
  const edited = (edit: (document: any) => unknown) => {
    const document = JSON.parse(exported);
    edit(document);
    return document;
  };
  const intervalOf = (document: any, at: number) => document.intervals[document.records[at].log[1]];

  it('withholds a record', async () => {
    const result = await verify(
      edited(({ records }) => records.splice(1, 1)),
      '--checkpoint',
      saved(checkpoint),
    );
    expect(result).toMatchObject({
      exit: 1,
      code: 'RECORD_WITHHELD',
      error: expect.stringMatching(/withheld: \d were logged/),
    });
    const emptied = { ...JSON.parse(exported), records: [] };
    expect(await verify(emptied, '--checkpoint', saved(checkpoint))).toMatchObject({
      exit: 1,
      code: 'RECORD_WITHHELD',
    });
  });

  it.each([
    ['and lowers the count', (d) => [intervalOf(d, 2).count--, d.records.pop()], 'misstates'],
    ['by stopping early', (d) => d.intervals.splice(d.records.pop().log[1]), 'Records are withheld'],
    ['by stopping before an idle interval', (d) => d.intervals.splice(1), 'stops after 1 intervals'],
    ['by calling it expired', (d) => delete intervalOf(d, 0).salt, 'to be kept until'],
    ['by leaving the proofs out', (d) => delete d.logs, 'no export has the proofs'],
  ])('withholds one %s', (_, edit, words) => {
    expect(() => audit([edited(edit)])).toThrow(
      expect.objectContaining({ code: 'RECORD_WITHHELD', message: expect.stringContaining(words) }),
    );
  });

  /** A log of the operator's own making, with every interval from `first` on opened unless it is `closed`. */
  function madeUp(leaves: any[], first = 0) {
    const name = { owner: state.identity.publicKey, kind: 'records', series: 7 } as const;
    const [origin, salt] = [tlog.originOf(name), Buffer.alloc(32, 1)];
    const intervals = leaves.map(({ records = [], closed, expires = Date.now() + MINUTE * 600, ...times }) => {
      const tree = new tlog.IntervalTree(salt);
      for (const record of records) tree.push(loggedDigest(record));
      const entry = tlog.formatInterval({ ...times, expires, ...tree.finish() });
      return { log: 0, entry, ...(!closed && { salt: salt.toString('base64'), count: records.length }) };
    });
    const hashes = intervals.map(({ entry }) => tlog.leafHash(entry));
    const edge = tlog.perfectRanges([0, first]).map((range) => tlog.rootOf(hashes.slice(...range)).toString('base64'));
    const text = tlog.checkpointText(origin, { size: leaves.length, root: tlog.rootOf(hashes) });
    const records = leaves.flatMap(({ records = [], closed }, at) =>
      closed ? [] : records.map((record) => ({ ...record, log: [0, at] })),
    );
    return audit(
      [{ logs: [{ version: 1, origin, first, edge }], intervals: intervals.slice(first), records }],
      `${text}\n${tlog.signatureLine(tlog.logKey(name), state.identity.sign(Buffer.from(text)))}`,
    );
  }
  const ago = (from: number, to: number, now: number) => ({ start: now - from * MINUTE, end: now - to * MINUTE });

  it('hides what it must keep behind one leaf that expires at once', async () => {
    const now = Date.now();
    const leaves = [
      { ...ago(9, 8, now), records: [await recordAt(now - 8.5 * MINUTE)], closed: true },
      { ...ago(8, 7, now), expires: 0, closed: true },
      ago(7, 6, now),
    ];
    expect(() => madeUp(leaves, 1)).toThrow('leaves out the first 1 intervals');
    expect(() => madeUp(leaves)).toThrow('to be kept until');
  });

  it('vouches for the future, or stalls its log to backdate a record', async () => {
    const now = Date.now();
    expect(() => madeUp([ago(1, -60, now)])).toThrow('still to come');
    const records = [await recordAt(now - 200 * MINUTE)];
    expect(madeUp([{ ...ago(201, 199, now), records }]).gaps).toEqual([]);
    expect(madeUp([{ ...ago(201, 1, now), records }]).gaps).toEqual(['late']);
  });

  it('nests a backdated record in one that is logged', async () => {
    const parents = [await recordAt(Date.now() - 5 * MINUTE)];
    expect(() => audit([edited(({ records }) => Object.assign(records[0], { parents }))])).toThrow(
      code('RECORD_NOT_LOGGED'),
    );
  });

  it('shows a monitor an old copy of a log', async () => {
    const events = async (log: string, laterMs: number) =>
      (await monitorLog(readerFor(join(logDir, log)), [], { now: Date.now() + laterMs })).events.map((e) => e.event);
    for (const log of ['keys', tlog.logPath(tlog.openCheckpoint(checkpoint))]) {
      expect([await events(log, 0), await events(log, 1440 * MINUTE)]).toEqual([[], ['stale']]);
    }
    const farAhead = `keys/v1 ${1e14} ${1e14 + MINUTE} 0 ${Buffer.alloc(32).toString('base64')}\n`;
    expect(tlog.staleness('keys', farAhead, Date.now(), Date.now() - 6 * MINUTE)).toBeUndefined();
    expect(tlog.staleness('keys', farAhead, Date.now(), Date.now() - 8 * MINUTE)).toContain('last cosigned');
  });

  it('rewrites a record and signs it again, or the history around it', async () => {
    const other = await recordAt(Date.now());
    const document = edited(({ records }) => Object.assign(records[0], other));
    expect(await verify(document, '--checkpoint', saved(checkpoint))).toMatchObject({
      exit: 1,
      code: 'RECORD_REWRITTEN',
    });
    const interval = intervalOf(document, 0);
    const tree = new tlog.IntervalTree(Buffer.from(interval.salt, 'base64'));
    Object.assign(interval, {
      count: 0,
      entry: tlog.formatInterval({ ...tlog.parseInterval(interval.entry), ...tree.finish() }),
    });
    document.records = document.records.filter(({ log }) => document.intervals[log[1]] !== interval);
    expect(() => audit([document])).toThrow('rewritten: the history');
  });

  it("never logs a record, by the caller's copy", async () => {
    const copy = await recordAt(Date.now() - 5 * MINUTE);
    expect(() => audit([JSON.parse(exported), { records: [copy] }])).toThrow('never logged it');
    await expect(session.agent(stack.address).recordProof(copy)).rejects.toThrow(code('RECORD_NOT_LOGGED'));
    expect(audit([JSON.parse(exported), { records: copies }]).unlogged).toBe(0);

    const reply = { task: { metadata: { [RECORD_KEY]: copy } } };
    const stream = `${JSON.stringify(reply)}\n{"statusUpdate":{}}\n`;
    const beside = ['--dag', saved(exported), '--checkpoint', saved(checkpoint)];
    for (const file of [reply, stream]) expect((await verify(file, ...beside)).code).toBe('RECORD_NOT_LOGGED');
    expect(savedRecords(saved(stream))).toEqual([JSON.parse(JSON.stringify(copy))]);
    for (const text of [stream, JSON.stringify(reply, null, 1)]) {
      const pipe = join(scratchDir(), 'pipe');
      execFileSync('mkfifo', [pipe]);
      // A second reading of the pipe finds it empty.
      const writer = spawn('sh', ['-c', 'cat "$0" > "$1"; sleep 1; : > "$1"', saved(text), pipe]);
      onTestFinished(() => void writer.kill());
      expect(savedRecords(pipe)).toHaveLength(1);
    }
    expect(findRecord({ misnamed: copies })).toBeUndefined();
  });

  it('backdates a record: into an old interval, beside the log, or into the log as it is now', async () => {
    const record = await recordAt(Date.now() - 5 * MINUTE);
    expect(() => audit([edited(({ records }) => records.unshift({ ...record, log: [0, 1] }))])).toThrow(
      code('RECORD_BACKDATED'),
    );
    expect(() => audit([edited(({ records }) => records.unshift(record))])).toThrow('It was backdated, or left out');
    await (await openRecordBook({ ...state, config: {}, logger })).keep(record);
    await soon(async () => expect((await readLog<any>(state, 'records'))!.head.state.offset).toBe(4));
    const later = await (await readLog(state, 'records'))!.checkpoint();
    const result = await verify(await exportNow(), '--checkpoint', saved(later));
    expect(result).toMatchObject({ exit: 1, code: 'RECORD_BACKDATED', error: expect.stringContaining('is backdated') });
  });
});

it('a refused caller gets its record from send --json', async () => {
  const delegated = ['--key', saved(alice.toPem()), '--chain', saved(chain), '--capability', 'admin'];
  const { code, stdout } = await runTacet(['send', stack.address, 'hi', ...delegated, '--json', '--epoch', '200ms']);
  expect(code).toBe(1);
  expect(await verify(stdout, '--chain', saved(chain))).toMatchObject({ exit: 0, records: 1, denied: 1 });
});

describeWith(['openssl'], 'a time stamp', () => {
  it('from openssl dates its checkpoint, and no other, under its own root alone', async () => {
    const { cwd, openssl, ...tsa } = await startTimeStampAuthority();
    onTestFinished(tsa.close);
    const file = saved(checkpoint);
    expect(await runTacet(['log', 'stamp', file, '--tsa', tsa.url])).toMatchObject({ code: 0 });
    const first = readFileSync(`${file}.tsr`);
    expect(await runTacet(['log', 'stamp', file, '--tsa', tsa.url])).toMatchObject({ code: 2 });
    expect(readFileSync(`${file}.tsr`)).toEqual(first);
    const digest = tlog.checkpointDigest(tlog.parseCheckpoint(checkpoint));
    expect(String(openssl(`ts -verify -digest ${digest.toString('hex')} -in ${file}.tsr -CAfile ca.pem`))).toContain(
      'OK',
    );
    const flags = { timestamp: [`${file}.tsr`], tsaCa: join(cwd, 'ca.pem') };
    const result = await verify(exported, '--checkpoint', file, '--timestamp', `${file}.tsr`, '--tsa-ca', flags.tsaCa);
    expect(Math.abs(Date.parse(result.checkpoints[0].existed_by.timestamp) - Date.now())).toBeLessThan(MINUTE);
    expect(result.not_checked).toEqual(['revocation', 'witnesses']);

    const { datesOf } = await import('../cli/src/run/anchors.ts');
    await expect(datesOf([Buffer.alloc(32)], flags)).rejects.toThrow('none of the given checkpoints');
    await expect(datesOf([digest], { ...flags, tsaCa: join(cwd, 'other.pem') })).rejects.toThrow(
      'not from a trusted authority',
    );
    const reply = readFileSync(`${file}.tsr`);
    writeFileSync(`${file}.tsr`, reply.fill(0, reply.indexOf(digest), reply.indexOf(digest) + 32));
    await expect(datesOf([Buffer.alloc(32)], flags)).rejects.toThrow('changed after it was signed');
    await expect(datesOf([digest], { ...flags, timestamp: [file] })).rejects.toThrow('not an RFC 3161 reply');
  });
});

describeWith(['anvil'], 'an anchor', () => {
  it('on a chain dates its checkpoint, or a delegation-chain-ref-v1 reference', async () => {
    const port = await freePort();
    const url = `http://127.0.0.1:${port}`;
    const anvil = spawn('anvil', ['--port', `${port}`, '--silent'], { stdio: 'ignore' });
    onTestFinished(() => void anvil.kill());
    const rpc = async (method: string, ...params: unknown[]) => {
      const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method, params });
      return (
        (await (
          await fetch(url, { method: 'POST', headers: { 'content-type': 'application/json' }, body })
        ).json()) as any
      ).result;
    };
    const [from] = await soon(() => rpc('eth_accounts'));
    const keccak = async (text: string) => (await rpc('web3_sha3', `0x${Buffer.from(text).toString('hex')}`)).slice(2);
    const [selector, topic] = [
      (await keccak('anchor(bytes32)')).slice(0, 8),
      await keccak('Anchored(bytes32,address,uint256)'),
    ];
    // A stand-in for the registry: revert unless the selector is right, then LOG3(timestamp; topic, argument, caller).
    await rpc(
      'anvil_setCode',
      ANCHOR_REGISTRY,
      `0x5f3560e01c63${selector}146011575f5ffd5b425f52336004357f${topic}60205fa300`,
    );

    const file = saved(checkpoint);
    const made = await runTacet(['log', 'anchor', file, '--rpc', url, '--from', from]);
    expect(made.code, made.stderr).toBe(0);
    const anchor = JSON.parse(made.stdout);
    const result = await verify(exported, '--checkpoint', file, '--anchor', saved(anchor), '--rpc', url);
    expect(Math.abs(Date.parse(result.checkpoints[0].existed_by.anchor) - Date.now())).toBeLessThan(MINUTE);

    const hops = ['ab', 'bc'].map(([delegator, delegatee]) => ({
      delegator,
      delegatee,
      scope: 'pay',
      delegation_ref: digestOf(delegator),
    }));
    const chain_artifact = {
      version: 'delegation-chain-ref-v1',
      chain_id: 'c',
      root_delegator: 'a',
      scope: 'pay',
      leaf_action_ref: digestOf('l'),
      hops,
    };
    const ref = digestOf(chain_artifact);
    const tx_hash = await rpc('eth_sendTransaction', { from, to: ANCHOR_REGISTRY, data: `0x${selector}${ref}` });
    await soon(async () => expect(await rpc('eth_getTransactionReceipt', tx_hash)).toBeTruthy());
    const submission = saved({ chain_artifact, delegation_chain_ref: ref });
    const { stdout } = await runTacet([
      'verify-chain',
      '--chain',
      submission,
      '--anchor',
      saved({ ...anchor, tx_hash }),
      '--rpc',
      url,
    ]);
    expect(JSON.parse(stdout)).toMatchObject({ verified: true, anchored: [{ ref: 'delegation_chain_ref' }] });

    const { datesOf } = await import('../cli/src/run/anchors.ts');
    const wrong = (change: object) =>
      datesOf([Buffer.from(ref, 'hex')], { anchor: [saved({ ...anchor, ...change })], rpc: url });
    await expect(wrong({})).rejects.toThrow('anchors another value');
    await expect(wrong({ tx_hash, chain_id: 1 })).rejects.toThrow('is on chain 1');
    await expect(wrong({ tx_hash, contract: from })).rejects.toThrow('anchors nothing');
    await expect(wrong({ tx_hash: `0x${ref}` })).rejects.toThrow('has no transaction');
  });
});

describe("a dishonest operator, with its relay's help, is caught when it shows one client", () => {
  const served = async () => verifyDirectory(await (await fetch(stack.gateway.url)).text(), state.identity.publicKey);
  const otherKeys = (directory: any) => {
    const keyConfig = Buffer.from(encodeKeyConfig(new GatewayKey(1, generateSecretKey()).config)).toString('base64url');
    return { ...directory, periods: [{ ...directory.periods[0], keyConfig }] };
  };
  /** Opens a session through a relay that serves this directory, signed by the gateway. */
  async function shown(directory: any, named: object = {}, options = {}) {
    const signed = signDirectory(directory, (text) => state.identity.sign(text));
    const relay = await serve((_, response) =>
      response.writeHead(200, { 'content-type': MediaType.directory }).end(signed),
    );
    onTestFinished(relay.close);
    return (
      await openSession(formatAddress({ ...parseAddress(stack.address), relay: relay.url, ...named }), options)
    ).destroy();
  }
  const refusal = (words: string) =>
    expect.objectContaining({ code: 'KEYS_NOT_WITNESSED', message: expect.stringContaining(words) });

  it('keys that are not in the log, whether the address or the settings name the witness', async () => {
    const honest = await served();
    await shown(honest);
    await shown(otherKeys(honest), { witnesses: [] });
    await expect(shown(otherKeys(honest))).rejects.toThrow(refusal('not the newest in any log'));
    await expect(shown({ ...honest, log: undefined }, { witnesses: [] }, { witnesses: [witness.key] })).rejects.toThrow(
      refusal('not the newest'),
    );
    await expect(shown(honest, { series: 5 })).rejects.toThrow(refusal('another log'));
  });

  it('keys in a fork of the log, which the witness has not cosigned and the monitor reports', async () => {
    const forged = otherKeys(await served());
    const name = { owner: state.identity.publicKey, kind: 'keys', series: 0 } as const;
    const text = tlog.checkpointText(tlog.originOf(name), {
      size: 1,
      root: tlog.leafHash(tlog.keyEntry(forged.periods[0])),
    });
    const fork = `${text}\n${tlog.signatureLine(tlog.logKey(name), state.identity.sign(Buffer.from(text)))}`;
    await expect(shown({ ...forged, log: [{ checkpoint: fork, proofs: [{ index: 0, path: [] }] }] })).rejects.toThrow(
      refusal('Too few'),
    );
    const { code, stdout } = await runTacet(['log', 'monitor', join(logDir, 'keys'), '--checkpoint', saved(fork)]);
    expect([code, stdout]).toEqual([1, expect.stringContaining('two different histories')]);
  });

  it('retired keys, or keys that it has logged beside the others', async () => {
    const before = await served();
    await retireKeys(state);
    const after = await soon(async () => {
      const directory = await served();
      expect(directory.log?.[0]?.proofs).toMatchObject([{ index: 2 }, { index: 3 }]);
      return directory;
    });
    await shown(after);
    const log = (await readLog(state, 'keys'))!;
    const proofs = await Promise.all(
      [0, 1].map(async (index) => ({
        index,
        path: (await log.hashes(tlog.inclusionRanges(index, 4))).map((hash) => hash.toString('base64')),
      })),
    );
    await expect(shown({ ...before, log: [{ ...after.log![0], proofs }] })).rejects.toThrow(refusal('not the newest'));
    const mixed = {
      ...after,
      periods: [before.periods[0], after.periods[1]],
      log: [{ ...after.log![0], proofs: [proofs[0], after.log![0]!.proofs[1]] }],
    };
    await expect(shown(mixed)).rejects.toThrow(refusal('not the newest'));

    await log.append([tlog.keyEntry(otherKeys(after).periods[0])], log.head.state);
    await stack.restartGateway();
    await soon(() => expect(readFileSync(join(logDir, 'keys/checkpoint'), 'utf8')).toContain('\n5\n'));
    const { code, stdout } = await runTacet(['log', 'monitor', join(logDir, 'keys'), '--json']);
    expect([code, JSON.parse(stdout).events]).toMatchObject([
      1,
      [
        { event: 'retirement', leaf: 2 },
        { event: 'two leaves', leaf: 4 },
      ],
    ]);
  });
});

it('a witness that is down delays nothing until the published periods run out', async () => {
  const own = await startWitness();
  onTestFinished(own.close);
  const { gateway, address, close } = await startStack({ gateway: { witnesses: [own.setting], keyPeriod: '5s' } });
  onTestFinished(close);
  const { gatewayKey, witnesses = [] } = parseAddress(address);
  const served = async () => verifyDirectory(await (await fetch(gateway.url)).text(), gatewayKey);
  const usable = (directory, now: number) =>
    tlog.witnessedPart(directory, gatewayKey, { lists: [witnesses], series: 0 }, now).periods;
  const first = await soon(async () => {
    const directory = await served();
    expect(usable(directory, Date.now())).toHaveLength(2);
    own.down = true;
    return directory;
  });
  const last = first.periods[1]!;
  const rotated = await soon(async () => {
    const directory = await served();
    expect(directory.periods[0]).toEqual(last);
    return directory;
  });
  expect(usable(rotated, last.end - 1)).toEqual([last]);
  expect(() => usable(rotated, last.end)).toThrow(code('KEYS_NOT_WITNESSED'));
  expect(() => usable(first, last.end + 10 * MINUTE)).toThrow('too old');
  expect(() => usable(first, last.end - 10 * MINUTE)).toThrow('far ahead');
  const unlogged = { ...last, start: last.end + 60 * MINUTE, end: last.end + 1440 * MINUTE };
  const stretched = { ...first, periods: [...first.periods, unlogged] };
  expect(() => usable(stretched, last.end + 10 * MINUTE)).toThrow('too old');
});

it("through a hub, the hub's keys and the gateway's each need their witnesses", async () => {
  const [own, stranger] = [await startWitness(), await startWitness('stranger.example')];
  const witnesses = [own.setting];
  const { via, gateways, close } = await startHubStack([{ witnesses }], { witnesses });
  onTestFinished(() => close().finally(() => [own.close(), stranger.close()]));
  const { address } = gateways[0]!;
  const through = await soon(() => openSession(address, { via }));
  onTestFinished(() => through.destroy());
  expect((await send(through, address)).task.status.state).toBe('TASK_STATE_COMPLETED');
  const other = (text: string) => formatAddress({ ...parseAddress(text), witnesses: [stranger.key] });
  expect(() => through.agent(other(address))).toThrow('does not check');
  await expect(openSession(other(address), { via })).rejects.toThrow(code('KEYS_NOT_WITNESSED'));
  await expect(openSession(address, { via: other(via) })).rejects.toThrow(code('KEYS_NOT_WITNESSED'));
});
