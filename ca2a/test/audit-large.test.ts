import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import '../../test/support/seed.ts';
import { auditLarge, auditRecords, openSource, summaryOf } from '../src/audit/audit.ts';
import { Piles } from '../src/audit/piles.ts';
import { bob, callee, carol, code, root, saved } from './support/parties.ts';

const streamed = (content: string | object) => openSource(saved(content), { wholeBytes: 0 });

describe('a file that is read a record at a time', () => {
  it('gives the same items in any layout', () => {
    const item = fc.jsonValue({ maxDepth: 3 }).filter((value) => !JSON.stringify(value).includes('__proto__'));
    const same = (records: unknown[], logs: unknown[], indent: string, mark: string) => {
      const document = JSON.parse(JSON.stringify({ other: { records: [1] }, records, logs }));
      const source = streamed(mark + JSON.stringify(document, null, indent).replaceAll('\n', '\r\n'));
      expect([...source.list('records')]).toEqual(document.records);
      expect([...source.list('logs')]).toEqual(document.logs);
      expect([...source.list('intervals')]).toEqual([]);
      expect([...streamed(records).list('records')]).toEqual(document.records);
    };
    const layouts = [fc.constantFrom('', '\t'), fc.constantFrom('', '\ufeff')] as const;
    fc.assert(fc.property(fc.array(item), fc.array(item), ...layouts, same), { numRuns: 40 });
  });

  it('reads items across chunks', () => {
    const records = Array.from({ length: 5 }, (_, n) => ({ n, text: '"\\é],'.repeat(60_001) }));
    expect([...streamed({ records }).list('records')]).toEqual(records);
  });

  it.each([
    '{"records":[{}',
    '{"records":[],"records":[{}]}',
    '{"records":[{"a":1,"a":2}]}',
    '{"records":[{} {}]}',
    '[] []',
    '{}',
  ])('refuses %s', (text) => expect(() => [...streamed(text).list('records')]).toThrow(code('PROVENANCE_LINK_BROKEN')));
});

it('piles keep their order on disk', () => {
  const piles = new Piles<[number, string]>(30 * 2 ** 20);
  for (let n = 0; n < 600; n++) piles.add((n % 4).toString(16), [n, 'é'.repeat(10_000)]);
  const pile = [...piles.read(3)];
  piles.close();
  expect(pile.map(([n, text]) => n + text.length)).toEqual(Array.from({ length: 150 }, (_, at) => 10_003 + 4 * at));
});

it('an audit in piles finds what one in memory finds', async () => {
  const [b, c] = [await callee(), await callee()];
  for (let n = 0; n < 6; n++) {
    const { handle } = await b.call({ delegate: ['read'], delegateTo: n % 2 ? bob.publicKey : carol.publicKey });
    await c.call({ key: n % 2 ? bob : carol, capability: n % 3 ? 'read' : 'write' }, { handle }).catch(() => {});
  }
  const rules = {
    trustedRoots: [root.publicKey],
    trustedSigners: [b, c].map(({ verifier }) => ({ key: verifier.signer })),
  };
  const exports = [await c.exported(), await b.exported()];
  const inManyPiles = (lists: object[][]) =>
    lists.map((records) => ({ ...streamed({ records }), bytes: 20 * 2 ** 20 }));
  const summary = auditLarge(inManyPiles(exports), rules);
  expect(summary).toEqual(summaryOf(auditRecords(exports, rules)));
  expect(summary).toMatchObject({ records: 12, denied: 2, workflows: 6 });
  expect(() => auditLarge(inManyPiles([exports[0]!.slice(1)]), rules)).toThrow('has no parent');
});
