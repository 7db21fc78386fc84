import { type MessagePort, parentPort } from 'node:worker_threads';
import { connectRpc } from '@tacet/runtime/threads';
import type { Engine, EngineEvents } from './engine.ts';
import { PacedEngine } from './paced-engine.ts';

const port = parentPort as MessagePort;

const engine = new PacedEngine(
  {
    directory: (directory) => void parent.directory.asEvent(directory),
    warning: (message) => void parent.warning.asEvent(message),
    stopped: () => void parent.stopped.asEvent(),
  },
  true,
);

const served: Engine = {
  start: (options) => engine.start(options),
  open: (handle, call) => engine.open(handle, call),
  read: (handle) => engine.read(handle),
  abort: (handle) => engine.abort(handle),
  status: () => engine.status(),
  close: () => engine.close(),
  destroy: () => engine.destroy(),
};

const parent = connectRpc<EngineEvents>(
  { post: (message) => port.postMessage(message), listen: (listener) => port.on('message', listener) },
  served,
);
