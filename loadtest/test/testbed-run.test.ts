import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { parse } from 'csv-parse/sync';
import { chromium } from 'playwright-core';
import { beforeAll, expect, test } from 'vitest';
import { describeWith, findProgram } from '../../test/support/needs.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { type Results, runTestbed, type TestbedOptions, toMarkdown } from '../src/testbed/index.ts';
import { range } from '../src/testbed/numbers.ts';
import { planOf } from '../src/testbed/plan.ts';
import { seededRandom } from '../src/testbed/random.ts';
import { aboveChance } from '../src/testbed/results.ts';

const MARKUP = '<img src=x onerror=alert(1)>|\u001b[2J';
const random = seededRandom('run');
const workflows = range(48).map((i) => ({
  id: `w${i}`,
  label: i % 2 ? '=1+1' : MARKUP,
  client: `c${i}`,
  calls: range(i % 2 ? 2 : 4).map(() => ({
    afterMs: 100 * random(),
    peer: 'registry',
    capability: `capability ${i % 2}`,
    size: 100,
    replies: [{ afterMs: 10, size: i % 2 ? 100 : 2000 }],
  })),
}));
const small = { mode: 'simulated', quick: true, perClass: 24, epochMs: 6000, workflows } as const;
const out = scratchDir();
const read = (name: string, folder = out) => readFileSync(join(folder, name), 'utf8');
let results: Results;

beforeAll(async () => {
  results = await runTestbed({
    ...small,
    out,
    observers: [
      { name: MARKUP, features: (events) => ({ count: events.length }) },
      { name: 'constant', features: () => ({ one: 1 }) },
      { name: 'blind', features: () => ({ noise: random() }) },
    ],
    vary: { callDelayMs: [0, 3000], hub: [false, true] },
    shapers: [
      {
        name: `padded ${MARKUP}`,
        shape(workflow, { simulate }) {
          const trace = simulate('bare', workflow);
          return { ...trace, events: trace.events.map((event) => ({ ...event, size: 4096 })) };
        },
      },
      ...[2, 0].map((count) => ({
        name: `${count} fixed`,
        shape: () => ({
          events: range(count).map((at) => ({ at, connection: 0, direction: 'up' as const, size: 1500 })),
          workStart: 0,
          workEnd: 2,
        }),
      })),
    ],
  });
});

test('observers read direct and bare calls but no lane, and the controls pass', () => {
  const { direct, bare, interactive, cover } = results.profiles;
  for (const open of [direct, bare, results.shapers[0]]) {
    expect(aboveChance(open!.observers)).toEqual(expect.arrayContaining(['link', MARKUP]));
  }
  expect(aboveChance(interactive!.observers)).toEqual(['idle or busy']);
  expect(aboveChance(direct!.observers)).toContain('sequence');
  expect(Object.keys(cover!.observers)).toEqual([
    'link',
    'sequence',
    'opening',
    'idle or busy',
    'relay',
    'meddling relay',
    MARKUP,
    'constant',
    'blind',
  ]);
  expect(Object.values(cover!.observers).every((score) => 'accuracy' in score)).toBe(true);
  expect(aboveChance(cover!.observers)).toEqual([]);
  expect(results.controls.map(({ passed }) => passed)).toEqual([true, true, true]);
});

test('a linking gateway beats chance, and does worse in a larger crowd', () => {
  const [two, , hundred] = results.profiles.cover!.linking as any[];
  expect([two.chance, hundred.chance]).toEqual([0.5, 0.01]);
  expect(two.low).toBeGreaterThan(0.5);
  expect(hundred.high).toBeLessThan(two.low);
});

test('the report owns up to what the registry had to go on', () => {
  const { direct, cover } = results.profiles;
  expect(direct!.queries).toMatchObject({ read: 144, tied: 144 });
  expect(cover!.queries).toMatchObject({ read: 144, tied: 0, lone: { accuracy: 1 } });
  expect(toMarkdown(results)).toContain('registry, from one query');
});

test('an observer that never varies, or fails on direct calls, is broken and counts for nothing', () => {
  expect(results.profiles.cover!.observers).toMatchObject({
    constant: { broken: expect.stringContaining('the same for every workflow') },
    blind: { broken: expect.stringContaining('even under direct') },
  });
  const text = toMarkdown(results);
  expect(text).toMatch(/\| blind +\| 0.500 +(\| broken +){7}\|/);
  expect(text).toContain('none of the 7 working observers');
  expect(text).not.toMatch(/target/);
});

