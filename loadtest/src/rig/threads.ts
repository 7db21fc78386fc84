/** Calls between threads, for the parts of a run whose work must not delay the clients' thread. */
import { type MessagePort, parentPort, Worker } from 'node:worker_threads';
import { channelOf, connectRpc, workerArguments } from '@tacet/runtime/threads';
import { type ErrorCode, messageOf, TacetError } from '@tacet/shared/errors';

export type Methods<T> = { [Name in keyof T]: (...args: never[]) => Promise<unknown> };

export interface Thread<T extends Methods<T>> {
  call<Name extends keyof T>(name: Name, ...args: Parameters<T[Name]>): Promise<Awaited<ReturnType<T[Name]>>>;
  /** Ends the thread at once. */
  close(): Promise<void>;
}

export function startThread<T extends Methods<T>>(entry: URL, code?: ErrorCode): Thread<T> {
  const worker = new Worker(entry, { execArgv: workerArguments(entry) });
  const thread = connectRpc<{ call(name: keyof T, args: unknown[]): Promise<never> }>(channelOf(worker), {});
  let death: unknown;
  const die = (cause: unknown): void => {
    death ??= cause;
    thread.$close();
  };
  worker.on('error', die).on('exit', () => die(new Error('A thread of the run ended.')));
  return {
    call: (name, ...args) =>
      thread.call(name, args).catch((error: unknown) => {
        throw code ? new TacetError(code, messageOf(death ?? error)) : (death ?? error);
      }),
    close: async () => void (await worker.terminate()),
  };
}

/** In the worker: answers the calls of `startThread`. */
export function serveThread<T extends Methods<T>>(methods: T): void {
  connectRpc(channelOf(parentPort as MessagePort), { call: (name: keyof T, args: never[]) => methods[name](...args) });
}
