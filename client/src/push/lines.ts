import { isObject, type MailboxEntry, REPLY_LIMITS, readJson } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';

/** An event is quoted in its line, which can double it. */
const LINE = { bytes: 2 * REPLY_LIMITS.bytes + 1024 };

/** The entries of a mailbox's read stream, which has one JSON object on each line. */
export async function* entriesOf(body: AsyncIterable<Uint8Array>): AsyncGenerator<MailboxEntry> {
  let pieces: Uint8Array[] = [];
  let length = 0;
  for await (let bytes of body) {
    for (let end = bytes.indexOf(0x0a); end >= 0; end = bytes.indexOf(0x0a)) {
      const line = Buffer.concat([...pieces, bytes.subarray(0, end)]);
      bytes = bytes.subarray(end + 1);
      pieces = [];
      length = 0;
      if (line.length > 0) yield await entryOf(line);
    }
    pieces.push(bytes);
    length += bytes.length;
    if (length > LINE.bytes) throw new TacetError('TOO_LARGE', 'A mailbox entry is over the limit.');
  }
  if (length > 0) throw new TacetError('STREAM_BROKEN', 'The mailbox stream ended inside an entry.');
}

async function entryOf(line: Uint8Array): Promise<MailboxEntry> {
  const entry = await readJson(line, LINE);
  if (isObject(entry) && typeof entry.offset === 'number' && Number.isSafeInteger(entry.offset)) {
    const { offset, gap, outage, body, contentType } = entry;
    if (gap === true) return { offset, gap, ...(outage === true && { outage }) };
    if (typeof body === 'string') return { offset, body, contentType: String(contentType) };
  }
  throw new TacetError('MALFORMED', 'The gateway sent a line that is not a mailbox entry.');
}
