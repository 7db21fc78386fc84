import { randomBytes } from 'node:crypto';
import { encodeJson, type JsonObject, normaliseParams } from '@tacet/shared/a2a';
import { base64url } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import {
  type AttestationPolicy,
  type AttestationPolicyOptions,
  type Attester,
  type AttesterOptions,
  appraiseOffer,
  createAttester,
  loadAttestationPolicy,
  parseOffer,
} from './attestation/index.ts';
import {
  type Credential,
  chainHash,
  issueCredential,
  leafOf,
  publicKeySchema,
  type SigningKey,
} from './credentials/index.ts';
import { nowSeconds, parseAs, quote } from './encoding.ts';
import { audienceOf, decodeHandle, EXTENSION_URI, Key, OwnKey, withMessageMetadata } from './extension.ts';
import { bindRecordId, holderChannelKey, looksLikeChallenge, proveHolder, type SendMethod } from './proof.ts';
import { grantId, recordHash, type SignedRecord } from './records/index.ts';
import { ChannelKey } from './sealing.ts';

/** Keeps a sealed message valid A2A for anything that does not know cA2A. */
const PLACEHOLDER = { text: 'This message is sealed (cA2A).' };
const DEFAULT_GRANT_SECONDS = 3600;

export interface CallerOptions {
  readonly key: SigningKey;
  /** Ends in a credential for `key`. An agent that only passes on what it is handed needs none. */
  readonly chain?: readonly Credential[];
  /** Asked for unless a send names another. Needed only if the chain grants several. */
  readonly capability?: string;
  /** Encrypts each message's parts to the callee's channel key. */
  readonly seal?: boolean;
  /** Lets the callee use these capabilities in calls of its own, as far as the chain holds them. */
  readonly delegate?: readonly string[];
  /** The callee's public key. By default the one in its offer. */
  readonly delegateTo?: string;
  readonly delegateForSeconds?: number;
  readonly calleeAttestation?: AttestationPolicyOptions;
  /** Without this the caller makes no offer of its own. */
  readonly attester?: AttesterOptions;
}

const optionsSchema = z
  .strictObject({
    key: z.unknown(),
    chain: z.unknown(),
    capability: z.string().min(1),
    seal: z.boolean(),
    delegate: z.array(z.string().min(1)),
    delegateTo: publicKeySchema,
    delegateForSeconds: z.number().positive(),
    calleeAttestation: z.object({}),
    attester: z.object({}),
  } satisfies Record<keyof CallerOptions, z.ZodType>)
  .partial();

export interface DelegatedSend {
  readonly method: SendMethod;
  /** In ProtoJSON, and final: any later change breaks the proof. */
  readonly params: JsonObject;
  readonly capability?: string;
  /** Hands on only these of the caller's `delegate` capabilities. Any other is refused. */
  readonly delegate?: readonly string[];
  /** The handle of the call that this one is made for. */
  readonly handle?: string;
  /** The address or URL of the agent that is being called. It cannot then pass the send on to another. */
  readonly audience?: string;
}

interface Authority {
  readonly chain: readonly Credential[];
  readonly records: readonly SignedRecord[];
}

/**
 * The caller's side of cA2A.
 *
 * @example
 * const caller = new Caller({ key, chain, capability: 'read', seal: true });
 * const signed = await caller.prepare({ method: 'SendMessage', params }, fetchOffer);
 */
export class Caller {
  readonly #options: CallerOptions;
  readonly #calleePolicy: AttestationPolicy;
  readonly #attester?: Attester;

  constructor(options: CallerOptions) {
    this.#options = options;
    this.#calleePolicy = loadAttestationPolicy(options.calleeAttestation);
    this.#attester = options.attester && createAttester(options.attester);
    const holder = options.chain && leafOf(options.chain).subject;
    if (holder && holder !== options.key.publicKey) {
      throw new TacetError('CONFIG_ERROR', `The chain is for the key ${holder}, not for ${options.key.publicKey}.`);
    }
    // A misspelt `seal` would send in the clear.
    parseAs(optionsSchema, options, 'CONFIG_ERROR', "The caller's configuration");
    // Evidence covers the channel key alone, so whoever carries the offer could put their own key beside it.
    if (options.delegate?.length && !options.delegateTo && this.#calleePolicy.require === 'hardware') {
      throw new TacetError('CONFIG_ERROR', 'To delegate to an attested callee, name its key with --delegate-to.');
    }
  }

