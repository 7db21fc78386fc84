import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Caller, createVerifier, issueCredential, SigningKey } from '@tacet/ca2a';
import { recordHash, signRecord } from '@tacet/ca2a/records';
import { startSidecar } from '@tacet/client';
import { newRecordId, openRecordBook, RecordLog, recordCheckpoint } from '@tacet/gateway/audit';
import { type GatewayState, openState } from '@tacet/gateway/state';
import { silentLogger as logger } from '@tacet/runtime/log';
import type { JsonObject } from '@tacet/shared/a2a';
import { deploy } from '../deployment.ts';
import { anonymousBytes, cpuDuring, cpuMicros, MiB, ownCpu } from '../proc.ts';
import { atMost, figure, median, type Row, row, under } from '../rows.ts';
import { type Bench, benchError, type Scenario } from '../scenario.ts';

const IN_FLIGHT = 32;
const [root, agent, signer] = [0, 1, 2].map(() => SigningKey.generate()) as [SigningKey, SigningKey, SigningKey];
const chain = [issueCredential(root, { subject: agent.publicKey, scope: ['read'] })];
const policy = { trustedRoots: [root.publicKey], allow: ['read'] };
const send = (): JsonObject => ({
  message: { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text: 'hello' }] },
});

async function repeat(count: number, work: () => Promise<unknown>): Promise<void> {
  let left = count;
  const worker = async (): Promise<void> => {
    while (left-- > 0) await work();
  };
  await Promise.all(Array.from({ length: IN_FLIGHT }, worker));
}

/** Makes distinct records like one from a real verifier. Whole calls would take an hour for a million. */
async function recordMaker(): Promise<() => object> {
  const verifier = await createVerifier(policy, { keep: async () => {} });
  const method = 'SendMessage';
  const params = await new Caller({ key: agent, chain }).prepare({ method, params: send() }, (nonce) =>
    verifier.offer(nonce),
  );
  const allowed = await verifier.check({ method, params });
  if (!allowed) throw benchError('The verifier took a delegated send for a plain one.');
  const { receipt, ...record } = allowed.record;
  const { capability, chain_hash, policy_hash, checked } = receipt;
  return () => {
    const facts = { capability, chain_hash, policy_hash, checked, iat: Math.floor(Date.now() / 1000) };
    return { ...signRecord(signer, { ...record, record_id: `${recordHash(record)}.${randomUUID()}` }, facts), chain };
  };
}

/** Stores records as a gateway does, and resolves once all are in a leaf. */
async function keepAndLog(state: GatewayState, count: number, next: () => object): Promise<void> {
  const parts = { ...state, config: { logInterval: 1000 }, logger };
  const log = await RecordLog.open(parts);
  const [book, target] = [await openRecordBook({ ...parts, log }), log.sealed + count];
  await repeat(count, () => book.keep(next()));
  while (log.sealed < target) await sleep(100);
  await log.close();
}

/** What logging adds to storing a record, beside a whole delegated call. Two whole calls differ by more than it. */
export const recordLog: Scenario = async (bench) => {
  const { rig, quick } = bench;
  const state = rig.own(await openState({ data: join(rig.dir, 'log') }, logger));
  const count = quick ? 300 : 5000;
  const make = await recordMaker();
  const record = make();
  const plain = (): Promise<void> =>
    state.store.put('records', newRecordId(), Buffer.from(JSON.stringify(record)), Date.now() + 3_600_000);
  const added: number[] = [];
  for (let round = 0; round < (quick ? 1 : 5); round++) {
    const without = await ownCpu(() => repeat(count, plain));
    added.push(((await ownCpu(() => keepAndLog(state, count, () => record))) - without) / count);
  }

  const { address, pids } = await deploy(bench, 'off', 'quick-agent', { ca2a: policy });
  const delegation = { key: rig.file('agent.pem', agent.toPem()), chain: rig.file('chain.json', chain) };
  const options = { address, data: join(rig.dir, 'client'), profile: 'interactive', rate: 32, delegation } as const;
  const sidecar = await startSidecar(options);
  rig.defer(() => sidecar.destroy());
  const call = async (): Promise<void> => {
    const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'SendMessage', params: send() });
    const headers = { 'content-type': 'application/json', 'a2a-version': '1.0' };
    const reply = await (await fetch(sidecar.url, { method: 'POST', headers, body })).text();
    if (!reply.includes('"receipt"')) throw benchError(`A delegated call ended in ${reply}`);
  };
  const calls = quick ? 32 : 1500;
  await repeat(calls, call);
  const whole = (await cpuDuring(pids, () => repeat(calls, call))).micros.gateway / calls;
  return [
    row(
      'record-log.share',
      "logging's share of the gateway's CPU for a delegated call",
      (100 * median(added)) / whole,
      '%',
      {
        target: atMost(5),
        note: `${figure(median(added))} µs more than storing the record alone, of ${figure(whole)} µs with the offer and all cells`,
      },
    ),
  ];
};

