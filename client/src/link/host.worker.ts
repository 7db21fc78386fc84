import { type MessagePort, parentPort } from 'node:worker_threads';
import { channelOf, connectRpc } from '@tacet/runtime/threads';
import { type HostEvents, hostLink } from './host.ts';

const events: HostEvents = {
  directory: (directory, id) => void parent.directory.asEvent(directory, id),
  warning: (message) => void parent.warning.asEvent(message),
  asleep: (asleep) => void parent.asleep.asEvent(asleep),
  stopped: () => void parent.stopped.asEvent(),
};
const parent = connectRpc<HostEvents>(channelOf(parentPort as MessagePort), hostLink(events, true));
