import { on, once } from 'node:events';
import { TacetError } from '@tacet/shared/errors';
import { TUNNEL_PROTOCOL } from '@tacet/shared/http';
import { explainResponse } from './outer-errors.ts';
import { type Relay, RUN_SILENCE_MS } from './relay.ts';

/** The longest message that a relay takes, and twice the longest that it sends. */
const MESSAGE_BYTES = { up: 64 * 1024, down: 2 * 1024 * 1024 };

/** One chunked exchange over a WebSocket to the relay. Yields the bytes of the response. */
export async function* tunnel(relay: Relay, body: Uint8Array, signal: AbortSignal): AsyncGenerator<Uint8Array> {
  const { WebSocket } = await import('ws');
  const proxied = await relay.proxied();
  const socket = new WebSocket(relay.url, TUNNEL_PROTOCOL, {
    ...(proxied ? { createConnection: () => proxied } : { secureContext: relay.secureContext }),
    handshakeTimeout: RUN_SILENCE_MS,
    maxPayload: MESSAGE_BYTES.down,
    perMessageDeflate: false,
  });
  const silence = setTimeout(() => socket.terminate(), RUN_SILENCE_MS);
  const closed = new Promise<number>((resolve) => socket.on('error', () => {}).on('close', resolve));
  try {
    await once(socket, 'open', { signal });
    for (let at = 0; at < body.length; at += MESSAGE_BYTES.up) socket.send(body.subarray(at, at + MESSAGE_BYTES.up));
    socket.send(Buffer.alloc(0));
    for await (const [message] of on(socket, 'message', { signal, close: ['close'] })) {
      silence.refresh();
      yield message;
    }
    const code = await closed;
    if (code > 4000) throw explainResponse(relay.url.href, { status: code - 4000, headers: {}, body: Buffer.alloc(0) });
    if (code !== 1000) throw new TacetError('RELAY_UNREACHABLE', `The tunnel through ${relay.url} was cut.`);
  } finally {
    clearTimeout(silence);
    socket.terminate();
  }
}
