import { hash } from 'node:crypto';
import {
  a2aError,
  CONTEXT_HEADER,
  contextDigest,
  idsInParams,
  idsInResult,
  type Json,
  looksRandom,
  type RpcRequest,
} from '@tacet/shared/a2a';
import { type Fields, field } from '@tacet/shared/bhttp';
import type { ClaimLedger } from './ledger.ts';

/** These entries only mark an id, so all are bound to the same stand-in for a claim. */
const MARK = ['given'];

const keyOf = (digest: string): string => hash('sha256', JSON.stringify(['given', digest]), 'base64url');

/**
 * Remembers, for one send, the context that the agent names. A client that has never seen that id takes it for a name of
 * its caller's choosing and sends a pseudonym, which would silently start a new conversation.
 */
export class GivenContexts {
  readonly #ledger: ClaimLedger;
  readonly #request: RpcRequest;
  readonly #keyFor: (id: string) => string;
  #known: string | undefined;

  constructor(ledger: ClaimLedger, at: { readonly gatewayKey: string; readonly agent: string }, request: RpcRequest) {
    this.#ledger = ledger;
    this.#request = request;
    this.#keyFor = (id) => keyOf(contextDigest(at.gatewayKey, at.agent, id));
    [this.#known] = idsInParams(request.method, request.params).contexts;
  }

  /** Refuses a send whose caller's name for its context is an id that the agent gave out. */
  async admit(headers: Fields): Promise<void> {
    const digest = field(headers, CONTEXT_HEADER);
    if (digest === undefined) {
      // A look puts off the mark's expiry, as it does the claim's.
      if (this.#known) await this.#ledger.holds(this.#keyFor(this.#known), MARK);
    } else if (await this.#ledger.holds(keyOf(digest), MARK)) {
      throw a2aError(
        'TASK_NOT_FOUND',
        'That contextId belongs to a conversation that was started with another --data folder. Use that folder, or leave contextId out.',
      );
    }
  }

  async note(result: Json): Promise<void> {
    const [id] = idsInResult(this.#request.method, result).contexts;
    if (id === undefined || id === this.#known) return;
    this.#known = id;
    if (looksRandom(id)) await this.#ledger.take(this.#keyFor(id), MARK);
  }
}
