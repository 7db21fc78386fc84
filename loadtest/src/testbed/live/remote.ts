/** Calls between threads, for the few parts of a live run that must not share the clients' thread. */
import { type MessagePort, parentPort, Worker } from 'node:worker_threads';
import { type Channel, connectRpc, workerArguments } from '@tacet/runtime/threads';
import { messageOf, TacetError } from '@tacet/shared/errors';

type Methods<T> = { [Name in keyof T]: (...args: never[]) => Promise<unknown> };

export interface Remote<T extends Methods<T>> {
  call<Name extends keyof T>(name: Name, ...args: Parameters<T[Name]>): Promise<Awaited<ReturnType<T[Name]>>>;
  terminate(): Promise<void>;
}

export function startRemote<T extends Methods<T>>(entry: URL): Remote<T> {
  const worker = new Worker(entry, { execArgv: workerArguments(entry) });
  const thread = connectRpc<{ call(name: keyof T, args: unknown[]): Promise<never> }>(channelOf(worker), {});
  let death: unknown;
  const die = (cause: unknown): void => {
    death ??= cause;
    thread.$close();
  };
  worker.on('error', die).on('exit', () => die('A thread of the testbed ended.'));
  return {
    call: (name, ...args) =>
      thread.call(name, args).catch((error: unknown) => {
        throw new TacetError('TESTBED_FAILED', messageOf(death ?? error));
      }),
    terminate: async () => void (await worker.terminate()),
  };
}

/** In the worker: answers the calls of `startRemote`. */
export function serveRemote<T extends Methods<T>>(methods: T): void {
  connectRpc(channelOf(parentPort as MessagePort), { call: (name: keyof T, args: never[]) => methods[name](...args) });
}

function channelOf(port: Worker | MessagePort): Channel {
  return { post: (message) => port.postMessage(message), listen: (listener) => port.on('message', listener) };
}
