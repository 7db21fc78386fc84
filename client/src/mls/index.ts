/**
 * Calls to an agent whose address pins an endpoint (specs/mls.md). Nothing here sends a plain request, and once a sealed
 * one has left, only the endpoint can say that it did not run. It works on the caller's thread, never the lane's.
 */
import { readBody } from '@tacet/runtime/net';
import { field } from '@tacet/shared/bhttp';
import { NO_BYTES, outcomeUnknown } from '@tacet/shared/call';
import { type Address, formatAddress } from '@tacet/shared/directory';
import {
  GROUP_LIMITS,
  INNER_AGENT,
  MLS_PATH,
  NOT_RUN_STATUS,
  PASS_FIELD,
  type SealedOperation,
} from '@tacet/shared/endpoint';
import { hasCode, TacetError } from '@tacet/shared/errors';
import type { ClientGroup, SentRequest } from '@tacet/shared/mls';
import { unlessAborted } from '../abort.ts';
import type { GatewayClient } from '../calls/gateway.ts';
import type { ReplyPart } from '../destination/destination.ts';
import { type CallReply, type CallRequest, encodeCall, replyOf } from '../link/index.ts';
import { Conversations, type Membership } from './conversations.ts';

/** One try with the group in hand, one after a restart of the endpoint, and one to spare. */
const TRIES = 3;
const KEY_PACKAGE_BYTES = 4096;
/** A longer request could outlast its group on the way. It gets a group of its own, whose key package waits for it. */
const LARGE_BYTES = (256 * (GROUP_LIMITS.idleMs / 2)) / 1000;

const FREE: readonly SealedOperation[] = ['GetChannelOffer', 'ReadMailbox', 'AckMailbox'];

export type InnerRequest = Omit<CallRequest, 'agent' | 'operation' | 'credential' | 'signal'>;

export interface SealedCall {
  readonly operation: SealedOperation;
  /** The claim of its conversation. A call without one gets a group of its own. */
  readonly conversation?: string | undefined;
  readonly signal?: AbortSignal | undefined;
}

interface Sealed extends SentRequest {
  readonly group: ClientGroup;
  readonly outer: InnerRequest & { readonly sealed: true };
  readonly pass: Uint8Array;
}

const loadMls = async (): Promise<typeof import('@tacet/shared/mls')> => {
  const mls = await import('@tacet/shared/mls');
  await mls.loadSuite();
  return mls;
};

export class EndpointClient {
  readonly key: string;
  readonly address: string;
  readonly #agent: string;
  readonly #gateway: GatewayClient;
  readonly #conversations = new Conversations();

  constructor(address: Address & { readonly endpoint: string }, gateway: GatewayClient) {
    this.key = address.endpoint;
    this.address = formatAddress(address);
    this.#agent = address.agent;
    this.#gateway = gateway;
  }

  /** `compose` runs once a token is in hand, and again after each signed refusal. */
  async call(call: SealedCall, compose: () => Promise<InnerRequest>): Promise<CallReply> {
    for (let tries = 0; tries < TRIES; tries++) {
      const reply = await this.#try(call, compose);
      if (reply) return reply;
    }
    throw new TacetError(
      'ENDPOINT_REFUSED',
      `The endpoint could not open the request in ${TRIES} tries, and signed that it did not run. Its gateway may be altering calls.`,
    );
  }

  close(): void {
    this.#conversations.close();
  }

