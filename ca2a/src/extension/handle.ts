import { deflateRawSync, inflateRawSync } from 'node:zlib';
import { TacetError } from '@tacet/shared/errors';
import { type Credential, parseChain, parseCredential } from '../credentials/index.ts';
import { parseSignedRecord, type SignedRecord } from '../records/index.ts';

const PREFIX = 'v1.';
/** Setting up zlib's default tables costs more than compressing a few kilobytes. */
const SMALL_AND_QUICK = { level: 1, windowBits: 13, memLevel: 6, chunkSize: 2048 };
const MAX_INFLATED_BYTES = 256 * 1024;

/** All that an agent's sidecar needs to make the next hop. It is no secret, and no use without the agent's key. */
export interface Handle {
  /** The chain under which the agent was called. */
  readonly chain: readonly Credential[];
  /** The caller's credential for the agent, if it issued one. */
  readonly grant?: Credential;
  /** The records that lead to the call, ending with its own. */
  readonly records: readonly SignedRecord[];
}

/** Compressed, because servers limit their headers and keys and hashes repeat from hop to hop. */
export function encodeHandle(handle: Handle): string {
  return PREFIX + deflateRawSync(JSON.stringify(handle), SMALL_AND_QUICK).toString('base64url');
}

export function decodeHandle(text: string): Handle {
  try {
    if (!text.startsWith(PREFIX)) throw new Error('Not a version 1 handle.');
    const packed = Buffer.from(text.slice(PREFIX.length), 'base64url');
    const handle = JSON.parse(inflateRawSync(packed, { maxOutputLength: MAX_INFLATED_BYTES }).toString());
    return {
      chain: parseChain(handle.chain),
      grant: handle.grant && parseCredential(handle.grant),
      records: handle.records.map((record: unknown) => parseSignedRecord(record, 'A record')),
    };
  } catch (cause) {
    const message = 'The delegation handle is damaged. Pass on the "tacet-delegation" header exactly as it came.';
    throw new TacetError('HANDLE_INVALID', message, { cause });
  }
}
