import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { describeWith, readVector } from '../../test/support/needs.ts';
import {
  decodeRequest,
  decodeResponse,
  END_OF_MESSAGE,
  encodeContentPiece,
  encodeRequest,
  encodeRequestHead,
  encodeResponse,
  encodeResponseHead,
  field,
  RequestDecoder,
  ResponseDecoder,
} from '../src/bhttp/index.ts';
import { concat, encodeVarint, utf8 } from '../src/bytes/index.ts';
import { Limits } from '../src/http/index.ts';
import { codeOf, fromHex, pieceSizes, split, toHex } from './support/bytes.ts';

const EMPTY = new Uint8Array(0);
const GET = { method: 'GET', scheme: 'https', authority: 'a', path: '/', headers: [] };
const sized = (text: string) => concat([encodeVarint(text.length), Buffer.from(text, 'latin1')]);
const responseWith = (...lines: string[]) => concat([fromHex('03 40c8'), ...lines.map(sized), fromHex('00')]);

function decodeInPieces(decoder: RequestDecoder | ResponseDecoder, pieces: Uint8Array[]) {
  const events: any[] = [...pieces.flatMap((piece): unknown[] => decoder.push(piece)), ...decoder.end()];
  expect(events.map(({ type }) => type[0]).join('')).toMatch(/^hc*e$/);
  const content = concat(events.slice(1, -1).map(({ bytes }) => bytes));
  return { ...events[0].head, content, trailers: events.at(-1).trailers };
}

describeWith(['vectors'], 'the examples of RFC 9292 and RFC 9458', () => {
  for (const { name, framing, hex, message, padding_bytes, removable_tail_bytes } of readVector(
    'bhttp',
    'rfc9292.json',
  )) {
    const { content_hex, informational, ...rest } = message;
    const expected = { ...rest, content: fromHex(content_hex), ...(informational?.length && { informational }) };
    const isRequest = framing % 2 === 0;
    const decode = isRequest ? decodeRequest : decodeResponse;
    const bytes = fromHex(hex);

    it(`${name}: decodes whole, by the byte, and without its removable tail`, () => {
      expect(decodeInPieces(isRequest ? new RequestDecoder() : new ResponseDecoder(), split(bytes, [1]))).toEqual(
        expected,
      );
      for (let cut = 0; cut <= removable_tail_bytes; cut++) {
        expect(decode(bytes.subarray(0, bytes.length - cut))).toEqual(expected);
      }
    });

    it(`${name}: encodes to the published bytes`, () => {
      const encoded =
        framing < 2
          ? (isRequest ? encodeRequest : encodeResponse)(expected)
          : concat([
              (isRequest ? encodeRequestHead : encodeResponseHead)(expected),
              encodeContentPiece(expected.content),
              END_OF_MESSAGE,
            ]);
      const omittedSections = name.startsWith('RFC 9458') ? '000000' : '';
      expect(toHex(encoded) + '00'.repeat(padding_bytes)).toBe(hex + omittedSections);
    });
  }
});