  /** Resolves to nothing if the endpoint signed that the request did not run. */
  async #try(call: SealedCall, compose: () => Promise<InnerRequest>): Promise<CallReply | undefined> {
    const { operation, conversation, signal } = call;
    const agent = this.#agent;
    const state: { sealed?: Sealed } = {};
    // A gateway that refuses a token may have passed the request on all the same, so another token pays for the same bytes.
    const once = async (): Promise<Sealed> => {
      state.sealed ??= await this.#seal(call, await compose());
      return state.sealed;
    };
    const leave = (): void => {
      if (conversation && state.sealed) this.#conversations.leave(conversation, state.sealed.group);
    };
    let outer: CallReply;
    try {
      if (FREE.includes(operation)) {
        const { outer: request, pass } = await once();
        outer = await this.#gateway.link.call({ ...request, agent, operation, credential: pass, signal });
      } else outer = await this.#gateway.paid(agent, operation, signal, async () => (await once()).outer);
      if (outer.status === NOT_RUN_STATUS) {
        leave();
        const { id, group } = await once();
        if (!(await loadMls()).isRefusalOf(group.endpoint, id, await readBody(outer.body, 64))) {
          throw new TacetError(
            'BAD_REPLY',
            'The gateway says that the call did not run, and the endpoint that could have run it did not sign that.',
          );
        }
        return undefined;
      }
    } catch (error) {
      // The endpoint may have lost the group and be unable to sign. Each later call in it would then fail too.
      if (hasCode(error, 'REPLAYED')) leave();
      signal?.throwIfAborted();
      throw state.sealed ? unproven(error) : error;
    }
    return openReply(await once(), outer, signal);
  }

  async #seal({ operation, conversation, signal }: SealedCall, request: InnerRequest): Promise<Sealed> {
    const bytes = await encodeCall({ ...request, agent: INNER_AGENT, operation, signal }, ['gzip']);
    const large = bytes.length > LARGE_BYTES;
    const shared = conversation !== undefined && !large;
    // Rounded up, since the gateway sees it.
    const join = (): Promise<Membership> => this.#join(large ? 2 ** Math.ceil(Math.log2(bytes.length)) : LARGE_BYTES);
    const sealing = (shared ? this.#conversations.enter(conversation, join) : join()).then(async ({ group, pass }) => {
      const sent = await group.seal(operation, bytes, Date.now()).finally(() => shared || group.erase());
      const { expect, bulk, onProgress } = request;
      const outer = {
        method: 'POST',
        path: MLS_PATH,
        body: sent.bytes,
        sealed: true,
        expect,
        bulk,
        onProgress,
      } as const;
      return { ...sent, group, pass, outer };
    });
    return unlessAborted(sealing, signal);
  }

  /**
   * Each group fetches a key package of its own. One that was kept for the next would join the two conversations, if
   * the gateway gave each client a different one. Calls may share the wait, so none of them can abort it.
   */
  async #join(bytes: number): Promise<Membership> {
    const fetchPackage = async (): Promise<{ encoded: Uint8Array; pass: Uint8Array }> => {
      const request = { method: 'GET', path: `${MLS_PATH}?bytes=${bytes}`, sealed: true } as const;
      const reply = await this.#gateway.paid(this.#agent, 'GetKeyPackage', undefined, async () => request);
      const pass = Buffer.from(field(reply.headers, PASS_FIELD)?.slice(0, 64) ?? '', 'base64url');
      return { encoded: await readBody(reply.body, KEY_PACKAGE_BYTES), pass };
    };
    const [{ encoded, pass }, mls] = await Promise.all([fetchPackage().catch(beforeSending), loadMls()]);
    return { group: await mls.ClientGroup.create(encoded, this.key), pass };
  }
}

/** The reply inside the gateway's, read as a plain call's would be. */
async function openReply({ reply, group }: Sealed, outer: CallReply, signal?: AbortSignal): Promise<CallReply> {
  const parts = reply.open(outer.body);
  const read = async (): Promise<ReplyPart> => {
    try {
      const { value } = await parts.next();
      group.joined();
      return value ?? { bytes: NO_BYTES, done: true };
    } catch (error) {
      return { bytes: NO_BYTES, done: true, error: unproven(error) };
    }
  };
  return replyOf({ read, abort: async () => void (await parts.return()) }, 0, () => {}, signal);
}

/** For whatever the endpoint did not seal or sign. The gateway can say anything, also of a request that it passed on. */
function unproven(error: unknown): TacetError {
  if (hasCode(error, 'OUTCOME_UNKNOWN')) return error;
  return outcomeUnknown(error instanceof TacetError ? error : 'The call failed on this machine.');
}

/** Rewrites the errors of a key package's fetch that a caller would take for the endpoint's word on its own call. */
function beforeSending(error: unknown): never {
  if (!hasCode(error, 'MAILBOX_NOT_FOUND', 'OUTCOME_UNKNOWN')) throw error;
  throw new TacetError('AGENT_UNREACHABLE', 'No key package came from the endpoint, so nothing was sent. Try again.', {
    cause: error,
  });
}
