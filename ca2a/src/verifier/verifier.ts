import { createHmac, randomBytes } from 'node:crypto';
import type { JsonObject } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { type AttestationPolicy, type Attester, createAttester, loadAttestationPolicy } from '../attestation/index.ts';
import { RevocationFile, type Revocations, SigningKey, verifyChain, verifyHop } from '../credentials/index.ts';
import { digestOf, MAX_UNIX_SECONDS, parseAs, quote, readTextFile } from '../encoding.ts';
import { checkAudience, encodeHandle, isDelegated, REQUEST_KEYS, withoutKeys } from '../extension.ts';
import { allowList, cedarPolicy, type Policy } from '../policy.ts';
import { binds, type Challenge, claimsBinding, holderChannelKey, issueChallenge, verifyHolder } from '../proof.ts';
import { CLOCK_SKEW_SECONDS, linkBroken, type SignedRecord } from '../records/index.ts';
import { hourlySecrets, openParts, publicOffers, SealedChannel } from './channel.ts';
import { appraiseCaller, Findings, Refusal } from './decision.ts';
import { type Allowed, type CalleeOffer, type IncomingSend, spendInMemory, type VerifierHost } from './host.ts';
import { type PeerRequest, parsePeerRequest, verifyLineage } from './request.ts';
import { type VerifierOptions, type VerifierSettings, verifierOptionsSchema } from './settings.ts';

export { limitOffers, nonceOf } from './channel.ts';
export { Refusal } from './decision.ts';
export type { Allowed, KeptRecord, VerifierHost } from './host.ts';
export { checkVerifierSettings, type VerifierOptions, verifierShape } from './settings.ts';

/** A challenge is judged as of a call's start, so it must be remembered for as long as a call may take to arrive. */
const MAX_UPLOAD_SECONDS = 6 * 3600;
const RECORD_ID_SECONDS = 24 * 3600;

/**
 * Reads the files that `options` names and makes a verifier.
 *
 * @example
 * const verifier = await createVerifier({ trustedRoots: [rootKey], allow: ['read'] }, { keep: saveRecord });
 * const allowed = await verifier.check({ method: 'SendMessage', params });
 */
export async function createVerifier(options: VerifierOptions, host: VerifierHost): Promise<Verifier> {
  const settings = parseAs(verifierOptionsSchema, options, 'CONFIG_ERROR', "The verifier's configuration");
  const { cedar, allow = [] } = settings;
  const policy = cedar ? await cedarPolicy(readTextFile(cedar, 'CONFIG_ERROR')) : allowList(allow);
  return new Verifier(settings, policy, host);
}

/** The callee's side of cA2A, for one agent. */
export class Verifier {
  /** Whether sends without cA2A are refused. */
  readonly required: boolean;
  readonly #settings: VerifierSettings;
  readonly #policy: Policy;
  readonly #host: Required<Omit<VerifierHost, 'derive' | 'channelSecret'>>;
  readonly #channel: SealedChannel;
  readonly #key: SigningKey;
  readonly #attest: Attester['offer'];
  readonly #callerPolicy: AttestationPolicy;
  readonly #revocations?: RevocationFile;
  readonly #roots: readonly { key: string; scope?: readonly string[] }[];

