import { createServer } from 'node:https';
import type { Socket } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { CELLS_FIELD, CELLS_PROTOCOL, GATEWAY_PATH, MediaType } from '@tacet/shared/http';
import { decodeTrunkCell, encodeTrunkReply, RELAY_STATUS } from '@tacet/shared/trunk';
import { Pool } from 'undici';
import { WebSocketServer } from 'ws';
import type { PemCertificate } from '../../rig/certificate.ts';
import { listenOnLoopback } from '../../rig/loopback.ts';
import { MEDDLING } from '../model.ts';
import type { Random } from '../random.ts';

interface MeddlerOptions {
  readonly gatewayUrl: string;
  readonly certificate: PemCertificate;
  readonly random: Random;
  /** Notes a replay of this client's cell. The result notes the gateway's answer to it. */
  onReplay(client: Socket, size: number): (size: number, status: number) => void;
}

interface GatewayAnswer {
  readonly status: number;
  readonly type: string;
  readonly body: Buffer;
}

const DROPPED: GatewayAnswer = { status: 502, type: 'text/plain', body: Buffer.alloc(0) };

/**
 * A hostile relay: it drops, delays and replays cells, posted or on a WebSocket, to see whether a client or the gateway
 * reacts. Resolves to its URL.
 */
export async function startMeddler({ gatewayUrl, certificate, random, onReplay }: MeddlerOptions): Promise<string> {
  const gateway = new Pool(new URL(gatewayUrl).origin);
  const forward = async (cell?: Buffer): Promise<GatewayAnswer> => {
    const request = cell
      ? { method: 'POST', headers: { 'content-type': MediaType.request }, body: cell }
      : { method: 'GET', headers: { accept: MediaType.directory } };
    const { statusCode, headers, body } = await gateway.request({ path: GATEWAY_PATH, ...request });
    return { status: statusCode, type: String(headers['content-type']), body: Buffer.from(await body.arrayBuffer()) };
  };
  const replay = async (client: Socket, cell: Buffer): Promise<void> => {
    await sleep(MEDDLING.delayMs);
    const answered = onReplay(client, cell.length);
    const { body, status } = await forward(cell);
    answered(body.length, status);
  };

  const meddle = async (client: Socket, cell: Buffer): Promise<GatewayAnswer> => {
    // A replay that gets no answer shows in the trace as just that.
    if (random() < MEDDLING.replay) replay(client, cell).catch(() => {});
    if (random() < MEDDLING.drop) return DROPPED;
    if (random() < MEDDLING.delay) await sleep(MEDDLING.delayMs);
    return forward(cell);
  };

  const server = createServer(certificate, async (request, response) => {
    try {
      const { status, type, body } =
        request.method === 'POST' ? await meddle(request.socket, await buffer(request)) : await forward();
      const headers = { 'content-type': type, 'content-length': body.length, [CELLS_FIELD]: CELLS_PROTOCOL };
      response.writeHead(status, headers).end(body);
    } catch {
      response.destroy();
    }
  });
  new WebSocketServer({ server }).on('connection', (ws, { socket }) => {
    ws.on('error', () => ws.terminate());
    ws.on('message', async (message: Buffer) => {
      const { id, bytes } = decodeTrunkCell(message);
      const answer = await meddle(socket, Buffer.from(bytes)).catch(() => DROPPED);
      ws.send(encodeTrunkReply(id, answer.status + (answer === DROPPED ? RELAY_STATUS : 0), answer.body));
    });
  });
  return `https://${await listenOnLoopback(server)}/ohttp`;
}
