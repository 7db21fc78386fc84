import { expect, test } from 'vitest';
import { accountFor, planGateways } from '../src/session/plan.ts';
import { sessionSchema } from '../src/settings.ts';

const [A, B] = [1, 2].map((fill) => Buffer.alloc(32, fill).toString('base64url'));
const at = (relay: string, key: string | undefined, agent: string) =>
  `https://${relay}.example/ohttp#gateway=${key}&agent=${agent}`;
const plan = (agents: any[], options = {}) => planGateways(agents, sessionSchema.parse(options));

test('agents of one gateway share one link, with all of their relays in order', () => {
  const plans = plan([
    { address: [at('one', A, 'x'), at('two', A, 'x')] },
    { address: at('one', A, 'y') },
    { address: at('one', B, 'x') },
  ]);
  expect(plans.map(({ key, relays }) => [key, relays])).toEqual([
    [A, ['https://one.example/ohttp', 'https://two.example/ohttp']],
    [B, ['https://one.example/ohttp']],
  ]);
});

test('one operator is never shown the account secret that another gave', () => {
  const [x, y] = [{ address: at('r', A, 'x') }, { address: at('r', B, 'y') }];
  const accounts = (agents: any[], needs: boolean[]) => {
    const plans = plan(agents);
    const reached = new Map(needs.map((need, index) => [plans[index]!.key, need]));
    return plans.map((each) => accountFor(each, plans, 'secret', reached));
  };
  expect(() => accounts([x, y], [true, true])).toThrow(/each would see it/);
  expect(() => accounts([x, y], [true])).toThrow(/may be meant for another/);
  expect(accounts([x, y], [true, false])).toEqual(['secret', undefined]);
  expect(accounts([x, { ...y, account: 'own' }], [true])).toEqual(['secret', 'own']);
});

test.each([
  [[{ address: [at('r', A, 'x'), at('r', A, 'y')] }], {}, /only in their relay/],
  [
    [
      { address: at('r', A, 'x'), rate: 1 },
      { address: at('r', A, 'y'), rate: 2 },
    ],
    {},
    /agree on "rate"/,
  ],
  [['a', 'b'].map((name) => ({ address: at('r', A, 'x'), forwardHeaders: [name] })), {}, /agree on "forwardHeaders"/],
  [[{ address: at('r', A, 'x') }], { tunnel: true }, /cannot be used under cover/],
])('settings that contradict each other are refused (%#)', (agents, options, message) => {
  expect(() => plan(agents, options)).toThrow(message);
});
