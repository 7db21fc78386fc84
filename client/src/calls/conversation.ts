import { hash } from 'node:crypto';
import { isDelegated } from '@tacet/ca2a/extension';
import {
  a2aError,
  idsInParams,
  isObject,
  isSend,
  isStreaming,
  type Json,
  type JsonObject,
  looksRandom,
  MAX_CLAIMS,
  newClaim,
  pushConfigInParams,
  pushConfigsInResult,
  type RpcErrorObject,
  stringifyJson,
  textOf,
  visitResult,
} from '@tacet/shared/a2a';
import type { A2AMethod } from '@tacet/shared/call';
import type { IdOwner, Names } from './names.ts';
import { RANDOM_UUID } from './names.ts';

/** A request as the agent may see it, with the claims that the gateway asks for. */
export interface Disguised extends IdOwner {
  /** Every claim that the request needs, starting with this conversation's. */
  readonly claims: readonly string[];
  /** The caller's own name for the context of a send, where the agent gets a pseudonym. */
  readonly contextName?: string;
}

/** Swaps, in normalised `params`, each id of the caller's choosing that could join two conversations. */
export function disguise(names: Names, method: A2AMethod, params: JsonObject, keepMessageIds: boolean): Disguised {
  const asked = textOf(params.tenant);
  // The caller has signed the message itself, and any change would void its proof.
  const verbatim = isSend(method) && isDelegated(params);
  const subject = isSend(method) && isObject(params.message) ? params.message : params;
  const taskId = textOf(subject.taskId ?? subject.id);
  const task = taskId ? names.task(asked, taskId) : undefined;
  const tenant = task?.tenant ?? asked;

  const name = textOf(subject.contextId);
  const ofTask = task && names.restore(task.context) === name ? { wire: task.context, claim: task.claim } : undefined;
  const context = name
    ? (ofTask ?? names.context(name) ?? names.newContext(name, { verbatim, claim: task?.claim }))
    : undefined;
  if (context && !verbatim) subject.contextId = context.wire;

  // An id that is not in the ledger goes with a new claim: the gateway decides, since some agents check access themselves.
  const claim = task?.claim ?? context?.claim ?? firstClaim(names, subject);
  const others = idsInParams(method, params).tasks.map((id) => names.task(asked, id)?.claim);
  const claims = [...new Set([claim, context?.claim, ...others])].filter((each) => each !== undefined);
  if (claims.length > MAX_CLAIMS) {
    throw a2aError('INVALID_PARAMS', `One message may refer to at most ${MAX_CLAIMS} conversations.`);
  }
  if (verbatim) return { claim, claims, tenant };

  const messageId = textOf(subject.messageId);
  if (messageId && !keepMessageIds && !RANDOM_UUID.test(messageId)) {
    subject.messageId = names.disguise(messageId, 'message', claim);
  }
  const config = /^(Get|Delete)TaskPush/.test(method) ? params : pushConfigInParams(method, params);
  const configId = textOf(config?.id);
  if (config && configId && configId !== taskId && !names.isAgentsConfig(taskId, configId)) {
    config.id = names.disguise(configId, 'webhook', claim);
  }
  // Some SDKs send an empty one and some send none.
  if (isObject(params.configuration) && Object.keys(params.configuration).length === 0) delete params.configuration;
  return { claim, claims, tenant, contextName: isSend(method) && context && context.wire !== name ? name : undefined };
}

/**
 * The claim of a new conversation. The same first message gets the same one, so that a caller who sends it again can use
 * the task that the agent made of it. An id such as "1" may start any number of conversations, so its parts count too.
 */
function firstClaim(names: Names, { messageId, parts = null }: JsonObject): string {
  if (typeof messageId !== 'string') return newClaim();
  return names.derive('first message', messageId, looksRandom(messageId) ? '' : hash('sha256', stringifyJson(parts)));
}

const DISGUISED = ['contextId', 'messageId', 'context_id', 'message_id'];

/** Records the ids that a result or stream event is about, and puts the caller's own ids back into it. */
export function reveal(names: Names, method: A2AMethod, result: Json, owner: IdOwner): void {
  const subjects = isObject(result) && (isSend(method) || isStreaming(method)) ? Object.values(result) : [];
  visitResult(method, result, (node, kind) => {
    // A message in a history may name another conversation's task.
    if (kind !== 'message' || subjects.includes(node)) names.learn(node, kind, owner);
    for (const member of DISGUISED) {
      const wire = textOf(node[member]);
      if (RANDOM_UUID.test(wire)) node[member] = names.restore(wire);
    }
  });
  for (const config of pushConfigsInResult(method, result)) {
    const wire = textOf(config.id);
    const own = names.restore(wire);
    if (own !== wire) config.id = own;
    else names.noteAgentsConfig(textOf(config.taskId ?? config.task_id), wire);
  }
}

/** An agent's refusal often quotes the id that it refuses. */
export function revealInError(names: Names, error: RpcErrorObject): RpcErrorObject {
  const uuids = new RegExp(RANDOM_UUID.source.slice(1, -1), 'g');
  return { ...error, message: error.message.replace(uuids, (wire) => names.restore(wire)) };
}
