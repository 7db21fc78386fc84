import type { IncomingHttpHeaders } from 'node:http';
import { formatDuration } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { inSteps } from '@tacet/shared/steps';
import type { Dispatcher } from 'undici';

export interface AgentResponse {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  /** Yields all that arrived before it throws. Leaving it early frees the connection. */
  readonly body: AsyncIterable<Uint8Array>;
  /** Frees the connection even while a read of the body is waiting. */
  cancel(): void;
}

/** How a request holds its connection back, or ends it. */
type Flow = Pick<Dispatcher.DispatchController, 'paused' | 'pause' | 'resume' | 'abort'>;

/** Past this many unread bytes the socket is left unread, so that the agent feels a slow caller. */
const HIGH_WATER = 64 * 1024;

/**
 * One request to an agent. It is never repeated and follows no redirect.
 * A Node stream would drop its unread bytes when the connection breaks, and with them perhaps a task's id.
 */
export class AgentRequest implements Dispatcher.DispatchHandler {
  readonly response: Promise<AgentResponse>;
  readonly #agent: string;
  readonly #signal: AbortSignal | undefined;
  readonly #deadline: NodeJS.Timeout;
  readonly #unread: Uint8Array[] = [];
  #unreadBytes = 0;
  #controller: Flow | undefined;
  #end: { error?: Error } | undefined;
  #wake: (() => void) | undefined;
  #resolve!: (response: AgentResponse) => void;
  #reject!: (error: Error) => void;

  constructor(agent: string, deadlineMs: number, signal?: AbortSignal) {
    this.response = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    this.#agent = agent;
    this.#signal = signal;
    this.#deadline = setTimeout(() => {
      const message = `The agent "${agent}" did not finish within ${formatDuration(deadlineMs)}. It may still be at work.`;
      this.#stop(new TacetError('AGENT_TIMEOUT', message));
    }, deadlineMs);
    if (signal?.aborted) this.#abort();
    else signal?.addEventListener('abort', this.#abort);
  }

  get isOver(): boolean {
    return this.#end !== undefined;
  }

  onRequestStart(controller: Flow): void {
    this.#controller = controller;
    if (this.#end?.error) controller.abort(this.#end.error);
  }

  onResponseStart(_: Flow, status: number, headers: IncomingHttpHeaders): void {
    if (status >= 200) this.#resolve({ status, headers, body: inSteps(this.#body()), cancel: this.#abort });
  }

  onResponseData(controller: Flow, chunk: Buffer): void {
    this.#unread.push(chunk);
    this.#unreadBytes += chunk.length;
    if (this.#unreadBytes > HIGH_WATER) controller.pause();
    this.#wake?.();
  }

  onResponseEnd(): void {
    this.#finish();
  }

  // Only the error's code goes on, as its message holds the agent's address.
  onResponseError(_: Flow, error: NodeJS.ErrnoException): void {
    const what = `broke off its answer (${error.code ?? error.name}). The call may have run: get the task to see`;
    if (this.#controller) this.#finish(new TacetError('AGENT_DISCONNECTED', `The agent "${this.#agent}" ${what}.`));
    else this.onNotSent(error);
  }

  /** For a fault that is known to have kept the request from the agent. */
  onNotSent(error: NodeJS.ErrnoException): void {
    const what = `cannot be reached by the gateway (${error.code ?? error.name}). Try again, or tell the gateway's operator`;
    this.#finish(new TacetError('AGENT_UNREACHABLE', `The agent "${this.#agent}" ${what}.`));
  }

  readonly #abort = (): void => {
    if (!this.#end) this.#stop(new TacetError('ABORTED', 'The call was given up before the agent had finished.'));
  };

  #stop(error: Error): void {
    this.#finish(error);
    this.#controller?.abort(error);
  }

  #finish(error?: Error): void {
    if (this.#end) return;
    this.#end = { error };
    clearTimeout(this.#deadline);
    this.#signal?.removeEventListener('abort', this.#abort);
    if (error) this.#reject(error);
    this.#wake?.();
  }

  async *#body(): AsyncGenerator<Uint8Array, void> {
    try {
      while (this.#unread.length > 0 || !this.#end) {
        if (this.#unread.length > 0) {
          this.#unreadBytes = 0;
          for (const chunk of this.#unread.splice(0)) yield chunk;
        } else if (this.#controller?.paused) {
          this.#controller.resume();
        } else {
          await new Promise<void>((resolve) => {
            this.#wake = resolve;
          });
        }
      }
      if (this.#end.error) throw this.#end.error;
    } finally {
      this.#abort();
    }
  }
}