test('a shaper that makes all traffic alike beats the working observers, unless it sends nothing', () => {
  const [, alike, silent] = results.shapers.map(({ observers }) =>
    Object.entries(observers).flatMap(([name, score]) => ('broken' in score ? [] : [name])),
  );
  expect(alike).toEqual(expect.arrayContaining(['link', 'sequence', 'idle or busy', MARKUP]));
  expect(alike).not.toContain('constant');
  expect([results.shapers[1]!.accuracy, silent]).toEqual([0.5, []]);
});

test('without a link observer, the report does not say that cover holds', () => {
  const cover = results.profiles.cover!;
  const observers = { link: { unscored: 'Too few.' }, 'idle or busy': cover.observers['idle or busy']! };
  const text = toMarkdown({ ...results, profiles: { cover: { ...cover, observers } } });
  expect(text.match(/^- .*chance.*/gm)).toEqual([expect.stringContaining('does not show that cover hides the class')]);
});

test('the frontier shows what a call delay and a hub buy and cost', () => {
  const [plain, hub, delayed] = results.frontier as any[];
  expect([hub.hub, delayed.callDelayMs]).toEqual([true, 3000]);
  expect(hub.timeRatio).toBeGreaterThan(plain.timeRatio);
  expect(delayed.seconds - plain.seconds).toBeGreaterThan(7);
  expect(delayed.linking[1].accuracy).toBeLessThan(plain.linking[1].accuracy);
  expect([plain.outlasting, delayed.outlasting > 0.5]).toEqual([0, true]);
});

test('the frontier alone also knows a broken observer, and a stray class is left out', async () => {
  const alike = workflows.map((one) => ({ ...one, calls: [{ afterMs: 0, peer: 'bank', size: 100, replies: [] }] }));
  const given = [...alike, { ...alike[0]!, id: 'stray', label: 'GET' }];
  const own = await runTestbed({ ...small, out: scratchDir(), workflows: given, only: ['frontier'], vary: {} });
  expect(own.frontier).toMatchObject([{ link: { chance: 0.5, broken: expect.stringContaining('even under direct') } }]);
  const text = toMarkdown(own);
  expect(text).toContain('no evidence of privacy: “link” (the frontier)');
  expect(text).toContain('Not scored (the frontier). Linking needs 40 workflows');
  expect(text).toContain('left out: 1, labelled "GET"');
});

test('a leak through the epoch is explained, and the epoch that is advised closes it', async () => {
  const slow = workflows.map((one, i) => ({ ...one, calls: [{ ...one.calls[0]!, afterMs: i % 2 ? 0 : 5000 }] }));
  const run = async (epochMs: number) => {
    const stop = new AbortController();
    const onProgress = (_: string, done: number) => done === 1 && stop.abort();
    const options = { ...small, workflows: slow, epochMs, out: scratchDir(), signal: stop.signal, onProgress };
    return (await runTestbed(options)).profiles.cover!;
  };
  const leaking = await run(4000);
  expect(leaking.accuracy).toBe(1);
  expect(leaking.causes).toEqual([
    {
      cause: expect.stringContaining('50% of workflows outlast the epoch of 4s (from 0% of “=1+1” to 100% of'),
      remedy: expect.stringContaining('--epoch 8s'),
    },
  ]);
  expect((await run(8000)).causes).toEqual([]);
});

test.each([
  [0.5, 0.4, 0.6, /none of the 1 working observers does better than chance/],
  [0.62, 0.52, 0.72, /above chance: link. Treat it as a leak/],
  [0.9, 0.8, 0.95, /Cover leaks. Too far above chance to be luck: link/],
  [0.3, 0.2, 0.4, /below chance: link/],
])('an accuracy of %d against a chance of 0.5 is called what it is', (accuracy, low, high, finding) => {
  const observers = { link: { accuracy, low, high, chance: 0.5, workflows: 100 } };
  const text = toMarkdown({ ...results, profiles: { cover: { ...results.profiles.cover!, observers } } });
  expect(text.match(/^- .*chance.*/gm)).toEqual([expect.stringMatching(finding)]);
});

test('a quick run takes enough of a long file to score, and from all of its clients', () => {
  const long = range(1000).map((i) => ({ ...workflows[i % 2]!, id: `w${i}`, client: `c${Math.floor(i / 200)}` }));
  const { settings, profiles } = planOf({ out: '', quick: true, workflows: long });
  expect(settings.workload).toBe('128 of 1000 given workflows');
  expect(new Set(profiles.cover.busy.map(({ client }) => client)).size).toBe(5);
});

