import { randomInt } from 'node:crypto';
import { CHANNEL_PATH, DELEGATE_HEADER } from '@tacet/ca2a/extension';
import {
  a2aError,
  CLAIM_HEADER,
  CONTEXT_HEADER,
  contextDigest,
  formatClaims,
  isObject,
  isSend,
  isStreaming,
  type Json,
  type JsonObject,
  looksRandom,
  normaliseParams,
  pickHeaders,
  pushConfigInParams,
  REPLY_HEADERS,
  REQUEST_HEADERS,
  RpcError,
  type RpcErrorObject,
  requestOf,
  textOf,
  writeJson,
  writeResult,
} from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import type { A2AMethod } from '@tacet/shared/call';
import { INNER_AGENT, withOwnAddress } from '@tacet/shared/endpoint';
import { TacetError } from '@tacet/shared/errors';
import type { JWK } from 'jose';
import { type DelegatingCaller, refuseStrayHandle } from '../delegation/index.ts';
import { keyPart } from '../ledger/index.ts';
import type { LazyLedger } from '../ledger/lazy.ts';
import type { Bulk, CallReply } from '../link/index.ts';
import type { EndpointClient, InnerRequest, SealedCall } from '../mls/index.ts';
import type { SessionSettings, Warn } from '../settings.ts';
import { checkSignature, privateInterfaces } from './card.ts';
import { type Disguised, disguise, reveal, revealInError } from './conversation.ts';
import type { GatewayClient } from './gateway.ts';
import { hasNoList, listOwnTasks } from './list-tasks.ts';
import { type IdOwner, Names } from './names.ts';
import { checkUrlParts, documentOf, responsesOf } from './reply.ts';

/** The caller's header that sets `bulk` for one call. It never leaves the client. */
const BULK_HEADER = 'tacet-bulk';

/** What goes with one call besides its params. */
export interface CallOptions {
  /** All of the caller's headers. Only the allowed ones leave. */
  readonly headers?: Fields;
  readonly signal?: AbortSignal | undefined;
  /** The caller speaks A2A 0.3. */
  readonly legacy?: boolean;
  onHead?(status: number, headers: Fields): void;
}

export interface AgentPolicy
  extends Pick<SessionSettings, 'binding' | 'keepMessageIds' | 'urlParts' | 'bulk' | 'onProgress'> {
  readonly cardKeys?: readonly JWK[] | undefined;
  readonly forwardHeaders?: readonly string[] | undefined;
  readonly delegation?: DelegatingCaller | undefined;
}

/** A new mailbox, as the call that registers it goes on. */
export interface Registration {
  /** Takes each result of the call, still in the agent's ids. */
  answered(method: A2AMethod, result: Json): Promise<void>;
  refused(error: RpcErrorObject): Promise<void>;
  settled(): Promise<void>;
}

/** Keeps the caller's webhooks from the agent, which is given mailboxes in their place. */
export interface WebhookSwap {
  swap(
    agent: PrivateAgent,
    params: JsonObject,
    config: JsonObject,
    owner: IdOwner,
    legacy: boolean,
  ): Promise<Registration>;
  swapBack(agent: string, method: A2AMethod, params: JsonObject, result: Json): Promise<void>;
}

/** One agent behind a gateway, called in A2A 1.0 ProtoJSON. Throws `RpcError`s and `TacetError`s. */
export class PrivateAgent {
  readonly name: string;
  /** If its address pins one. Then no call to it is plain. */
  readonly endpoint: EndpointClient | undefined;
  readonly #gateway: GatewayClient;
  readonly #ledger: LazyLedger;
  readonly #webhooks: WebhookSwap;
  readonly #warn: Warn;
  readonly #policy: AgentPolicy;

  constructor(
    name: string,
    policy: AgentPolicy,
    gateway: GatewayClient,
    ledger: LazyLedger,
    webhooks: WebhookSwap,
    warn: Warn,
    endpoint?: EndpointClient,
  ) {
    this.name = name;
    this.endpoint = endpoint;
    this.#gateway = gateway;
    this.#policy = policy;
    this.#ledger = ledger;
    this.#webhooks = webhooks;
    this.#warn = warn;
  }

