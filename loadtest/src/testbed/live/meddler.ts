import { createServer } from 'node:https';
import type { Socket } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { GATEWAY_PATH, MediaType } from '@tacet/shared/http';
import { Pool } from 'undici';
import type { PemCertificate } from '../../rig/certificate.ts';
import { listenOnLoopback } from '../../rig/loopback.ts';
import { MEDDLING } from '../model.ts';
import type { Random } from '../random.ts';

export interface MeddlerOptions {
  readonly gatewayUrl: string;
  readonly certificate: PemCertificate;
  readonly random: Random;
  /** Notes a replay of this client's cell. The result notes the gateway's answer to it. */
  onReplay(client: Socket, size: number): (size: number, status: number) => void;
}

/** A hostile relay: it drops, delays and replays cells, to see whether a client or the gateway reacts. Resolves to its URL. */
export async function startMeddler({ gatewayUrl, certificate, random, onReplay }: MeddlerOptions): Promise<string> {
  const gateway = new Pool(new URL(gatewayUrl).origin);
  const forward = async (cell?: Buffer): Promise<{ status: number; type: string; body: Buffer }> => {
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

  const server = createServer(certificate, async (request, response) => {
    try {
      const cell = request.method === 'POST' ? await buffer(request) : undefined;
      const happens = (share: number): boolean => cell !== undefined && random() < share;
      // A replay that gets no answer shows in the trace as just that.
      if (cell && happens(MEDDLING.replay)) replay(request.socket, cell).catch(() => {});
      if (happens(MEDDLING.drop)) {
        response.writeHead(502, { 'content-length': 0 }).end();
        return;
      }
      if (happens(MEDDLING.delay)) await sleep(MEDDLING.delayMs);
      const { status, type, body } = await forward(cell);
      response.writeHead(status, { 'content-type': type, 'content-length': body.length }).end(body);
    } catch {
      response.destroy();
    }
  });
  return `https://${await listenOnLoopback(server)}/ohttp`;
}
