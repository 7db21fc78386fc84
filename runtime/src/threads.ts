import { extname } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import type { MessagePort, Worker } from 'node:worker_threads';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { type BirpcReturn, createBirpc } from 'birpc';

/** A worker's entry file beside the calling module, which is TypeScript in a checkout and JavaScript once built. */
export function workerUrl(name: `${string}.worker`, importMetaUrl: string): URL {
  return new URL(name + extname(importMetaUrl), importMetaUrl);
}

/** Node's options for a worker. Sources need the parent's loader; a built file would trip over options like `--eval`. */
export function workerArguments(entry: URL): string[] {
  return entry.pathname.endsWith('.ts') ? process.execArgv : [];
}

/** A worker, its parent port, or either end of a child process's channel. */
export interface Channel {
  post(message: unknown): void;
  listen(listener: (message: unknown) => void): void;
}

export function channelOf(port: Worker | MessagePort): Channel {
  return { post: (message) => port.postMessage(message), listen: (listener) => port.on('message', listener) };
}

export type Remote<Theirs extends object> = BirpcReturn<Theirs, object>;

interface RpcMessage {
  e?: unknown;
}

/** Calls across a thread or process. Cloning would drop a `TacetError`'s code, so it travels apart. */
export function connectRpc<Theirs extends object>(channel: Channel, ours: object): Remote<Theirs> {
  const outbox: RpcMessage[] = [];
  const flush = (): void => channel.post(outbox.splice(0));
  return createBirpc<Theirs, object>(ours, {
    // Waking the other side costs more than a message does, so those of one loop turn go together.
    post: (message: RpcMessage) => {
      if (outbox.push(message) === 1) setImmediate(flush);
    },
    on: (receive) =>
      channel.listen((batch) => {
        for (const message of batch as RpcMessage[]) receive(message);
      }),
    timeout: -1,
    serialize: (message: RpcMessage) => {
      if (!message.e) return message;
      const code = message.e instanceof TacetError ? message.e.code : 'INTERNAL';
      return { ...message, e: [code, messageOf(message.e)] };
    },
    deserialize: (message: RpcMessage) =>
      message.e ? { ...message, e: TacetError.passOn(...(message.e as [string, string])) } : message,
  });
}

/**
 * For a process of our own whose garbage is mostly buffers. Under load V8 would enlarge its young generation, and then
 * collect so seldom that dead buffers pile up outside the heap.
 */
export function keepHeapSmall(): void {
  setFlagsFromString('--semi-space-growth-factor=1');
}
