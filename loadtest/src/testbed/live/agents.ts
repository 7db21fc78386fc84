import { randomUUID } from 'node:crypto';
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
import { answersTo, type Call, type SeenCall } from '../model.ts';
import { cardAt, filler, KEY_LENGTH } from './content.ts';

interface SendRequest {
  readonly id?: unknown;
  readonly params?: { message?: { parts?: { text?: string }[] } };
}

interface Expected {
  readonly call: Call;
  marks?: string[];
  seen?: SeenCall;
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

  /** Returns the key that each call's request has to start with. */
  expect(calls: readonly Call[]): string[] {
    return calls.map((call) => {
      const key = filler(KEY_LENGTH);
      this.#scripts.set(key, { call });
      return key;
    });
  }

  collect(keys: readonly string[]): SeenCall[] {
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
    const answers = answersTo(script.call);
    for (const [index, reply] of answers.entries()) {
      endAt += reply.afterMs;
      await sleep(Math.max(0, endAt - tapClock()));
      const parts = [{ text: filler(reply.size) }];
      const message = { messageId: randomUUID(), role: 'ROLE_AGENT', parts };
      const artifact = { artifactId: String(index), parts };
      if (answers.length === 1) {
        bus.publish(AgentEvent.message(Message.fromJSON({ ...message, contextId })));
      } else if (index === 0) {
        const status = { state: 'TASK_STATE_WORKING' };
        bus.publish(AgentEvent.task(Task.fromJSON({ id: taskId, contextId, status, artifacts: [artifact] })));
      } else if (index < answers.length - 1) {
        bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact })));
      } else {
        const status = { state: 'TASK_STATE_COMPLETED', message };
        bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status })));
      }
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
