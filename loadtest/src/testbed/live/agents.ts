import { randomBytes, randomUUID } from 'node:crypto';
import { createServer, type IncomingMessage } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from '@a2a-js/sdk';
import {
  AgentEvent,
  type AgentExecutor,
  DefaultRequestHandler,
  type ExecutionEventBus,
  InMemoryTaskStore,
  type RequestContext,
} from '@a2a-js/sdk/server';
import { agentListener } from '../../agent/listener.ts';
import type { PemCertificate } from '../../rig/certificate.ts';
import { listenOnLoopback } from '../../rig/loopback.ts';
import { tapClock } from '../../tap/index.ts';
import { answersTo, type Call, type SeenCall, type Workflow } from '../model.ts';
import { type AgentResult, repliesOf, type Texts, textsOf } from '../workload/messages.ts';
import { cardAt } from './card.ts';

/** A request starts with this many characters of key, which tell the agent what to answer. */
const KEY_LENGTH = 6;

interface SendRequest {
  readonly id?: unknown;
  readonly params?: { message?: { parts?: { text?: string }[] } };
}

interface Expected {
  readonly call: Call;
  readonly replies: readonly string[];
  marks?: string[];
  seen?: SeenCall;
}

function eventOf({
  message,
  task,
  artifactUpdate,
  statusUpdate,
}: AgentResult): Parameters<ExecutionEventBus['publish']>[0] {
  if (message) return AgentEvent.message(Message.fromJSON(message));
  if (task) return AgentEvent.task(Task.fromJSON(task));
  if (artifactUpdate) return AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON(artifactUpdate));
  return AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON(statusUpdate));
}

/** An agent on the official SDK that plays the part of every agent and of the registry, and notes what it is sent. */
export class ScriptedAgents implements AgentExecutor {
  readonly #scripts = new Map<string, Expected>();
  readonly #connections = new WeakMap<object, string>();

  /** Resolves to its URL for the gateway, and to that for direct callers. */
  async listen(certificate: PemCertificate): Promise<{ inner: string; outer: string }> {
    const [plain, secure] = [createServer(), createSecureServer(certificate)];
    const inner = `http://${await listenOnLoopback(plain)}/`;
    const outer = `https://${await listenOnLoopback(secure)}/`;
    const agent = new DefaultRequestHandler(cardAt(inner), new InMemoryTaskStore(), this);
    const listener = agentListener(agent, (request, body) => this.#noteMarks(request, body as SendRequest | undefined));
    for (const server of [plain, secure]) server.on('request', listener);
    return { inner, outer };
  }

  /** Returns the text that each call's request has to have. */
  expect(workflow: Workflow): string[] {
    const texts = textsOf(workflow);
    return workflow.calls.map((call, index) => {
      const { request, replies } = texts[index] as Texts;
      let key: string;
      do key = randomBytes(KEY_LENGTH).toString('base64url').slice(0, KEY_LENGTH);
      while (this.#scripts.has(key));
      this.#scripts.set(key, { call, replies });
      return key + request.slice(KEY_LENGTH);
    });
  }

  collect(requests: readonly string[]): SeenCall[] {
    const keys = requests.map((text) => text.slice(0, KEY_LENGTH));
    const seen = keys.flatMap((key) => this.#scripts.get(key)?.seen ?? []);
    for (const key of keys) this.#scripts.delete(key);
    return seen;
  }

  async execute({ taskId, contextId, userMessage }: RequestContext, bus: ExecutionEventBus): Promise<void> {
    const content = userMessage.parts[0]?.content;
    const script = this.#scripts.get(content?.$case === 'text' ? content.value.slice(0, KEY_LENGTH) : '');
    if (!script) throw new Error('The testbed did not announce this call.');
    const { peer, capability, size } = script.call;
    const at = tapClock();
    let endAt = at;
    const replies = repliesOf(script.call, script.replies, { taskId, contextId, messageId: randomUUID() });
    for (const [index, { afterMs }] of answersTo(script.call).entries()) {
      endAt += afterMs;
      await sleep(Math.max(0, endAt - tapClock()));
      bus.publish(eventOf(replies[index] as AgentResult));
    }
    script.seen = { marks: script.marks ?? [], at, endAt, peer, size, ...(capability && { capability }) };
  }

  async cancelTask(): Promise<void> {
    throw new Error('The testbed cancels no task.');
  }

  #noteMarks({ socket, headers }: IncomingMessage, body: SendRequest | undefined): void {
    const { parts, ...ids } = body?.params?.message ?? {};
    const script = this.#scripts.get(String(parts?.[0]?.text).slice(0, KEY_LENGTH));
    if (!script) return;
    const connection = this.#connections.get(socket) ?? randomUUID();
    this.#connections.set(socket, connection);
    const { 'content-length': _, ...fields } = headers;
    script.marks = Object.entries({ ...fields, ...ids, connection, id: body?.id }).map((entry) =>
      JSON.stringify(entry),
    );
  }
}
