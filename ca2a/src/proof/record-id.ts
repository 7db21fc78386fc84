import { randomBytes } from 'node:crypto';
import { type JsonObject, MAILBOX_SCHEME, normaliseParams, pushConfigInParams, rawBytesIn } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import type { Credential } from '../credentials/index.ts';
import { digestOf } from '../encoding/index.ts';
import { CA2A_KEYS, withoutKeys } from '../extension/index.ts';

const PREFIX = 'tacet1.';
/** The canonical form of data can be had only by building it, at many times its size and with no other call served. */
const MAX_DATA_BYTES = 2 * 1024 * 1024;

export type SendMethod = 'SendMessage' | 'SendStreamingMessage';

/** What a bound record id commits to. The holder proof signs the id, and through it all of this. */
export interface Instruction {
  readonly method: SendMethod;
  readonly chain: readonly Credential[];
  readonly params: JsonObject;
}

/** The salt makes each id distinct, however often one instruction is sent. */
export function bindRecordId(instruction: Instruction): string {
  checkSize(instruction);
  return idOf({ ...instruction, params: canonicalParams(instruction) }, randomBytes(16).toString('hex'));
}

function checkSize({ params }: Instruction): void {
  if (rawBytesIn(params) <= MAX_DATA_BYTES) return;
  throw new TacetError(
    'TOO_LARGE',
    'A delegated send may hold 2 MiB of JSON in its data parts and metadata. Send more as a file or text part, or with --seal.',
  );
}

function idOf({ method, chain, params }: Instruction, salt: string): string {
  return `${PREFIX}${salt}.${digestOf({ domain: 'tacet-record-id-v1', salt, method, chain, params })}`;
}

/** Whether an id says that it is bound. One that does is never treated as opaque. */
export function claimsBinding(recordId: string): boolean {
  return recordId.startsWith(PREFIX);
}

export function binds(recordId: string, instruction: Instruction): boolean {
  checkSize(instruction);
  const salt = recordId.slice(PREFIX.length, PREFIX.length + 32);
  try {
    const canonical = { ...instruction, params: canonicalParams(instruction) };
    if (recordId === idOf(canonical, salt)) return true;
    // A verifier behind a gateway sees the webhook `<mailbox URL>/<secret>` where the caller signed the mailbox's name.
    const webhook = pushConfigInParams(canonical.method, canonical.params);
    const secret = typeof webhook?.url === 'string' && /\/([\w-]{43})$/.exec(webhook.url)?.[1];
    if (!webhook || !secret) return false;
    webhook.url = MAILBOX_SCHEME + secret;
    return recordId === idOf(canonical, salt);
  } catch {
    // Params that are not valid A2A have no canonical form, so nobody can have signed them.
    return false;
  }
}

/** The one spelling of a send, so that the digest survives any ProtoJSON parser between caller and verifier. */
function canonicalParams({ method, params }: Instruction): JsonObject {
  const canonical = withoutKeys(normaliseParams(method, params), CA2A_KEYS);
  for (const part of ((canonical.message as JsonObject).parts ?? []) as JsonObject[]) {
    if (part.data === null) part.data = undefined;
    if (typeof part.raw === 'string') part.raw = part.raw.replace(/==?$/, '').replaceAll('+', '-').replaceAll('/', '_');
  }
  // The SDK's client adds an empty configuration to a send that has none.
  if (Object.keys(canonical.configuration ?? {}).length === 0) canonical.configuration = undefined;
  return canonical;
}
