/** A turn is one message to an agent, followed until its task ends or asks for something. It may outlast a host's request. */
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { a2aError, isObject, isTerminal, type Json, type JsonObject, RpcError, textOf } from '@tacet/shared/a2a';
import { hasCode, TacetError } from '@tacet/shared/errors';
import type { CallOptions, PrivateAgent } from '../calls/agent.ts';
import type { Names } from '../calls/names.ts';
import type { TaskRow } from '../ledger/index.ts';
import { Answer } from './answer.ts';
import type { CatalogOptions, OfferedAgent } from './catalog.ts';

/** A cancelled send stays open this long to learn its task's id, without which the agent cannot be told. */
const CANCEL_GRACE_MS = 10_000;
const POLL = { firstMs: 500, maxMs: 30_000 };
const MAX_RUNNING_PER_AGENT = 32;
const MAX_FINISHED = 64;
/** How long a turn is kept after a host last asked for it. */
export const TURN_TTL_MS = 3_600_000;
const ID_PREFIX = 'tacet-turn-';

export type Work = { readonly send: JsonObject } | { readonly follow: string } | { readonly cancel: string };
type TurnOptions = Pick<CatalogOptions, 'session' | 'headers'>;

export class Turn {
  /** Stands for the task until the agent has named one. */
  readonly id = ID_PREFIX + randomUUID();
  readonly startedAt = new Date().toISOString();
  readonly agent: OfferedAgent;
  readonly answer = new Answer();
  /** Never rejects. */
  readonly done: Promise<void>;
  readonly listeners = new Set<(news: string, isChunk: boolean) => void>();
  finished = false;
  cancelled = false;
  fault: unknown;
  /** How many questions in a row the user has answered before this turn. */
  round = 0;
  news = '';
  updatedAt = this.startedAt;
  readonly #stop = new AbortController();
  readonly #dropped = new AbortController();
  readonly #options: CallOptions;
  #sent = false;

  constructor(agent: OfferedAgent, work: Work, calling: TurnOptions) {
    this.agent = agent;
    this.#options = { headers: calling.headers, signal: this.#stop.signal };
    if (!('send' in work)) this.answer.task = 'follow' in work ? work.follow : work.cancel;
    this.cancelled = 'cancel' in work;
    this.done = this.#run(work, calling)
      .catch((fault: unknown) => {
        this.fault = fault;
      })
      .then(() => {
        [this.finished, this.updatedAt] = [true, new Date().toISOString()];
      });
  }

