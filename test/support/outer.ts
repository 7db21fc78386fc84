import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { readBody } from '@tacet/runtime/net';
import { decodeCell, decodeReplyFrame, encodeCell } from '@tacet/shared/call';
import { periodAt, verifyDirectory } from '@tacet/shared/directory';
import { ClientKey, decodeKeyConfig } from '@tacet/shared/ohttp';

export async function startMock(listener: RequestListener) {
  const server = createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    close: () => void server.close().closeAllConnections(),
  };
}

export interface Exchange {
  method: string;
  request: Buffer;
  requestHeaders: string[];
  status: number;
  response: Buffer;
  responseHeaders: string[];
}

/** Stands in front of a relay and keeps every outer exchange. `meddle` may change or, by throwing, drop a reply. */
export async function startRecorder(target: string, meddle?: (exchange: Exchange) => unknown) {
  const exchanges: Exchange[] = [];
  const mock = await startMock(async (incoming, outgoing) => {
    try {
      const request = await readBody(incoming, Infinity);
      const method = incoming.method!;
      const headers = Object.entries(incoming.headers).filter(([name]) => ['accept', 'content-type'].includes(name));
      const reply = await fetch(target, {
        method,
        headers: headers as string[][],
        body: method === 'POST' ? request : undefined,
      });
      const response = Buffer.from(await reply.arrayBuffer());
      const exchange = {
        method,
        request,
        requestHeaders: incoming.rawHeaders,
        status: reply.status,
        response,
        responseHeaders: [...reply.headers].flat(),
      };
      exchanges.push(exchange);
      await meddle?.(exchange);
      outgoing
        .writeHead(exchange.status, { 'content-type': reply.headers.get('content-type')! })
        .end(exchange.response);
    } catch {
      outgoing.destroy();
    }
  });
  return { ...mock, exchanges };
}

export const post = (url: string, body: Uint8Array, type = 'message/ohttp-req') =>
  fetch(url, { method: 'POST', headers: { 'content-type': type }, body });

/** A hand-made client that seals whatever it is given under the key that is current now. */
export async function cellClient(url: string, gatewayKey: string) {
  const directory = verifyDirectory(await (await fetch(url)).text(), gatewayKey);
  const period = periodAt(directory.periods, Date.now())!;
  const key = new ClientKey(decodeKeyConfig(Buffer.from(period.keyConfig, 'base64url')));
  const size = period.cell.up - key.requestOverhead;
  const seal = (frame: Uint8Array = new Uint8Array(0)) => key.seal(encodeCell('up', frame, size));
  const exchange = async (sealed: ReturnType<typeof seal>, to = url) => {
    const response = await post(to, sealed.bytes);
    return decodeReplyFrame(decodeCell('down', sealed.open(new Uint8Array(await response.arrayBuffer()))));
  };
  return { directory, period, key, size, seal, exchange };
}
