import type { Logger } from '@tacet/runtime/log';
import {
  A2A_ERRORS,
  a2aError,
  CLAIM_HEADER,
  claimHash,
  isObject,
  isSend,
  isStreaming,
  type Json,
  type JsonObject,
  mailboxIdOf,
  newClaim,
  parseClaims,
  parseRequest,
  pickHeaders,
  type RpcRequest,
  salvageId,
} from '@tacet/shared/a2a';
import { type Fields, field } from '@tacet/shared/bhttp';
import type { A2AMethod } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import type { Reply, ServedCall } from '../../service.ts';
import type { AgentAnswer, AgentCall } from '../agents/adapter.ts';
import { type Agent, chooseTenant } from '../agents/agent.ts';
import { isRefusal, UnreadableAnswer } from '../agents/faults.ts';
import type { Route } from '../agents/route.ts';
import type { Description } from '../agents/router.ts';
import type { AgentTelemetry } from '../agents/telemetry.ts';
import { ClaimedCall, GivenContexts } from '../claims/claimed-call.ts';
import type { ClaimLedger } from '../claims/ledger.ts';
import type { MailboxListener } from '../mailboxes/listener.ts';
import type { Mailboxes } from '../mailboxes/mailboxes.ts';
import { mailboxInParams, postUrl, restoreWebhooks, withWebhook } from '../mailboxes/webhooks.ts';
import { findHosted, type Hosted, type Verdict } from './hosted.ts';
import { Responder } from './replies.ts';

export interface MethodContext {
  readonly agents: ReadonlyMap<string, Hosted>;
  readonly ledger: ClaimLedger;
  readonly gatewayKey: string;
  readonly mailboxes: Mailboxes;
  readonly listener: MailboxListener;
  readonly logger: Logger;
  readonly telemetry: AgentTelemetry;
}

/** A parsed request, and where it is going. */
interface RoutedRequest extends Hosted {
  readonly call: ServedCall;
  readonly request: RpcRequest;
  /** The caller's headers that may reach the agent. */
  readonly headers: Fields;
  readonly route: Route;
  readonly tenant: string;
}

type NamedMailbox = ReturnType<typeof mailboxInParams>;

/** What keeps this caller's tasks and contexts apart from others'. */
interface Claims {
  readonly claimed: ClaimedCall | undefined;
  readonly given: GivenContexts | undefined;
}

/** Serves any A2A method of a call that has been admitted. Every fault becomes a JSON-RPC error with the caller's id. */
export async function serveMethod(context: MethodContext, call: ServedCall): Promise<Reply> {
  const respond = new Responder(context.logger, context.telemetry);
  try {
    const request = await parse(context, call, respond);
    const claims = await checkClaims(context, request);
    const webhook = checkWebhook(context, request);
    const verdict = await verify(request);
    const params = await paramsForAgent(context, request, claims, webhook, verdict);
    respond.forwarded = true;
    const send = (): Promise<AgentAnswer> => forward(request, params, verdict);
    const answer = await (isSend(request.request.method) ? context.telemetry.timed(request.agent, send) : send());
    return await reply(request, claims, verdict, answer, respond);
  } catch (error) {
    respond.id ??= salvageId(call.body);
    return respond.error(error);
  }
}

/** Tells `respond` the id and the agent as soon as each is known, so that any error from then on carries them. */
async function parse({ agents }: MethodContext, call: ServedCall, respond: Responder): Promise<RoutedRequest> {
  const request = await parseRequest(call.body);
  respond.id = request.id;
  const hosted = findHosted(agents, call.opening);
  const { agent } = hosted;
  respond.agent = agent;
  checkDeclared(call, request.method);
  const headers = pickHeaders(call.headers, agent.allowedHeaders);
  const description = await agent.describe(headers);
  checkOffered(agent, description, request.method);
  const all = [...agents.values()].map((each) => each.agent);
  const tenant = chooseTenant(agent, description.route, all, request.params.tenant as string | undefined);
  return { ...hosted, call, request, headers, route: description.route, tenant };
}

async function checkClaims(
  { ledger, gatewayKey, logger }: MethodContext,
  { agent, realm, call, request, headers, route, tenant }: RoutedRequest,
): Promise<Claims> {
  const claimed =
    agent.config.taskAccess === 'claims'
      ? new ClaimedCall(ledger, { agent: realm, tenant, hashes: claimHashes(call.headers) }, request, logger)
      : undefined;
  const given = isSend(request.method)
    ? new GivenContexts(ledger, { gatewayKey, agent: agent.name }, request)
    : undefined;
  await given?.admit(call.headers);
  await claimed?.admit((id) => {
    const params = { ...(tenant && { tenant }), id, historyLength: 0 };
    return hasTask(agent, route, { method: 'GetTask', params, headers, signal: call.signal, reserve: call.reserve });
  });
  return { claimed, given };
}

/** The mailbox that the request gives as its webhook, if any. Checked before the verifier spends the caller's proof. */
function checkWebhook({ listener }: MethodContext, { agent, request }: RoutedRequest): NamedMailbox {
  const mailbox = mailboxInParams(request.method, request.params);
  if (mailbox) listener.checkReachable(agent.config.url);
  return mailbox;
}

async function verify({
  guard,
  request: { method, params },
  headers,
  call,
}: RoutedRequest): Promise<Verdict | undefined> {
  return isSend(method) ? guard?.check({ method, params, headers, openedAt: call.openedAt }) : undefined;
}

