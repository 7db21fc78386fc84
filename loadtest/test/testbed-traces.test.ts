import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { scratchDir } from '../../test/support/scratch.ts';
import { readWorkflows } from '../src/testbed/index.ts';
import { parseWorkflows } from '../src/testbed/workload/trace-file.ts';

const CLEAN = `workflow,label,time,direction,size,client,peer,capability
a,Refund,10.5,up,120,c1,registry,payments
a,Refund,10.75,down,200,c1,registry,
b,Audit,0,up,5,c2,books,
a,Refund,11,up,900,c1,bank,
a,Refund,11.25,down,1500,c1,bank,
a,Refund,12,down,40,c1,bank,
`;

const WORKFLOWS = [
  {
    id: 'a',
    label: 'Refund',
    client: 'c1',
    calls: [
      { afterMs: 0, peer: 'registry', capability: 'payments', size: 120, replies: [{ afterMs: 250, size: 200 }] },
      {
        afterMs: 250,
        peer: 'bank',
        size: 900,
        replies: [
          { afterMs: 250, size: 1500 },
          { afterMs: 750, size: 40 },
        ],
      },
    ],
  },
  { id: 'b', label: 'Audit', client: 'c2', calls: [{ afterMs: 0, peer: 'books', size: 5, replies: [] }] },
];

const [header, ...rows] = CLEAN.trim().split('\n') as [string, ...string[]];
const jsonLines = rows
  .map((row) =>
    row.split(',').map((cell, i) => [header.split(',')[i], /^[\d.]+$/.test(cell) ? Number(cell) : cell || null]),
  )
  .map((entries) => JSON.stringify(Object.fromEntries(entries)))
  .join('\n');

function read(text: string) {
  const path = join(scratchDir(), 'traces');
  writeFileSync(path, text);
  return readWorkflows(path);
}

test.each(
  Object.entries({
    clean: CLEAN,
    'a byte-order mark and CRLF': `\ufeff${CLEAN.replaceAll('\n', '\r\n')}`,
    'semicolons and decimal commas': CLEAN.replaceAll(',', ';').replaceAll('.', ','),
    tabs: CLEAN.replaceAll(',', '\t'),
    'other letter case': [header.toUpperCase(), ...rows].join('\n').replaceAll(',up,', ',Up,'),
    'empty rows': CLEAN.replaceAll('\n', '\n,,,,,,,\n\n'),
    'a title with a stray quote': `Traces, "May\n\n${CLEAN}`,
    'quotes and spaces': CLEAN.replace(/[^,\n]+/g, ' "$&" '),
    'a repeated header': [header, ...rows.slice(0, 2), header, ...rows.slice(2)].join('\n'),
    'rows out of order': [header, ...rows.slice(3).reverse(), ...rows.slice(0, 3)].join('\n'),
    'JSON Lines': jsonLines,
    'JSON Lines from Windows': `\ufeff${jsonLines.replaceAll('\n', '\r\n\r\n')}`,
  }),
)('a trace file reads the same with %s', (_, text) => {
  expect(read(text)).toEqual(WORKFLOWS);
});

test.each([
  [`Title\n${CLEAN.replace('size', 'weight')}`, /Line 2 .* lacks size/],
  [`Title\n\n${CLEAN.replace('10.75', 'noon')}`, /Line 5 .* "noon" is not a number/],
  [CLEAN.replace('down,200', 'sideways,200'), /Line 3 .* neither up nor down/],
  [CLEAN.replace('1500', '1.500'), /Line 6 .* not a whole number/],
  [CLEAN.replace('1500', '1,500'), /Line 6 .* more values than the header/],
  [CLEAN.replace(',12,', ',"1,200",'), /Line 7 .* ambiguous/],
  [CLEAN.replace(',12,', ',12000,'), /Line 7 .* over an hour/],
  [CLEAN.replace('Audit,0,', 'Audit,1777627800000,'), /Line 4 .* too large for seconds/],
  [CLEAN.replace('1500', '99999999'), /Line 6 .* over the limit/],
  [CLEAN.replace('Refund,11,', 'Other,11,'), /Line 5 .* "Other", but line 2/],
  [CLEAN.replace('0,up,5', '0,down,5'), /Line 4 .* starts with a reply/],
  [CLEAN.replace('Audit', ''), /Line 4 .* no label/],
  [CLEAN.replace('Audit', '"Audit'), /Line 4 .* not valid CSV/],
  [jsonLines.slice(0, -5), /Line 6 .* not a JSON object/],
  [`[${jsonLines.replaceAll('\n', ',')}]`, /JSON array/],
  [CLEAN.replace('Audit', 'REFUND'), /Line 4 .* "Refund" on line 2/],
  [`# May\n${jsonLines}`, /Line 1 .* not a JSON object/],
  ['', /empty/],
  [header, /no messages/],
])('a fault in a trace file is named with its line (%#)', (text, message) => {
  expect(() => read(text)).toThrow(message);
});

test.each([CLEAN, jsonLines])('a column that is not used is named (%#)', (text) => {
  const notes: string[] = [];
  for (const own of [text, text.replaceAll('peer', 'Agent')]) parseWorkflows(own, (note) => notes.push(note));
  expect(notes).toEqual([expect.stringMatching(/left out: "agent"\. .* peer/)]);
});

test('whatever is typed into a trace file gives workflows or TRACE_INVALID', () => {
  const junk = fc.string({ unit: fc.constantFrom(...',;"\n\t{}[]:.-e1 '), maxLength: 6 });
  fc.assert(
    fc.property(fc.constantFrom(CLEAN, jsonLines), fc.nat(300), junk, (text, at, typed) => {
      try {
        const gaps = parseWorkflows(text.slice(0, at) + typed + text.slice(at)).flatMap(({ calls }) =>
          calls.map((call) => call.afterMs),
        );
        expect(gaps.every((gap) => gap >= 0)).toBe(true);
      } catch (error) {
        expect(error).toMatchObject({ code: 'TRACE_INVALID' });
      }
    }),
  );
});
