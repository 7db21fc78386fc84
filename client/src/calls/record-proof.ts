import { loggedDigest, parseSignedRecord } from '@tacet/ca2a/records';
import { readBody } from '@tacet/runtime/net';
import { hasCode, TacetError } from '@tacet/shared/errors';
import { LOG_SLACK_MS, MAX_INTERVAL_MS, verifyRecordProof } from '@tacet/shared/tlog';
import type { CallReply } from '../link/index.ts';
import { documentOf } from './reply.ts';

const MAX_PROOF_BYTES = 64 * 1024;

/** Gets and checks the proof that `owner` has logged a record. `get` makes the call, which hides who asks as any call does. */
export async function fetchRecordProof(
  record: object,
  owner: string,
  get: (path: string) => Promise<CallReply>,
): Promise<string> {
  const { iat } = parseSignedRecord(record, 'The record').receipt;
  const digest = loggedDigest(record);
  let proof: string;
  try {
    const reply = await get(`/record-proof?digest=${digest.toString('hex')}&iat=${iat}`);
    if (reply.status !== 200) await documentOf(reply);
    proof = (await readBody(reply.body, MAX_PROOF_BYTES)).toString();
  } catch (error) {
    // An operator could say "not yet" for ever.
    if (!hasCode(error, 'RECORD_NOT_YET_LOGGED') || Date.now() < iat * 1000 + 2 * MAX_INTERVAL_MS) throw error;
    throw new TacetError('RECORD_NOT_LOGGED', 'The record is over two hours old, and its operator has not logged it.');
  }
  const { interval, checkpoint } = verifyRecordProof(digest, proof);
  if (checkpoint.owner !== owner) throw new TacetError('LOG_INVALID', "The proof is from another operator's log.");
  if (iat * 1000 >= interval.start - LOG_SLACK_MS) return proof;
  const logged = new Date(interval.start).toISOString();
  throw new TacetError('RECORD_BACKDATED', `The record is backdated: it was not logged until after ${logged}.`);
}
