import { expect, it } from 'vitest';
import { isFinal, TacetError } from '../src/errors/index.ts';

it('a code from a later version passes through, and is never taken as final', () => {
  expect(TacetError.passOn('FROM_LATER', 'Words.')).toMatchObject({ code: 'FROM_LATER', message: 'Words.' });
  expect(['TOKEN_SPENT', 'OUTCOME_UNKNOWN', 'FROM_LATER', 'constructor'].filter(isFinal)).toEqual(['TOKEN_SPENT']);
});
