import { Readable } from 'node:stream';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { entriesOf } from '../src/push/reader.ts';

async function read(pieces: Uint8Array[]) {
  const entries = [];
  for await (const entry of entriesOf(Readable.from(pieces))) entries.push(entry);
  return entries;
}

test('entries arrive whole however the stream is cut into pieces', async () => {
  const bodies = fc.array(fc.option(fc.string({ unit: 'grapheme' })));
  await fc.assert(
    fc.asyncProperty(bodies, fc.integer({ min: 1, max: 200 }), async (texts, size) => {
      const entries = texts.map((body, offset) =>
        body === null ? { offset, gap: true } : { offset, contentType: 'a', body },
      );
      const bytes = Buffer.from(entries.map((entry) => `${JSON.stringify(entry)}\n`).join(''));
      const pieces = Array.from({ length: Math.ceil(bytes.length / size) }, (_, n) =>
        bytes.subarray(n * size, (n + 1) * size),
      );
      expect(await read(pieces)).toEqual(entries);
    }),
  );
});

test.each([
  ['{"offset":0,"gap":tr', 'STREAM_BROKEN'],
  ['{"offset":"0","gap":true}\n', 'MALFORMED'],
])('%j is an error', async (text, code) => {
  await expect(read([Buffer.from(text)])).rejects.toMatchObject({ code });
});
