import type { Workflow } from '../model.ts';
import { OVERHEAD, plainBytes } from './overheads.ts';
import type { World } from './world.ts';

const { directHead, relayHead, innerHead, ohttp, httpChunk, bareFields } = OVERHEAD;

/** What is added to a request, to the start of its response and to each piece of that. */
const WRAPPING = {
  direct: { request: directHead.up, head: directHead.down, piece: httpChunk },
  bare: {
    request: relayHead.up + ohttp.up + innerHead.up + bareFields,
    head: relayHead.down + ohttp.down + innerHead.down,
    piece: httpChunk + ohttp.chunk,
  },
};

/** `direct` and `bare`, in which each message leaves when it is ready and at its own size. */
export function runUnpaced(world: World, workflow: Workflow, profile: 'direct' | 'bare'): void {
  const { request, head, piece } = WRAPPING[profile];
  let exchanges = 0;
  world.work(workflow, (call, onEnd) => {
    const id = exchanges++;
    const requestBytes = request + plainBytes(call);
    world.wire.request(
      requestBytes,
      (exchange) => {
        if (profile === 'bare') world.atRelay(id, 'up', requestBytes);
        let unsentHead = head;
        world.serve(
          call,
          (reply, last) => {
            const bytes = unsentHead + piece + plainBytes(reply);
            unsentHead = 0;
            if (profile === 'bare') world.atRelay(id, 'down', bytes);
            exchange.respond(bytes, last, last ? onEnd : undefined);
          },
          profile === 'direct' ? [`the connection of ${workflow.id} to ${call.peer}`] : [],
        );
      },
      profile === 'direct' ? call.peer : undefined,
    );
  });
}