  /** Appraises the callee and returns the params to send. They work once. */
  async prepare(send: DelegatedSend, getOffer: GetOffer): Promise<JsonObject> {
    const { key, seal } = this.#options;
    const { method } = send;
    const { chain, records } = this.#authority(send.handle);
    const leaf = leafOf(chain);
    const capability = send.capability ?? this.#options.capability ?? onlyCapability(leaf);
    const delegate = narrowed(this.#options.delegate ?? [], send.delegate);
    const original = normaliseParams(method, send.params);
    const message = original.message as JsonObject;

    const callee = await meetCallee(getOffer, this.#calleePolicy);
    const callerOffer = await this.#attester?.offer(holderChannelKey(leaf), callee.challenge);
    const grant = this.#grant(leaf, callee, delegate);
    const extensions = [...new Set([...((message.extensions ?? []) as string[]), EXTENSION_URI])];
    const params = withMessageMetadata(
      { ...original, message: { ...message, extensions, ...(seal && { parts: [PLACEHOLDER] }) } },
      {
        ...(send.audience !== undefined && { [OwnKey.audience]: audienceOf(send.audience) }),
        ...(records.length > 0 && { [OwnKey.parentRecords]: records }),
        ...(grant && { [OwnKey.grant]: grant }),
      },
    );

    const recordId = bindRecordId({ method, chain, params });
    const parent = records.at(-1);
    const parentRecordHash = parent ? recordHash(parent) : null;
    // The reference opens payloads with no associated data.
    const aad = callee.tacet && Buffer.from(recordId);
    const audience = callee.channel_public_key;
    const sealedPayload = seal ? ChannelKey.seal(audience, encodeJson({ parts: message.parts ?? [] }), aad) : undefined;
    const callerChannelKey = callerOffer?.channel_public_key;
    const statement = { leaf, capability, recordId, parentRecordHash, sealedPayload, callerChannelKey };
    return withMessageMetadata(params, {
      [Key.chain]: chain,
      [Key.capability]: capability,
      [Key.recordId]: recordId,
      [Key.parentRecordHash]: parentRecordHash,
      ...(sealedPayload && { [Key.sealedPayload]: base64url(sealedPayload) }),
      ...(callerOffer && { [Key.callerOffer]: callerOffer }),
      [Key.holderProof]: proveHolder(key, statement, audience, callee.challenge),
    });
  }

  /** With a handle, only authority that continues its chain is used: the agent's own must not serve its caller. */
  #authority(handle: string | undefined): Authority {
    const { key, chain: own } = this.#options;
    if (handle === undefined) {
      if (own) return { chain: own, records: [] };
      throw new TacetError('NOT_DELEGATED', 'There is no chain to call under. Pass a delegation handle, or --chain.');
    }
    const { chain, grant, records } = decodeHandle(handle);
    if (grant?.subject === key.publicKey) return { chain: [...chain, grant], records };
    if (own && chainHash(own.slice(0, -1)) === chainHash(chain)) return { chain: own, records };
    const message = `The agent's caller delegated nothing to the key ${key.publicKey}. It does so with --delegate.`;
    throw new TacetError('NOT_DELEGATED', message);
  }

  #grant(leaf: Credential, { tacet }: Callee, delegate: readonly string[]): Credential | undefined {
    const { key, delegateTo, delegateForSeconds = DEFAULT_GRANT_SECONDS } = this.#options;
    const scope = delegate.filter((capability) => leaf.scope.includes(capability));
    if (scope.length === 0) return undefined;
    const subject = delegateTo ?? tacet?.agent_key;
    if (!tacet || !subject) {
      throw new TacetError('NOT_DELEGATED', 'The callee names no key to delegate to. Its operator sets "agentKey".');
    }
    const notAfter = nowSeconds() + delegateForSeconds;
    return issueCredential(key, { parent: leaf, id: grantId(tacet.signer), subject, scope, notAfter });
  }
}

function narrowed(allowed: readonly string[], asked: readonly string[] = allowed): readonly string[] {
  const wider = asked.find((capability) => !allowed.includes(capability));
  if (wider === undefined) return asked;
  throw new TacetError('NOT_DELEGATED', `A call cannot delegate ${quote(wider)}, which --delegate does not list.`);
}

function onlyCapability({ scope: [only, ...others] }: Credential): string {
  if (only !== undefined && others.length === 0) return only;
  const message = 'The chain grants several capabilities. Name one with --capability or the tacet-capability header.';
  throw new TacetError('CAPABILITY_REQUIRED', message);
}

const handshakeSchema = z.object({
  channel_public_key: publicKeySchema,
  challenge: z
    .string()
    .regex(/^[!-~]{1,256}$/)
    .refine(looksLikeChallenge, 'expected a version 1 challenge'),
  tacet: z.object({ version: z.literal(1), signer: publicKeySchema, agent_key: publicKeySchema.optional() }).optional(),
});

/** A callee whose offer has been appraised. `tacet` is absent for the reference. */
export type Callee = z.output<typeof handshakeSchema>;

/** Fetches `/.well-known/ca2a/channel?nonce=…` and returns its JSON. */
export type GetOffer = (nonce: string) => Promise<unknown>;

async function meetCallee(getOffer: GetOffer, policy: AttestationPolicy): Promise<Callee> {
  const nonce = randomBytes(16).toString('hex');
  const answer = await getOffer(nonce);
  const { assurance } = await appraiseOffer(parseOffer(answer), { nonce, policy, now: nowSeconds() });
  if (policy.require === 'hardware' && assurance !== 'hardware') {
    const message = 'The callee is software-only, and hardware attestation is required. Nothing was sent.';
    throw new TacetError('ATTESTATION_FAILED', message);
  }
  const callee = parseAs(handshakeSchema, answer, 'TRANSPORT_ERROR', "The callee's offer");
  // The reference sends no evidence. Taken for it, a callee would get a payload that any holder could have it open.
  if (assurance === 'hardware' && !callee.tacet) {
    throw new TacetError('ATTESTATION_FAILED', 'The offer has lost its "tacet" member on the way. Nothing was sent.');
  }
  return callee;
}
