// Makes the small calls that a drill times. On the drill's own thread they would wait for the heavy caller's decrypting.
import { parentPort, workerData } from 'node:worker_threads';
import { openLink } from '@tacet/client/link';
import { connectRpc } from '@tacet/runtime/threads';
import { parseAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { reasonFor } from './load.ts';
import { type Bystander, CALL_TIMEOUT_MS, requestFor, resultOf } from './raw-caller.ts';

const { relay, gatewayKey, agent } = parseAddress(workerData);
const link = await openLink({ relays: [relay], gatewayKey, profile: 'interactive' });

const bystander: Bystander = {
  async time(order, credential): Promise<number> {
    const began = performance.now();
    const request = requestFor(agent, { order, credential, signal: AbortSignal.timeout(CALL_TIMEOUT_MS) });
    await resultOf(link.call(request)).catch((error: unknown) => {
      throw TacetError.passOn(reasonFor(error), 'A small call failed.');
    });
    return performance.now() - began;
  },
};
connectRpc(
  { post: (message) => parentPort?.postMessage(message), listen: (on) => parentPort?.on('message', on) },
  bystander,
);
