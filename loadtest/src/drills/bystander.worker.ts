// Makes the small calls that a drill times. On the drill's own thread they would wait for the heavy caller's decrypting.
import { type Link, openLink } from '@tacet/client/link';
import { parseAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { serveThread } from '../rig/threads.ts';
import { reasonFor } from './load.ts';
import { type Bystander, CALL_TIMEOUT_MS, requestFor, resultOf } from './raw-caller.ts';

let link: Link;

serveThread<Bystander>({
  async open(address): Promise<void> {
    const { relay, gatewayKey } = parseAddress(address);
    link = await openLink({ relays: [relay], gatewayKey, profile: 'interactive', rate: 3 });
  },
  async time(order, credential): Promise<number> {
    const began = performance.now();
    const request = requestFor({ order, credential, signal: AbortSignal.timeout(CALL_TIMEOUT_MS) });
    await resultOf(link.call(request)).catch((error: unknown) => {
      throw TacetError.passOn(reasonFor(error), 'A small call failed.');
    });
    return performance.now() - began;
  },
});
