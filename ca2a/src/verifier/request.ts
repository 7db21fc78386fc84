import { type JsonObject, rawBytesIn } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { type Offer, parseOffer } from '../attestation/index.ts';
import { type Credential, leafOf, parseChain, parseCredential, text } from '../credentials/index.ts';
import { parseAs } from '../encoding.ts';
import { Key, metadataOf, OwnKey } from '../extension.ts';
import type { HolderProof, Statement } from '../proof.ts';
import {
  checkSignedAuthority,
  isDenial,
  linkBroken,
  parseSignedRecord,
  recordHash,
  restsOnGrant,
  type SignedRecord,
  signerNamedBy,
  speaksFor,
  verifyReceipt,
} from '../records/index.ts';

const MALFORMED = 'TRANSPORT_ERROR';
/** The limit on what a request may put into a record or a handle. Nine hops with their records take about 12,000. */
const MAX_RECORDED_CHARACTERS = 64 * 1024;

const name = text.min(1);
const hopsSchema = z.array(z.unknown()).min(1);
const linkSchema = text.nullable();
const sealedSchema = z
  .string()
  .refine((value) => !/[^\w-]/.test(value) && value.length % 4 !== 1, 'not base64url')
  .nullish();
const proofSchema = z.object({ challenge: z.string().min(1), signature: z.string().min(1) }).nullish();
const parentsSchema = z.array(z.unknown()).nullish();

/** The cA2A keys of a send: well formed, and not yet verified. */
export interface PeerRequest extends Statement {
  readonly chain: readonly Credential[];
  readonly callerOffer?: Offer;
  readonly proof?: HolderProof;
  readonly parents: readonly SignedRecord[];
  readonly grant?: Credential;
}

export function parsePeerRequest(params: JsonObject): PeerRequest {
  const metadata = metadataOf(params);
  const keys = [Key.chain, Key.capability, Key.recordId, Key.parentRecordHash, OwnKey.parentRecords, OwnKey.grant];
  const recorded = Object.fromEntries(keys.map((key) => [key, metadata[key]]));
  const json = rawBytesIn(recorded) > MAX_RECORDED_CHARACTERS ? undefined : JSON.stringify(recorded);
  if (json === undefined || json.length > MAX_RECORDED_CHARACTERS) {
    throw new TacetError(MALFORMED, 'The chain, its records and its ids come to more than 64 KiB.');
  }
  // Read back from text, so that a whole number counts as one however it was written: protobuf peers write 0.0.
  const plain: Record<string, unknown> = JSON.parse(json);

  const hops = parseAs(hopsSchema, plain[Key.chain], MALFORMED, 'delegation_chain');
  const chain = parseChain(hops, MALFORMED);
  const capability = parseAs(name, plain[Key.capability], MALFORMED, 'requested_capability');
  const recordId = parseAs(name, plain[Key.recordId], MALFORMED, 'record_id');
  const parentRecordHash = parseAs(linkSchema, plain[Key.parentRecordHash], MALFORMED, 'parent_record_hash');
  const sealed = parseAs(sealedSchema, metadata[Key.sealedPayload], MALFORMED, 'sealed_payload');
  const offer = metadata[Key.callerOffer];
  const callerOffer = offer == null ? undefined : parseOffer(offer);
  if (callerOffer) parseAs(text, callerOffer.channel_public_key, MALFORMED, 'caller_offer');
  const proof = parseAs(proofSchema, metadata[Key.holderProof], 'HOLDER_PROOF_INVALID', 'holder_proof');
  const parents = parseAs(parentsSchema, plain[OwnKey.parentRecords], MALFORMED, 'parent_records');
  const grant = plain[OwnKey.grant];
  return {
    chain,
    leaf: leafOf(chain),
    capability,
    recordId,
    parentRecordHash,
    sealedPayload: sealed == null ? undefined : Buffer.from(sealed, 'base64url'),
    callerOffer,
    callerChannelKey: callerOffer?.channel_public_key,
    proof: proof ?? undefined,
    parents: (parents ?? []).map((record, index) => parseSignedRecord(record, `Parent record ${index}`, MALFORMED)),
    grant: grant == null ? undefined : parseCredential(grant, 'The grant', MALFORMED),
  };
}

/**
 * Checks the signed records that a request carries against its verified chain and its `parent_record_hash`.
 * Returns whether they reach back to the first call of the workflow.
 */
export function verifyLineage(request: PeerRequest, trustedSigners: readonly string[], now: number): boolean {
  const { chain, parents } = request;
  if (parents.length >= chain.length) throw linkBroken('There are more parent records than earlier credentials.');
  let link = request.parentRecordHash;
  let childTime = now;
  let depth = chain.length - 1;
  for (const parent of parents.toReversed()) {
    const hash = recordHash(parent);
    if (hash !== link) throw linkBroken('A parent record does not have the hash that its child names.');
    if (isDenial(parent)) throw linkBroken('A parent record is a denial, and nothing may follow one.');
    const { signer, iat } = parent.receipt;
    const parentChain = chain.slice(0, depth);
    checkSignedAuthority(parent, parentChain);
    verifyReceipt(parent, Math.min(childTime, now), hash);
    if (parentChain.some(({ not_before = 0, not_after = Infinity }) => iat < not_before || iat > not_after)) {
      throw linkBroken('A parent record is dated outside the time for which its chain is valid.');
    }
    checkSigner(signer, chain[depth] as Credential, trustedSigners);
    link = parent.parent_record_hash;
    childTime = iat;
    depth -= 1;
  }
  return link === null && !restsOnGrant(chain.slice(0, depth + 1));
}

/** `next` is the credential of the parent call's callee. Where it names a signer, no trusted one may stand in. */
function checkSigner(signer: string, next: Credential, trustedSigners: readonly string[]): void {
  if (speaksFor(signer, next)) return;
  const named = signerNamedBy(next) !== undefined;
  if (!named && trustedSigners.includes(signer)) return;
  const fault = named ? 'its grant does not name' : 'neither the chain nor "trustedSigners" names';
  throw new TacetError('TRACE_RECORD_INVALID', `A parent record is signed by ${signer}, which ${fault}.`);
}
