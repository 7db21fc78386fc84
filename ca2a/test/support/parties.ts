import { randomUUID } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { scratchDir } from '../../../test/support/scratch.ts';
import { exportRecords } from '../../src/audit/audit.ts';
import { Caller, type CallerOptions, type DelegatedSend } from '../../src/caller.ts';
import { issueCredential, SigningKey } from '../../src/credentials/index.ts';
import { createVerifier, type VerifierHost, type VerifierOptions } from '../../src/verifier/verifier.ts';

export const [root, alice, bob, carol] = [0, 1, 2, 3].map(() => SigningKey.generate()) as [
  SigningKey,
  SigningKey,
  SigningKey,
  SigningKey,
];
export const chain = [issueCredential(root, { subject: alice.publicKey, scope: ['admin', 'read', 'write'] })];

export const code = (expected: string) => expect.objectContaining({ code: expected });

export function saved(content: string | object) {
  const path = join(scratchDir(), 'file');
  writeFileSync(path, typeof content === 'string' ? content : JSON.stringify(content));
  return path;
}

export const sendOf = (text = 'Do the task.'): any => ({
  message: { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text }] },
});

/** A verifier that trusts `root`, with its kept records and a way to call it. By default Alice calls, for `read`. */
export async function callee(options: Partial<VerifierOptions> = {}, host: Partial<VerifierHost> = {}) {
  const kept: any[] = [];
  const verifier = await createVerifier(
    { trustedRoots: [root.publicKey], ...(!options.cedar && { allow: ['read', 'write'] }), ...options },
    { keep: async (record) => void kept.push(record), ...host },
  );
  const check = async (params: any, openedAt?: number) =>
    (await verifier.check({ method: 'SendMessage', params, openedAt }))!;
  const prepare = async (caller: Partial<CallerOptions> = {}, send: Partial<DelegatedSend> = {}): Promise<any> => {
    const params = await new Caller({
      key: alice,
      ...(!caller.key && { chain }),
      capability: 'read',
      ...caller,
    }).prepare({ method: 'SendMessage', params: sendOf(), ...send }, (nonce) => verifier.offer(nonce));
    return JSON.parse(JSON.stringify(params));
  };
  return {
    verifier,
    kept,
    check,
    prepare,
    call: async (caller?: Partial<CallerOptions>, send?: Partial<DelegatedSend>) => check(await prepare(caller, send)),
    async exported(period?: { since?: number; before?: number }) {
      const records: any[] = [];
      for await (const record of exportRecords(kept, period)) records.push(JSON.parse(JSON.stringify(record)));
      return records;
    },
  };
}
