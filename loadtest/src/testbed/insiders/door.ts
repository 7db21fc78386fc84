import { createServer, request as forward } from 'node:http';
import { GATEWAY_PATH, MediaType, TRUNK_PROTOCOL } from '@tacet/shared/http';
import { decodeTrunkCell } from '@tacet/shared/trunk';
import { WebSocket, WebSocketServer } from 'ws';
import { listenOnLoopback } from '../../rig/loopback.ts';
import { tapClock } from '../../tap/index.ts';

export interface RecordedCell {
  readonly at: number;
  readonly sealed: Uint8Array;
}

interface Door {
  /** What the relay takes for the gateway. */
  readonly url: string;
  readonly cells: readonly RecordedCell[];
  close(): Promise<void>;
}

/** Stands at the gateway's door and keeps every cell that comes, posted or on a trunk. The gateway runs unchanged. */
export async function watchDoor(gatewayUrl: string): Promise<Door> {
  const cells: RecordedCell[] = [];
  const server = createServer((request, response) => {
    const { method, headers } = request;
    const parts: Buffer[] = [];
    if (headers['content-type'] === MediaType.request) {
      request.on('data', (part: Buffer) => parts.push(part));
      request.on('end', () => cells.push({ at: tapClock(), sealed: Buffer.concat(parts) }));
    }
    const onward = forward(gatewayUrl, { method, headers }, (answer) => {
      answer.pipe(response.writeHead(answer.statusCode as number, answer.headers));
    });
    request.pipe(onward.on('error', () => response.destroy()));
  });

  const trunks = new WebSocketServer({ noServer: true });
  server.on('upgrade', (request, socket, head) => {
    const gateway = new WebSocket(gatewayUrl, TRUNK_PROTOCOL);
    gateway.on('error', () => socket.destroy()).on('close', () => socket.destroy());
    socket.on('error', () => gateway.terminate()).on('close', () => gateway.terminate());
    gateway.on('open', () =>
      trunks.handleUpgrade(request, socket, head, (relay) => {
        relay.on('error', () => relay.terminate());
        relay.on('message', (message: Buffer) => {
          cells.push({ at: tapClock(), sealed: decodeTrunkCell(message).bytes });
          gateway.send(message);
        });
        gateway.on('message', (message, binary) => relay.send(message, { binary }));
      }),
    );
  });

  return {
    url: `http://${await listenOnLoopback(server)}${GATEWAY_PATH}`,
    cells,
    async close(): Promise<void> {
      const closed = new Promise((resolve) => server.close(resolve));
      for (const trunk of trunks.clients) trunk.terminate();
      server.closeAllConnections();
      await closed;
    },
  };
}
