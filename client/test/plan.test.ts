import { expect, test } from 'vitest';
import { sessionSchema } from '../src/session/options.ts';
import { accountsFor, planGateways } from '../src/session/plan.ts';

const [A, B] = [1, 2].map((fill) => Buffer.alloc(32, fill).toString('base64url'));
const at = (relay: string, key: string | undefined, agent: string) =>
  `https://${relay}.example/ohttp#gateway=${key}&agent=${agent}`;
const plan = (agents: any[], options = {}) => planGateways(agents, sessionSchema.parse(options));
const linked = (agents: any[]) =>
  plan(agents).map((each) => ({ plan: each, link: { directory: { tokens: 'required' } } as any }));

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
  expect(() => accountsFor(linked([x, y]), 'secret')).toThrow(/its own account/);
  expect([...accountsFor(linked([x, { ...y, account: 'own' }]), 'secret').values()]).toEqual(['secret', 'own']);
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
