import { TacetError } from '@tacet/shared/errors';
import { expect, it } from 'vitest';
import { responsesOf } from '../src/calls/reply.ts';
import { makeCall } from '../src/link/index.ts';

const request = { agent: 'a', operation: 'SendMessage', method: 'POST', path: '/' } as const;

it.each([
  ['a pacer that has stopped', () => Promise.reject(new TacetError('LINK_CLOSED', 'Closed.'))],
  ['an answer that is not Binary HTTP', async () => ({ bytes: Uint8Array.of(9, 9, 9), done: true })],
])('%s leaves the outcome of a call unknown', async (_, read) => {
  const link: any = { open: async () => {}, read, abort: async () => {} };
  await expect(makeCall(link, 1, request)).rejects.toMatchObject({ code: 'OUTCOME_UNKNOWN' });
});

it.each(['{"cut', '{}', '['.repeat(999)])(
  'an answer that cannot be read is not blamed on the request (%#)',
  async (text) => {
    const reply: any = { status: 200, headers: [], body: [Buffer.from(text)] };
    await expect(responsesOf(reply).next()).rejects.toMatchObject({ code: 'OUTCOME_UNKNOWN' });
  },
);