interface Spent {
  readonly micros: number;
  readonly peak: number;
}

/** Runs a command with its output in a file. What it had spent is read until it ends. */
async function measured({ tacet: [program, ...before] }: Bench, args: string[], file: string): Promise<Spent> {
  const output = openSync(file, 'w');
  const child = spawn(program, [...before, ...args], {
    stdio: ['ignore', output, 'inherit'],
    env: { PATH: process.env.PATH },
  });
  closeSync(output);
  const spent = { micros: 0, peak: 0 };
  const timer = setInterval(() => {
    const pid = child.pid as number;
    // A store's pages are mapped from its file, and the kernel takes them back at will.
    spent.peak = Math.max(spent.peak, anonymousBytes(pid));
    spent.micros = Math.max(spent.micros, cpuMicros(pid));
  }, 20);
  const stop = (): boolean => child.kill('SIGKILL');
  process.once('exit', stop);
  const [code] = await once(child, 'exit');
  process.off('exit', stop);
  clearInterval(timer);
  if (code !== 0) throw benchError(`tacet ${args[0]} ended with ${code}.`);
  return spent;
}

/** `records export` and `verify-dag --checkpoint`, on a quarter of the records and then on all. */
export const audit: Scenario = async (bench) => {
  const { rig, quick, records: count = quick ? 400 : 50_000 } = bench;
  const data = join(rig.dir, 'audited');
  const state = rig.own(await openState({ data }, logger));
  const make = await recordMaker();
  const [exported, verdict] = [join(rig.dir, 'export.json'), join(rig.dir, 'verdict.json')];
  const roundOf = async (more: number, total: number): Promise<{ export: Spent; verify: Spent }> => {
    await keepAndLog(state, more, make);
    const checkpoint = rig.file('checkpoint', await recordCheckpoint(state));
    const trust = ['--trusted-root', root.publicKey, '--trusted-signer', signer.publicKey];
    const spent = {
      export: await measured(bench, ['records', 'export', '--data', data], exported),
      verify: await measured(bench, ['verify-dag', '--dag', exported, '--checkpoint', checkpoint, ...trust], verdict),
    };
    const logged = JSON.parse(readFileSync(verdict, 'utf8')).logs[0].records;
    if (logged !== total) throw benchError(`The audit found ${logged} of ${total} records in the log.`);
    return spent;
  };
  const quarter = Math.floor(count / 4);
  const [few, all] = [await roundOf(quarter, quarter), await roundOf(count - quarter, count)];
  const size = `${figure(count)} records, ${figure(statSync(exported).size / MiB)} MiB`;
  return (['export', 'verify'] as const).flatMap((step): Row[] => {
    const [before, after] = [few[step].micros / quarter, all[step].micros / count];
    return [
      row(
        `audit.${step}`,
        `rise in CPU per record to ${step}, from ${figure(quarter)} to ${figure(count)}`,
        100 * (after / before - 1),
        '%',
        {
          target: atMost(20),
          note: `${figure(before)} to ${figure(after)} µs`,
        },
      ),
      row(`audit.${step}-memory`, `memory to ${step} ${size}`, all[step].peak / MiB, 'MiB', {
        target: under(300),
        note: `${figure(few[step].peak / MiB)} MiB for a quarter of them`,
      }),
    ];
  });
};
