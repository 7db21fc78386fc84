/** The log's side of c2sp.org/tlog-witness. */
import { ask } from '@tacet/runtime/ask';
import { TacetError } from '@tacet/shared/errors';
import { addCheckpointBody, consistencyRanges, parseCount, parseNote, signatureBy } from '@tacet/shared/tlog';
import type { Witness } from './settings.ts';
import type { Snapshot } from './stored.ts';

const MAX_ANSWER_BYTES = 128 * 1024;
const TRIES = 4;

export type WitnessAnswer =
  | { readonly verdict: 'cosigned'; readonly line: string }
  /** It has cosigned more leaves than this head has. */
  | { readonly verdict: 'ahead'; readonly size: number }
  /** It has cosigned another history; or it does not know the log or its key. */
  | { readonly verdict: 'inconsistent' | 'stranger' };

/** `old` is a guess at the size that the witness last cosigned. */
export async function submit(
  log: Snapshot,
  witness: Witness,
  old: number,
  signal: AbortSignal,
): Promise<WitnessAnswer> {
  const checkpoint = await log.checkpoint();
  const who = `The witness ${witness.key.name}`;
  for (let tries = 1, from = old; ; tries++) {
    const body = addCheckpointBody(from, await log.hashes(consistencyRanges(from, log.size)), checkpoint);
    const post = { type: 'text/plain; charset=utf-8', body };
    const { status, body: answer } = await ask(witness.url, { who, post, maxBytes: MAX_ANSWER_BYTES, signal });
    if (status === 422) return { verdict: 'inconsistent' };
    if (status === 403 || status === 404) return { verdict: 'stranger' };
    if (status === 409 && tries < TRIES) {
      from = parseCount(answer.toString().trim());
      if (from > log.size) return { verdict: 'ahead', size: from };
      continue;
    }
    const signed = status === 200 && signatureBy(parseNote(checkpoint + answer), witness.key);
    if (signed) return { verdict: 'cosigned', line: signed.line };
    const what = status === 200 ? 'signed with another key than the one given for it' : `answered ${status}`;
    throw new TacetError('PEER_REFUSED', `${who} ${what}.`);
  }
}