  constructor(settings: VerifierSettings, policy: Policy, host: VerifierHost) {
    const secret = randomBytes(32);
    const derive = (label: string): Uint8Array =>
      host.derive?.(label) ?? createHmac('sha256', secret).update(label).digest();
    const now = (): number => host.now?.() ?? Date.now();
    this.required = settings.mode === 'required';
    this.#settings = settings;
    this.#policy = policy;
    this.#host = { now, keep: (record) => host.keep(record), spend: host.spend?.bind(host) ?? spendInMemory(now) };
    const shared = host.derive && ((hour: number): Uint8Array => derive(`channel ${hour}`));
    this.#channel = new SealedChannel(
      derive('challenge'),
      host.channelSecret?.bind(host) ?? hourlySecrets(now, shared),
    );
    this.#key = settings.key ? SigningKey.read(settings.key) : SigningKey.fromSeed(derive('records'));
    this.#attest = publicOffers(createAttester(settings.attester));
    this.#callerPolicy = loadAttestationPolicy(settings.callerAttestation);
    this.#revocations = settings.revocations ? new RevocationFile(settings.revocations) : undefined;
    this.#roots = settings.trustedRoots.map((root) => (typeof root === 'string' ? { key: root } : root));
  }

  /** The public key on this verifier's records, for auditors to pin. */
  get signer(): string {
    return this.#key.publicKey;
  }

  /** The answer to `GET /.well-known/ca2a/channel`. */
  async offer(nonce: string): Promise<CalleeOffer> {
    const now = seconds(this.#host.now());
    const agent_key = this.#settings.agentKey ?? (this.#settings.key ? this.signer : undefined);
    return {
      ...(await this.#attest(this.#channel.keyAt(now).publicKey, nonce)),
      challenge: issueChallenge(this.#channel.challengeSecret, now),
      tacet: { version: 1, signer: this.signer, ...(agent_key && { agent_key }) },
    };
  }

  /**
   * Resolves once the send is allowed and its record stored, or to nothing for plain A2A where that may pass.
   * Rejects with a `Refusal`, or with a bare `TacetError` if the request is malformed or its record cannot be stored.
   */
  async check(send: IncomingSend): Promise<Allowed | undefined> {
    if (!isDelegated(send.params)) {
      if (!this.required) return undefined;
      throw new TacetError('EXTENSION_SUPPORT_REQUIRED', 'This agent takes only sends with a cA2A delegation chain.');
    }
    const request = parsePeerRequest(send.params);
    const { chain, grant, parents, capability } = request;
    const findings = new Findings(request);
    const now = seconds(this.#host.now());
    const conclude = async (fault?: TacetError): Promise<SignedRecord> => {
      const record = findings.sign(this.#key, this.#policy.digest, now, fault);
      await this.#host.keep({
        ...record,
        ...(findings.holderProven && { chain }),
        ...(findings.checked.includes('lineage') && parents.length > 0 && { parents }),
      });
      return record;
    };

    let sealedParts: JsonObject[] | undefined;
    try {
      sealedParts = await this.#judge(request, send, findings, now);
    } catch (fault) {
      throw fault instanceof TacetError ? new Refusal(fault, await conclude(fault)) : fault;
    }
    const record = await conclude();
    return {
      params: withoutKeys(send.params, REQUEST_KEYS),
      capability,
      effectiveScope: findings.effectiveScope,
      sealedParts,
      record,
      handle: encodeHandle({ chain, grant, records: [...parents, record] }),
    };
  }

  async #judge(
    request: PeerRequest,
    send: IncomingSend,
    findings: Findings,
    now: number,
  ): Promise<JsonObject[] | undefined> {
    const { capability, recordId, sealedPayload } = request;
    const openedAt = send.openedAt === undefined ? now : Math.max(seconds(send.openedAt), now - MAX_UPLOAD_SECONDS);
    const bound = claimsBinding(recordId);

    this.#verifyChain(request, now);
    const challenge = verifyHolder(request.proof, request, this.#channel, openedAt);
    this.#verifyInstruction(request, send);
    if (this.#settings.audience) checkAudience(send.params, this.#settings.audience);
    await this.#spend(request, challenge, now);
    findings.checked.push('holder');
    if (bound) findings.checked.push('instruction');

    if (verifyLineage(request, this.#settings.trustedSigners, now)) findings.checked.push('lineage');
    else if (!this.#settings.acceptReferenceCallers)
      throw linkBroken('The signed records of earlier hops are missing.');
    if (request.grant) verifyHop(request.grant, request.chain, { atTime: now, maxDepth: Infinity });

    findings.caller = await appraiseCaller(request.callerOffer, {
      policy: this.#callerPolicy,
      challengeSecret: this.#channel.challengeSecret,
      expected: bound ? { challenge: request.proof?.challenge, key: holderChannelKey(request.leaf) } : undefined,
      openedAt,
      now,
    });
    findings.effectiveScope = this.#effectiveScope(request, findings);
    if (findings.caller.fault) throw new TacetError('ATTESTATION_FAILED', findings.caller.fault);
    if (!findings.effectiveScope.includes(capability)) {
      throw new TacetError('SCOPE_NOT_PERMITTED', `capability ${quote(capability)} is not in the effective scope`);
    }
    return sealedPayload && openParts(this.#channel.keyFor(challenge), sealedPayload, recordId);
  }

  #verifyChain({ chain }: PeerRequest, now: number): void {
    const { maxDepth, requireExpiry } = this.#settings;
    const trustedRoots = this.#roots.map(({ key }) => key);
    verifyChain(chain, { trustedRoots, maxDepth, atTime: now, revocations: this.#currentRevocations() });
    if (requireExpiry && chain.some(({ not_after = Infinity }) => not_after > MAX_UNIX_SECONDS)) {
      throw new TacetError(
        'INVALID_CREDENTIAL',
        'This agent takes only credentials that expire. Set not_after, in seconds.',
      );
    }
  }

  #currentRevocations(): Revocations | undefined {
    try {
      return this.#revocations?.current();
    } catch (cause) {
      const message = "The callee cannot read its revocation list, so it accepts no chain. Tell the agent's operator.";
      throw new TacetError('REVOCATIONS_UNAVAILABLE', message, { cause });
    }
  }

  #verifyInstruction({ recordId, chain }: PeerRequest, { method, params, soleTenant }: IncomingSend): void {
    if (claimsBinding(recordId)) {
      if (binds(recordId, { method, chain, params })) return;
      const { tenant, ...unaddressed } = params;
      if (soleTenant && tenant === soleTenant && binds(recordId, { method, chain, params: unaddressed })) return;
      throw new TacetError('HOLDER_PROOF_INVALID', 'The method, params or chain changed after the proof was signed.');
    }
    if (this.#settings.acceptReferenceCallers) return;
    const advice = 'Call through tacet, or ask the operator to set "acceptReferenceCallers".';
    throw new TacetError('HOLDER_PROOF_INVALID', `The record_id does not bind the instruction. ${advice}`);
  }

  /** Comes after the proof, so that only a chain's holder can use anything up. */
  async #spend({ leaf, recordId }: PeerRequest, challenge: Challenge, now: number): Promise<void> {
    const challengeExpiry = challenge.expiry + MAX_UPLOAD_SECONDS + CLOCK_SKEW_SECONDS;
    const [freshChallenge, freshId] = await Promise.all([
      this.#host.spend(`challenge:${challenge.random}`, challengeExpiry * 1000),
      this.#host.spend(`record:${digestOf([leaf.subject, recordId])}`, (now + RECORD_ID_SECONDS) * 1000),
    ]);
    if (!freshChallenge) throw new TacetError('HOLDER_PROOF_INVALID', 'The challenge is used up. Ask for a new offer.');
    if (!freshId) throw new TacetError('HOLDER_PROOF_INVALID', 'The record_id was used before. Choose a new one.');
  }

  #effectiveScope({ chain, leaf }: PeerRequest, { caller }: Findings): string[] {
    const root = chain[0]?.issuer ?? '';
    const { issuer, subject, depth } = leaf;
    const { attestation, platform, measurement } = caller;
    const context = { root, issuer, subject, depth, attestation, platform, measurement };
    const limits = this.#roots.filter(({ key }) => key === root);
    return leaf.scope.filter(
      (capability) =>
        limits.some(({ scope }) => scope?.includes(capability) ?? true) && this.#policy.permits(capability, context),
    );
  }
}

function seconds(milliseconds: number): number {
  return Math.floor(milliseconds / 1000);
}
