import { type MessagePort, parentPort } from 'node:worker_threads';
import { connectRpc } from '@tacet/runtime/threads';
import { type HostEvents, hostLink } from './host.ts';

const port = parentPort as MessagePort;
const events: HostEvents = {
  directory: (directory) => void parent.directory.asEvent(directory),
  warning: (message) => void parent.warning.asEvent(message),
  stopped: () => void parent.stopped.asEvent(),
};
const parent = connectRpc<HostEvents>(
  { post: (message) => port.postMessage(message), listen: (listener) => port.on('message', listener) },
  hostLink(events, true),
);