/** What was verified, with the tenant, and with a URL that the agent can post to in place of the mailbox. */
async function paramsForAgent(
  { mailboxes, listener }: MethodContext,
  { request, tenant }: RoutedRequest,
  { claimed }: Claims,
  mailbox: NamedMailbox,
  verdict: Verdict | undefined,
): Promise<JsonObject> {
  const params = { ...(verdict?.params ?? request.params), ...(tenant && { tenant }) } as JsonObject;
  if (!mailbox) return params;
  const { postKey } = await mailboxes.create(mailboxIdOf(mailbox), claimed?.claimant);
  return withWebhook(request.method, params, postUrl(listener.url, postKey, mailbox));
}

function forward(
  { agent, route, request: { method }, headers, call: { signal, reserve } }: RoutedRequest,
  params: JsonObject,
  verdict: Verdict | undefined,
): Promise<AgentAnswer> {
  const added = (verdict?.headers ?? []).map(([name, value]) => [name.toLowerCase(), value] as const);
  return agent.call(route, { method, params, headers: [...headers, ...added], signal, reserve });
}

/** Each result or event leaves only once its new ids are bound to the caller's claim. */
async function reply(
  { cards, request: { method } }: RoutedRequest,
  { claimed, given }: Claims,
  verdict: Verdict | undefined,
  answer: AgentAnswer,
  respond: Responder,
): Promise<Reply> {
  let annotate = verdict?.annotate.bind(verdict);
  const release = async (result: Json): Promise<Json> => {
    if (method === 'DeleteTaskPushNotificationConfig') return result;
    if (method === 'GetExtendedAgentCard') return cards.extended(result);
    restoreWebhooks(method, result, claimed !== undefined);
    const [own] = await Promise.all([claimed?.release(result), given?.note(result)]);
    const released = (own ?? result) as JsonObject;
    const annotated = annotate?.(released) ?? released;
    annotate = undefined;
    return annotated;
  };
  const replyHeaders = joinHeaders(answer.headers, verdict);
  if ('events' in answer) return respond.stream(mapEvents(answer.events, release), replyHeaders);
  // An agent may answer a streaming call with one plain result, which its caller awaits as an event.
  if (isStreaming(method)) return respond.stream(mapEvents([answer.result], release), replyHeaders);
  return respond.result(await release(answer.result), replyHeaders);
}

/** A token is judged by the operation that the first frame declares, so the request may be no other. */
function checkDeclared(call: ServedCall, method: A2AMethod): void {
  if (call.method !== 'POST' || call.opening.operation !== method) {
    throw new TacetError('OPERATION_MISMATCH', `The call was opened as ${call.opening.operation}, and must POST that.`);
  }
  const version = field(call.headers, 'a2a-version');
  if (version && !/^1\.0(\.\d+)?$/.test(version)) {
    throw a2aError('VERSION_NOT_SUPPORTED', 'This interface speaks A2A 1.0. For 0.3, call through a tacet sidecar.');
  }
}

/** An agent gives these errors before it looks for the task (A2A §3.3.4), so they precede the claims check. */
function checkOffered(agent: Agent, { card }: Description, method: A2AMethod): void {
  if (method === 'GetExtendedAgentCard' && !agent.servesExtendedCard) {
    throw a2aError('UNSUPPORTED_OPERATION', 'The extended card is not served through this gateway.');
  }
  if (!card || agent.config.taskAccess === 'agent') return;
  const capabilities = isObject(card.fields.capabilities) ? card.fields.capabilities : {};
  if (method.includes('PushNotificationConfig') && !capabilities.pushNotifications) {
    throw a2aError('PUSH_NOTIFICATION_NOT_SUPPORTED', 'Push Notification is not supported');
  }
  if (method === 'SubscribeToTask' && !capabilities.streaming) {
    throw a2aError('UNSUPPORTED_OPERATION', 'Streaming is not supported.');
  }
}

/** Whether the agent has a task that no claim is bound to, such as a direct caller's. */
async function hasTask(agent: Agent, route: Route, call: AgentCall): Promise<boolean> {
  try {
    const answer = await agent.call(route, call);
    return 'result' in answer && (answer.result as JsonObject).id === call.params.id;
  } catch (error) {
    // An agent that keeps no tasks, or only ids of another form, has none either.
    const { TASK_NOT_FOUND, UNSUPPORTED_OPERATION, METHOD_NOT_FOUND, INVALID_PARAMS } = A2A_ERRORS;
    const codes = [TASK_NOT_FOUND, UNSUPPORTED_OPERATION, METHOD_NOT_FOUND, INVALID_PARAMS].map(({ code }) => code);
    if (isRefusal(error, codes) || (error instanceof UnreadableAnswer && error.cause.path === 'result.id'))
      return false;
    throw error;
  }
}

/** A caller without a claim gets one that nobody keeps, so that its new ids are not left for others to take. */
function claimHashes(headers: Fields): string[] {
  const claims = parseClaims(pickHeaders(headers, [CLAIM_HEADER])[0]?.[1]);
  return (claims.length > 0 ? claims : [newClaim()]).map(claimHash);
}

function joinHeaders(headers: Fields, verdict: Verdict | undefined): Fields {
  if (!verdict) return headers;
  const all = [...headers, ...verdict.replyHeaders];
  const names = all.map(([name]) => name.toLowerCase());
  return pickHeaders(all, names).map(([name, value]) => [
    name,
    name === 'a2a-extensions' ? [...new Set(value.split(',').map((uri) => uri.trim()))].join(', ') : value,
  ]);
}

async function* mapEvents(
  events: AsyncIterable<Json> | Iterable<Json>,
  map: (event: Json) => Promise<Json>,
): AsyncGenerator<Json, void> {
  for await (const event of events) yield await map(event);
}