test.each(['traces.jsonl', 'labels.csv'])(
  'a run replaces an earlier run’s %s, but not a researcher’s',
  async (name) => {
    const options = { ...small, out: scratchDir(), signal: AbortSignal.abort() };
    writeFileSync(join(options.out, name), read(name));
    await expect(runTestbed(options)).resolves.toMatchObject({ complete: false });
    writeFileSync(join(options.out, name), '{"workflow":"mine"}');
    await expect(runTestbed(options)).rejects.toThrow(`its ${name} is not from a testbed run`);
    expect(read(name, options.out)).toBe('{"workflow":"mine"}');
  },
);

test('results.json has the promised shape', () => {
  const figures = Object.fromEntries(
    ['accuracy', 'low', 'high', 'kappa', 'timeRatio', 'bytesRatio'].map((key) => [key, expect.any(Number)]),
  );
  const profiles = { direct: figures, bare: figures, interactive: figures, cover: figures };
  expect(JSON.parse(read('results.json'))).toMatchObject({ version: 1, complete: true, chance: 0.5, profiles });
});

test('every exported label has its trace, and stays text in a spreadsheet and a terminal', () => {
  const key = ({ profile, group, workflow }: any) => [profile, group, workflow].join();
  const traces = read('traces.jsonl')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  const labels: any[] = parse(read('labels.csv'), { columns: true });
  expect(new Set(labels.map(key))).toEqual(new Set(traces.map(key)));
  expect(new Set(labels.map(({ label }) => label))).toEqual(new Set([MARKUP, "'=1+1", 'idle', 'busy']));
  expect(traces[0].link[0]).toEqual([0, 0, 'up', expect.any(Number), 'registry']);
  expect(toMarkdown(results)).toContain('\\<img src=x onerror=alert(1)\\>\\| \\[2J');
});

describeWith(['chromium'], 'in a browser', () => {
  test('the report draws its four plots, fetches nothing and keeps names as text', async () => {
    const browser = await chromium.launch({ executablePath: findProgram('chromium') });
    try {
      const page = await browser.newPage();
      const trouble: string[] = [];
      page.on('console', (message) => trouble.push(message.text()));
      page.on('request', (request) => request.isNavigationRequest() || trouble.push(request.url()));
      await page.goto(pathToFileURL(join(out, 'report.html')).href);
      const plots = await page.locator('.plot > svg').all();
      expect(plots).toHaveLength(4);
      for (const plot of plots) {
        expect((await plot.boundingBox())!.height).toBeGreaterThan(150);
        expect(await plot.locator('rect, circle, [aria-label=line] path').count()).toBeGreaterThan(4);
      }
      expect(await plots[3]!.textContent()).toContain('through a hub,call delay 3s');
      expect(await page.locator('img, script').count()).toBe(0);
      expect(await page.locator('body').innerText()).toContain('padded <img src=x onerror=alert(1)>');
      expect(await page.locator('.confusion').first().innerText()).toContain('<img src=x onerror=alert(1)>');
      const overflow = (each: { scrollWidth: number; clientWidth: number }) => each.scrollWidth - each.clientWidth;
      expect(await page.locator('.table').first().evaluate(overflow)).toBe(0);
      await page.setViewportSize({ width: 390, height: 800 });
      expect((await plots[0]!.boundingBox())!.width).toBeGreaterThan(600);
      expect(await page.locator('html').evaluate(overflow)).toBe(0);
      expect(trouble).toEqual([]);
    } finally {
      await browser.close();
    }
  });
});

test('an interrupted run keeps what it has measured, and the seed fixes it', async () => {
  const folder = scratchDir();
  const stop = new AbortController();
  await runTestbed({
    ...small,
    out: folder,
    signal: stop.signal,
    onProgress: (_, done) => done >= 0.5 && stop.abort(),
  });
  const { complete, profiles } = JSON.parse(read('results.json', folder));
  expect([complete, Object.keys(profiles)]).toEqual([false, ['direct', 'bare']]);
  expect(profiles.bare.linking).toEqual(results.profiles.bare!.linking);
  expect(read('report.html', folder)).toContain('This run did not finish');
});

test.each<[Partial<TestbedOptions>, RegExp]>([
  [{ observers: [{ name: 'link', features: () => ({}) }] }, /name "link" is taken/],
  [{ only: ['frontier'], observers: [{ name: 'mine', features: () => ({}) }] }, /Add --only traffic/],
  [{ observers: [{ name: 'mine' } as any] }, /a `features` function/],
  [{ observers: [{ name: 'mine', features: () => ({ rate: Number.NaN }) }] }, /observer "mine" failed.*rate/],
  [{ shapers: [{ name: 'mine', shape: () => ({ events: [] }) as any }] }, /shaper "mine" failed.*workStart/],
])('a fault in an observer or shaper names it (%#)', async (options, message) => {
  await expect(runTestbed({ ...small, perClass: 1, out: scratchDir(), ...options })).rejects.toThrow(message);
});