  async card(options: CallOptions = {}): Promise<JsonObject> {
    const reply = await this.#paid({ operation: 'GetAgentCard', signal: options.signal }, async () => ({
      method: 'GET',
      path: '/.well-known/agent-card.json',
      headers: this.allowed(options),
    }));
    options.onHead?.(reply.status, pickHeaders(reply.headers, REPLY_HEADERS));
    return this.checked(await documentOf(reply));
  }

  /**
   * The proof that this agent's operator has logged a record that it returned, as c2sp.org/tlog-proof. It is there once
   * the record's interval has ended.
   */
  async recordProof(record: object, { signal }: CallOptions = {}): Promise<string> {
    const { fetchRecordProof } = await import('./record-proof.ts');
    return fetchRecordProof(record, this.#host.gatewayKey, (path) =>
      this.#paid({ operation: 'GetRecordProof', signal }, async () => ({ method: 'GET', path })),
    );
  }

  async checked(card: JsonObject): Promise<JsonObject> {
    if (this.#policy.cardKeys) await checkSignature(card, this.#policy.cardKeys);
    return this.endpoint ? withOwnAddress(card, this.endpoint.address) : card;
  }

  async call(method: A2AMethod, params: JsonObject, options: CallOptions = {}): Promise<Json> {
    const normal = normaliseParams(method, params);
    if (method === 'ListTasks') return this.#list(normal, options);
    const result = await this.#single(method, normal, options);
    return method === 'GetExtendedAgentCard' && isObject(result) ? this.checked(result) : result;
  }

  /** Throws if the stream breaks. Leaving it early ends the call, not the task. */
  async *stream(method: A2AMethod, params: JsonObject, options: CallOptions = {}): AsyncGenerator<Json> {
    let empty = true;
    for await (const event of this.#results(method, normaliseParams(method, params), options)) {
      empty = false;
      yield options.legacy ? event : writeResult('jsonrpc-1.0', method, event);
    }
    if (empty) throw emptyAnswer();
  }

  /** Makes a result or an event fit for the caller, once the claims on its ids are stored. */
  async receive(method: A2AMethod, result: Json, owner: IdOwner, { whole = false } = {}): Promise<void> {
    const names = await this.names();
    reveal(names, method, result, owner);
    try {
      checkUrlParts(method, result, this.#policy.urlParts, this.#warn);
      const task = method === 'SendMessage' && isObject(result) ? result.task : result;
      if (whole && isObject(task)) names.keep(task, owner.tenant);
    } finally {
      await names.save();
    }
  }

  async names(): Promise<Names> {
    const { gatewayKey, agent } = this.#host;
    return new Names(await this.#ledger.open(), keyPart(gatewayKey, agent));
  }

  /**
   * Who checks claims and proofs, and the agent's name there. An endpoint's claims are thus filed apart, and are never
   * shown to its gateway or to another endpoint.
   */
  get #host(): { gatewayKey: string; agent: string } {
    const { endpoint } = this;
    return endpoint
      ? { gatewayKey: endpoint.key, agent: INNER_AGENT }
      : { gatewayKey: this.#gateway.key, agent: this.name };
  }

  /** The one way for a paid call to leave, so that none can go around the endpoint. */
  #paid(call: SealedCall, compose: () => Promise<InnerRequest>): Promise<CallReply> {
    return this.endpoint?.call(call, compose) ?? this.#gateway.paid(this.name, call.operation, call.signal, compose);
  }

  /** Those of the caller's headers that may reach the agent. */
  allowed({ headers = [] }: CallOptions): [string, string][] {
    const forwarded = (this.#policy.forwardHeaders ?? []).filter((name) => name !== DELEGATE_HEADER);
    const allowed = pickHeaders(headers, [...REQUEST_HEADERS, ...forwarded]);
    for (const [name] of allowed.filter(([each]) => each !== 'a2a-extensions')) {
      this.#warn(`The ${name} header names you to the agent and its gateway, and joins all calls that carry it.`);
    }
    return allowed;
  }

  async #list(params: JsonObject, options: CallOptions): Promise<Json> {
    const names = await this.names();
    if (params.contextId && names.context(textOf(params.contextId))) {
      try {
        return await this.#single('ListTasks', { ...params }, options);
      } catch (error) {
        if (!hasNoList(error)) throw error;
      }
    }
    const page = await listOwnTasks(
      names,
      params,
      (id) => this.call('GetTask', { id, tenant: params.tenant ?? '' }, options),
      async () => textOf(privateInterfaces(await this.card(options), this.#policy.binding)[0]?.tenant),
    );
    checkUrlParts('ListTasks', page, this.#policy.urlParts, this.#warn);
    return page;
  }

  async #single(method: A2AMethod, params: JsonObject, options: CallOptions): Promise<Json> {
    for await (const result of this.#results(method, params, options)) return result;
    throw emptyAnswer();
  }

  /** One call from start to end: hide the ids and webhooks, send, and put them back in each result. */
  async *#results(method: A2AMethod, params: JsonObject, options: CallOptions): AsyncGenerator<Json> {
    if (!this.#policy.delegation) refuseStrayHandle(options.headers ?? []);
    const names = await this.names();
    const owner = disguise(names, method, params, this.#policy.keepMessageIds);
    const webhook = pushConfigInParams(method, params);
    const mailbox = webhook && (await this.#webhooks.swap(this, params, webhook, owner, options.legacy ?? false));
    const limits = isObject(params.configuration) ? params.configuration : params;
    const whole = ['SendMessage', 'GetTask', 'CancelTask'].includes(method) && limits.historyLength === undefined;
    try {
      await names.save({ durably: true });
      const reply = await this.#send(method, params, owner.claim, this.#ownership(names, method, owner), options);
      options.onHead?.(reply.status, pickHeaders(reply.headers, REPLY_HEADERS));
      for await (const response of responsesOf(reply)) {
        if ('error' in response) {
          await mailbox?.refused(response.error);
          throw new RpcError(revealInError(names, response.error));
        }
        if (isSend(method) && !holdsAnswer(response.result)) throw emptyAnswer();
        await mailbox?.answered(method, response.result);
        await this.#webhooks.swapBack(this.name, method, params, response.result);
        await this.receive(method, response.result, owner, { whole });
        yield response.result;
      }
    } finally {
      await mailbox?.settled();
    }
  }

  /** The headers by which the gateway tells whether the ids in a request are the caller's to use. */
  #ownership(names: Names, method: A2AMethod, { claims, contextName: name }: Disguised): Fields {
    if (method === 'GetExtendedAgentCard') return [];
    const shown = [CLAIM_HEADER, formatClaims(claims)] as const;
    if (name === undefined) return [shown];
    // A gateway could match the digest of a name that it can guess or has seen at another agent, so that gets a decoy.
    const isSecret = looksRandom(name) && !names.wasGiven(name);
    const { gatewayKey, agent } = this.#host;
    const digest = isSecret ? contextDigest(gatewayKey, agent, name) : names.derive('decoy', name);
    return [shown, [CONTEXT_HEADER, digest]];
  }

  #send(
    method: A2AMethod,
    params: JsonObject,
    conversation: string,
    ownership: Fields,
    options: CallOptions,
  ): Promise<CallReply> {
    const { delegation } = this.#policy;
    const bulk = bulkIn(options.headers ?? []) ?? this.#policy.bulk;
    return this.#paid({ operation: method, conversation, signal: options.signal }, async () => {
      const signed =
        delegation && isSend(method)
          ? await delegation.prepare({ method, params, headers: options.headers ?? [], ...this.#host }, (nonce) =>
              this.offer(nonce, options, conversation),
            )
          : undefined;
      const headers = new Map([...this.allowed(options), ...(signed?.headers ?? []), ...ownership]);
      return {
        method: 'POST',
        path: '/',
        headers: [...headers],
        body: await writeJson(
          requestOf(randomInt(1, 2 ** 31), method, (signed?.params as JsonObject | undefined) ?? params),
        ),
        expect: isStreaming(method) ? 'stream' : 'reply',
        bulk,
        onProgress: this.#policy.onProgress,
      };
    });
  }

  /** The agent's cA2A offer, unappraised. It takes no token. */
  async offer(nonce: string, { signal }: CallOptions, conversation?: string): Promise<unknown> {
    const path = `${CHANNEL_PATH}?nonce=${encodeURIComponent(nonce)}`;
    const [call, request] = [
      { operation: 'GetChannelOffer', signal },
      { method: 'GET', path },
    ] as const;
    const sealed = this.endpoint?.call({ ...call, conversation }, async () => request);
    return documentOf(await (sealed ?? this.#gateway.link.call({ ...call, ...request, agent: this.name })));
  }
}

const holdsAnswer = (result: Json): boolean => isObject(result) && Object.values(result).some(isObject);

function bulkIn(headers: Fields): Bulk | undefined {
  const value = headers.find(([name]) => name.toLowerCase() === BULK_HEADER)?.[1].trim();
  if (value === undefined || value === 'lane' || value === 'runs') return value;
  throw new TacetError('CONFIG_ERROR', `The ${BULK_HEADER} header must be "lane" or "runs".`);
}

function emptyAnswer(): RpcError {
  return a2aError('INVALID_AGENT_RESPONSE', 'The agent answered with neither a task nor a message.');
}
