import type { ReceivedRequest } from '@tacet/loadtest/agent';
import type { TapEvent } from '@tacet/loadtest/tap';
import { table } from '../output.ts';

export interface Stretch {
  readonly name: string;
  readonly from: number;
  readonly to: number;
}

const indent = (text: string): string => text.replace(/^/gm, '    ');

/** One HTTP message may reach a tap in several reads, so reads in a row, one way on one connection, are joined. */
function messagesOf(events: readonly TapEvent[]): TapEvent[] {
  const messages: { -readonly [K in keyof TapEvent]: TapEvent[K] }[] = [];
  for (const event of events) {
    const last = messages.findLast(({ connection }) => connection === event.connection);
    if (last?.direction === event.direction) last.size += event.size;
    else messages.push({ ...event });
  }
  return messages;
}

export function observerView(events: readonly TapEvent[], phases: readonly Stretch[], tickMs: number): string {
  const messages = messagesOf(events);
  const rows = phases.map(({ name, from, to }) => {
    const within = messages.filter(({ at }) => from <= at && at < to);
    const sizes = (way: string): string =>
      [...new Set(within.filter(({ direction }) => direction === way).map(({ size }) => size))].join(', ');
    const sent = within.filter(({ direction }) => direction === 'up');
    const marks = Array.from({ length: Math.round(((to - from) / tickMs) * 3) }, () => ' ');
    for (const { at } of sent) marks[Math.floor(((at - from) / tickMs) * 3)] = '|';
    return [name, String(sent.length), sizes('up'), sizes('down'), marks.join('')];
  });
  const note = `One request in every ${tickMs} ms, at a random instant, so a count can be off by one at the edges.`;
  return indent(`${table([['client was', 'requests', 'bytes up', 'bytes down', 'when'], ...rows])}\n${note}`);
}

export function relayView(reads: readonly Buffer[], secrets: readonly string[]): string {
  const all = Buffer.concat(reads);
  const heads = new Map<string, number>();
  const posts = [...all.toString('latin1').matchAll(/POST \S+ HTTP\/1\.1\r\n.*?\r\n\r\n/gs)];
  for (const [head] of posts) heads.set(head, (heads.get(head) ?? 0) + 1);
  const last = posts.at(-1);
  const body = last ? all.subarray(last.index + last[0].length).toString('hex', 0, 28) : '';
  const found = secrets.filter((secret) => all.includes(secret));
  return indent(
    [
      ...Array.from(heads, ([head, count]) => `${count} × ${head.trim().replaceAll('\r\n', ' | ')}`),
      `the last one's body: ${body}…`,
      `readable in those ${all.length} bytes, of the agent's name, the text and the account: ${found.length || 'none'}`,
    ].join('\n'),
  );
}

export function agentView(received: readonly ReceivedRequest[]): string {
  const calls = received.filter(({ method }) => method === 'POST');
  return indent(
    calls
      .map(({ headers, body }) => `${JSON.stringify(body)}\n  with the headers ${Object.keys(headers).join(', ')}`)
      .join('\n'),
  );
}
