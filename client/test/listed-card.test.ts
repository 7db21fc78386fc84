import { expect, test } from 'vitest';
import { addressesIn, leadingTo } from '../src/calls/card.ts';

const KEY = 'A'.repeat(43);
const plain = `https://relay.example/ohttp#gateway=${KEY}&agent=a`;
const pinned = `${plain}:${KEY}`;
const cardOf = (...urls: string[]) => ({
  name: 'a',
  signatures: [{ protected: 'p', signature: 's' }],
  supportedInterfaces: urls.map((url) => ({ url, protocolBinding: 'private', protocolVersion: '1.0' })),
});

test.each([[[plain]], [[`${plain}b`]], [[pinned, 'https://agent.example/']], [[]]])(
  'the listed card of a pinned agent leads to it alone, though the gateway gave %j',
  (urls) => {
    const card = leadingTo(cardOf(...urls), pinned, 'private');
    expect([addressesIn(card, 'private'), card.supportedInterfaces]).toMatchObject([[pinned], [{ url: pinned }]]);
  },
);

test('one that leads there through any relay keeps its signatures', () => {
  const card = cardOf(pinned, pinned.replace('relay.', 'other.'));
  expect(leadingTo(card, pinned, 'private')).toBe(card);
});