describe('any message', () => {
  const fields = fc.array(
    fc.tuple(fc.stringMatching(/^[a-z0-9-]{1,12}$/), fc.stringMatching(/^([!-~\xa0-\xff]([ -~]{0,80}[!-~])?)?$/)),
    { maxLength: 4 },
  );
  const content = fc.uint8Array({ maxLength: 300, size: 'max' });
  const request = fc.record({ path: fc.stringMatching(/^\/[!-~]{0,80}$/), headers: fields, content, trailers: fields });
  const response = fc.record({
    status: fc.integer({ min: 200, max: 599 }),
    headers: fields,
    content,
    trailers: fields,
  });

  it('survives known-length framing, padding and any split', () => {
    fc.assert(
      fc.property(request, response, fc.nat(9), pieceSizes, (req, res, padding, sizes) => {
        const pieces = (bytes: Uint8Array) => split(concat([bytes, new Uint8Array(padding)]), sizes);
        expect(decodeInPieces(new RequestDecoder(), pieces(encodeRequest({ ...GET, ...req })))).toEqual({
          ...GET,
          ...req,
        });
        expect(decodeInPieces(new ResponseDecoder(), pieces(encodeResponse(res)))).toEqual(res);
      }),
    );
  });

  it('survives indeterminate framing and any split', () => {
    fc.assert(
      fc.property(response, pieceSizes, pieceSizes, (res, written, read) => {
        const body = [EMPTY, ...split(res.content, written), EMPTY].map(encodeContentPiece);
        const bytes = concat([encodeResponseHead(res), ...body, END_OF_MESSAGE]);
        expect(decodeInPieces(new ResponseDecoder(), split(bytes, read))).toEqual({ ...res, trailers: [] });
      }),
    );
  });

  it('once damaged, is refused cleanly or read as something that can be written again, however it is split', () => {
    const damage = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 3 });
    fc.assert(
      fc.property(request, damage, pieceSizes, (req, changes, sizes) => {
        const bytes = encodeRequest({ ...GET, ...req });
        for (const [at, value] of changes) bytes[at % bytes.length] = value;
        const code = codeOf(() => decodeRequest(bytes));
        expect([undefined, 'MALFORMED', 'TOO_LARGE']).toContain(code);
        expect(codeOf(() => decodeInPieces(new RequestDecoder(), split(bytes, sizes)))).toBe(code);
        if (!code) expect(decodeRequest(encodeRequest(decodeRequest(bytes)))).toEqual(decodeRequest(bytes));
      }),
      { numRuns: 500 },
    );
  });
});

describe('a message that stops early', () => {
  const request = { ...GET, headers: [['name', 'value']] as const };

  it('reads the same with and without its empty sections', () => {
    const whole = encodeRequest({ ...request, content: EMPTY });
    expect(toHex(whole)).toMatch(/0000$/);
    expect(decodeRequest(whole.subarray(0, -2))).toEqual(decodeRequest(whole));
    expect(decodeResponse(fromHex('01 40c8'))).toEqual({ status: 200, headers: [], content: EMPTY, trailers: [] });
  });

  it.each([
    ['known-length', encodeRequest({ ...request, content: utf8('abc') }), [15, 27, 31]],
    [
      'indeterminate',
      concat([encodeRequestHead(request), encodeContentPiece(utf8('abc')), END_OF_MESSAGE]),
      [15, 27, 32],
    ],
  ])('is valid only between the sections of a %s request', (_, bytes, boundaries) => {
    const codes = Array.from(bytes, (_byte, size) => codeOf(() => decodeRequest(bytes.subarray(0, size))));
    expect(codes).toEqual(Array.from(bytes, (_byte, size) => (boundaries.includes(size) ? undefined : 'MALFORMED')));
  });
});