  /** Ends the call, and asks the agent to cancel its task. */
  cancel(): void {
    if (this.finished || this.cancelled) return;
    this.cancelled = true;
    if (this.answer.task || !this.#sent) this.#stop.abort();
    else setTimeout(() => this.#stop.abort(), CANCEL_GRACE_MS).unref();
  }

  /** Ends the call, and leaves the task to the agent. */
  drop(): void {
    this.#dropped.abort();
    this.#stop.abort();
  }

  async #run(work: Work, { session }: TurnOptions): Promise<void> {
    const agent = (await session).agent(this.agent.address);
    if (!('send' in work)) knownTask(await agent.names(), this.answer.task);
    try {
      if (!this.cancelled) {
        const { capabilities } = await this.agent.card.get();
        const streams = isObject(capabilities) && capabilities.streaming === true;
        if ('send' in work) await this.#send(agent, work.send, streams);
        else await this.#fetch(agent);
        await this.#follow(agent, streams);
      }
    } catch (error) {
      if (!this.cancelled) throw error;
    }
    if (!this.cancelled || isTerminal(this.answer.state)) return;
    const { task: id } = this.answer;
    if (id) {
      const task = await agent.call('CancelTask', { id }, { ...this.#options, signal: this.#dropped.signal });
      this.answer.take({ task });
    } else if (this.#sent) {
      throw new TacetError('OUTCOME_UNKNOWN', 'The call was ended before the agent named a task. It may have run.');
    } else {
      this.answer.state = 'TASK_STATE_CANCELED';
    }
  }

  async #send(agent: PrivateAgent, given: JsonObject, streams: boolean): Promise<void> {
    const message = await inConversation(agent, given);
    const continued = textOf(message.taskId);
    this.#stop.signal.throwIfAborted();
    [this.#sent, this.answer.task] = [true, continued];
    if (!streams) {
      // Only an answer that comes at once names the task in time to cancel it. For a known task it could still hold the old question.
      const configuration = { returnImmediately: !continued };
      return this.#take(await agent.call('SendMessage', { message, configuration }, this.#options));
    }
    try {
      await this.#listen(agent.stream('SendStreamingMessage', { message }, this.#options), continued !== '');
    } catch (error) {
      // The task outlives a broken stream, and can be taken up again.
      if (!this.answer.state || this.answer.settled || !hasCode(error, 'OUTCOME_UNKNOWN')) throw error;
    }
  }

  /** The stream of a continued task may open with the task as it stood, still asking. */
  async #listen(events: AsyncIterable<Json>, continued: boolean): Promise<void> {
    let first = true;
    for await (const event of events) {
      this.#take(event);
      const isOld = first && continued && isObject(event) && event.task !== undefined;
      const saysState = isObject(event) && event.artifactUpdate === undefined;
      if (this.answer.settled && saysState && !isOld) return;
      first = false;
    }
  }

  /** Each call costs a token, so a stream is tried before asking in turns. */
  async #follow(agent: PrivateAgent, streams: boolean): Promise<void> {
    const { answer } = this;
    if (answer.settled) return;
    if (!answer.task)
      throw a2aError('INVALID_AGENT_RESPONSE', 'The agent left its work unfinished, and named no task.');
    try {
      if (streams) await this.#listen(agent.stream('SubscribeToTask', { id: answer.task }, this.#options), false);
    } catch (error) {
      // The task has just ended, or the stream broke.
      if (!(error instanceof RpcError) && !hasCode(error, 'OUTCOME_UNKNOWN')) throw error;
    }
    for (let pause = POLL.firstMs; !answer.settled; pause = Math.min(2 * pause, POLL.maxMs)) {
      await sleep(pause, undefined, { signal: this.#stop.signal });
      await this.#fetch(agent);
      if (answer.state === 'TASK_STATE_UNSPECIFIED') {
        throw a2aError('INVALID_AGENT_RESPONSE', 'The agent does not say what state the task is in.');
      }
    }
  }

  async #fetch(agent: PrivateAgent): Promise<void> {
    this.#take({ task: await agent.call('GetTask', { id: this.answer.task }, this.#options) });
  }

  #take(event: Json): void {
    const news = this.answer.take(event);
    if (this.cancelled && this.answer.task) this.#stop.abort();
    if (!news) return;
    [this.news, this.updatedAt] = [news, new Date().toISOString()];
    const isChunk = isObject(event) && event.artifactUpdate !== undefined;
    if (isChunk || !this.answer.settled) for (const listener of this.listeners) listener(news, isChunk);
  }
}

/**
 * Only ids that this agent has given may go to it. One of another agent's would join the two conversations, and so would
 * a name such as "new" or the host's own session id, which a model makes up again in the next chat.
 */
async function inConversation(agent: PrivateAgent, message: JsonObject): Promise<JsonObject> {
  const [names, given] = [await agent.names(), textOf(message.contextId)];
  if (given && !names.context(given)) {
    throw a2aError(
      'INVALID_PARAMS',
      'Nothing was sent. This agent gave no such conversation. Leave it out to start anew.',
    );
  }
  if (!message.taskId) return message;
  const task = knownTask(names, textOf(message.taskId));
  const contextId = names.restore(task.context) || given;
  if (given && given !== contextId) {
    throw a2aError('INVALID_PARAMS', 'Nothing was sent. That task belongs to another conversation.');
  }
  // A model tends to pass back every id that it was given. A task that has ended takes no message, so it is only referred to.
  return { ...message, contextId, ...(isTerminal(task.state) ? { taskId: '', referenceTaskIds: [task.id] } : {}) };
}

function knownTask(names: Names, id: string): TaskRow {
  const task = names.task('', id);
  if (!task) throw a2aError('TASK_NOT_FOUND', 'Nothing was sent. This agent gave no such task, or it has expired.');
  return task;
}

/** By address, since a reload offers each agent anew. */
const isAt = (turn: Turn, { address }: OfferedAgent): boolean => turn.agent.address === address;

/** The turns that are running, or whose answers a host has yet to fetch. */
export class TurnTable {
  readonly #calling: TurnOptions;
  /** Oldest first. */
  readonly #held = new Map<string, { readonly turn: Turn; readonly expiry: NodeJS.Timeout }>();

  constructor(calling: TurnOptions) {
    this.#calling = calling;
  }

  get #all(): Turn[] {
    return [...this.#held.values()].map(({ turn }) => turn);
  }

  start(agent: OfferedAgent, work: Work): Turn {
    const task = 'send' in work ? textOf(work.send.taskId) : 'follow' in work ? work.follow : work.cancel;
    if (task.startsWith(ID_PREFIX)) {
      throw a2aError('TASK_NOT_FOUND', 'That task is not known here. Use the one in the latest answer, if it has one.');
    }
    if (this.#all.filter((turn) => isAt(turn, agent) && !turn.finished).length >= MAX_RUNNING_PER_AGENT) {
      const cure = 'Wait for one or cancel it. No call was made.';
      throw new TacetError('TOO_MANY_CALLS', `${MAX_RUNNING_PER_AGENT} tasks are running at this agent. ${cure}`);
    }
    const turn = new Turn(agent, work, this.#calling);
    this.#held.set(turn.id, { turn, expiry: setTimeout(() => this.forget(turn), TURN_TTL_MS).unref() });
    void turn.done.then(() => {
      for (const old of this.#all.filter((each) => each.finished && each !== turn).slice(0, 1 - MAX_FINISHED)) {
        this.forget(old);
      }
    });
    return turn;
  }

  get(id: string): Turn | undefined {
    const held = this.#held.get(id);
    held?.expiry.refresh();
    return held?.turn;
  }

  /** By the turn's own id, or the newest that is at work on the agent's task. A finished one may no longer say how the task stands. */
  find(agent: OfferedAgent, task: string): Turn | undefined {
    const isCurrent = ({ answer, finished, fault }: Turn): boolean =>
      answer.task === task && (!finished || (!fault && isTerminal(answer.state)));
    const found = this.#all.findLast((turn) => isAt(turn, agent) && (turn.id === task || isCurrent(turn)));
    return found && this.get(found.id);
  }

  forget(turn: Turn): void {
    clearTimeout(this.#held.get(turn.id)?.expiry);
    this.#held.delete(turn.id);
    turn.drop();
  }

  close(): void {
    for (const turn of this.#all) this.forget(turn);
  }
}
