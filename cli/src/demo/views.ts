import type { ReceivedRequest } from '@tacet/loadtest/agent';
import type { TapEvent } from '@tacet/loadtest/tap';
import { CELLS_PROTOCOL } from '@tacet/shared/http';
import { TRUNK_CELL_HEADER } from '@tacet/shared/trunk';
import { table } from '../output.ts';

export interface Stretch {
  readonly name: string;
  readonly from: number;
  readonly to: number;
}

export const indent = (text: string): string => text.replace(/^/gm, '    ');

export function observerView(events: readonly TapEvent[], phases: readonly Stretch[], tickMs: number): string {
  const rows = phases.map(({ name, from, to }) => {
    const within = events.filter(({ at }) => from <= at && at < to);
    const sizes = (way: string): string =>
      [...new Set(within.filter(({ direction }) => direction === way).map(({ size }) => size))].join(', ');
    const sent = within.filter(({ direction }) => direction === 'up');
    const marks = Array.from({ length: Math.round(((to - from) / tickMs) * 3) }, () => ' ');
    for (const { at } of sent) marks[Math.floor(((at - from) / tickMs) * 3)] = '|';
    return [name, String(sent.length), sizes('up'), sizes('down'), marks.join('')];
  });
  const note = `One cell in every ${tickMs} ms, at a random instant, so a count can be off by one at the edges.`;
  return indent(`${table([['client was', 'cells', 'bytes up', 'bytes down', 'when'], ...rows])}\n${note}`);
}

/** `streams` are the bytes that came on each of the client's connections. */
export function relayView(streams: readonly Buffer[], secrets: readonly (string | Buffer)[], named: string): string {
  const socket = streams.find((bytes) => bytes.includes(CELLS_PROTOCOL)) ?? Buffer.alloc(0);
  const headEnd = socket.indexOf('\r\n\r\n');
  const cells = cellsOf(socket.subarray(headEnd + 4));
  const all = Buffer.concat([...streams.filter((bytes) => bytes !== socket), socket.subarray(0, headEnd), ...cells]);
  const found = secrets.filter((secret) => all.includes(secret));
  return indent(
    [
      socket.toString('latin1', 0, headEnd).replaceAll('\r\n', ' | '),
      `then ${cells.length} cells on that WebSocket. The last one: ${cells.at(-1)?.toString('hex', 0, 28)}…`,
      `readable in all ${all.length} bytes, of ${named}: ${found.length || 'none'}`,
    ].join('\n'),
  );
}

/** Unmasks a client's frames. Each has two bytes of flags, two of length and four of mask (RFC 6455 §5.2). */
function cellsOf(frames: Buffer): Buffer[] {
  const cells: Buffer[] = [];
  for (let at = 0; at + 8 <= frames.length; at += 8 + frames.readUInt16BE(at + 2)) {
    const masked = frames.subarray(at + 8, at + 8 + frames.readUInt16BE(at + 2));
    const message = masked.map((byte, index) => byte ^ frames.readUInt8(at + 4 + (index % 4)));
    cells.push(Buffer.from(message.subarray(TRUNK_CELL_HEADER)));
  }
  return cells;
}

export function agentView(received: readonly ReceivedRequest[]): string {
  const calls = received.filter(({ method }) => method === 'POST');
  return indent(
    calls
      .map(({ headers, body }) => `${JSON.stringify(body)}\n  with the headers ${Object.keys(headers).join(', ')}`)
      .join('\n'),
  );
}
