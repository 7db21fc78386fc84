import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { constants, gunzipSync } from 'node:zlib';
import { KeyRing } from '@tacet/gateway/keys';
import { openState } from '@tacet/gateway/state';
import { silentLogger } from '@tacet/runtime/log';
import { RequestDecoder, ResponseDecoder } from '@tacet/shared/bhttp';
import { decodeCell, decodeFrame, decodeReplyFrame } from '@tacet/shared/call';
import { DEFAULT_CELL } from '@tacet/shared/directory';
import { aeadFor, KemId, KeySchedule, kemFor, nodeCrypto } from '@tacet/shared/hpke';
import { TABLES } from '../../gateway/src/store/store.ts';
import { Encapsulation, PLAIN } from '../../shared/src/ohttp/encapsulation.ts';
import { serve } from './a2a.ts';

/** Records all that passes a gateway's sockets, and reads it with the keys in its folder. */
export class GatewayEyes {
  readonly #cells: [request: Buffer, response: Buffer][] = [];
  readonly #streams: Buffer[][] = [];
  readonly #closers: (() => unknown)[] = [];

  /** A URL for the relay, in place of the gateway's. */
  async before(gatewayUrl: string) {
    const server = await serve(async (request, response) => {
      try {
        const { method, headers } = request;
        const body = method === 'POST' ? await buffer(request) : undefined;
        const kept = { accept: headers.accept ?? '*/*', 'content-type': headers['content-type'] ?? '' };
        const answer = await fetch(gatewayUrl, { method, body, headers: kept });
        const bytes = Buffer.from(await answer.arrayBuffer());
        if (body && answer.ok) this.#cells.push([body, bytes]);
        response.writeHead(answer.status, { 'content-type': answer.headers.get('content-type') ?? '' }).end(bytes);
      } catch {
        response.destroy();
      }
    });
    this.#closers.push(server.close);
    return server.url + new URL(gatewayUrl).pathname;
  }

  /** A URL for the gateway, in place of its agent's or endpoint's. */
  async behind(url: string) {
    const server = createServer((near) => {
      const far = connect(Number(new URL(url).port), '127.0.0.1');
      for (const [from, to] of [
        [near, far],
        [far, near],
      ] as const) {
        const chunks: Buffer[] = [];
        this.#streams.push(chunks);
        from
          .on('data', (chunk) => chunks.push(chunk))
          .on('error', () => to.destroy())
          .pipe(to);
        this.#closers.push(() => from.destroy());
      }
    }).listen(0, '127.0.0.1');
    await once(server, 'listening');
    this.#closers.push(() => server.close());
    return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  }

  /** As text: each call both ways, put together and inflated; the bytes to and from agents; and the store, decrypted. */
  async read(data: string) {
    const state = await openState({ data }, silentLogger);
    const ring = new KeyRing(state, { periodMs: 6 * 3_600_000, cell: DEFAULT_CELL, makeTokenKeys: async () => [] });
    await ring.sync();
    const calls = new Map<string, { credential?: Uint8Array; up: Buffer; down: Buffer }>();
    for (const [request, response] of this.#cells) {
      const { keyId, secretKey } = ring.periods.find((period) => period.keyId === request[0])!;
      const [kem, aeadId] = [kemFor(KemId.x25519), request.readUInt16BE(5)];
      const suite = new Encapsulation(nodeCrypto, { keyId, kemId: kem.id } as never, aeadId, PLAIN);
      const schedule = new KeySchedule(kem, aeadFor(aeadId), suite.info);
      const context = schedule.setupRecipient(request.subarray(7, 39), kem.importSecretKey(secretKey));
      const frame = decodeFrame(decodeCell('up', context.messages.open(request.subarray(39))));
      if (!frame) continue;
      const at = suite.responseNonceBytes;
      const reply = decodeReplyFrame(
        decodeCell('down', suite.response(context, response.subarray(0, at)).open(response.subarray(at))),
      );
      const id = Buffer.from(frame.callId).toString('hex');
      const call = calls.get(id) ?? { up: Buffer.alloc(0), down: Buffer.alloc(0) };
      calls.set(id, call);
      call.credential ??= frame.opening?.credential;
      call.up = placed(call.up, frame);
      if (reply?.kind === 'data') call.down = placed(call.down, reply);
    }
    const stored: Uint8Array[] = [];
    for (const table of TABLES)
      for await (const { key, value } of state.store.entries(table)) stored.push(Buffer.from(key), value);
    await ring.close();
    await state.close();
    const text = (parts: Uint8Array[]) => Buffer.concat(parts).toString('latin1');
    const all = [...calls.values()];
    return {
      calls: text(
        all.flatMap(({ up, down }) => [
          up,
          down,
          inflated(new RequestDecoder(), up),
          inflated(new ResponseDecoder(), down),
        ]),
      ),
      credentials: all.map(({ credential = [] }) => Buffer.from(credential).toString('base64url')).join(' '),
      upstream: text(this.#streams.flat()),
      stored: text(stored),
    };
  }

  close() {
    for (const close of this.#closers) close();
  }
}

function placed(stream: Buffer, { offset, data }: { offset: number; data: Uint8Array }) {
  if (data.length === 0) return stream;
  const grown = Buffer.concat([stream], Math.max(stream.length, offset + data.length));
  grown.set(data, offset);
  return grown;
}

function inflated(decoder: RequestDecoder | ResponseDecoder, message: Buffer) {
  const content = Buffer.concat(
    [...decoder.push(message)].flatMap((event) => (event.type === 'content' ? [event.bytes] : [])),
  );
  return content[0] === 0x1f && content[1] === 0x8b && content[2] === 8
    ? gunzipSync(content, { finishFlush: constants.Z_SYNC_FLUSH })
    : content;
}
