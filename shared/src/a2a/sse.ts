import { TacetError } from '../errors/index.ts';
import { Limits } from '../http/index.ts';

export const SSE_TYPE = 'text/event-stream';

export interface SseEvent {
  /** `message` unless the event names another. */
  readonly type: string;
  readonly data: string;
}

const encoder = new TextEncoder();
const LINE_END = /\r\n|\r|\n/;

/** A comment for use between events. No blank line follows, as some clients would read that as an empty event. */
export const SSE_KEEP_ALIVE: Uint8Array = encoder.encode(': keep-alive\n');

/** `data` is one line, as `encodeJson` and `writeJson` write it. */
export function encodeSse(data: Uint8Array, type?: string): Uint8Array {
  const head = type === undefined ? '' : `event: ${type}\n`;
  return Buffer.concat([encoder.encode(`${head}data: `), data, encoder.encode('\n\n')]);
}

/**
 * Reads server-sent events (HTML §9.2.6), no faster than they are taken.
 * Where that standard drops an event that the end of the stream cuts short, this throws.
 * `onUnfinished` is told how much of an event is held, and awaited before more is read.
 */
export async function* readSse(
  source: AsyncIterable<Uint8Array>,
  maxEventBytes: number = Limits.replyBytes,
  onUnfinished?: (size: number) => Promise<void>,
): AsyncGenerator<SseEvent, void> {
  const decoder = new TextDecoder();
  let line = '';
  let afterCr = false;
  let type = '';
  let data: string[] = [];
  let size = 0;
  const checkSize = (): void => {
    if (size + line.length > maxEventBytes) {
      throw new TacetError('TOO_LARGE', `A stream event is larger than ${maxEventBytes} bytes. Send it in parts.`);
    }
  };

  for await (const bytes of source) {
    const text = decoder.decode(bytes, { stream: true });
    if (text === '') continue;
    const pieces = (afterCr && text.startsWith('\n') ? text.slice(1) : text).split(LINE_END);
    afterCr = text.endsWith('\r');
    const unfinished = pieces.pop();
    for (const piece of pieces) {
      line += piece;
      checkSize();
      if (line === '') {
        const event = { type: type || 'message', data: data.join('\n') };
        [type, data, size] = ['', [], 0];
        if (event.data !== '') yield event;
      } else if (line === 'data' || line.startsWith('data:')) {
        data.push(fieldValue(line, 'data:'));
        size += line.length;
      } else if (line.startsWith('event:')) {
        type = fieldValue(line, 'event:');
      }
      line = '';
    }
    line += unfinished;
    checkSize();
    await onUnfinished?.(size + line.length);
  }
  line += decoder.decode();
  if (data.length > 0 || type !== '' || (line !== '' && !line.startsWith(':'))) {
    throw new TacetError('STREAM_BROKEN', 'The stream ended in the middle of an event. Get the task to see its state.');
  }
}

function fieldValue(line: string, prefix: string): string {
  return line.slice(line[prefix.length] === ' ' ? prefix.length + 1 : prefix.length);
}
