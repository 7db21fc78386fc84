import { randomBytes, randomInt, randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Artifact, Message, Part, Task, TaskState } from '@a2a-js/sdk';
import { AgentEvent, type AgentExecutor, type ExecutionEventBus, type RequestContext } from '@a2a-js/sdk/server';

/** An extension that does nothing, which the agent activates for any caller that asks. */
export const DEMO_EXTENSION = 'urn:tacet:demo-extension';

const COMMAND = /^(?:(stream|tokens|delay|bytes) (\d{1,8})(?: (\d{1,8}))?|(ask|hold|fail))$/;
const AN_HOUR = 3_600_000;

/** Does what the text of a message says. See `startDemoAgent` for the words. */
export class DemoExecutor implements AgentExecutor {
  readonly #open = new Map<string, { contextId: string; stop: AbortController }>();

  async execute(request: RequestContext, bus: ExecutionEventBus): Promise<void> {
    const { taskId, contextId, userMessage, context } = request;
    if (context.requestedExtensions?.includes(DEMO_EXTENSION)) context.addActivatedExtension(DEMO_EXTENSION);
    const content = userMessage.parts[0]?.content;
    const text = content?.$case === 'text' ? content.value : '';
    if (text.startsWith('reply ')) {
      bus.publish(AgentEvent.message(agentMessage(text.slice('reply '.length), { contextId })));
      return;
    }

    const stop = new AbortController();
    this.#open.set(taskId, { contextId, stop });
    const task = request.task ?? { ...Task.fromJSON({ id: taskId, contextId }), history: [userMessage] };
    bus.publish(AgentEvent.task({ ...task, status: status(TaskState.TASK_STATE_SUBMITTED) }));
    try {
      const state = await work(text, request, bus, stop.signal);
      const asks = state === TaskState.TASK_STATE_INPUT_REQUIRED;
      publishStatus(bus, taskId, contextId, state, asks ? 'What next?' : undefined);
      if (!asks) this.#open.delete(taskId);
    } catch (error) {
      if (!stop.signal.aborted) throw error;
    }
  }

  async cancelTask(taskId: string, bus: ExecutionEventBus): Promise<void> {
    const open = this.#open.get(taskId);
    this.#open.delete(taskId);
    publishStatus(bus, taskId, open?.contextId ?? '', TaskState.TASK_STATE_CANCELED);
    open?.stop.abort();
  }

  stop(): void {
    for (const { stop } of this.#open.values()) stop.abort();
  }
}

async function work(
  text: string,
  { taskId, contextId, userMessage }: RequestContext,
  bus: ExecutionEventBus,
  signal: AbortSignal,
): Promise<TaskState> {
  const [, counted, amount = '0', gap = '0', plain] = COMMAND.exec(text) ?? [];
  const command = counted ?? plain;
  const count = Number(amount);
  const emit = (parts: Part[], append = false, lastChunk = true): void => {
    const artifact = { ...Artifact.fromJSON({ artifactId: 'result' }), parts };
    bus.publish(AgentEvent.artifactUpdate({ taskId, contextId, artifact, append, lastChunk, metadata: undefined }));
  };

  if (command === 'ask') return TaskState.TASK_STATE_INPUT_REQUIRED;
  if (command === 'fail') return TaskState.TASK_STATE_FAILED;
  publishStatus(bus, taskId, contextId, TaskState.TASK_STATE_WORKING);
  if (command === 'stream' || command === 'tokens') {
    for (let index = 0; index < count; index++) {
      if (gap !== '0') await sleep(Number(gap), undefined, { signal });
      const text =
        command === 'stream' ? String(index) : randomBytes(6).toString('base64url').slice(0, randomInt(2, 8));
      emit([Part.fromJSON({ text })], index > 0, index === count - 1);
    }
  } else if (command === 'bytes') {
    // Like a file's content. One letter repeated would be compressed to nothing, and so measure nothing.
    const text = randomBytes(Math.ceil(0.75 * count)).toString('base64url');
    emit([Part.fromJSON({ text: text.slice(0, count) })]);
  } else {
    if (command) await sleep(command === 'hold' ? AN_HOUR : count, undefined, { signal });
    emit(userMessage.parts);
  }
  return TaskState.TASK_STATE_COMPLETED;
}

function publishStatus(
  bus: ExecutionEventBus,
  taskId: string,
  contextId: string,
  state: TaskState,
  text?: string,
): void {
  const message = text === undefined ? undefined : agentMessage(text, { taskId, contextId });
  bus.publish(AgentEvent.statusUpdate({ taskId, contextId, status: status(state, message), metadata: undefined }));
}

function status(state: TaskState, message?: Message): Task['status'] {
  return { state, message, timestamp: new Date().toISOString() };
}

function agentMessage(text: string, ids: { taskId?: string; contextId: string }): Message {
  return Message.fromJSON({ messageId: randomUUID(), role: 'ROLE_AGENT', parts: [{ text }], ...ids });
}
