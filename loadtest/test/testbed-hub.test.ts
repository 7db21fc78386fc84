import { DEFAULT_CELL } from '@tacet/shared/directory';
import { expect, test } from 'vitest';
import { GATEWAYS, watchHubCrowd } from '../src/testbed/hub/crowd.ts';
import { scoreHub } from '../src/testbed/hub/observers.ts';
import { range } from '../src/testbed/numbers.ts';
import { emptyResults, planOf } from '../src/testbed/plan.ts';
import { seededRandom } from '../src/testbed/random.ts';
import { findings } from '../src/testbed/report/findings.ts';

const { tickMs } = DEFAULT_CELL;

/** Made-up clients, one after another. With `leaky`, a link's cells follow its client's, and replies show the distance. */
function madeUpLog(leaky: boolean) {
  const random = seededRandom('made up', `${leaky}`);
  const watchMs = 4000;
  const beats = (from: number, gapMs: number) =>
    range(Math.floor(watchMs / gapMs)).map((i) => from + (i + random()) * gapMs);
  const event = (at: number, direction = 'up') => ({ at, direction, connection: 0, size: 1000 });
  const links = range(GATEWAYS).map(() => []);
  const calls = [];
  const visits = range(96).map((index) => {
    const [from, gateway, hub] = [index * watchMs, index % GATEWAYS, index < 48];
    const cells = beats(from, tickMs);
    for (const link of links) link.push(...beats(from, 40).map((at) => event(at)));
    if (hub) calls.push({ gateway, agent: 'a', cells });
    if (hub && leaky) links[gateway].push(...cells.map((at) => event(at + 1)));
    const delay = () => 50 + 5 * random() + (leaky || !hub ? 10 * gateway : 0);
    const events = cells.flatMap((at) => [event(at), event(at + delay(), 'down')]).sort((a, b) => a.at - b.at);
    return { workflow: { label: '' }, hub, gateway, agent: 'a', from, to: from + watchMs, events };
  });
  return { visits, calls, links, watchMs } as any;
}

test('the relay and the observer of both links find a gateway that shows, and none that does not', () => {
  const scoresOn = (leaky) =>
    scoreHub(madeUpLog(leaky), tickMs, { trees: 20, random: seededRandom(1) }).slice(0, 2) as any;
  for (const { name, live, control } of scoresOn(false)) {
    expect(live.low, name).toBeLessThan(live.chance);
    expect(control.low, name).toBeGreaterThan(0.5);
  }
  for (const { name, live } of scoresOn(true)) expect(live.low, name).toBeGreaterThan(0.5);
});

test('a report tells what a hub is allowed to see from a leak', () => {
  const live = { accuracy: 0.98, low: 0.9, high: 1, chance: 0.5, workflows: 80 };
  const results = {
    ...emptyResults(planOf({ out: '', quick: true })),
    insiders: [{ name: 'hub', live, conceded: true }],
  };
  const text = findings(results).join('\n');
  expect(text).toContain('beats chance at: hub.');
  expect(text).not.toContain('leaks');
});

test('the recording hub sees each call through it at its own gateway, and no other', async () => {
  const call = (peer) => ({ peer, afterMs: 0, size: 100, replies: [{ afterMs: 0, size: 100 }] });
  const workflow = { id: 'w', label: '', client: '', calls: [call('registry'), call('agent-1')] };
  const trials = [
    { workflow, hub: true },
    { workflow, hub: true, gateway: 3 },
    { workflow, hub: false, gateway: 1 },
  ];
  const options = { size: 3, watchMs: 500, random: seededRandom('crowd'), signal: undefined, onProgress() {} };
  const { visits, calls, links } = await watchHubCrowd(trials, { ...options, cell: DEFAULT_CELL });
  const gatewaysOf = ({ agent }) => calls.filter((each) => each.agent === agent).map(({ gateway }) => gateway);
  expect(visits.map(gatewaysOf).sort()).toEqual([[], [0, 2], [3, 3]]);
  for (const { events } of visits) expect(events.length).toBeGreaterThan(0);
  // The second gateway took no call through the hub.
  expect(links[1].length).toBeGreaterThan(20);
});
