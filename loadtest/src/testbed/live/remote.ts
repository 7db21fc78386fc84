/** Calls between threads, for the few parts of a live run that must not share the clients' thread. */
import { parentPort, Worker } from 'node:worker_threads';
import { messageOf, TacetError } from '@tacet/shared/errors';

type Methods<T> = { [Name in keyof T]: (...args: never[]) => Promise<unknown> };
type Answer = { id: number; value?: unknown; fault?: string };

export interface Remote<T extends Methods<T>> {
  call<Name extends keyof T>(name: Name, ...args: Parameters<T[Name]>): Promise<Awaited<ReturnType<T[Name]>>>;
  terminate(): Promise<void>;
}

export function startRemote<T extends Methods<T>>(entry: URL): Remote<T> {
  const worker = new Worker(entry);
  const waiting = new Map<number, (answer: Answer) => void>();
  let nextId = 0;
  let death: string | undefined;
  const die = (cause: string): void => {
    death ??= cause;
    for (const [id, settle] of waiting) settle({ id, fault: death });
  };
  worker.on('message', (answer: Answer) => waiting.get(answer.id)?.(answer));
  worker.on('error', (error) => die(messageOf(error))).on('exit', () => die('A thread of the testbed ended.'));
  return {
    call: (name, ...args) =>
      new Promise((resolve, reject) => {
        const id = nextId++;
        waiting.set(id, ({ value, fault }) => {
          waiting.delete(id);
          if (fault === undefined) resolve(value as never);
          else reject(new TacetError('TESTBED_FAILED', fault));
        });
        if (death) die(death);
        else worker.postMessage({ id, name, args });
      }),
    terminate: async () => void (await worker.terminate()),
  };
}

/** In the worker: answers the calls of `startRemote`. */
export function serveRemote<T extends Methods<T>>(methods: T): void {
  parentPort?.on('message', ({ id, name, args }: { id: number; name: keyof T; args: never[] }) => {
    methods[name](...args).then(
      (value) => parentPort?.postMessage({ id, value }),
      (error: unknown) => parentPort?.postMessage({ id, fault: messageOf(error) }),
    );
  });
}
