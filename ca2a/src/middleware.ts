import type { IncomingMessage, ServerResponse } from 'node:http';
import { type AgentCard, type Message, Part, SendMessageRequest, type StreamResponse, type Task } from '@a2a-js/sdk';
import { A2AError, type A2AErrorInfo, ExtensionSupportRequiredError } from '@a2a-js/sdk/errors';
import type { A2ARequestHandler, ServerCallContext } from '@a2a-js/sdk/server';
import { errorObject, type JsonObject } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { declareExtension, EXTENSION_URI, referenceFault, withRecord } from './extension.ts';
import type { SendMethod } from './proof.ts';
import { type Allowed, nonceOf, Refusal, type Verifier } from './verifier/verifier.ts';

/** What a verified caller was granted. */
export interface Delegation extends Pick<Allowed, 'capability' | 'effectiveScope' | 'record' | 'handle'> {
  /** Kept out of the message, because the SDK copies that into the task's history and replies are not sealed. */
  readonly sealedParts?: Part[];
}

const delegations = new WeakMap<ServerCallContext, Delegation>();

/** The delegation behind a send, or nothing for plain A2A. In an executor, pass `requestContext.context`. */
export function delegationOf(context: ServerCallContext): Delegation | undefined {
  return delegations.get(context);
}

/**
 * Puts a verifier in front of an SDK request handler, and so in front of every binding that serves it.
 *
 * @example
 * const handler = withDelegation(new DefaultRequestHandler(card, tasks, executor), verifier);
 */
export function withDelegation(inner: A2ARequestHandler, verifier: Verifier): A2ARequestHandler {
  const declare = (card: AgentCard): AgentCard => {
    // A card that its owner signed with the extension in it keeps its signatures.
    const listed = card.capabilities?.extensions?.find(({ uri }) => uri === EXTENSION_URI);
    if (listed && Boolean(listed.required) === verifier.required) return card;
    const declared = declareExtension(card as unknown as JsonObject, verifier.required);
    return { ...declared, signatures: [] } as unknown as AgentCard;
  };
  return {
    getAgentCard: async () => declare(await inner.getAgentCard()),
    getAuthenticatedExtendedAgentCard: async (...call) =>
      declare(await inner.getAuthenticatedExtendedAgentCard(...call)),
    async sendMessage(request, context): Promise<Message | Task> {
      const result = await inner.sendMessage(await admit(verifier, inner, 'SendMessage', request, context), context);
      const granted = delegationOf(context);
      return granted ? withRecord(result, granted) : result;
    },
    async *sendMessageStream(request, context): AsyncGenerator<StreamResponse, void, undefined> {
      const admitted = await admit(verifier, inner, 'SendStreamingMessage', request, context);
      let granted = delegationOf(context);
      for await (const event of inner.sendMessageStream(admitted, context)) {
        const { payload } = event;
        const annotated = granted && payload && { payload: { ...payload, value: withRecord(payload.value, granted) } };
        yield (annotated as StreamResponse | undefined) ?? event;
        granted = undefined;
      }
    },
    getTask: inner.getTask.bind(inner),
    listTasks: inner.listTasks.bind(inner),
    cancelTask: inner.cancelTask.bind(inner),
    resubscribe: inner.resubscribe.bind(inner),
    createTaskPushNotificationConfig: inner.createTaskPushNotificationConfig.bind(inner),
    getTaskPushNotificationConfig: inner.getTaskPushNotificationConfig.bind(inner),
    listTaskPushNotificationConfigs: inner.listTaskPushNotificationConfigs.bind(inner),
    deleteTaskPushNotificationConfig: inner.deleteTaskPushNotificationConfig.bind(inner),
  };
}

async function admit(
  verifier: Verifier,
  inner: A2ARequestHandler,
  method: SendMethod,
  request: SendMessageRequest,
  context: ServerCallContext,
): Promise<SendMessageRequest> {
  const params = SendMessageRequest.toJSON(request) as JsonObject;
  const tenants = request.tenant ? (await inner.getAgentCard()).supportedInterfaces.map(({ tenant }) => tenant) : [];
  const soleTenant = new Set(tenants).size === 1 ? tenants[0] : undefined;
  const allowed = await verifier.check({ method, params, soleTenant }).catch((error: unknown) => {
    throw toSdkError(error);
  });
  if (!allowed) return request;
  const { capability, effectiveScope, record, handle } = allowed;
  const sealedParts = allowed.sealedParts?.map(Part.fromJSON);
  delegations.set(context, { capability, effectiveScope, record, handle, sealedParts });
  context.addActivatedExtension(EXTENSION_URI);
  return SendMessageRequest.fromJSON(allowed.params);
}

class DelegationError extends A2AError {
  override toErrorInfo(): A2AErrorInfo {
    return { ...super.toErrorInfo(), domain: 'tacet' } as unknown as A2AErrorInfo;
  }
}

function toSdkError(error: unknown): A2AError {
  // The SDK sends any error's message to the caller, and this one may be a storage fault of the agent's.
  if (!(error instanceof TacetError)) return new A2AError({ message: 'The call could not be recorded.', cause: error });
  if (error.code === 'EXTENSION_SUPPORT_REQUIRED') return new ExtensionSupportRequiredError(error.message);
  const metadata = error instanceof Refusal ? { record: JSON.stringify(error.record) } : undefined;
  return Object.assign(new DelegationError({ message: error.message, metadata }), { reason: error.code });
}

/**
 * Answers requests for an offer, in Express or `node:http`.
 *
 * @example
 * app.get(CHANNEL_PATH, channelEndpoint(verifier));
 */
export function channelEndpoint(
  verifier: Verifier,
): (request: IncomingMessage, response: ServerResponse) => Promise<void> {
  return async (request, response) => {
    const answer = ({ status, body }: { status: number; body: object }): void => {
      response.writeHead(status, { 'content-type': 'application/json', 'cache-control': 'no-store' });
      response.end(JSON.stringify(body));
    };
    try {
      answer({ status: 200, body: await verifier.offer(nonceOf(request.url ?? '')) });
    } catch (error) {
      answer(referenceFault(errorObject(error)));
    }
  };
}