describe('an invalid message', () => {
  it.each([
    ['an unknown framing', fromHex('05 40c8')],
    ['a request for a response', encodeRequest({ ...GET, content: EMPTY })],
    ['status 99', fromHex('01 4063')],
    ['status 600', fromHex('01 4258')],
    ['no status after a 1xx', fromHex('01 4067 00')],
    ['padding that is not zero', fromHex('01 40c8 00 00 00 00 01')],
    ['an empty name', fromHex('01 40c8 02 00 00')],
    ['a field that overruns its section', fromHex('01 40c8 03 01 61 02 6262 00 00')],
    ['a space in a name', responseWith('a b', 'c')],
    ['a line break in a value', responseWith('a', 'b\r\nc: d')],
    ['a NUL in a value', responseWith('a', 'b\0')],
    ['a value that ends in a space', responseWith('a', 'b ')],
    ['control data as a field', responseWith(':Status', '200')],
    ['a pseudo-field after a field', responseWith('a', 'b', ':protocol', 'c')],
    [
      'a pseudo-field in the trailers',
      concat([fromHex('03 40c8 00 00'), sized(':protocol'), sized('c'), fromHex('00')]),
    ],
  ])('is refused for %s', (_, bytes) => {
    expect(codeOf(() => decodeResponse(bytes))).toBe('MALFORMED');
  });

  it.each([
    ['GET /x', 'https', 'a', '/'],
    ['', 'https', 'a', '/'],
    ['GET', 'https://', 'a', '/'],
    ['GET', 'https', 'a\r\n', '/'],
    ['GET', 'https', 'a', '/ HTTP/1.1'],
  ])('is neither read nor written with the control data %j %j %j %j', (method, scheme, authority, path) => {
    const bytes = concat([fromHex('00'), ...[method, scheme, authority, path].map(sized)]);
    expect(codeOf(() => decodeRequest(bytes))).toBe('MALFORMED');
    expect(codeOf(() => encodeRequestHead({ method, scheme, authority, path, headers: [] }))).toBe('MALFORMED');
  });

  it('is never written, even where a wide character would shrink to a line break', () => {
    for (const value of ['a\nb', 'a\u010ab']) {
      expect(codeOf(() => encodeResponseHead({ status: 200, headers: [['a', value]] }))).toBe('MALFORMED');
    }
    expect(codeOf(() => encodeResponseHead({ status: 103, headers: [] }))).toBe('MALFORMED');
  });

  it('stays refused, so that a broken stream never ends cleanly', () => {
    const decoder = new ResponseDecoder();
    expect(codeOf(() => decoder.push(fromHex('09')))).toBe('MALFORMED');
    expect(codeOf(() => decoder.push(fromHex('01 40c8')))).toBe('MALFORMED');
    expect(codeOf(() => decoder.end())).toBe('MALFORMED');
  });
});

describe('limits', () => {
  it.each([
    ['content', '01 40c8 00 ffffffffffffffff'],
    ['a piece of content', '03 40c8 00 ffffffffffffffff'],
    ['a header section', '01 40c8 80010000'],
    ['a name', '03 40c8 80010000'],
    ['a value', '03 40c8 01 61 80010000'],
    ['a trailer section', '01 40c8 00 00 80010000'],
    ['a run of 1xx responses', `01${'406700'.repeat(Limits.headerBytes / 2)}`],
    ['a run of small fields', `03 40c8${'016100'.repeat(Limits.headerBytes / 2)}`],
  ])('refuse %s as soon as its size is known', (_, hex) => {
    expect(codeOf(() => new ResponseDecoder().push(fromHex(hex)))).toBe('TOO_LARGE');
  });

  it('count all the pieces of a request together', () => {
    const decoder = new RequestDecoder();
    decoder.push(concat([encodeRequestHead(GET), encodeContentPiece(utf8('a'))]));
    expect(codeOf(() => decoder.push(encodeVarint(Limits.requestBytes)))).toBe('TOO_LARGE');
  });

  it('let a large header and a long body through, a byte at a time', () => {
    const response = {
      status: 200,
      headers: [['a', 'b'.repeat(32_000)]] as const,
      content: new Uint8Array(70_000).fill(7),
    };
    const bytes = encodeResponse(response);
    for (const decoded of [decodeInPieces(new ResponseDecoder(), split(bytes, [1])), decodeResponse(bytes)]) {
      expect(decoded.headers).toEqual(response.headers);
      expect(toHex(decoded.content)).toBe(toHex(response.content));
    }
  });
});

it('content is handed on before the message ends', () => {
  const decoder = new ResponseDecoder();
  expect(decoder.push(fromHex('03 40c8 00 05 6162'))).toEqual([
    { type: 'head', head: { status: 200, headers: [] } },
    { type: 'content', bytes: utf8('ab') },
  ]);
});

it('fields are found in any case, with their repeats joined', () => {
  const { headers } = decodeResponse(responseWith('Accept', 'a', 'cookie', 'x=1', 'accept', 'b', 'cookie', 'y=2'));
  expect(headers[0]).toEqual(['accept', 'a']);
  expect(['ACCEPT', 'cookie', 'date'].map((name) => field(headers, name))).toEqual(['a, b', 'x=1; y=2', undefined]);
});
