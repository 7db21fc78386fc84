/** To an agent all anonymous callers are one user, so the gateway keeps them apart: each id belongs to one secret. */
import { hash } from 'node:crypto';
import type { Logger } from '@tacet/runtime/log';
import {
  a2aError,
  CONTEXT_HEADER,
  contextDigest,
  type Ids,
  idsInParams,
  idsInResult,
  isObject,
  isSend,
  type Json,
  type JsonObject,
  looksRandom,
  objectsIn,
  pushConfigInParams,
  type RpcError,
  type RpcRequest,
  textOf,
} from '@tacet/shared/a2a';
import { type Fields, field } from '@tacet/shared/bhttp';
import type { A2AMethod } from '@tacet/shared/call';
import { badResponse } from '../agents/faults.ts';
import { type ClaimLedger, contextKey, messageKey, type Realm, taskKey } from './ledger.ts';

/** Enough for a page of any list. */
const MAX_IDS = 1000;
/** How many of other agents' tasks a message may refer to. Checking each costs a request to the agent. */
const MAX_FOREIGN = 100;

/** Who a call speaks for. New ids are bound to the first hash. */
export interface Claimant extends Realm {
  readonly hashes: readonly string[];
}

/** One answer for an id that is another's and an id that does not exist (A2A §3.3.2). */
function notFound(): RpcError {
  return a2aError('TASK_NOT_FOUND', 'Task not found');
}

/**
 * Binds whatever is free among the ids of a reply or a push event.
 * Resolves to whether its tasks are the claimant's or, if it is about none, its contexts.
 */
export async function bindIds(ledger: ClaimLedger, claimant: Claimant, ids: Ids): Promise<boolean> {
  const keys = [...ids.tasks.map((id) => taskKey(claimant, id)), ...ids.contexts.map((id) => contextKey(claimant, id))];
  const taken = await Promise.all(keys.map((key) => ledger.take(key, claimant.hashes)));
  return taken.slice(0, ids.tasks.length || undefined).every(Boolean);
}

/** Keeps one call to the tasks and contexts of the claims that it shows. */
export class ClaimedCall {
  readonly claimant: Claimant;
  readonly #ledger: ClaimLedger;
  readonly #method: A2AMethod;
  readonly #params: JsonObject;
  readonly #logger: Logger;
  readonly #tasks = new Set<string>();
  readonly #contexts = new Set<string>();
  #ownMessage: Promise<boolean> | undefined;

  constructor(
    ledger: ClaimLedger,
    claimant: Claimant,
    request: { method: A2AMethod; params: JsonObject },
    logger: Logger,
  ) {
    this.claimant = claimant;
    this.#ledger = ledger;
    this.#method = request.method;
    this.#params = request.params;
    this.#logger = logger;
  }

  /**
   * Refuses a request that names an id without its claim, and binds a context that a send has newly chosen.
   * A message may also refer to tasks of other agents, which are those that this one, by `agentHas`, does not have.
   */
  async admit(agentHas: (taskId: string) => Promise<boolean>): Promise<void> {
    const { claimant } = this;
    const { tasks, contexts } = idsInParams(this.#method, this.#params);
    if (tasks.length > MAX_IDS) throw a2aError('INVALID_PARAMS', `A message may refer to at most ${MAX_IDS} tasks.`);
    if (this.#method === 'ListTasks' && contexts.length === 0) {
      throw a2aError('TASK_NOT_FOUND', 'Task not found. Callers are anonymous here, so ListTasks needs a contextId.');
    }
    const held = await Promise.all(tasks.map((id) => this.#ledger.holds(taskKey(claimant, id), claimant.hashes)));
    const foreign = tasks.filter((_, index) => held[index] === undefined);
    if (held.includes(false) || !foreign.every((id) => this.#onlyRefersTo(id))) throw notFound();
    if (foreign.length > MAX_FOREIGN) {
      throw a2aError('INVALID_PARAMS', `A message may refer to at most ${MAX_FOREIGN} tasks of other agents.`);
    }
    for (const id of foreign) if (await agentHas(id)) throw notFound();
    for (const id of contexts) {
      const check = isSend(this.#method) ? 'take' : 'holds';
      if (!(await this.#ledger[check](contextKey(claimant, id), claimant.hashes))) throw notFound();
    }
    this.#unseen({ tasks: tasks.filter((_, index) => held[index]), contexts });
    const messageId = isObject(this.#params.message) && textOf(this.#params.message.messageId);
    if (messageId) {
      // Written while the agent works. `release` waits for it, and throws if it failed.
      this.#ownMessage = this.#ledger.take(messageKey(claimant, messageId), claimant.hashes);
      this.#ownMessage.catch(() => {});
    }
  }

  /** Resolves to what the caller may see of a result or an event, once its new ids are durably bound. */
  async release(result: Json): Promise<Json> {
    if (this.#method === 'ListTasks') return this.#ownTasks(result);
    if (!isSend(this.#method)) return result;
    const ids = this.#unseen(idsInResult(this.#method, result));
    const [own, ownMessage = true] = await Promise.all([bindIds(this.#ledger, this.claimant, ids), this.#ownMessage]);
    // An agent may answer a message id that it has seen with what it answered the first time (A2A §3.3.1).
    if (!own && !ownMessage) throw notFound();
    if (!own && ids.tasks.length > 0) {
      const message =
        'An agent gave one task id to two callers, and only the first can use it. Task ids must be unique.';
      this.#logger.warn({ agent: this.claimant.agent }, message);
    }
    return result;
  }

  #onlyRefersTo(taskId: string): boolean {
    const { message } = this.#params;
    const hook = pushConfigInParams(this.#method, this.#params);
    return isObject(message) && message.taskId !== taskId && hook?.taskId !== taskId;
  }

  /** A task whose send was cut before its id came back is still free, and is bound here. */
  async #ownTasks(page: Json): Promise<Json> {
    if (!isObject(page)) return page;
    const tasks = objectsIn(page.tasks);
    const { contexts } = idsInResult('ListTasks', page);
    const filtered = tasks.every((task) => task.contextId) && contexts.every((id) => this.#contexts.has(id));
    if (!filtered || tasks.length > MAX_IDS)
      throw badResponse(this.claimant.agent, 'listed tasks that were not asked for');
    const own = await Promise.all(
      tasks.map(({ id }) => this.#ledger.take(taskKey(this.claimant, `${id}`), this.claimant.hashes)),
    );
    if (own.every(Boolean)) return page;
    // The count and the page token would tell of the others' tasks.
    const kept = tasks.filter((_, index) => own[index]);
    return { tasks: kept, nextPageToken: '', pageSize: page.pageSize, totalSize: kept.length };
  }

  #unseen({ tasks, contexts }: Ids): Ids {
    const fresh = (ids: string[], seen: Set<string>): string[] => {
      if (seen.size > MAX_IDS) seen.clear();
      return ids.filter((id) => !seen.has(id) && seen.add(id));
    };
    return { tasks: fresh(tasks, this.#tasks), contexts: fresh(contexts, this.#contexts) };
  }
}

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
      // Looking the mark up renews it, so that it lasts as long as the context's claim.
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
